"""What is known of each layer at the steps that were sampled."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ..pictures.text import series

MOST_SAMPLES = 256
_RECENT = 8  # these are never thinned out


@dataclass
class Sample:
    """By the layer's name. A layer that took no part in the step is left out."""

    step: int
    is_full: bool = False  # or else it has no loss, and no dead or saturated units
    loss: float = math.nan
    gradient: dict[str, float] = field(default_factory=dict)  # the norm
    update: dict[str, float] = field(default_factory=dict)  # its norm, over that of the weights
    dead: dict[str, float] = field(default_factory=dict)  # a share of the units after the layer
    saturated: dict[str, float] = field(default_factory=dict)
    growth: float = 1.0  # of the activations, from the first to the largest
    peak: dict[str, float] = field(default_factory=dict)  # the largest norm up to this step
    zeros: dict[str, float] = field(default_factory=dict)  # a share of the gradient's elements

    def raise_peak(self) -> None:
        self.peak = self.peak | {x: max(n, self.peak.get(x, 0)) for x, n in self.gradient.items()}


class Record:
    """A layer is a module with parameters of its own. One that is shared counts for the first."""

    def __init__(self, model: Any) -> None:
        self.parameters: dict[str, Any] = dict(model.named_parameters())
        self.homes = {x: x.rpartition(".")[0] or type(model).__name__ for x in self.parameters}
        self.layer_of = {id(p): self.homes[name] for name, p in self.parameters.items()}
        self.layers: dict[str, dict[str, Any]] = {}  # the parameters of each
        for name, parameter in self.parameters.items():
            self.layers.setdefault(self.homes[name], {})[name] = parameter
        self.order: list[str] = []  # of the layers that have run, as they did
        self.samples: list[Sample] = []
        self.steps = 0
        self.reached: dict[str, tuple[float, float]] = {}  # the range of each parameter's gradient
        self.first_nan: tuple[int, str, str] | None = None  # its step, its layer, and the words

    def add(self, sample: Sample) -> None:
        """When it is full, the sample goes that leaves the smallest gap; a glance sooner."""
        samples = self.samples
        sample.peak = samples[-1].peak if samples else {}
        sample.raise_peak()
        samples.append(sample)
        if len(samples) > MOST_SAMPLES:
            inner = range(1, len(samples) - _RECENT)
            gaps = {i: samples[i + 1].step - samples[i - 1].step for i in inner}
            del samples[min(inner, key=lambda i: gaps[i] * (4 if samples[i].is_full else 1))]

    def place(self, names: list[str]) -> None:
        """These layers ran in this order. A new one goes before the next that is known."""
        at = len(self.order)
        for name in reversed(names):
            if name in self.order:
                at = self.order.index(name)
            else:
                self.order.insert(at, name)

    def in_order(self) -> list[str]:
        return list(dict.fromkeys([*self.order, *self.layers]))


def named(layers: Collection[str]) -> str:
    """With the word, as the layers of a `Sequential` are bare numbers."""
    return f"layer{'s' * (len(layers) > 1)} {listed(layers)}"


def listed(names: Collection[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else series(names, 8)
