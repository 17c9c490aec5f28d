"""The watcher of `debug`: it notes on each node where it was made and what gradient it got."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from ...autograd.trees import tensors_in
from ...core.dtypes import FLOATS, Array
from ...core.modes import Call, Watcher, state, watched_by, watching
from ...core.node import Node, next_sequence_number
from ...core.primitive import Primitive
from ...core.primitives.elementwise import copy
from ...core.source import Line, user_line
from ...core.storage import Cell
from ...core.tensor import Tensor
from ...nn import Module
from .costs import multiply_adds
from .frames import Frame, Frames
from .shadows import Keeper, Shadow, find
from .statistics import Summary, norm_of, summarize


class _Opaque:
    """The operation of a shadow whose values were computed without primitives, as by `nonzero`."""

    name = "opaque"


class Note:
    """What `debug` knows of a node."""

    __slots__ = (
        *("frames", "line", "operands", "detached", "behind", "shadow"),
        *("undoes", "gradients", "gave", "model"),
    )

    def __init__(self, frames: tuple[Frame, ...] = (), line: Line | None = None) -> None:
        self.frames = frames  # the modules that were running, outermost first
        self.line = line
        # For each argument its node, shadow, array or number; None for a composite's own constant.
        self.operands: Sequence[Any] | None = None
        # For each argument that came through the user's `detach`, the operation that had made it.
        self.detached: dict[int, str] = {}
        self.behind: Sequence[Node] = ()  # of a result, the histories that its composite detached
        self.shadow: Shadow | None = None
        # For a node of a backward pass, the operation that it differentiates; "" if it only adds.
        self.undoes: str | None = None
        # All gradients of the last pass through this node, by `seq`. A leaf outlives its graphs,
        # so it has no note to go stale: its gradient is found through the nodes that use it.
        self.gradients: dict[float, Summary] = {}
        self.gave = 0.0  # the sum of the norms of the gradients that it gave to other operations
        self.model: Module | None = None  # kept alive, for the names of its parameters


class _Recorder(Watcher):
    keeps_graph = True

    def __init__(self) -> None:
        self.modules, self.shadows = Frames(), Keeper()
        self.models: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self.opened = next_sequence_number()  # older shadows may be out of date
        self.awaits_update = False  # whether a backward pass has ended since the last update
        self.call: Call | None = None
        self.given: dict[int, bool] = {}  # for arrays that `call` met, whether the user made them
        self.escaped: list[Any] = []  # the operands whose values `call` took out of the graph
        self.cut: list[Node] = []  # the histories that `call` detached, as `multinomial` does
        self.is_opaque = False  # whether `call` has computed something that left no trace
        # By the id of each array that was detached, the `seq` and name of the node that it had.
        self.detached: dict[int, tuple[weakref.ref[Array], float, str]] = {}
        self.gradients: dict[float, Summary] = {}
        self.reached = -1.0  # the `seq` that the backward pass has come down to
        self.began = 0  # the `seq` from which new nodes belong to that pass
        self.since = 0  # the `seq` from which new nodes belong to the rule that is running

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.modules.running

    def on_module(self, module: Any, *, entering: bool) -> None:
        if not entering:
            self.modules.leave()
            return
        if not self.frames:
            self.models[id(module)] = module
        with watched_by(()):  # the module's `extra_repr` may read tensors
            self.modules.enter(module)

    def on_read(self, tensor: Tensor) -> None:
        self._meet(_array_of(tensor), given=True)

    def on_new(self, tensor: Tensor) -> None:
        array = _array_of(tensor)
        self._meet(array, given=False)
        self.shadows.place(array, tensor._cell)
        fresh = tensor._node is None and array is not None and find(array) is None
        if fresh and self.frames and state.call is None and tensor._cell.views is None:
            self._add_shadow(None, (), (), {}, tensor._cell.array)  # its `zeros` is not an input

    def on_detach(self, tensor: Tensor) -> None:
        node = tensor._history()
        if node is None:
            return
        array, detached = tensor._read(), self.detached
        key = id(array)
        if state.call is None or state.call.name.rstrip("_") == "detach":
            held = weakref.ref(array, lambda _: detached.pop(key, None))
            detached[key] = held, node.seq, node.name
        elif state.grad_enabled and not node.freed:
            self._meet(array, given=True)
            self.cut.append(node)

    def on_escape(self, tensor: Tensor, how: str) -> None:
        """What the call makes from now on depends on this tensor, as `x[mask]` does on the mask."""
        if state.call is not None:
            operand = self._operand(tensor._read(), tensor._history())
            self.escaped.append(operand)
            self.is_opaque = True

    def on_result(self, call: Call, args: Sequence[Any], result: Any) -> None:
        if call is self.call and self.is_opaque and self._is_forward():
            self._shadow_results(args, result)
        for tensor in tensors_in(result) if call is self.call and self.cut else ():
            shadow = find(_array_of(tensor))
            if shadow is not None and shadow.call is call:
                shadow.note.behind = self.cut
        self.cut, self.escaped = [], []

    def _shadow_results(self, args: Sequence[Any], result: Any) -> None:
        given = tensors_in(args)
        arrays, parents = [x._read() for x in given], [x._history() for x in given]
        for tensor in tensors_in(result):
            array = tensor._read()
            is_new = find(array) is None and not any(array is each for each in arrays)
            if is_new and not tensor.requires_grad:
                self._add_shadow(_Opaque(), arrays, parents, {}, array)

    def on_write(self, cell: Cell, array: Array) -> None:
        """Forget where a running average came from, or it would hold on to every step."""
        self.shadows.place(array, cell)
        old = find(cell.array)
        if not state.grad_enabled and (old is None or old.op is None):
            self.shadows.forget(array)
        if self.awaits_update and not self._is_forward():
            self._begin_step()

    def _begin_step(self) -> None:
        """After an update, a stored mask is a source, and one from an earlier step lets go."""
        self.shadows.forget_before(self.opened)
        self.opened, self.awaits_update = next_sequence_number(), False

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self._meet(out, given=False)
        self.is_opaque |= not self._is_forward()  # as inside a custom Function
        tracked = state.grad_enabled and any(parents) and any(op.rules) and out.dtype.kind in FLOATS
        if not tracked and self._is_forward() and not any(out is arg for arg in args):
            self._add_shadow(op, args, parents, params, out)

    def _is_forward(self) -> bool:
        """Under `no_grad` and outside modules it is most likely a backward pass or an optimizer."""
        return state.grad_enabled or bool(self.frames)

    def on_node(self, node: Node) -> None:
        self._meet(None, given=False)
        node.note = note = self._note(node.args, node.parents)
        note.model = self.frames[0].module() if self.frames else None
        if isinstance(node.op, Primitive):
            note.operands = [*note.operands, *self.escaped]

    def on_backward(self, node: Node, gradient: Any) -> None:
        if node.seq >= self.reached:  # a pass only goes down, so this is a new one
            self.gradients, self.began = {}, next_sequence_number()
        _mark(gradient.node, self.began, "")  # what has added up the parts of this gradient
        self.reached, self.since = node.seq, next_sequence_number()
        self.gradients[node.seq] = summarize(gradient.array)
        self.awaits_update = True
        if node.op is not None:
            node.note = node.note or Note()
            node.note.gradients = self.gradients

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        given = [(p, g) for p, g in zip(node.parents, gradients, strict=False) if p and g]
        node.note.gave = sum(
            norm_of(gradient.array)
            for parent, gradient in given
            if node.call is None or parent.call is not node.call
        )
        for _, gradient in given:
            _mark(gradient.node, self.since, node.name)
            self.shadows.forget(gradient.array)  # one without a history is just a constant

    def _meet(self, array: Array | None, *, given: bool) -> None:
        """The first that a composite does with an array tells whether it was handed in."""
        if state.call is not self.call:
            self.call, self.is_opaque = state.call, False
            self.given, self.cut, self.escaped = {}, [], []
        if state.call is not None:
            self.given.setdefault(id(array), given)

    def _note(self, args: Sequence[Any], parents: Sequence[Node | None]) -> Any:
        note, pairs = Note(self.frames, user_line()), list(zip(args, parents, strict=False))
        note.operands = [self._operand(arg, parent) for arg, parent in pairs]
        for position, (arg, parent) in enumerate(pairs):
            if id(arg) in self.detached:
                _, seq, name = self.detached[id(arg)]
                if parent is None or (parent.op is None and parent.seq > seq):  # or a new leaf
                    note.detached[position] = name
        return note

    def _operand(self, arg: Any, parent: Node | None) -> Any:
        if parent is not None and state.grad_enabled:
            return parent
        if type(arg) is not np.ndarray:
            return arg
        shadow = find(arg)
        if shadow is not None and shadow.seq > self.opened:
            # The engine copies memory that `from_numpy` shares. The user wrote no such operation.
            return shadow.note.operands[0] if shadow.op is copy and not shadow.call else shadow
        return arg if state.call is None or self.given.get(id(arg)) else None

    def _add_shadow(
        self,
        op: Any,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        array: Array,
    ) -> None:
        node = Node(op, (), [None], params, array)
        parents = [None if parent is None or parent.freed else parent for parent in parents]
        node.out, node.note = None, self._note(args, parents)
        node.note.operands += self.escaped
        terms = multiply_adds(op, args, array)
        factor = args[1].shape if getattr(op, "terms", None) else ()
        node.note.shadow = Shadow(summarize(array), weakref.ref(array), terms, factor)
        self.shadows.add(array, node)

    def close(self) -> None:
        """After `self.choice = h.argmax()` the model would keep the last graph for good."""
        for model in list(self.models.values()):
            for tensor in tensors_in([vars(module) for module in model.modules()]):
                for array in _array_of(tensor), tensor._cell.array, tensor._cell.array.base:
                    self.shadows.forget(array)
        self.shadows.hand_over()


def _mark(gradient: Node | None, since: int, undoes: str) -> None:
    """Say of the new nodes behind a gradient what part of the backward pass they are."""
    stack = [gradient]
    while stack:
        node = stack.pop()
        if node is not None and node.seq > since and node.note and node.note.undoes is None:
            node.note.undoes = undoes
            stack += node.parents


def _array_of(tensor: Tensor) -> Array | None:
    """The array of a tensor, without telling the watchers. None for a view that is out of date."""
    return tensor._cell.array if tensor._view is None else tensor._view.array


@contextmanager
def recording() -> Iterator[None]:
    """Blocks may nest, and then the outermost records."""
    if any(isinstance(watcher, _Recorder) for watcher in state.watchers):
        yield
        return
    with closing(_Recorder()) as recorder, watching(recorder):
        yield
