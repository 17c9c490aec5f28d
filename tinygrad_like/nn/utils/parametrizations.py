"""Weight normalisation and spectral normalisation, as parametrizations."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ...ops._calls import axis_of
from ...ops.random import randn
from ..functional import normalize
from ..modules.module import Module
from .parametrize import is_parametrized, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


def weight_of(call: str, module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{call}: {type(module).__name__} has no tensor {name!r}")
    return weight


def norm_except_dim(v: Tensor, dim: int) -> Tensor:
    """The length of each slice along `dim`. As in PyTorch, -1 stands for the whole tensor."""
    if dim == -1:
        return v.norm()
    kept = axis_of("weight_norm", dim, v.ndim)
    others = [axis for axis in range(v.ndim) if axis != kept]
    return v.norm(2, others, keepdim=True) if others else v.abs()


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / norm_except_dim(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, self.dim), weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn the weight as g·v / ‖v‖, with one length g for each slice along `dim`, or one in all.

    The state of the older `nn.utils.weight_norm`, with `weight_g` and `weight_v`, loads too.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_old_keys, name))
    return module


def _rename_old_keys(
    name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    old = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if is_parametrized(module, name) and all(key in state for key in old):
        for n, key in enumerate(old):
            state[f"{prefix}parametrizations.{name}.original{n}"] = state.pop(key)


class PowerIteration:
    """The largest singular value of a weight, as uᵀ·W·v. The rows of W go along `dim`."""

    def __init__(self, module: Module, steps: int, dim: int | None, eps: float) -> None:
        if steps < 1:
            raise ValueError(f"spectral_norm: got n_power_iterations {steps}, needs at least 1")
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim
        self.steps, self.eps = steps, eps

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def _unit(self, x: Tensor) -> Tensor:
        return normalize(x, dim=0, eps=self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        """u and v, at random."""
        return [self._unit(randn(n, dtype=weight.dtype)) for n in self._matrix(weight).shape]

    @GradMode(False)
    def improve(self, weight: Tensor, u: Tensor, v: Tensor, u_first: bool) -> None:
        matrix = self._matrix(weight)
        for _ in range(self.steps):
            for target, factor, source in [(u, matrix, v), (v, matrix.T, u)][
                :: 1 if u_first else -1
            ]:
                target.copy_(self._unit(factor @ source))

    def divided(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return weight / (u @ (self._matrix(weight) @ v))


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, iteration: PowerIteration) -> None:
        super().__init__()
        self.iteration = iteration
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), iteration.start(weight), strict=True):
                self.register_buffer(name, vector)
            for _ in range(15):
                iteration.improve(weight, self._u, self._v, u_first=True)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.iteration.eps)
        if self.training:
            self.iteration.improve(weight, self._u, self._v, u_first=True)
        return self.iteration.divided(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the weight by its largest singular value, whose estimate improves in training."""
    iteration = PowerIteration(module, n_power_iterations, dim, eps)
    weight = weight_of("spectral_norm", module, name)
    return register_parametrization(module, name, _SpectralNorm(weight, iteration))
