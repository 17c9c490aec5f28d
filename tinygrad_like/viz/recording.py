"""`debug`: a watcher that notes on each node where it was made and what gradient it got.

The engine keeps no history for tensors that need no gradient. Here their operations get nodes too,
called shadows, so that a diagram can follow an input through `x / 255` or a frozen layer. Only
notes point to shadows, so `backward` never meets one.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import Array
from ..core.handle import Handle
from ..core.modes import Call, Watcher, state, watching
from ..core.node import Node, next_sequence_number
from ..core.primitive import Primitive
from ..core.primitives.elementwise import copy
from ..core.source import Line, user_line
from ..core.storage import Cell
from ..nn import Module
from .summary import Summary, summarize


class Frame:
    """One call of a module. It holds the module weakly, as a shadow must not keep it alive."""

    def __init__(self, module: Module, path: str) -> None:
        self.module = weakref.ref(module)
        self.path = path
        self.kind = type(module).__name__
        self.sizes = {id(parameter): parameter.numel() for parameter in module.parameters()}


class Shadow(NamedTuple):
    """What stands in for the result of an operation that needs no gradient."""

    summary: Summary
    array: weakref.ref[Array]


class Note:
    """What `debug` knows of a node."""

    __slots__ = ("frames", "line", "operands", "shadow", "undoes", "gradients", "gave", "model")

    def __init__(self, frames: tuple[Frame, ...] = (), line: Line | None = None) -> None:
        self.frames = frames  # the modules that were running, outermost first
        self.line = line
        # For each argument its node, shadow, array or number; None for a composite's own constant.
        self.operands: Sequence[Any] | None = None
        self.shadow: Shadow | None = None
        # For a node of a backward pass, the operation that it differentiates; "" if it only adds.
        self.undoes: str | None = None
        # All gradients of the last pass through this node, by `seq`. A leaf outlives its graphs,
        # so it has no note to go stale: its gradient is found through the nodes that use it.
        self.gradients: dict[int, Summary] = {}
        self.gave = 0.0  # the sum of the norms of the gradients that it gave to other operations
        self.model: Module | None = None  # kept alive, for the names of its parameters


# By the id of their array, for as long as it lives. Shadows point to no node that has a gradient.
_SHADOWS: dict[int, tuple[weakref.ref[Array], Node]] = {}


def shadow_of(array: Array) -> Node | None:
    """How `debug` saw this array made, unless it has been written to since."""
    _, shadow = _SHADOWS.get(id(array), (None, None))
    if shadow is None:
        return None
    then, now = shadow.note.shadow.summary.norm, summarize(array).norm
    return shadow if np.array_equal(then, now, equal_nan=True) else None


class _Recorder(Watcher):
    keeps_graph = True

    def __init__(self) -> None:
        self.frames: tuple[Frame, ...] = ()
        self.paths: dict[int, str] = {}  # of the submodules of the outermost running module
        self.opened = next_sequence_number()  # older shadows may be out of date
        self.call: Call | None = None
        self.given: dict[int, bool] = {}  # for arrays that `call` met, whether the user made them
        self.gradients: dict[int, Summary] = {}
        self.reached = -1  # the `seq` that the backward pass has come down to
        self.began = 0  # the `seq` from which new nodes belong to that pass
        self.since = 0  # the `seq` from which new nodes belong to the rule that is running

    def on_module(self, module: Any, *, entering: bool) -> None:
        if not entering:
            self.frames = self.frames[:-1]
            return
        if not self.frames:
            self.paths = {id(each): path for path, each in module.named_modules()}
        self.frames += (Frame(module, self.paths.get(id(module), "")),)

    def on_read(self, tensor: Handle) -> None:
        self._meet(_array_of(tensor), given=True)

    def on_new(self, tensor: Handle) -> None:
        array = _array_of(tensor)
        self._meet(array, given=False)
        fresh = tensor._node is None and array is not None and id(array) not in _SHADOWS
        if fresh and self.frames and state.call is None and tensor._cell.views is None:
            self._add_shadow(None, (), tensor._cell.array)  # a module's `zeros` is not an input

    def on_write(self, cell: Cell, array: Array) -> None:
        """Forget where a running average came from, or it would hold on to every step."""
        _, old = _SHADOWS.get(id(cell.array), (None, None))
        if not state.grad_enabled and (old is None or old.op is None):
            _SHADOWS.pop(id(array), None)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self._meet(out, given=False)
        untracked = not (state.grad_enabled and any(parents) and out.dtype.kind == "f")
        # Under `no_grad` and outside modules it is most likely a backward pass or an optimizer.
        is_forward = state.grad_enabled or self.frames
        if untracked and is_forward and not any(out is arg for arg in args):
            self._add_shadow(op, [self._operand(arg) for arg in args], out)

    def on_node(self, node: Node) -> None:
        node.note = note = Note(self.frames, user_line())
        note.model = self.frames[0].module() if self.frames else None
        pairs = zip(node.args, node.parents, strict=False)
        note.operands = [parent or self._operand(arg) for arg, parent in pairs]

    def on_backward(self, node: Node, gradient: Any) -> None:
        if node.seq >= self.reached:  # a pass only goes down, so this is a new one
            self.gradients, self.began = {}, next_sequence_number()
        _mark(gradient.node, self.began, "")  # what has added up the parts of this gradient
        self.reached, self.since = node.seq, next_sequence_number()
        self.gradients[node.seq] = summarize(gradient.array)
        if node.op is not None:
            node.note = node.note or Note()
            node.note.gradients = self.gradients

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        given = [(p, g) for p, g in zip(node.parents, gradients, strict=False) if p and g]
        node.note.gave = sum(
            summarize(gradient.array).norm
            for parent, gradient in given
            if node.call is None or parent.call is not node.call
        )
        for _, gradient in given:
            _mark(gradient.node, self.since, node.name)
            _SHADOWS.pop(id(gradient.array), None)  # one without a history is just a constant

    def _meet(self, array: Array | None, *, given: bool) -> None:
        """The first that a composite does with an array tells whether it was handed in."""
        if state.call is not self.call:
            self.call, self.given = state.call, {}
        if state.call is not None:
            self.given.setdefault(id(array), given)

    def _operand(self, arg: Any) -> Any:
        if type(arg) is not np.ndarray:
            return arg
        _, shadow = _SHADOWS.get(id(arg), (None, None))
        if shadow is not None and shadow.seq > self.opened:
            # The engine copies memory that `from_numpy` shares. The user wrote no such operation.
            return shadow.note.operands[0] if shadow.op is copy and not shadow.call else shadow
        return arg if state.call is None or self.given.get(id(arg)) else None

    def _add_shadow(self, op: Primitive | None, operands: Sequence[Any], array: Array) -> None:
        node = Node(op, (), [None], {}, array)
        node.out, node.note = None, Note(self.frames, user_line())
        node.note.operands = operands
        node.note.shadow = Shadow(summarize(array), weakref.ref(array))
        shadows, key = _SHADOWS, id(array)
        shadows[key] = weakref.ref(array, lambda _: shadows.pop(key, None)), node


def _mark(gradient: Node | None, since: int, undoes: str) -> None:
    """Say of the new nodes behind a gradient what part of the backward pass they are."""
    stack = [gradient]
    while stack:
        node = stack.pop()
        if node is not None and node.seq > since and node.note and node.note.undoes is None:
            node.note.undoes = undoes
            stack += node.parents


def _array_of(tensor: Handle) -> Array | None:
    """The array of a tensor, without telling the watchers. None for a view that is out of date."""
    return tensor._cell.array if tensor._view is None else tensor._view.array


@contextmanager
def debug() -> Iterator[None]:
    """Record, for `draw`, each operation's module, source line and gradient.

    Put both the forward and the backward pass inside the block. There `backward` keeps the graph,
    which is freed with the last tensor that came from it. The block affects the current thread
    only, and a compiled step runs eagerly inside it.
    """
    if any(isinstance(watcher, _Recorder) for watcher in state.watchers):
        yield
        return
    with watching(_Recorder()):
        yield
