"""Gradient descent, with and without momentum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.primitives.elementwise import clamp, flush
from .optimizer import Group, Params
from .rule import RuleOptimizer, in_place
from .terms import descent_gradient


class SGD(RuleOptimizer):
    """Stochastic gradient descent. With g the gradient plus weight_decay·w:

        m ← momentum·m + (1 − dampening)·g      (m ← g at the first step)
        w ← w − lr·m                            (w ← w − lr·(g + momentum·m) with `nesterov`)

    `maximize` climbs instead. `foreach` and `fused` are hints that change nothing.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        self._refuse(differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"]:
            fits = group["momentum"] > 0 and group["dampening"] == 0
            self._require(fits, "nesterov", True, "a momentum above 0 and no dampening")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0.0} if group["momentum"] else {}

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        lr, momentum = numbers
        g = descent_gradient(group, w, g)
        if not buffers:
            w -= g * lr
            return (w,)
        (m,) = buffers
        dampening = float(group["dampening"])
        m *= momentum
        m += g * (1 - dampening) if dampening and not first else g
        m = in_place(flush, m)
        w -= (g + m * momentum if group["nesterov"] else m) * lr
        return w, m


class Momentum(RuleOptimizer):
    """Classical momentum, in which the velocity remembers the rates of earlier steps:

    v ← momentum·v − lr·g
    w ← w + v, then clamped to `bounds=(low, high)` if those are given
    """

    def __init__(
        self,
        params: Params,
        lr: float,
        momentum: float = 0.9,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "bounds": bounds})

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "momentum")
        if group["bounds"] is not None:
            bounds = group["bounds"] = tuple(group["bounds"])
            fits = len(bounds) == 2 and bounds[0] <= bounds[1]
            self._require(fits, "bounds", bounds, "(low, high) with low ≤ high")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"velocity": 0.0}

    @staticmethod
    def _update(
        group: Group, numbers: Sequence[Any], w: Any, g: Any, *buffers: Any, first: bool
    ) -> Sequence[Any]:
        (lr, momentum), (v,) = numbers, buffers
        v *= momentum
        v -= g * lr
        v = in_place(flush, v)
        w += v
        if group["bounds"] is not None:
            w = in_place(clamp, w, *map(float, group["bounds"]))
        return w, v
