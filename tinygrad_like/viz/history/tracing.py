"""What the graph behind a loss tells of the forward pass, just before `backward` frees it.

An activation keeps its values for its derivative. So no hook has to see it run, and `F.relu` is
found as `nn.ReLU` is. It is put down to the last layer that ran before it.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ..pictures.text import span
from .samples import Sample

MOST_USES = 8  # of one layer's activation that are looked at, as in a recurrent network
LEAST_ROWS = 16  # examples, for all of which a unit has to be off to be dead
# Where a unit passes on next to no gradient. The first has its output, and the others their input.
_OFF: dict[str, Callable[[Array], Any]] = {
    "relu": lambda out: out == 0,
    "gelu": lambda x: x < -4,
    "silu": lambda x: x < -8,
}
_FLAT: dict[str, Callable[[Array], Any]] = {
    "tanh": lambda out: abs(out) > 0.99,
    "sigmoid": lambda out: abs(out - 0.5) > 0.495,
}
ACTIVATIONS = {*_OFF, *_FLAT}


class Use(NamedTuple):
    """A layer's parameter was used by the link at this position."""

    position: int
    layer: str
    shape: tuple[int, ...]


@dataclass(eq=False)
class Link:
    """A node of either library's graph."""

    name: str
    node: Any
    size: int = 0  # of its result, if that is known
    parents: list[Link] = field(default_factory=list)  # but for the leaves
    leaves: list[Any] = field(default_factory=list)  # the tensors of those


class Trace:
    """`links` are oldest first, and `homes` has the layer of each parameter, by its id."""

    def __init__(self, links: list[Link], homes: Mapping[int, str]) -> None:
        self.links = links
        self.latest: dict[Link, Use] = {}  # at or before each link
        self.layers: dict[str, None] = {}  # in the order of their first use
        self.used: set[int] = set()  # the ids of their parameters
        for position, link in enumerate(links):
            own = [leaf for leaf in link.leaves if id(leaf) in homes]
            uses = [Use(position, homes[id(leaf)], tuple(leaf.shape)) for leaf in own]
            self.layers |= dict.fromkeys(use.layer for use in uses)
            self.used.update(map(id, own))
            uses = uses[:1] or [self.latest[each] for each in link.parents if each in self.latest]
            if uses:
                self.latest[link] = max(uses)

    def activations(self) -> Iterator[tuple[Link, Use]]:
        """A tanh or a sigmoid at the end is left out: there, to saturate is to be sure."""
        hidden: set[Link] = set()
        seen: collections.Counter[str] = collections.Counter()
        for link in reversed(self.links):
            if (use := self.latest.get(link)) is None:
                continue
            hidden.update(x for x in link.parents if link in hidden or self.latest.get(x) != use)
            if link.name in _OFF or (link.name in _FLAT and link in hidden):
                seen[use.layer] += 1
                if seen[use.layer] <= MOST_USES:
                    yield link, use

    def nan_origin(self, held: Callable[[Any], tuple[list[Array], list[Array]]]) -> tuple[str, str]:
        """The nearest layer, and words for the place. `held(node)` are its inputs and outputs."""
        for link in self.links:
            inputs, outputs = (any(np.isnan(x).any() for x in each) for each in held(link.node))
            if not (inputs or outputs) or link not in self.latest:
                continue
            here = self.latest[link]
            before = [
                x for x in link.parents if x in self.latest and self.latest[x].layer != here.layer
            ]
            if inputs and before:
                start = max(before, key=self.latest.__getitem__)
                return self._after(start, f", before layer {here.layer}")
            if inputs and self._is_first(link):
                return here.layer, f"in the input of layer {here.layer}"
            return self._after(link, "")
        return self._after(
            max(self.latest, key=lambda x: (self.latest[x], self.links.index(x))), ""
        )

    def _is_first(self, link: Link) -> bool:
        return not any(parent.parents for parent in link.parents) and link.name not in ACTIVATIONS

    def _after(self, link: Link, ending: str) -> tuple[str, str]:
        use, names = self.latest[link], []
        while link.parents and link is not self.links[use.position]:
            names.append(link.name)
            link = next(x for x in link.parents if self.latest.get(x) == use)
        suspects = f" ({span(reversed(names), 6)})" if names else ""
        return use.layer, f"in layer {use.layer} or the operations after it{suspects}{ending}"


class Units:
    """Remembers the latest few batches, as one small batch cannot tell that a unit is dead."""

    def __init__(self) -> None:
        # By layer, for each batch: how many examples it had, and which units were off for all.
        self.batches: dict[str, list[tuple[int, Array]]] = collections.defaultdict(list)

    def measure(self, trace: Trace, values: Callable[[Link], Array | None], sample: Sample) -> None:
        """Note by layer the share of units that are dead, and that of values that are saturated."""
        peaks: list[float] = []  # the latest first
        flat: dict[str, list[float]] = collections.defaultdict(list)
        fresh: collections.Counter[str] = collections.Counter()
        for link, use in trace.activations():
            if (array := values(link)) is None or not (array.size and array.ndim):
                continue
            if link.name in _FLAT:
                flat[use.layer].append(np.count_nonzero(_FLAT[link.name](array)) / array.size)
                continue
            peaks.append(float(array.max()))
            axis = _axis_of_units(array.shape, use.shape)
            off = _OFF[link.name](array).all(tuple(set(range(array.ndim)) - {axis}))
            self.batches[use.layer].insert(0, (array.size // len(off), off))
            fresh[use.layer] += 1
        shares = {layer: self._dead(self.batches[layer], count) for layer, count in fresh.items()}
        sample.dead = {layer: share for layer, share in shares.items() if share is not None}
        sample.saturated = {layer: float(np.mean(each)) for layer, each in flat.items()}
        sample.growth = max(peaks) / peaks[-1] if peaks and peaks[-1] > 0 else 1.0

    @staticmethod
    def _dead(batches: list[tuple[int, Array]], fresh: int) -> float | None:
        """Of the `fresh` batches, and as many older ones as it takes. The rest are dropped."""
        rows, off = 0, batches[0][1]
        for count, (size, each) in enumerate(batches, 1):
            if each.shape == off.shape:
                rows, off = rows + size, off & each
            if count >= fresh and rows >= LEAST_ROWS:
                del batches[count:]
                return float(off.mean())
        del batches[LEAST_ROWS * MOST_USES :]
        return None


def _axis_of_units(shape: tuple[int, ...], weight: tuple[int, ...]) -> int:
    """The channels after a convolution or a batch norm, and otherwise the last."""
    is_last = len(weight) <= 2 and weight[:1] == shape[-1:] and (len(shape) < 4 or len(weight) == 2)
    return 1 if len(shape) > 2 and not is_last and shape[1] in weight[:2] else len(shape) - 1
