"""The code of a copy whose source is contiguous along one axis, and its target along another.

Shuffles are quick only inside each 16 bytes of a register. So 16 bytes are loaded from each of
several rows, and the small squares that they make are transposed side by side:

    a0 a1 a2 a3 | e0 e1 e2 e3          a0 b0 c0 d0 | e0 f0 g0 h0
    b0 b1 b2 b3 | f0 f1 f2 f3    ->    a1 b1 c1 d1 | e1 f1 g1 h1
    ...                                ...

A large copy loads whole vectors, and first exchanges their squares. It then reads each line once,
which matters as rows that lie a page or so apart crowd each other out of the cache.
"""

from __future__ import annotations

import functools
import math

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.loops import Loop
from ..plan.memory import LINE
from .builder import DType, Extent, Int, Vector, power_of_two
from .memory import KernelCode, Source, number_name, pointer_name

ROWS, COLUMNS, SOURCE_STRIDE, TARGET_STRIDE, AHEAD = map(number_name, range(5))
FURTHER = 256  # bytes along its rows by which the source is fetched early, if they are long
SQUARE = 16  # bytes
LARGE = 8192  # elements that repay the longer code of whole vectors


def transposing(
    loop: Loop, across: int, shape: Shape, machine: Machine
) -> tuple[Source, list[int]]:
    """The function and its numbers. The source is contiguous along the axis `across`.

    After the five named above come, for each other axis, its size and the two strides.
    """
    (source,), (target,) = loop.reads, loop.writes
    dtype, others = source.buffer.dtype, [i for i in range(len(shape) - 1) if i != across]
    side = machine.lanes(dtype)
    if shape[across] % side or math.prod(loop.shape) < LARGE:
        side = SQUARE // dtype.itemsize
    rows = Extent.of(shape[across], side, ROWS)
    columns = Extent.of(shape[-1], machine.lanes(dtype), COLUMNS)
    numbers = [shape[across] - rows.rest, shape[-1] - columns.rest]
    numbers += source.strides[-1], target.strides[across]
    is_long = not others or shape[across] * dtype.itemsize > 4 * FURTHER
    numbers.append(FURTHER // dtype.itemsize if is_long else source.strides[others[-1]])
    numbers += [each[axis] for axis in others for each in (shape, source.strides, target.strides)]
    return _written(dtype, side, len(others), rows, columns, machine), numbers


@functools.lru_cache(maxsize=256)
def _written(
    dtype: DType, side: int, others: int, rows: Extent, columns: Extent, machine: Machine
) -> Source:
    code = KernelCode(machine)
    sizes, *strides = ([number_name(first + 3 * i) for i in range(others)] for first in (5, 6, 7))
    with code.loops(sizes) as indices:
        source, target = (
            code.moved(pointer_name(i), dtype, *zip(indices, each, strict=True))
            for i, each in enumerate(strides)
        )
        for row, height in code.chunks(rows, side):
            for column, lanes in code.chunks(columns, machine.lanes(dtype)):
                start = code.moved(source, dtype, (row, 1), (column, SOURCE_STRIDE))
                _fetch(code, start, dtype, row, lanes, side)
                places = [code.moved(start, dtype, (i, SOURCE_STRIDE)) for i in range(lanes)]
                corner = code.moved(target, dtype, (row, TARGET_STRIDE), (column, 1))
                for i, vector in enumerate(_columns(code, places, dtype, height)):
                    code.store(code.moved(corner, dtype, (i, TARGET_STRIDE)), vector, lanes)
    return code.finished()


def _fetch(code: KernelCode, start: str, dtype: DType, row: Int, lanes: int, side: int) -> None:
    """A core cannot follow so many rows. The steps that share a line each ask for some of them."""
    turns = LINE // (side * dtype.itemsize)
    if isinstance(row, str) and (count := lanes // turns):
        turn = code.value(f"and i64 {code.value(f'udiv i64 {row}, {side}')}, {turns - 1}")
        first = code.linear(0, [(turn, count)])
        ahead = code.moved(start, dtype, (AHEAD, 1), (first, SOURCE_STRIDE))
        for i in range(count):
            code.prefetch(code.moved(ahead, dtype, (i, SOURCE_STRIDE)), level=2)


def load_together(
    code: KernelCode, first: str, dtype: DType, lanes: int, stride: int, count: int
) -> list[Vector]:
    """The strided loads that start at `count` neighbouring elements, from `first` on."""
    side, vectors = code.machine.lanes(dtype), list[Vector]()
    while left := count - len(vectors):
        while side > max(left, SQUARE // dtype.itemsize):
            side //= 2
        start = min(len(vectors), count - side)  # the last run reaches back, and not beyond the end
        places = [code.at(first, dtype, start + i * stride) for i in range(lanes)]
        vectors += _columns(code, places, dtype, side)[len(vectors) - start :]
    return [vector.resized(power_of_two(lanes)) for vector in vectors]


def _columns(code: KernelCode, places: list[str], dtype: DType, count: int) -> list[Vector]:
    """`count` vectors, of which the i-th has element i from each of the places."""
    square = SQUARE // dtype.itemsize
    side, lanes = max(square, power_of_two(count)), len(places)
    if lanes <= 2 and count > square:  # LLVM can abort on wide loads that it takes apart by lanes
        parts = [[code.at(x, dtype, i) for x in places] for i in range(0, count, square)]
        return [x for part in parts for x in _columns(code, part, dtype, square)]
    runs = [code.load(place, dtype, count).resized(side) for place in places]
    runs += [code.constant(0, dtype, side)] * (max(side, power_of_two(lanes)) - lanes)
    rows = [_joined(runs[i::side]) for i in range(side)]
    while side > square:
        side //= 2
        for i in (i for i in range(len(rows)) if not i & side):
            rows[i], rows[i + side] = _exchanged(rows[i], rows[i + side], side)
    return [x for i in range(0, count, square) for x in _transposed(rows[i : i + square])][:count]


def _exchanged(a: Vector, b: Vector, length: int) -> tuple[Vector, Vector]:
    """The odd runs of so many lanes in a change places with the even ones in b."""
    lanes = [lane + a.width - length if lane & length else lane for lane in range(a.width)]
    return a.shuffled(lanes, b), a.shuffled([lane + length for lane in lanes], b)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Each of the squares that lie side by side in these rows."""
    side, half = len(rows), len(rows) // 2
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [_interleaved(a, b, side, start) for a, b in pairs for start in (0, half)]
    return rows


def _joined(vectors: list[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    low, high = _joined(vectors[: len(vectors) // 2]), _joined(vectors[len(vectors) // 2 :])
    return low.shuffled(range(2 * low.width), high)


def _interleaved(a: Vector, b: Vector, side: int, start: int) -> Vector:
    """In each square, elements of a and b in turn, from `start` on."""
    lanes = [square + start + i for square in range(0, a.width, side) for i in range(side // 2)]
    return a.shuffled([lane + shift for lane in lanes for shift in (0, a.width)], b)
