"""Terms that several update formulas share. Like those, they run on arrays and on Values."""

from __future__ import annotations

from typing import Any

from ..core.primitives.elementwise import flush, sqrt
from .optimizer import Group
from .rule import in_place


def descent_gradient(group: Group, w: Any, g: Any, *, decay: bool = True) -> Any:
    """The gradient to descend: g, or −g to maximize, plus weight_decay·w. It may be g itself."""
    if group["maximize"]:
        g = -g
    if decay and group["weight_decay"]:
        decayed = w * float(group["weight_decay"])
        decayed += g
        return decayed
    return g


def average_in(mean: Any, x: Any, share: Any) -> Any:
    """mean ← (1 − share)·mean + share·x"""
    mean *= 1 - share
    mean += x * share
    return in_place(flush, mean)


def average_in_square(mean: Any, x: Any, share: Any) -> Any:
    """mean ← (1 − share)·mean + share·x²"""
    term = x * share
    term *= x
    mean *= 1 - share
    mean += term
    return in_place(flush, mean)


def over_root(x: Any, square: Any, eps: Any) -> Any:
    """x / (√square + eps), as a temporary that the caller may change."""
    root = sqrt(square)
    root += eps
    return x / root
