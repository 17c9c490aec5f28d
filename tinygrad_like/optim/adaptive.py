"""Adam's forerunners, which scale each element's step by the size of its past gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.primitives.elementwise import clamp, flush, sign, sqrt, where
from .optimizer import Group, Params
from .rule import RuleOptimizer, in_place
from .terms import average_in, average_in_square, descent_gradient, over_root


class Adagrad(RuleOptimizer):
    """At step t, with g the gradient plus weight_decay·w:

    s ← s + g²
    w ← w − lr/(1 + (t − 1)·lr_decay) · g/(√s + eps)
    """

    _counts_steps = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        self._refuse(differentiable=differentiable)
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        settings = "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        self._require_nonnegative(group, *settings)

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"sum": float(group["initial_accumulator_value"])}

    def _numbers(self, group: Group, step: int) -> tuple[float, ...]:
        return (float(group["lr"]) / (1 + (step - 1) * float(group["lr_decay"])),)

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (rate,), (total,) = numbers, buffers
        g = descent_gradient(group, w, g)
        total += g * g
        change = over_root(g, total, float(group["eps"]))
        change *= rate
        w -= change
        return w, total


class RMSprop(RuleOptimizer):
    """With g the gradient plus weight_decay·w:

        v ← alpha·v + (1 − alpha)·g²
        m ← momentum·m + g/(√v + eps)
        w ← w − lr·m

    `centered` divides by the variance of g instead: v less the square of g's running mean.
    """

    _counts_steps = True  # only so that the state has what PyTorch's has

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "alpha", "eps", "weight_decay", "momentum")

    def _buffers(self, group: Group) -> dict[str, float]:
        kept = {
            "square_avg": True,
            "grad_avg": group["centered"],
            "momentum_buffer": group["momentum"],
        }
        return {name: 0.0 for name, wanted in kept.items() if wanted}

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (lr, momentum), share = numbers, 1 - float(group["alpha"])
        g = descent_gradient(group, w, g)
        spread = average_in_square(buffers[0], g, share)
        updated = [spread]
        if group["centered"]:
            mean = average_in(buffers[1], g, share)
            updated.append(mean)
            spread = spread - mean * mean
        direction = over_root(g, spread, float(group["eps"]))
        if group["momentum"]:
            m = buffers[-1]
            m *= momentum
            m += direction
            direction = in_place(flush, m)
            updated.append(direction)
        w -= direction * lr
        return w, *updated


class Adadelta(RuleOptimizer):
    """With g the gradient plus weight_decay·w:

    v ← rho·v + (1 − rho)·g²
    Δ = g·√((u + eps)/(v + eps))
    u ← rho·u + (1 − rho)·Δ²
    w ← w − lr·Δ
    """

    _counts_steps = True  # only so that the state has what PyTorch's has

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "weight_decay")
        self._require(0 <= group["rho"] <= 1, "rho", group["rho"], "a number in [0, 1]")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (lr, _), (v, u) = numbers, buffers
        share, eps = 1 - float(group["rho"]), float(group["eps"])
        g = descent_gradient(group, w, g)
        v = average_in_square(v, g, share)
        ratio = u + eps
        ratio /= v + eps
        change = sqrt(ratio)
        change *= g
        u = average_in_square(u, change, share)
        change *= lr
        w -= change
        return w, v, u


class Rprop(RuleOptimizer):
    """Each element steps against its gradient's sign, by a size of its own that starts at lr.

    That size grows by etas[1] while the sign stays and shrinks by etas[0] when it turns, within
    `step_sizes`. An element whose sign has turned skips a step.
    """

    _counts_steps = True  # only so that the state has what PyTorch's has

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr")
        etas, group["step_sizes"] = tuple(group["etas"]), tuple(group["step_sizes"])
        group["etas"] = etas
        self._require(0 < etas[0] < 1 < etas[1], "etas", etas, "0 < etas[0] < 1 < etas[1]")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"prev": 0.0, "step_size": float(group["lr"])}

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (previous, size), (down, up) = buffers, map(float, group["etas"])
        g = descent_gradient(group, w, g, decay=False)
        agreement = g * previous
        size = where(agreement > 0, size * up, where(agreement < 0, size * down, size))
        size, g = clamp(size, *map(float, group["step_sizes"])), where(agreement < 0, 0, g)
        w -= sign(g) * size
        return w, g, size
