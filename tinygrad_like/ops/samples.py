"""Integrals and covariances of sampled values."""

from __future__ import annotations

from ..core.tensor import Tensor
from ._calls import axis_of, common_shape, operation, require
from ._promotion import floating

__all__ = ["corrcoef", "cov", "cumulative_trapezoid", "trapezoid", "trapz"]


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """The area between each two points."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: needs x or dx, and not both")
    length = y.size(dim)
    count = max(length - 1, 0)
    means = (floating(y).narrow(dim, 0, count) + y.narrow(dim, length - count, count)) / 2
    if x is None:
        return means * (1 if dx is None else dx)
    if x.ndim == 1:
        if len(x) != length:
            raise RuntimeError(f"{name}: got {len(x)} places for {length} values")
        x = x.reshape([length if axis == dim else 1 for axis in range(y.ndim)])
    widths = x[(None,) * (y.ndim - x.ndim)].diff(dim=dim)
    common_shape(name, means._shape, widths._shape)
    return means * widths


@operation
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` of straight lines through y, at the places x or `dx` apart."""
    axis = axis_of("trapezoid", dim, y.ndim)
    return _trapezoids("trapezoid", y, x, dx, axis).sum(axis)


@operation
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` from the first point up to each later one."""
    axis = axis_of("cumulative_trapezoid", dim, y.ndim)
    return _trapezoids("cumulative_trapezoid", y, x, dx, axis).cumsum(axis)


trapz = trapezoid


@operation
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances of the rows of (variables, observations).

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    if input.ndim > 2:
        raise RuntimeError(f"cov: got shape {input._shape}, needs at most 2 dimensions")
    x = floating(input if input.ndim == 2 else input.reshape(1, -1))
    weights = x.new_ones(x._shape[1])
    for role, each in ("fweights", fweights), ("aweights", aweights):
        if each is not None:
            if each.ndim > 1 or each.numel() != len(weights):
                raise RuntimeError(f"cov: {role} has shape {each._shape}, needs {weights._shape}")
            require(each >= 0, f"cov: needs {role} that are not negative")
            weights = weights * each
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return ((centred * weights) @ centred.T / (total - lost).clamp(min=0)).squeeze()


@operation
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations of the rows of (variables, observations)."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations.unsqueeze(1) / deviations).clamp(-1, 1)
