"""Finds the backward passes that a check would never reach, as they are another library's.

No comparison of numbers can. PyTorch's `Function.apply` just runs `forward` on our tensors, whose
own rules are right. And a result that went through NumPy has the right gradient, none, wherever
the function happens to be flat.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from .....autograd.function import Function
from .....core.dtypes import Array
from .....core.modes import Watcher, state
from .....core.node import Node
from .....core.primitive import Primitive
from .....core.source import Line, user_line
from .....core.tensor import Tensor
from ... import report
from ...report import GradcheckError

if TYPE_CHECKING:
    from .subject import OwnSubject


def require_own_backward(subject: OwnSubject) -> None:
    """Raises if the function calls a custom operation of another library."""
    found: list[str] = []

    def on_call(frame: FrameType, _event: str, _arg: object) -> None:
        # Gradients are off inside a Function of ours, which may wrap whatever it likes.
        if frame.f_code.co_name in ("apply", "__call__") and state.grad_enabled:
            found.extend(filter(None, [_foreign_operation(frame)]))

    # Such an operation may return its argument untouched, so no watcher would hear of it.
    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        subject.evaluate(subject.point)
    finally:
        sys.settrace(before)
    if found:
        heading = f"the backward pass of {found[0]} never ran"
        raise GradcheckError(report.message(heading, *report.FOREIGN))


def _foreign_operation(frame: FrameType) -> str | None:
    """The name of the Function, or of JAX's `custom_vjp` or `custom_jvp`, that is being called."""
    arguments = inspect.getargvalues(frame)
    owner = arguments.locals.get(arguments.args[0]) if arguments.args else None
    if isinstance(owner, type):
        is_foreign = hasattr(owner, "backward") and not issubclass(owner, Function)
    else:
        is_foreign = hasattr(type(owner), "defvjp") or hasattr(type(owner), "defjvp")
    return getattr(owner, "__name__", type(owner).__name__) if is_foreign else None


def require_histories(subject: OwnSubject) -> None:
    """Raises if an output has no history because its values left the graph."""
    trail = _Trail()
    with subject.held(subject.point) as arrays, subject.run(arrays, trail) as values:
        lost = {name: value.array for name, value in values.items() if value.node is None}
    if not (lost and trail.exits):
        return
    if len(lost) < len(values):  # beside a real result there may be a constant, or an accuracy
        lost = {name: x for name, x in lost.items() if not trail.is_own(x) and subject.moves(name)}
    if lost:
        raise GradcheckError(report.without_history(next(iter(lost)), trail.exits, "tinygrad_like"))


class _Trail(Watcher):
    """Where the user took values out of the graph, and which arrays may be made of them."""

    def __init__(self) -> None:
        self.exits: list[Line] = []
        self.escaped = False
        self.arrays: dict[int, tuple[Array, bool]] = {}  # by id, with whether it is our own

    def is_own(self, array: Any) -> bool:
        return self.arrays.get(id(array), (array, True))[1]

    def on_detach(self, tensor: Tensor) -> None:
        if state.call is None and tensor.requires_grad:
            self.exits.append(user_line())

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if state.call is None and not how.startswith("printing"):
            self.escaped = True
            self.on_detach(tensor)

    def on_new(self, tensor: Tensor) -> None:
        array = tensor._cell.array
        self.arrays.setdefault(id(array), (array, not self.escaped))

    def on_read(self, tensor: Tensor) -> None:
        array = tensor._cell.array
        self.arrays.setdefault(id(array), (array, True))

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self.arrays.setdefault(id(out), (out, all(map(self.is_own, args))))
