"""The code of a copy whose source is contiguous along one axis, and its target along another.

Shuffles are quick only inside each 16 bytes of a register. So 16 bytes are loaded from each of
several rows, and the small squares that they make are transposed side by side:

    a0 a1 a2 a3 | e0 e1 e2 e3          a0 b0 c0 d0 | e0 f0 g0 h0
    b0 b1 b2 b3 | f0 f1 f2 f3    ->    a1 b1 c1 d1 | e1 f1 g1 h1
    ...                                ...
"""

from __future__ import annotations

import functools

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.loops import Loop
from .builder import DType, Extent, Int, Vector, power_of_two
from .memory import KernelCode, Source, number_name, pointer_name

ROWS, COLUMNS, SOURCE_STRIDE, TARGET_STRIDE, AHEAD = map(number_name, range(5))
FURTHER = 256  # bytes along its rows by which the source is fetched early, if they are long


def transposing(
    loop: Loop, across: int, shape: Shape, machine: Machine
) -> tuple[Source, list[int]]:
    """The function and its numbers. The source is contiguous along the axis `across`.

    After the five named above come, for each other axis, its size and the two strides.
    """
    (source,), (target,) = loop.reads, loop.writes
    dtype, others = source.buffer.dtype, [i for i in range(len(shape) - 1) if i != across]
    rows = Extent.of(shape[across], 16 // dtype.itemsize, ROWS)
    columns = Extent.of(shape[-1], machine.lanes(dtype), COLUMNS)
    numbers = [shape[across] - rows.rest, shape[-1] - columns.rest]
    numbers += source.strides[-1], target.strides[across]
    is_long = not others or shape[across] * dtype.itemsize > 4 * FURTHER
    numbers.append(FURTHER // dtype.itemsize if is_long else source.strides[others[-1]])
    numbers += [each[axis] for axis in others for each in (shape, source.strides, target.strides)]
    return _written(dtype, len(others), rows, columns, machine), numbers


@functools.lru_cache(maxsize=256)
def _written(dtype: DType, others: int, rows: Extent, columns: Extent, machine: Machine) -> Source:
    code, side = KernelCode(machine), 16 // dtype.itemsize
    sizes, *strides = ([number_name(first + 3 * i) for i in range(others)] for first in (5, 6, 7))
    with code.loops(sizes) as indices:
        source, target = (
            code.moved(pointer_name(i), dtype, *zip(indices, each, strict=True))
            for i, each in enumerate(strides)
        )
        for row, height in code.chunks(rows, side):
            for column, lanes in code.chunks(columns, machine.lanes(dtype)):
                start = code.moved(source, dtype, (row, 1), (column, SOURCE_STRIDE))
                _fetch(code, start, dtype, row, lanes)
                places = [code.moved(start, dtype, (i, SOURCE_STRIDE)) for i in range(lanes)]
                runs = [code.load(place, dtype, height).resized(side) for place in places]
                runs += [code.constant(0, dtype, side)] * (max(side, power_of_two(lanes)) - lanes)
                corner = code.moved(target, dtype, (row, TARGET_STRIDE), (column, 1))
                for i, vector in enumerate(_transposed(runs, side)[:height]):
                    code.store(code.moved(corner, dtype, (i, TARGET_STRIDE)), vector, lanes)
    return code.finished()


def _fetch(code: KernelCode, start: str, dtype: DType, row: Int, lanes: int) -> None:
    """A core cannot follow so many rows. Four squares share a line, so each asks for a quarter."""
    side, quarter = 16 // dtype.itemsize, lanes // 4
    if isinstance(row, str) and quarter:
        turn = code.value(f"and i64 {code.value(f'udiv i64 {row}, {side}')}, 3")
        first = code.linear(0, [(turn, quarter)])
        ahead = code.moved(start, dtype, (AHEAD, 1), (first, SOURCE_STRIDE))
        for i in range(quarter):
            code.prefetch(code.moved(ahead, dtype, (i, SOURCE_STRIDE)), level=2)


def _transposed(runs: list[Vector], side: int) -> list[Vector]:
    """`side` vectors, of which the i-th has element i of each run."""
    rows = [_joined(runs[i::side]) for i in range(side)]
    half = side // 2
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
