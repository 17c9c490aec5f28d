"""What a transform is, and the ways to make one of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..core.dtypes import Shape
from ..core.tensor import Tensor
from . import constraints
from .utils import sum_last


class Transform:
    """An invertible map. A subclass gives `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the last result is inverted by remembering its argument, which is exact.
    """

    bijective = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: got cache_size {cache_size}, needs 0 or 1")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions it takes as one."""
        return int(self.domain.event_dim)

    @property
    def inv(self) -> Transform:
        """The inverse."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 if it rises, and -1 if it falls."""
        raise NotImplementedError(f"{type(self).__name__} is not monotonic")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """A copy with this `cache_size`."""
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        Transform.__init__(new, cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        return self._through(x, 0, self._call)

    def _through(self, given: Tensor, side: int, function: Callable[[Tensor], Tensor]) -> Tensor:
        if not self._cache_size:
            return function(given)
        if given is not self._cached_x_y[side]:
            self._cached_x_y = (function(given), given) if side else (given, function(given))
        result: Tensor = self._cached_x_y[1 - side]
        return result

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx|, for each event."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result, from that of the argument."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the argument, from that of the result."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._of, self.bijective = transform, transform.bijective
        self.domain = getattr(transform, "codomain", None)
        self.codomain = getattr(transform, "domain", None)

    @property
    def inv(self) -> Transform:
        return self._of

    @property
    def sign(self) -> Any:
        return self._of.sign

    def _call(self, x: Tensor) -> Tensor:
        return self._of._through(x, 1, self._of._inverse)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._of.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._of.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._of.forward_shape(shape)


def widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """The constraint, on events of at least so many dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


def _gain(transform: Transform) -> int:
    """How many dimensions it adds to an event."""
    return int(transform.codomain.event_dim - transform.domain.event_dim)


class ComposeTransform(Transform):
    """Several transforms in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() if cache_size else part for part in parts]
        self.bijective, event_dim = all(part.bijective for part in parts), 0
        for part in reversed(parts):
            event_dim = max(event_dim - _gain(part), part.domain.event_dim)
        self.domain = widened(parts[0].domain if parts else constraints.real, event_dim)
        event_dim += sum(map(_gain, parts))
        self.codomain = widened(parts[-1].codomain if parts else constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.domain.event_dim
        total = x.new_zeros(x._shape[: x.ndim - event_dim])
        for n, part in enumerate(self.parts, 1):
            after = y if n == len(self.parts) else part(x)
            total = total + sum_last(
                part.log_abs_det_jacobian(x, after), event_dim - part.event_dim
            )
            x, event_dim = after, event_dim + _gain(part)
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


class IndependentTransform(ComposeTransform):
    """Another transform, whose last batch dimensions together count as one event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = count = reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, count)
        self.codomain = constraints.independent(self.codomain, count)
