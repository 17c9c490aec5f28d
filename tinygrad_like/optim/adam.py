"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core.primitives.elementwise import maximum
from .optimizer import Group, Params
from .rule import RuleOptimizer, in_place
from .terms import average_in, average_in_square, descent_gradient, over_root


class MomentOptimizer(RuleOptimizer):
    """What Adam and its variants share."""

    _counts_steps = True

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "eps", "weight_decay")
        betas = group["betas"] = tuple(map(float, group["betas"]))
        fits = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
        self._require(fits, "betas", betas, "two numbers in [0, 1)")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0}


class Adam(MomentOptimizer):
    """Steps scaled by running moments. At step t, with g the gradient plus weight_decay·w:

        m ← β₁·m + (1 − β₁)·g
        v ← β₂·v + (1 − β₂)·g²
        w ← w − lr · m/(1 − β₁ᵗ) / (√(v/(1 − β₂ᵗ)) + eps)

    `amsgrad` divides by the largest v so far. `decoupled_weight_decay` makes it AdamW.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _buffers(self, group: Group) -> dict[str, float]:
        moments = {"exp_avg": 0.0, "exp_avg_sq": 0.0}
        return {**moments, "max_exp_avg_sq": 0.0} if group["amsgrad"] else moments

    def _numbers(self, group: Group, step: int) -> tuple[float, ...]:
        # Both corrections move into the rate and eps, which leaves one division an element.
        lr, (beta1, beta2) = float(group["lr"]), group["betas"]
        root = math.sqrt(1 - float(beta2) ** step)
        rate = lr * root / (1 - float(beta1) ** step)
        shrink = 1 - lr * float(group["weight_decay"])
        return rate, float(group["eps"]) * root, shrink, 1 - float(beta1), 1 - float(beta2)

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (rate, eps, shrink, share1, share2), (m, v, *largest) = numbers, buffers
        decoupled = group["decoupled_weight_decay"]
        g = descent_gradient(group, w, g, decay=not decoupled)
        m = average_in(m, g, share1)
        v = average_in_square(v, g, share2)
        largest = [in_place(maximum, each, v) for each in largest]
        change = over_root(m, largest[0] if largest else v, eps)
        change *= rate
        if decoupled and group["weight_decay"]:
            w *= shrink
        w -= change
        return w, m, v, *largest


class AdamW(Adam):
    """Adam whose weight decay bypasses the moments: w ← w·(1 − lr·weight_decay) at each step."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        self._refuse(capturable=capturable, differentiable=differentiable)
        settings = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *settings, maximize=maximize, decoupled_weight_decay=True)
