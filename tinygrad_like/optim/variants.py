"""Variants of Adam. In each, g is the gradient plus weight_decay·w, and m and v are Adam's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.modes import Undo, host
from ..core.primitives.elementwise import absolute, maximum, sqrt
from ..core.tensor import Tensor
from .adam import MomentOptimizer
from .optimizer import Group, Params
from .terms import average_in, average_in_square, descent_gradient, over_root


def _moments(
    group: Group, numbers: Sequence[Any], w: Any, g: Any, m: Any, v: Any
) -> tuple[Any, Any, Any, Any]:
    """The weight after any decoupled decay, g, and the new moments. See `_shares`."""
    (shrink, share1, share2), decoupled = numbers[-3:], group["decoupled_weight_decay"]
    g = descent_gradient(group, w, g, decay=not decoupled)
    if decoupled and group["weight_decay"]:
        w *= shrink
    return w, g, average_in(m, g, share1), average_in_square(v, g, share2)


def _shares(group: Group) -> tuple[float, float, float]:
    beta1, beta2 = map(float, group["betas"])
    return 1 - float(group["lr"]) * float(group["weight_decay"]), 1 - beta1, 1 - beta2


class Adamax(MomentOptimizer):
    """Adam with a decaying maximum in place of √v:

    u ← max(β₂·u, |g| + eps)
    w ← w − lr · m/(1 − β₁ᵗ) / u
    """

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "maximize": maximize})

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_inf": 0.0}

    def _numbers(self, group: Group, step: int) -> tuple[float, ...]:
        beta1, beta2 = map(float, group["betas"])
        return float(group["lr"]) / (1 - beta1**step), 1 - beta1, beta2

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (rate, share, beta2), (m, u) = numbers, buffers
        g = descent_gradient(group, w, g)
        m, u = average_in(m, g, share), maximum(u * beta2, absolute(g) + float(group["eps"]))
        w -= m / u * rate
        return w, m, u


class RAdam(MomentOptimizer):
    """Adam with a warm-up of its own: it ignores v at first, then trusts it more and more."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**defaults, **flags})

    def _numbers(self, group: Group, step: int) -> tuple[float, ...]:
        beta1, beta2 = map(float, group["betas"])
        rate, longest = float(group["lr"]) / (1 - beta1**step), 2 / (1 - beta2) - 1
        length = longest - 2 * step * beta2**step / (1 - beta2**step)  # of the average that v is
        if length <= 5:
            return rate, 0.0, 1.0, *_shares(group)
        now, limit = ((n - 4) * (n - 2) / n for n in (length, longest))
        rate *= math.sqrt(now / limit * (1 - beta2**step))
        return rate, 1.0, float(group["eps"]), *_shares(group)

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        rate, trust, eps = numbers[:3]
        w, g, m, v = _moments(group, numbers, w, g, *buffers)
        w -= m / (sqrt(v) * trust + eps) * rate
        return w, m, v


class NAdam(MomentOptimizer):
    """Adam with Nesterov's momentum, μₜ = β₁·(1 − 0.96^(t·momentum_decay) / 2):

    w ← w − lr · (μₜ₊₁·m/(1 − μ₁⋯μₜ₊₁) + (1 − μₜ)·g/(1 − μ₁⋯μₜ)) / (√(v/(1 − β₂ᵗ)) + eps)
    """

    _counters = "step", "mu_product"

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**defaults, "momentum_decay": momentum_decay, **flags})

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        self._require_nonnegative(group, "momentum_decay")

    def _restored(self, group: Group, p: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        return super()._restored(group, p, saved) | {"mu_product": float(saved["mu_product"])}

    def _draw_numbers(self, group: Group, states: list[dict[str, Any]]) -> Array:
        """The product of the μs is in the state, as a schedule may have changed β₁."""

        def checkpoint() -> Undo:
            before = [(held["step"], held.get("mu_product", 1.0)) for held in states]

            def undo() -> None:
                for held, (step, product) in zip(states, before, strict=True):
                    held.update(step=step, mu_product=product)

            return undo

        return host(lambda: np.array([self._advance(group, held) for held in states]), checkpoint)

    def _advance(self, group: Group, held: dict[str, Any]) -> tuple[float, ...]:
        step, (beta1, beta2) = held["step"] + 1, map(float, group["betas"])
        mu, after = (
            beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1)
        )
        product, root = held.get("mu_product", 1.0) * mu, math.sqrt(1 - beta2**step)
        held.update(step=step, mu_product=product)
        rate = float(group["lr"]) * root
        of_g, of_m = rate * (1 - mu) / (1 - product), rate * after / (1 - product * after)
        return of_g, of_m, float(group["eps"]) * root, *_shares(group)

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        of_g, of_m, eps = numbers[:3]
        w, g, m, v = _moments(group, numbers, w, g, *buffers)
        w -= over_root(g * of_g + m * of_m, v, eps)
        return w, m, v
