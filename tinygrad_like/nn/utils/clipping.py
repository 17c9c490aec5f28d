"""Limits on gradients. They decide nothing in Python, so a step that clips can be compiled."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.calls import composite
from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ...ops import stack
from ...ops._calls import require
from ...ops.creation import zeros


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """A parameter that is listed twice counts once."""
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [p.grad for p in {id(p): p for p in given}.values() if p.grad is not None]


@GradMode(False)
@composite
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all gradients by min(1, max_norm / (norm + 1e-6)), and return the norm that they had.

    The norm is that of all the gradients as one vector. `foreach` is a hint that changes nothing.
    """
    if not max_norm >= 0:
        raise ValueError(f"clip_grad_norm_: got max_norm {max_norm}, needs 0 or more")
    gradients = _gradients(parameters)
    if not gradients:
        return zeros(())
    return limit_norm(gradients, max_norm, float(norm_type), error_if_nonfinite)


@composite
def limit_norm(
    gradients: list[Tensor], max_norm: float, norm_type: float, error_if_nonfinite: bool
) -> Tensor:
    """The arithmetic of `clip_grad_norm_`, which a hot loop defers as one call."""
    total = stack([g.norm(norm_type) for g in gradients]).norm(norm_type)
    if error_if_nonfinite:
        require(total.isfinite(), "clip_grad_norm_: the norm of the gradients is NaN or infinite")
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale)
    return total


@GradMode(False)
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Hold each element of each gradient within ±clip_value."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: got clip_value {clip_value}, needs 0 or more")
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)
