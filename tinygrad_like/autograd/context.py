"""The `ctx` that a custom Function's forward pass hands to its backward pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.primitive import Value
from ..core.tensor import Tensor, wrap

if TYPE_CHECKING:
    from .function import Application


class FunctionCtx:
    """Carries saved tensors, and any attribute that you set, from `forward` to `backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize = True
        self._saved: list[Saved | None] = []
        self._running: Application | None = None  # set while `backward` runs

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as they are when `forward` returns, whatever is written to them later."""
        for position, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: argument {position} is of type {type(tensor).__name__}, "
                    "needs a tensor or None; keep anything else as an attribute of ctx"
                )
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given. Inputs and outputs come with their histories."""
        return tuple(saved and saved.restore(self._running) for saved in self._saved)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changed in place. It must return each of them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare outputs that have no gradient. `backward` still gets an argument for each."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output that no gradient reached gives `backward` zeros (default) or None."""
        self._materialize = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Saved:
    """A snapshot of a tensor.

    An output is remembered by its position, since holding its history would form a cycle.
    """

    def __init__(self, tensor: Tensor, output: int | None) -> None:
        value = tensor._value()
        self.value = value if output is None else Value(value.array)
        self.output = output
        node = self.value.node
        self.leaf = tensor if node is not None and node.op is None else None

    def restore(self, application: Application | None) -> Tensor:
        array, node, leaf = self.value.array, self.value.node, self.leaf
        if leaf is not None and leaf._history() is node and leaf._read() is array:
            return leaf  # so that its `.grad` is the one that a nested backward pass fills
        if self.output is not None and application is not None:
            node = application.output_node(self.output)
        return wrap(array, node)
