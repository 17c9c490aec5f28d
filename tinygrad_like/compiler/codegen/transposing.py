"""The code of a copy whose source is contiguous along one axis, and its target along another.

Shuffles are quick only inside each 16 bytes of a register. So 16 bytes are loaded from each of
several rows, and the small squares that they make are transposed side by side:

    a0 a1 a2 a3 | e0 e1 e2 e3          a0 b0 c0 d0 | e0 f0 g0 h0
    b0 b1 b2 b3 | f0 f1 f2 f3    ->    a1 b1 c1 d1 | e1 f1 g1 h1
    ...                                ...
"""

from __future__ import annotations

from ..plan.kernels import Loop
from .builder import Int, Vector, power_of_two
from .memory import KernelCode


def write_transposing(code: KernelCode, loop: Loop, across: int) -> None:
    """`across` is the axis along which the source is contiguous."""
    (source,), (target,) = loop.reads, loop.writes
    dtype = source.buffer.dtype
    side = 16 // dtype.itemsize
    outer = [1 if axis == across else size for axis, size in enumerate(loop.shape[:-1])]

    def moved(indices: list[Int], row: Int, column: Int) -> list[Int]:
        return [*indices[:across], row, *indices[across + 1 :], column]

    with code.loops(outer) as indices:
        for row, height in code.chunks(loop.shape[across], side):
            for column, lanes in code.chunks(loop.shape[-1], code.machine.lanes(dtype)):
                start = code.address(source, moved(indices, row, column))
                places = [code.at(start, dtype, i * source.strides[-1]) for i in range(lanes)]
                runs = [code.load(place, dtype, height).resized(side) for place in places]
                runs += [code.constant(0, dtype, side)] * (max(side, power_of_two(lanes)) - lanes)
                corner = code.address(target, moved(indices, row, column))
                for i, vector in enumerate(_transposed(runs, side)[:height]):
                    code.store(code.at(corner, dtype, i * target.strides[across]), vector, lanes)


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
