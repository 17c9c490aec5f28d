"""A hot path as machine code.

The log is run once more, on stand-ins for the tensors from outside and with a tape watching. That
gives a graph, and shows how the surviving tensors stand to each other: which share memory, which
are views, and what histories they have. Each run of the program is followed by building the same.
"""

from __future__ import annotations

import copy
import functools
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.modes import state, watched_by
from ...core.node import Node, history
from ...core.primitive import SMALL, Primitive, Value, outline_of
from ...core.primitives import elementwise
from ...core.primitives.shape import slice_
from ...core.storage import Cell, View, cell_of
from ...core.tape import Op, Tape
from ...core.tensor import Origin, Tensor, alias, wrap
from ...optim.rule import update_tensors
from ..cost import compile_cost
from ..graph import Graph
from ..replay.kept import Kept, LazyGradient
from ..runtime.program import Program
from ..runtime.writing import writable_for_program
from .kinds import Kind
from .past import PARENT, Part, Past, Step, Template, spent
from .segment import Segment

if TYPE_CHECKING:
    from .paths import Paths

MANY_STEPS = 200  # in a longer history, small values are not kept just for diagrams to show


class Recorder(Tape):
    """Notes on each node which operations its arrays are, before `backward` lets go of them."""

    def __init__(self) -> None:
        super().__init__()
        self._out: Op | None = None

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        super().on_primitive(op, args, parents, params, out)
        self._out = self.find(out)

    def on_node(self, node: Node) -> None:
        node.note = [type(x) is np.ndarray and self.find(x) for x in node.args], self._out


class Survivor(NamedTuple):
    """How to fill in a tensor. The numbers are positions in the lists that `Plan.run` makes."""

    slot: int | None  # None for the base of a view, if nobody else holds it
    kind: Any  # for its shape and dtype
    cell: int
    view: int | None
    step: int | None
    base: int | None
    recorded: bool


class Plan:
    """Serves the segments of one path in which at most the `survivors` are alive."""

    program: Program

    def __init__(self, segment: Segment, survivors: set[int], varying: Array, paths: Paths) -> None:
        self.survivors, self.paths, self.seconds = frozenset(survivors), paths, segment.seconds
        self.fixed = np.flatnonzero(~varying)
        numbers = np.array(segment.numbers, float)
        self.literals, self.takes_numbers = numbers[self.fixed].tobytes(), bool(varying.any())
        tape, ran = Recorder(), state.ran
        externals, inputs = stand_ins(segment.externals, tape)
        if self.takes_numbers:
            inputs.append((tape.new_input(numbers), None))

        def number(position: int, dtype: Any) -> Any:
            if not varying[position]:
                return segment.numbers[position]
            return wrap(
                elementwise.cast(slice_(Value(numbers), key=(position, ...)), dtype=dtype).array
            )

        with watched_by((tape,)):
            values = segment.run_on(externals, sorted(survivors), number)
            for value in values.values():
                value._history()
        state.ran = ran
        writes = {}
        self.written: list[tuple[int, int]] = []  # the position of each array, and of its tensor
        for position, (op, external) in enumerate(inputs):
            if external is not None and externals[external]._view is None:
                if (now := tape.op_of(externals[external]._cell.array)) is not op:
                    writes[op] = now
                    self.written.append((position, external))
        self.results: list[Op] = []
        self._describe_histories(tape, externals, values)
        late = self._choose_late(segment, tape, externals, values)
        self._describe_tensors(tape, externals, {i: x for i, x in values.items() if i not in late})
        self.late = late
        needs = [op for gradient in late.values() for op in gradient.needs] + self.live.needs
        lasting = {op: i for i, (op, _) in enumerate(inputs) if op not in writes}
        large = [op for op in self.spent.needs if op.size > SMALL]
        self.held = {op: lasting[op] for op in needs + large if op in lasting}
        kept = [op for op in dict.fromkeys(needs) if op not in lasting]
        self.small = {op: self._result(op) for op in self.spent.needs if op not in self.held}
        self.graph = Graph([op for op, _ in inputs], self.results, kept, writes, [])
        self.cost = compile_cost(self.graph)

    def _result(self, op: Op) -> int:
        self.results.append(op)
        return len(self.results) - 1

    def _describe_histories(
        self, tape: Tape, externals: list[Tensor], values: dict[int, Tensor]
    ) -> None:
        """Histories that hold no values are built at once, as a program may keep all its losses."""
        tensors = _with_bases(values.values(), externals)
        roots = [x._node for x in tensors if x._node is not None]
        nodes = history(roots)
        self.positions = {node: i for i, node in enumerate(nodes)}
        outside = {x._node: i for i, x in enumerate(externals) if x._node is not None}
        self.outside = [(self.positions[x], i) for x, i in outside.items() if x in self.positions]
        self.leaves = [self.positions[x] for x in nodes if x.op is None and x not in outside]
        steps = [
            Step(None, (), (), {}, None, x.shape, x.dtype, None)
            if x.op is None or x in outside
            else _step(tape, x, self.positions, len(nodes) <= MANY_STEPS)
            for x in nodes
        ]
        outputs = sorted({i for x in roots if steps[i := self.positions[x]].op is not None})
        is_spent = spent(steps)
        self.spent = Part(steps, [i for i in outputs if is_spent[i]])
        self.steps = list(steps)
        for i, step in self.spent.steps:
            self.steps[i] = Step(None, (), (), {}, None, step.shape, step.dtype, None)
        self.outputs = [i for i in outputs if not is_spent[i]]
        self.live = Part(self.steps, self.outputs)

    def _choose_late(
        self, segment: Segment, tape: Tape, externals: list[Tensor], values: dict[int, Tensor]
    ) -> dict[int, LazyGradient]:
        """Gradients that an optimizer has used are seldom read, so they wait in the kept block."""
        if self.outputs:  # a history that is kept would keep them all alive
            return {}
        updates = (
            x for x in segment.log if type(x[0]) is not Kind and x[0].function is update_tensors
        )
        used = {slot for entry in updates for slot in entry[1:]}
        sharers = Counter(x._cell for x in (*externals, *values.values()))
        return {
            slot: LazyGradient(tape.op_of(x._read()))
            for slot, x in values.items()
            if slot in used and x._view is None and x._node is None and sharers[x._cell] == 1
        }

    def _describe_tensors(
        self, tape: Tape, externals: list[Tensor], values: dict[int, Tensor]
    ) -> None:
        """Tensors are numbered after the externals. Cells and views are numbered as they come."""
        slots = {id(x): slot for slot, x in values.items()}
        tensors = _with_bases(values.values(), externals)
        places = {id(x): i for i, x in enumerate([*externals, *tensors])}
        outer_cells = {x._cell: i for i, x in enumerate(externals)}
        outer_views = {x._view: i for i, x in enumerate(externals) if x._view is not None}
        cells: dict[Cell, int] = {}
        views: dict[View, int] = {}
        self.cells: list[tuple[bool, int]] = []  # whether it is an external's, or else a result
        self.views: list[tuple[Any, ...]] = []

        def cell(each: Cell) -> int:
            if each not in cells:
                cells[each] = len(self.cells)
                if each in outer_cells:
                    self.cells.append((True, outer_cells[each]))
                else:
                    self.cells.append((False, self._result(tape.op_of(each.array))))
            return cells[each]

        def view(last: View | None) -> int | None:
            chain, each = [], last
            while each is not None and each not in views:
                chain.append(each)
                each = None if each in outer_views else each.parent
            for each in reversed(chain):
                views[each] = len(self.views)
                if each in outer_views:
                    self.views.append((outer_views[each], None, None, None, None))
                else:
                    parent = each.parent and views[each.parent]
                    self.views.append((None, parent, each.op, each.params, each.shape))
            return last and views[last]

        self.tensors = [
            Survivor(
                slots.get(id(x)),
                Step(None, (), (), {}, None, x._shape, x._dtype, None),
                cell(x._cell),
                view(x._view),
                x._node and self.positions[x._node],
                x._origin and places[id(x._origin.base)],
                x._origin is not None and x._origin.recorded,
            )
            for x in tensors
        ]
        del self.positions

    def compile(self, heat: float) -> None:
        self.program = Program(self.graph, self.paths.arenas)
        self.template = Template(self.steps, self.outputs, self.seconds, heat, self.paths)

    def serves(self, alive: Collection[int], numbers: Array) -> bool:
        if self.literals and numbers[self.fixed].tobytes() != self.literals:
            return False
        return self.survivors.issuperset(alive)

    def run(self, segment: Segment, alive: dict[int, Tensor], numbers: Array) -> None:
        arrays, externals = segment.arrays, segment.externals
        for position, external in self.written:
            cell, arrays[position] = externals[external]._cell, None
            arrays[position] = writable_for_program(cell)
        if self.takes_numbers:
            arrays.append(numbers)
        results, block = self.program.run(arrays)
        kept = Kept(self.program.kept, block, {op: arrays[i] for op, i in self.held.items()})
        if self.late:
            segment.late = functools.partial(_late, self.late, kept)
        if self.tensors:
            self._fill_in(externals, alive, results, kept)

    def _fill_in(
        self, externals: list[Tensor], alive: dict[int, Tensor], results: list[Array], kept: Kept
    ) -> None:
        made = [alive[x.slot] if x.slot in alive else _blank(x.kind) for x in self.tensors]
        cells = [externals[i]._cell if outer else cell_of(results[i]) for outer, i in self.cells]
        views: list[Any] = []
        for external, parent, op, params, shape in self.views:
            if external is None:
                view = object.__new__(View)
                view.parent = None if parent is None else views[parent]
                view.op, view.params, view.shape, view.array = op, params, shape, None
            views.append(view if external is None else externals[external]._view)
        nodes = self._histories(externals, results, kept) if self.steps else {}
        for tensor, (_, _, cell, view, step, base, recorded) in zip(
            made, self.tensors, strict=True
        ):
            node = None if step is None else nodes[step]
            if node is not None and step in self.leaves:
                node.owner = weakref.ref(tensor)
            if base is not None:
                base = externals[base] if base < len(externals) else made[base - len(externals)]
            tensor._origin = None if base is None else _origin(base, recorded)
            tensor._node, tensor._view = node, None if view is None else views[view]
            tensor._cell = cells[cell]
            tensor._slot = None

    def _histories(self, externals: list[Tensor], results: list[Array], kept: Kept) -> Any:
        nodes: dict[int, Any] = {step: externals[i]._node for step, i in self.outside}
        for step in self.leaves:
            leaf = nodes[step] = Node(None, (), (), {}, self.steps[step])
            leaf.out = None
        if self.spent.steps:
            small = {op: results[i] for op, i in self.small.items()}
            self.spent.build(nodes, (kept.inputs | small).__getitem__)
        if self.outputs:
            Past(self.template, kept.read).add_outputs(nodes)
        return nodes


def stand_ins(
    externals: list[Tensor], tape: Tape
) -> tuple[list[Tensor], list[tuple[Op, int | None]]]:
    """Tensors like the externals, which can be written to in their place; and the inputs."""
    tensors: list[Tensor] = []
    inputs: list[tuple[Op, int | None]] = []
    owners: dict[Cell, Tensor] = {}
    nodes: dict[Node | None, Any] = {None: None}
    for position, real in enumerate(externals):
        if real._view is not None:
            tensor, view = wrap(real._cell.array.view()), copy.copy(real._view)
            view.array = real._read().view()
            tensor._move_to(tensor._cell, view)
            inputs.append((tape.new_input(view.array), position))
        elif real._cell in owners:
            tensor = alias(owners[real._cell], None, None, None)
        else:
            tensor = owners[real._cell] = wrap(real._cell.array.view())
            inputs.append((tape.new_input(tensor._cell.array), position))
        node = real._node
        if node not in nodes:
            assert node is not None
            is_leaf = node.op is None
            nodes[node] = (
                tensor._new_leaf() if is_leaf else Node(elementwise.copy, [None], [None], {}, node)
            )
        tensor._node = nodes[node]
        tensors.append(tensor)
    return tensors, inputs


def _with_bases(tensors: Collection[Tensor], externals: list[Tensor]) -> list[Tensor]:
    """With the tensors that views among them follow, which come first."""
    outside = set(map(id, externals))
    bases = [x._origin.base for x in tensors if x._origin and id(x._origin.base) not in outside]
    return list({id(x): x for x in (*bases, *tensors)}.values())


def _step(tape: Tape, node: Node, positions: dict[Node, int], shows_values: bool) -> Step:
    op: Any = node.op
    found, out = node.note
    args: list[Any] = []
    for arg, known in zip(node.args, found, strict=False):
        if type(arg) is not np.ndarray:
            args.append(PARENT if isinstance(arg, Node) else arg)
        elif op.reads_values or arg.size <= SMALL or _is_input(tape.find(arg)):
            args.append(known or tape.op_of(arg))
        else:
            args.append(outline_of(arg))
    is_kept = node.out is not None and (
        op.reads_output or (shows_values and node.out.size <= SMALL)
    )
    parents = [None if parent is None else positions[parent] for parent in node.parents]
    out = (out or tape.op_of(node.out)) if is_kept else None
    return Step(op, args, parents, node.params, out, node.shape, node.dtype, node.call)


def _is_input(op: Op | None) -> bool:
    """Keeping one costs nothing, and tells a diagram that two nodes have read the same tensor."""
    return op is not None and op.name == "input"


def _blank(like: Any) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._shape, tensor._dtype, tensor._grad = like.shape, like.dtype, None
    return tensor


def _origin(base: Tensor, recorded: bool) -> Origin:
    """Of a view of `base`, which may be a view itself if it is from outside."""
    origin = base._origin
    if origin is None:
        return Origin(base, recorded)
    return origin if recorded or not origin.recorded else Origin(origin.base, recorded=False)


def _late(gradients: dict[int, LazyGradient], kept: Kept, slot: int) -> Tensor:
    return gradients[slot](kept)
