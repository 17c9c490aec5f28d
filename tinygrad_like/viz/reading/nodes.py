"""Reads a `Graph` from this library's nodes: one step for each call that the user wrote."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import FLOATS, Array
from ...core.modes import finish_running
from ...core.node import Node, Operation
from ...core.primitive import Kind, Primitive
from ...core.primitives.elementwise import cast, copy
from ...core.primitives.shape import slice_
from ...core.tensor import Tensor
from .costs import kept_by, multiply_adds
from .graph import Datum, Graph, Role, Step
from .recording import Note
from .shadows import shadow_of
from .statistics import Summary, summarize, summarize_number

_NO_NOTE = Note()
# Calls that hand their tensors straight to one primitive of another name.
_DIRECT = {"masked_fill", "gather", "index", "index_select", "embedding", "cat", "stack", "einsum"}
_DIRECT |= {"linear", "mm", "bmm", "mv", "dot", "outer"}
_PLAIN = bool, int, float, str, tuple


def read_graph(roots: Sequence[Tensor], wanted: Iterable[Tensor]) -> Graph:
    """The graph behind `roots`. Those of `wanted` that are in it get a datum of their own."""
    finish_running()  # as nodes hold its results too
    ends = [root._history() or shadow_of(root._read()) or root._read() for root in roots]
    reader = _Reader([end for end in ends if isinstance(end, Node)])
    graph = reader.graph
    for root, end in zip(roots, ends, strict=True):
        graph.results.append(reader.datum(end))
        graph.results[-1].value = summarize(root._read())
    for tensor in wanted:
        if (node := tensor._history()) in reader.positions:
            reader.datum(node).value = reader.datum(node).value or summarize(tensor._read())
    for step in graph.steps:
        if len(step.outputs) > 1:
            step.outputs.sort(key=lambda datum: datum.node.seq if datum.node else 0)
    graph.settle_gradients()
    if not reader.positions and not any(root.requires_grad for root in roots):
        graph.remarks.append("No history: this needs no gradient, or was computed under no_grad.")
    return graph


def _note(node: Node) -> Note:
    return node.note or _NO_NOTE


def _summary(array: Array) -> Summary | None:
    """None for the outline that `backward` leaves in place of an array that it lets go of."""
    return None if isinstance(array.base, bytes) and not any(array.strides) else summarize(array)


def _is_float(node: Node) -> bool:
    return node.dtype.kind in FLOATS


def _operands(node: Node) -> Sequence[Any]:
    noted = _note(node).operands
    if noted is not None:
        return noted
    return [parent or arg for parent, arg in itertools.zip_longest(node.parents, node.args)]


def _leaves_of(node: Node) -> Iterator[tuple[Array, Node]]:
    """The leaves that it reads, each with its array. A shadow keeps no arrays: the tensor tells."""
    for parent, arg in zip(node.parents, node.args, strict=False):
        if parent is not None and parent.op is None and type(arg) is np.ndarray:
            yield arg, parent
    for each in (*_operands(node), *_note(node).behind) if _note(node).shadow else ():
        is_leaf = isinstance(each, Node) and each.op is None
        if is_leaf and each.owner is not None and (tensor := each.owner()) is not None:
            yield tensor._read(), each


def _operations_behind(roots: list[Node]) -> list[Node]:
    """All nodes and shadows but the leaves, oldest first."""
    seen, stack = set(roots), list(roots)
    while stack:
        node = stack.pop()
        if node.freed:
            raise RuntimeError(
                f"draw: the graph behind {node.name} was freed by backward; draw before calling "
                "backward, give it retain_graph=True, or run both passes inside `with tl.debug():`"
            )
        for operand in (*_operands(node), *_note(node).behind):
            if isinstance(operand, Node) and operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return sorted((node for node in seen if node.op is not None), key=lambda node: node.seq)


def _calls(nodes: list[Node]) -> list[list[Node]]:
    """The nodes of each call. The copy that writes a result in place is part of its call."""
    calls: list[list[Node]] = []
    for node in nodes:
        last = calls[-1][-1] if calls else None
        is_write = node.op is copy and node.call is None and _operands(node)[0] is last
        if last and (node.call is last.call is not None or is_write):
            calls[-1].append(node)
        else:
            calls.append([node])
    return calls


def _only_rearranges(op: Operation) -> bool:
    """Whether it gives all of its argument again, in another shape, dtype or place."""
    is_view = isinstance(op, Primitive) and op.kind is Kind.VIEW
    return op in (cast, copy) or (is_view and op is not slice_)


def _is_simple(call: list[Node]) -> bool:
    """Whether a call is one primitive in effect, so that its operands are the user's."""
    names = [node.op.name for node in call if node.op and not _only_rearranges(node.op)]
    name = call[0].name.rstrip("_")
    return len(names) == 1 and (name == names[0] or name in _DIRECT)


def _add_details(step: Step, nodes: list[Node], simple: bool) -> None:
    """Its costs and settings. Those of a composite's primitives are mostly not the user's."""
    for node in nodes:
        shadow = _note(node).shadow
        step.multiply_adds += shadow.terms if shadow else multiply_adds(node.op, node.args, node)
        step.kept |= {id(array): array.nbytes for array in ([] if shadow else kept_by(node))}
        if "stride" in node.params and step.name.rstrip("_").endswith(("1d", "2d")):
            axes, params = -int(step.name.rstrip("_")[-2]), node.params
            is_filter = isinstance(node.op, Primitive) and node.op.kind is Kind.PRODUCT
            kernel = (shadow.factor if shadow else node.args[1].shape) if is_filter else None
            sizes = {"kernel_size": kernel or params["size"]} | {
                name: params[name] for name in ("stride", "padding", "dilation") if name in params
            }
            step.settings = {name: tuple(each[axes:]) for name, each in sizes.items()}
            step.settings |= {"groups": params["groups"]} if is_filter else {}
        elif simple and not step.settings:
            step.settings = {k: v for k, v in node.params.items() if type(v) in _PLAIN}


class _Way(enum.Enum):
    """How an operand was used."""

    ATTACHED = enum.auto()  # with its history
    DETACHED = enum.auto()  # through a `detach` that `debug` saw
    BARE = enum.auto()  # as values alone


def _way(datum: Datum, user: Node, position: int, operand: Any) -> _Way:
    """A source that was cut from a graph that is not shown also learns where it came from."""
    maker, is_attached = _note(user).detached.get(position), operand is datum.node
    if maker and datum.step is None and (datum.node is None or is_attached):
        datum.was_detached = True
        datum.maker = "detach" if maker == "leaf" else f"detach of {maker}"
    return _Way.ATTACHED if is_attached else _Way.DETACHED if maker else _Way.BARE


class _Reader:
    def __init__(self, roots: list[Node]) -> None:
        self.graph = Graph()
        self.positions: dict[Node, int] = {}  # of each node's step
        self.known: dict[Node | int, Datum] = {}  # by node, or by the id of an array
        self.makers: dict[int, Node] = {}  # by the id of an array, the node that made it
        nodes = _operations_behind(roots)
        for node in nodes:  # a leaf may be used without its history before it is used with it
            for array, leaf in _leaves_of(node):
                self.makers.setdefault(id(array), leaf)
        for gradients in {id(each := _note(node).gradients): each for node in nodes}.values():
            self.graph.reached.update(gradients)
        for call in _calls(nodes):
            self._add_step(call)

    def _add_step(self, nodes: list[Node]) -> None:
        """The nodes of one call. What passes between them is not shown."""
        note, inner = _note(nodes[-1]), set(nodes)
        gave = sum([node.note.gave for node in nodes if node.note])
        step = Step(nodes[0].name, {}, [], note.frames, note.line, note.undoes, gave)
        simple = _is_simple(nodes) and not step.is_loss
        _add_details(step, nodes, simple)
        used: set[Datum] = set()
        ways: dict[_Way, dict[Datum, None]] = {way: {} for way in _Way}
        uses = ((node, i, each) for node in nodes for i, each in enumerate(_operands(node)))
        for place, (node, position, operand) in enumerate(uses):
            if type(operand) is np.ndarray:
                if self.makers.get(id(operand)) in inner:
                    continue
                if not simple and _note(node).operands is None:
                    step.doubtful += (place,)
            elif isinstance(operand, Node):
                if operand in inner or (operand.call and operand.call is node.call):
                    continue
            elif not (simple and type(operand) in (bool, int, float)):
                continue
            datum = self.datum(operand)
            self._learn(datum, node, position)
            step.reads[place] = datum
            if datum not in used:
                used.add(datum)
                step.inputs[place] = datum
            ways[_way(datum, node, position, operand)][datum] = None
        step.attached, step.detached = tuple(ways[_Way.ATTACHED]), tuple(ways[_Way.DETACHED])
        if _is_float(nodes[-1]):  # a composite may use the bare values beside the history
            bare = [datum for datum in ways[_Way.BARE] if datum.node]
            step.detached += tuple(d for d in bare if simple or d not in ways[_Way.ATTACHED])
        if step.inputs or not note.shadow:  # or else it is the like of `randn`, and a source
            for node in nodes:
                self.positions[node] = len(self.graph.steps)
                if node.out is not None:
                    self.makers[id(node.out)] = node
            self.graph.steps.append(step)

    def _learn(self, datum: Datum, user: Node, position: int) -> None:
        """The node that used a tensor may know its values at the time, and a leaf's gradient."""
        if datum.node is None:
            return
        arg = user.args[position] if position < len(user.args) else None
        if type(arg) is np.ndarray and (datum.value is None or datum.step is None):
            self.makers.setdefault(id(arg), datum.node)
            if datum.array is not arg:
                datum.array, datum.value = arg, _summary(arg)
        if datum.step is None:
            datum.gradient = _note(user).gradients.get(datum.node.seq, datum.gradient)

    def datum(self, operand: Any) -> Datum:
        """The datum for a node, an array or a number."""
        if type(operand) is np.ndarray:
            operand = self.makers.get(id(operand), operand)
        elif not isinstance(operand, Node):
            number = Datum((), Role.CONSTANT, summarize_number(operand), is_number=True)
            self.graph.sources.append(number)
            return number
        key = operand if isinstance(operand, Node) else id(operand)
        if key not in self.known:
            self.known[key] = datum = self._describe(operand)
            if datum.step is None:
                self.graph.sources.append(datum)
            else:
                self.graph.steps[datum.step].outputs.append(datum)
        return self.known[key]

    def _describe(self, operand: Node | Array) -> Datum:
        if not isinstance(operand, Node):
            return Datum(operand.shape, Role.INPUT, _summary(operand), array=operand)
        note, step = _note(operand), self.positions.get(operand)
        datum = Datum(operand.shape, Role.OPERATION, step=step)
        if note.shadow:
            datum.value, datum.array = note.shadow.summary, note.shadow.array()
            if step is None:
                datum.role = Role.CONSTANT if note.frames else Role.INPUT
                datum.maker = operand.call.name if operand.call else ""
            return datum
        datum.node, datum.gradient = operand, note.gradients.get(operand.seq)
        datum.is_tracked = True
        if operand.op is None:
            datum.role = Role.PARAMETER
            datum.tensor = None if operand.owner is None else operand.owner()
            if datum.tensor is not None:
                datum.array = datum.tensor._read()
                datum.value = summarize(datum.array)
        elif type(operand.out) is np.ndarray:
            datum.value = _summary(operand.out)
        return datum
