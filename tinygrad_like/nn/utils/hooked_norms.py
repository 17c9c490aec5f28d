"""The older forms of weight and spectral normalisation: a hook sets the weight before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ..modules.module import Module
from ..parameter import Parameter
from .parametrizations import PowerIteration, _WeightNorm, weight_of

M = TypeVar("M", bound=Module)


class _Hook:
    """Computes the attribute `name` from the members `name + suffix`."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def compute(self, tensors: list[Tensor], training: bool) -> Tensor:
        raise NotImplementedError

    def tensors(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(self.tensors(module), module.training))

    def install(self, module: Module, tensors: list[Tensor]) -> None:
        if self.name not in module._parameters:
            kind = type(module).__name__
            raise RuntimeError(f"{kind}.{self.name} is no parameter, or is normalised already")
        delattr(module, self.name)
        for suffix, tensor in zip(self.suffixes, tensors, strict=True):
            if isinstance(tensor, Parameter):
                module.register_parameter(self.name + suffix, tensor)
            else:
                module.register_buffer(self.name + suffix, tensor)
        module.register_forward_pre_hook(self)

    @classmethod
    @GradMode(False)
    def remove_from(cls, module: Module, name: str) -> None:
        calls = module._forward_hooks or []
        hooks = [each.function for each in calls]
        hook = next((each for each in hooks if isinstance(each, cls) and each.name == name), None)
        if hook is None:
            raise ValueError(f"{type(module).__name__} has no {cls.__name__} of {name!r}")
        weight = hook.compute(hook.tensors(module), training=False)
        for suffix in ("", *cls.suffixes):
            delattr(module, name + suffix)
        module.register_parameter(name, Parameter(weight))
        calls[:] = [each for each in calls if each.function is not hook]


class WeightNorm(_Hook):
    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.norm = _WeightNorm(dim)

    @classmethod
    def apply(cls, module: Module, name: str, dim: int | None) -> WeightNorm:
        """`weight_norm`, but it returns the hook."""
        hook, weight = cls(name, dim), weight_of("weight_norm", module, name)
        hook.install(module, [Parameter(each) for each in hook.norm.right_inverse(weight.detach())])
        with GradMode(False):  # so that the module can be copied
            hook(module, ())
        return hook

    def compute(self, tensors: list[Tensor], training: bool) -> Tensor:
        return self.norm.forward(*tensors)


class SpectralNorm(_Hook):
    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, iteration: PowerIteration) -> None:
        super().__init__(name)
        self.iteration = iteration

    @classmethod
    def apply(
        cls, module: Module, name: str, n_power_iterations: int, dim: int | None, eps: float
    ) -> SpectralNorm:
        """`spectral_norm`, but it returns the hook."""
        hook = cls(name, PowerIteration(module, n_power_iterations, dim, eps))
        weight = weight_of("spectral_norm", module, name)
        hook.install(module, [weight, *hook.iteration.start(weight)])
        setattr(module, name, weight.detach())  # so that initialising it still has an effect
        return hook

    def compute(self, tensors: list[Tensor], training: bool) -> Tensor:
        weight, u, v = tensors
        if training:
            self.iteration.improve(weight, u, v, u_first=False)
        return self.iteration.divided(weight, u, v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`. The weight keeps its present value."""
    WeightNorm.remove_from(module, name)
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """`parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
    SpectralNorm.apply(module, name, n_power_iterations, dim, eps)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`. The weight keeps its present value."""
    SpectralNorm.remove_from(module, name)
    return module
