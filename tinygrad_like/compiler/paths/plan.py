"""A hot path as machine code.

The log is run once more, on stand-ins for the tensors from outside and with a tape watching. That
gives a graph, and shows how the surviving tensors stand to each other. Each run of the program is
followed by building the same: see `survivors.py`.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.dtypes import FLOATS, Array
from ...core.modes import Call, state, watched_by
from ...core.node import Node
from ...core.primitive import PRIMITIVES, SMALL, Value
from ...core.primitives import elementwise
from ...core.primitives.shape import slice_
from ...core.storage import Cell
from ...core.tape import Op, Tape, ordered
from ...core.tensor import Tensor, alias, wrap
from ..graph import Graph
from ..history.described import Histories
from ..runtime.kept import Kept, LazyGradient
from ..runtime.writing import Writes
from .drafts import Draft
from .economy import HUB, LEFTOVER
from .interpreter import interpret
from .kinds import Kind, stored
from .segment import Segment
from .sketch import Sketch
from .survivors import Survivors, roots_of

if TYPE_CHECKING:
    from ..stretching.retraced import Retraced

Inputs = list[tuple[Op, int]]  # each with the position of its external


class Script(NamedTuple):
    """All that it takes to make the calls of a segment."""

    log: list[tuple[Any, ...]]
    externals: list[Tensor]
    numbers: list[float]
    calls: dict[int, Call]


class Numbers:
    """Those that have been seen to be `varying` are an input, and the others are literals."""

    def __init__(self, numbers: list[float], varying: Array) -> None:
        self.array, self.varying = np.array(numbers, float), varying.copy()
        self.fixed, self.are_input = np.flatnonzero(~varying), bool(varying.any())
        self.literals = self.array[self.fixed].tobytes()

    def fit(self, numbers: list[float]) -> bool:
        return not self.literals or np.array(numbers, float)[self.fixed].tobytes() == self.literals


class Plan:
    """Serves the segments of one path in which at most its `slots` are alive.

    Without `passes`, it is a plan for many sizes, which keeps nothing for later.
    """

    draft: Draft

    def __init__(
        self,
        script: Script,
        slots: Collection[int],
        varying: Array,
        passes: Any,
        look: Callable[[int, Tensor], None] | None = None,
    ) -> None:
        self.slots, self.passes = frozenset(slots), passes
        self.runs = itertools.count(1)  # which a span's copies for each size share, like `writes`
        self.numbers = numbers = Numbers(script.numbers, varying)
        tape = Sketch(is_for_many_sizes := passes is None)
        externals, inputs = stand_ins(script.externals, tape)
        self.inputs = inputs
        ops = [op for op, _ in inputs] + [tape.new_input(numbers.array)] * numbers.are_input
        script = script._replace(externals=externals)
        values = trace(script, tape, self.slots, numbers, look)
        writes = self._find_writes(tape, externals, inputs)
        outside = {x._node: i for i, x in enumerate(externals) if x._node is not None}
        roots = roots_of(values.values(), externals)
        shown = 1 if is_for_many_sizes else SMALL  # or sizes would decide which values are kept
        self.histories = Histories(tape, roots, outside, self.passes, shown)
        is_live = bool(self.histories.live.outputs)  # which would keep the late gradients alive
        has_late = not (is_live or is_for_many_sizes)
        self.late = _late(script.log, tape, externals, values) if has_late else {}
        at_once = {slot: x for slot, x in values.items() if slot not in self.late}
        self.survivors = Survivors(tape, externals, at_once, self.histories)
        kept = self._choose_kept({op: i for i, op in enumerate(ops) if op not in writes})
        self.graph = Graph(ops, [*self.survivors.arrays, *self.copied], kept, writes, [])

    @functools.cached_property
    def upkeep(self) -> float:
        """The seconds that it costs to leave a graph behind, for a backward pass to come."""
        count = len([*self.survivors.tensors, *self.survivors.views, *self.histories.spent.steps])
        return HUB + LEFTOVER * count if self.histories.live.outputs else 0

    def _find_writes(self, tape: Tape, externals: list[Tensor], inputs: Inputs) -> dict[Op, Op]:
        writes, written = {}, []
        for slot, (op, position) in enumerate(inputs):
            tensor = externals[position]
            if tensor._view is None and (now := tape.op_of(tensor._cell.array)) is not op:
                writes[op] = now
                written.append((slot, position, op))
        self.writes = Writes(written)
        return writes

    def _choose_kept(self, lasting: dict[Op, int]) -> list[Op]:
        """What is needed afterwards is `held` if it is an input that lasts, and otherwise kept.

        But a spent history gets `copied` arrays of its own, as a program may keep all its losses.
        """
        spent = self.histories.spent.needs
        needs = [op for each in self.late.values() for op in each.needs]
        needs += self.histories.live.whole.needs if self.passes is not None else []
        large = [op for op in spent if op.size > SMALL]
        self.held = {op: lasting[op] for op in needs + large if op in lasting}
        self.copied = [op for op in spent if op not in self.held]
        self.choices = [] if self.passes is not None else self._choices()
        self.copied += [op for op in self.choices if op not in self.copied]
        return [op for op in dict.fromkeys(needs) if op not in lasting]

    def _choices(self) -> list[Op]:
        """What a live history depends on, and might jump if floats were rounded otherwise."""
        used = set(ordered(self.histories.live.whole.needs))
        return [
            x for x in ordered(self.survivors.arrays if used else ()) if x in used and _jumps(x)
        ]

    def serves(self, alive: Collection[int], numbers: list[float]) -> bool:
        return self.numbers.fit(numbers) and self.slots.issuperset(alive)

    def run(
        self, segment: Segment, alive: dict[int, Tensor], program: Any, past: Retraced | None = None
    ) -> None:
        arrays, externals = segment.arrays, segment.externals
        self.writes.prepare(arrays, externals, next(self.runs))
        if self.numbers.are_input:
            arrays.append(np.array(segment.numbers, float))
        results, block = program.run(arrays, in_background=True)
        kept = Kept(program.kept, block, {op: arrays[i] for op, i in self.held.items()})
        if self.late:
            segment.late = functools.partial(_make_late, self.late, kept)
            self.draft.family.hand_over_late(segment)
        if self.survivors.tensors:
            spent = kept.inputs
            if self.copied:
                spent = spent | dict(zip(self.copied, results[-len(self.copied) :], strict=True))
            if past is not None:
                past.add_choices([spent[op] for op in self.choices])
            nodes = self.histories.build(externals, spent.__getitem__, kept.read, past)
            self.survivors.fill_in(externals, alive, results, nodes)


def trace(
    script: Script,
    tape: Tape,
    wanted: Collection[int],
    numbers: Numbers,
    look: Callable[[int, Tensor], None] | None,
) -> dict[int, Tensor]:
    def number(position: int, dtype: Any) -> Any:
        if not numbers.varying[position]:
            return script.numbers[position]
        chosen = slice_(Value(numbers.array), key=(position, ...))
        return wrap(elementwise.cast(chosen, dtype=dtype).array)

    ran = state.ran
    with watched_by((tape,)):
        values = interpret(
            script.log, script.externals, sorted({*wanted}), number, script.calls, look
        )
        for value in values.values():
            value._history()
            value._read()  # a view whose memory was written to is taken again
    state.ran = ran
    return values


class _Unchanging(Cell):
    """Floats that keep their values, and only become another array of the tape when written to.

    New values would be a second copy of all the weights, and of the optimizer's state.
    """

    __slots__ = ("tape",)
    tape: Tape

    def replace(self, array: Array) -> None:
        if (op := self.tape.find(array)) and array.strides == self.array.strides:
            self.tape.bind(array := self.array.view(), op)
        super().replace(array)


def _unchanging(array: Array, tape: Tape) -> Tensor:
    tensor = wrap(array)
    if array.dtype.kind == "f":
        tensor._cell = cell = _Unchanging(array)
        cell.tape = tape
    return tensor


def stand_ins(externals: list[Tensor], tape: Tape) -> tuple[list[Tensor], Inputs]:
    """Tensors like the externals, which can be written to in their place; and the inputs."""
    tensors: list[Tensor] = []
    inputs: Inputs = []
    owners: dict[Cell, Tensor] = {}
    nodes: dict[Node, Node] = {}
    for position, real in enumerate(externals):
        if real._view is not None:
            tensor, view = wrap(real._cell.array.view()), copy.copy(real._view)
            view.array = real._read().view()
            tensor._move_to(tensor._cell, view)
            inputs.append((tape.new_input(view.array), position))
        elif real._cell in owners:
            tensor = alias(owners[real._cell], None, None, None)
        else:
            tensor = owners[real._cell] = _unchanging(stored(real._cell).view(), tape)
            inputs.append((tape.new_input(tensor._cell.array), position))
        tensor._cell.turned = real._cell.turned
        if (node := real._node) is not None:
            if node not in nodes:
                result = Node(elementwise.copy, [None], [None], {}, node)
                nodes[node] = tensor._new_leaf() if node.op is None else result
            tensor._node = nodes[node]
        tensors.append(tensor)
    return tensors, inputs


def _late(
    log: list[Any], tape: Tape, externals: list[Tensor], values: dict[int, Tensor]
) -> dict[int, LazyGradient]:
    """Gradients that an optimizer has used are seldom read, so they wait in the kept block."""
    updates = (x for x in log if type(x[0]) is not Kind and x[0].is_update)
    used = {slot for entry in updates for slot in entry[1:]}
    sharers = Counter(x._cell for x in (*externals, *values.values()))
    return {
        slot: LazyGradient(tape.op_of(x._read()))
        for slot, x in values.items()
        if slot in used and x._view is None and x._node is None and sharers[x._cell] == 1
    }


def _jumps(op: Op) -> bool:
    takes_floats = any(type(x) is Op and x.dtype.kind in FLOATS for x in op.args)
    return takes_floats and (op.dtype.kind not in FLOATS or PRIMITIVES[op.name].jumps)


def _make_late(gradients: dict[int, LazyGradient], kept: Kept, slot: int) -> Tensor:
    return gradients[slot](kept)
