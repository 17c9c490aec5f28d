"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ...ops import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined end to end. Gradients flow back to them."""
    return cat([p.reshape(-1) for p in parameters])


@GradMode(False)
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy the pieces of a vector into the parameters, which undoes `parameters_to_vector`."""
    targets = list(parameters)
    sizes = [p.numel() for p in targets]
    if vec.shape != (sum(sizes),):
        raise RuntimeError(f"vector_to_parameters: got shape {vec._shape}, needs ({sum(sizes)},)")
    for p, piece in zip(targets, vec.split(sizes), strict=True):
        p.copy_(piece.reshape(p.shape))
