"""What the graph remembers of one operation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .dtypes import Shape
from .modes import Call, state

if TYPE_CHECKING:
    from weakref import ref

    from .tensor import Tensor

next_sequence_number = itertools.count().__next__


class Operation(Protocol):
    """What `backward` needs of the maker of a node: a primitive, or a custom Function."""

    name: str

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        """One gradient, or None, for each parent. `wanted` has None for parents to skip.

        Gradients are `Value`s if `lifted`, and plain arrays otherwise.
        """

    def release(self, node: Node) -> None:
        """Let go of what the node holds, now that `backward` has been through it."""


class Node:
    """The history of one array: `out = op(*args, **params)`, with `parents[i]` that of `args[i]`.

    A parent is None for an argument that needs no gradient, and `op` is None for a leaf. A node
    keeps only the arrays that its derivative reads: in place of another, `args` has the parent
    (which knows the shape and dtype) and `out` is None. Nodes point only to older nodes, so
    they form no cycles, and sorting by `seq` sorts them topologically.
    """

    __slots__ = (
        *("op", "args", "parents", "params", "out", "shape", "dtype"),
        *("seq", "call", "owner", "hooks", "note", "__weakref__"),
    )

    hub: Node | None = None  # for a result of machine code: see `compiler/history/past.py`

    def __init__(
        self,
        op: Operation | None,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Any,
    ) -> None:
        self.op = op
        self.args = args
        self.parents = parents
        self.params = params
        self.out = out
        self.shape: Shape = out.shape
        self.dtype: np.dtype[Any] = out.dtype
        self.seq: float = next_sequence_number()
        self.call: Call | None = state.call
        self.owner: ref[Tensor] | None = None  # the tensor whose `.grad` receives the gradient
        self.hooks: list[Callable[[Any], Any]] | None = None  # each maps a gradient to another
        self.note: Any = None  # for watchers: where the node was made, and the like

    @property
    def name(self) -> str:
        """The operation as the user wrote it."""
        if self.op is None:
            return "leaf"
        return self.op.name if self.call is None else self.call.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def freed(self) -> bool:
        """Whether `backward` has been through this node and let go of what it held."""
        return self.op is not None and not self.parents

    def sources(self) -> Sequence[Node | None]:
        """Where a backward pass goes on: the parents, or else what lies behind the `hub`."""
        return self.parents

    def single_out(self) -> None:
        """Somebody wants to see this node's gradient. Only a node with a `hub` has to prepare."""

    def for_hub(self, gradient: Any) -> Any:
        """This node's gradient, as its `hub` takes it."""

    def free(self) -> None:
        self.args = self.parents = ()
        self.params = {}
        self.out = None

    def __repr__(self) -> str:
        return f"<{self.name}>"


def history(
    roots: Iterable[Node],
    since: float = 0,
    sources: Callable[[Node], Sequence[Node | None]] = lambda node: node.parents,
) -> list[Node]:
    """The roots and all that they came from, oldest first, back to sequence number `since`."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        node = stack.pop()
        for parent in sources(node):
            if parent is not None and parent not in seen and parent.seq >= since:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda node: node.seq)
