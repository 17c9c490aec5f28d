"""A loop over time, as a `Recurrence` kernel.

Sequences do not meet, so a block of them goes through all its steps on one thread, with no barrier.
The kernels of a step are written once, on buffers that stand in for the real ones:

    y[j, :] = Σ state[j, k]·w[k, :]               for the block, with w packed once for all steps
    state[j], out[row + j] = cell(x[row + j], y[j], state[j])       for each j that takes part
"""

from __future__ import annotations

import math

import numpy as np

from ...core.dtypes import Shape
from ...core.modes import state
from ...core.primitive import Value
from ...core.primitives.cells import CELLS, Cell
from ...core.primitives.shape import along
from ...core.tape import Op, Tape, ordered
from . import scans
from .elementwise import elementwise, positions
from .expressions import INT64, Access, Buffer, Lazy, allocate
from .kernels import Foreign, Kernel, Recurrence, Repeated
from .products import matmul
from .statements import Statements, filled

FEWEST = 4  # sequences of a block, below which fetching the weight outlasts the multiplications
SORTED = 8  # in a block of packed ones, which goes on for as long as its longest does


def recur(
    out: Statements, threads: int,
    x: Lazy, weight: Lazy, bias: Lazy | None, first: Lazy, counts: Lazy, saved: Lazy | None,
    *, cell: str, reverse: bool, kept: int,
) -> Lazy:  # fmt: skip
    own, (*rows, _, size), count = CELLS[cell], x.shape, first.shape[0]
    is_packed, is_cached = len(rows) == 1, weight.size * x.dtype.itemsize < out.machine.cache
    step = _Step(out, *_blocks(count, threads, is_packed and is_cached), size)
    current = out.copy(filled((step.blocks * step.block, own.states, size), 0, x.dtype), range(3))
    out.assign(current.slice(along(0, slice(count))), first)
    y = step.product(current.slice(along(1, slice(own.fed))), out.stored(weight), counts.size)
    if bias is not None:
        added = step.planes(_dense(out, out.reshape(bias, (1, len(y), size))), by_block=0)
        y = [out.apply("add", a, b) for a, b in zip(y, added, strict=True)]
    states = step.planes(current, by_block=current.size // step.blocks)
    given, earlier = (step.planes(_dense(out, each)) if each else [] for each in (x, saved))
    values = _formulas(out, own, [given, y, states, earlier])
    results = allocate((math.prod(rows), kept, size), x.dtype)
    step.assign([*states, *step.planes(results)], [*values[: own.states], *values[:kept]])
    step.repeat(_steps(out, counts, None if is_packed else count, reverse), weight.shape)
    return results.reshape((*rows, kept, size))


def _blocks(count: int, threads: int, is_uneven: bool) -> tuple[int, int]:
    """How many there are, and how many sequences each has."""
    wanted = max(1, min(threads, count // FEWEST), count // SORTED * is_uneven)
    block = math.ceil(count / wanted)
    return math.ceil(count / block), block


def _dense(out: Statements, x: Lazy) -> Lazy:
    """As (rows, planes, H), stored with no gaps along H."""
    x = out.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))
    is_fit = x.is_stored and (x.access.strides[2] == 1 or x.shape[2] == 1)
    return x if is_fit else out.copy(x, range(3))


def _steps(out: Statements, counts: Lazy, width: int | None, reverse: bool) -> Lazy:
    """(T, 2): the first row and the count of each step, in the order in which they are taken."""
    if width is None:
        starts = out.apply("sub", scans.cumsum(out, counts, 0), counts)
    else:
        starts = positions(counts.shape, 0, step=width)
    steps = allocate((counts.size, 2), INT64)
    for column, values in enumerate([starts, counts]):
        out.assign(steps.slice((slice(None, None, -1 if reverse else 1), column, ...)), values)
    return steps


class _Step:
    """`moves` has where each stand-in really is: by block, by sequence in it, and by row."""

    def __init__(self, out: Statements, blocks: int, block: int, size: int) -> None:
        self.out, self.blocks, self.block, self.size = out, blocks, block, size
        self.own, self.kernels = Statements(out.machine), list[Repeated]()
        self.own.label = out.label
        self.moves: dict[Buffer, Access] = {}

    def product(self, fed: Lazy, weight: Lazy, length: int) -> list[Lazy]:
        """The planes of y. What only prepares the weight is done before the loop."""
        own, source = self.own, fed.access.buffer
        self.moves[source] = Access(source, 0, (source.size // self.blocks, 0, 0))
        fed = fed.slice(along(0, slice(self.block))).reshape((self.block, weight.shape[0]))
        y = matmul(own, fed, weight, self.blocks * length)
        y = _dense(own, own.reshape(y, (self.block, y.shape[1] // self.size, self.size)))
        for kernel in own.kernels:
            if self.moves.keys().isdisjoint([x.buffer for x in kernel.reads]):
                self.out.kernels.append(kernel)
            else:
                self._give_room(kernel)
                self._add(kernel)
        real = self.moves[y.access.buffer]
        return self.planes(Lazy.of(y.shape, y.access._replace(buffer=real.buffer)), real.strides[0])

    def _give_room(self, kernel: Kernel) -> None:
        """Each block gets its own of what the kernel writes, in whole cache lines."""
        for buffer in [x.buffer for x in kernel.writes if x.buffer not in self.moves]:
            room = 16 * math.ceil(buffer.size / 16)
            self.moves[buffer] = Access(Buffer(self.blocks * room, buffer.dtype), 0, (room, 0, 0))

    def planes(self, x: Lazy, by_block: int | None = None) -> list[Lazy]:
        """Stand-ins for one sequence's, so that no size is in the code of the cell.

        x has the rows of all steps, unless it goes `by_block`.
        """
        buffer, offset, (by_row, by_plane, _), _ = x.access
        strides = self.block * by_row, by_row, by_row
        strides = strides if by_block is None else (by_block, by_row, 0)
        planes = [allocate((self.size,), x.dtype) for _ in range(x.shape[1])]
        for i, plane in enumerate(planes):
            self.moves[plane.access.buffer] = Access(buffer, offset + i * by_plane, strides)
        return planes

    def assign(self, targets: list[Lazy], values: list[Lazy]) -> None:
        self.own.assign_together(targets, values, range(1))
        self._add(self.own.kernels[-1])

    def _add(self, kernel: Kernel) -> None:
        def real(x: Access) -> Access:
            buffer, offset, strides, _ = self.moves.get(x.buffer, Access(x.buffer, 0, (0, 0, 0)))
            return Access(buffer, offset + x.offset, strides, is_indexed=True)

        assert not isinstance(kernel, Foreign)
        self.kernels.append(
            Repeated(kernel, [*map(real, kernel.reads)], [*map(real, kernel.writes)])
        )

    def repeat(self, steps: Lazy, weight: Shape) -> None:
        starts = Buffer(self.blocks, INT64, constant=np.arange(self.blocks) * self.block)
        tables = Access(starts, 0, (1, 0, 0)), Access(steps.access.buffer, 0, (0, 0, 2))
        shape = self.blocks, self.block, steps.shape[0]
        self.out.kernels.append(Recurrence(shape, *tables, self.kernels, weight, self.out.label))


def _formulas(out: Statements, cell: Cell, args: list[list[Lazy]]) -> list[Lazy]:
    """Of the results of a step, which is traced on zeros."""
    tape = Tape()
    arrays = [[np.zeros(x.shape, x.dtype) for x in planes] for planes in args]
    inputs = [tape.new_input(array) for planes in arrays for array in planes]
    values = dict(zip(inputs, [x for planes in args for x in planes], strict=True))
    outer = state.watchers, state.ran
    try:
        state.watchers = (tape,)  # `watched_by` would flush the work that is pending
        results = cell.step(*[[*map(Value, planes)] for planes in arrays])
    finally:
        state.watchers, state.ran = outer
    roots = [tape.op_of(x.array) for x in results]
    for op in ordered(roots, values):
        values[op] = elementwise(out, op, [values[x] if type(x) is Op else x for x in op.args])
    return [values[op] for op in roots]
