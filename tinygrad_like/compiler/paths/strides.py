"""A view's strides tell the sizes of its base, which the work on it does not depend on.

    loss += cross_entropy(scores, target[:, t])         a path for each length of `target`

So once views of one shape have come with other strides, a call that only reads one gets a copy. So
does one that a route has not taken as it is, as a route's shapes may be new.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.dtypes import Shape
from ...core.meta import is_meta
from ...core.primitive import Kind
from ...core.tensor import Tensor, apply, wrap
from ...nn import functional
from ...nn.functional.recurrent import cell_step
from ...ops import cat, matmul, stack
from ...ops._promotion import binary

# These neither write to an operand nor give an alias of it, and its gaps do not show in a result.
_READERS = frozenset(
    {functional.cross_entropy, functional.nll_loss, functional.mse_loss}
    | {functional.linear, cell_step, binary, matmul, cat, stack}
)
LARGEST, MOST_SHAPES, MOST_PIECES = 1 << 15, 1024, 4  # elements; that are remembered; of a `cat`


def only_reads(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    return function in _READERS or (function is apply and args[0].kind is Kind.PRODUCT)


class Strides:
    def __init__(self) -> None:
        self.seen: dict[Shape, Shape | None] = {}  # in elements, or None once they have changed

    def with_copies(self, args: Any, is_on_route: bool) -> Any:
        """The arguments themselves, if none is such a view."""
        items = [self._copied(x, is_on_route) for x in args]
        return args if all(x is y for x, y in zip(args, items, strict=True)) else type(args)(items)

    def _copied(self, x: Any, is_on_route: bool) -> Any:
        if type(x) in (list, tuple) and len(x) <= MOST_PIECES:
            return self.with_copies(x, is_on_route)
        if type(x) is not Tensor or x._slot is not None or x._view is None:
            return x
        if x._cell.is_written_later or x.numel() > LARGEST or is_meta(x):
            return x
        node = x._history()
        is_leaf = node is not None and node.op is None  # whose `.grad` a pass would have to fill
        if is_leaf or not _is_in_order(x) or not (self._keeps_changing(x) or is_on_route):
            return x
        return wrap(x._read().copy(), node)

    def _keeps_changing(self, x: Tensor) -> bool:
        array = x._read()
        if len(self.seen) > MOST_SHAPES:
            self.seen.clear()
        strides = tuple([step // array.itemsize for step in array.strides])
        if self.seen.setdefault(x._shape, strides) != strides:
            self.seen[x._shape] = None
        return self.seen[x._shape] is None


def _is_in_order(x: Tensor) -> bool:
    """Whether its axes are, as a result's then are too."""
    steps = [step for step, size in zip(x._read().strides, x._shape, strict=True) if size > 1]
    return steps == sorted(steps, reverse=True) and min(steps, default=1) > 0
