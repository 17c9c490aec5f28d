"""What is known of each layer at the steps that were sampled."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

MOST_SAMPLES = 256
_RECENT = 8  # these are never thinned out


@dataclass
class Sample:
    """By the layer's name. A layer that took no part in the step is left out."""

    step: int
    loss: float = math.nan
    gradient: dict[str, float] = field(default_factory=dict)  # the norm
    update: dict[str, float] = field(default_factory=dict)  # its norm, over that of the weights
    dead: dict[str, float] = field(default_factory=dict)  # a share of the units after the layer
    saturated: dict[str, float] = field(default_factory=dict)


@dataclass
class Record:
    """A layer is a module with parameters of its own. One that is shared counts for the first."""

    layers: dict[str, dict[str, Any]]  # the parameters of each, by their whole names
    order: list[str] = field(default_factory=list)  # of the layers that have run, as they did
    samples: list[Sample] = field(default_factory=list)
    steps: int = 0
    reached: dict[str, float] = field(default_factory=dict)  # each parameter's largest gradient
    first_nan: tuple[int, str, str] | None = None  # its step, its layer, and the words for it

    def add(self, sample: Sample) -> None:
        """When it is full, the sample goes that leaves the smallest gap."""
        samples = self.samples
        samples.append(sample)
        if len(samples) > MOST_SAMPLES:
            inner = range(1, len(samples) - _RECENT)
            del samples[min(inner, key=lambda i: samples[i + 1].step - samples[i - 1].step)]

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


def layers_of(model: Any) -> dict[str, dict[str, Any]]:
    layers: dict[str, dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        layers.setdefault(name.rpartition(".")[0] or type(model).__name__, {})[name] = parameter
    return layers
