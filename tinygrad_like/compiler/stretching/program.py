"""One padded program for the graphs of some probes, and its inputs at any sizes between them.

The graphs, padded to the largest, have to be equal. What still tells them apart is fitted.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.modes import Call
from ...core.primitive import outline_of
from ...core.tape import Op
from ..graph import Graph
from ..padding.axes import structure
from ..padding.layouts import Layout, up_to_the_last
from ..padding.program import Padded, Spare
from ..paths.plan import Inputs
from ..runtime.saved import fingerprint
from .lines import Crooked, Sizes, at, fit, fit_floats, made, same

MOST_BYTES = 1 << 22  # of the extras that are kept for sizes that have come


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...
    @property
    def inputs(self) -> Inputs: ...


class Stretched:
    """Its `padded` has to adopt a program. `strided` are the externals whose strides change."""

    def __init__(
        self, sizes: Sequence[Sizes], traced: Sequence[HasGraph], strided: Collection[Any]
    ) -> None:
        self.sizes, graphs = sizes, [each.graph for each in traced]
        self._other = functools.partial(fit_other, sizes)
        if len(set(map(structure, graphs))) > 1:
            raise Crooked("the operations change with the size")
        padded = [Padded(graph, graphs, up_to_the_last) for graph in graphs]
        if len({fingerprint(each.graph, None) or id(each) for each in padded}) > 1:
            raise Crooked("an operation's settings change with the size")
        self.padded, self.spare = padded[-1], Spare()
        self.padded.spare = self.spare  # which all its sizes share
        recipes = zip(*[each.recipes for each in padded], strict=True)
        self.extras = made(list, *map(self._extra, recipes))
        self.layouts = fit(sizes, [(each.inputs, each.results) for each in padded])
        self.copies = [
            (i, Layout(*[op.shape] * 4))
            for i, (op, position) in enumerate(traced[-1].inputs)
            if position in strided
        ]
        self.known: dict[Sizes, Padded] = {}
        self.room = MOST_BYTES // (sum(array.nbytes for array in self.padded.extras) + 4096)

    def at(self, sizes: Sizes) -> Padded:
        if sizes in self.known:
            return self.known[sizes]
        padded = copy.copy(self.padded)
        inputs, padded.results = at(self.layouts, sizes)
        padded.inputs, padded.extras = inputs + self.copies, at(self.extras, sizes)
        if len(self.known) <= self.room:
            self.known[sizes] = padded
        return padded

    def _extra(self, recipes: Sequence[tuple[Any, tuple[Any, ...]]]) -> Any:
        makers, args = zip(*recipes, strict=True)
        if same(makers) is Layout.pad:
            return self._constant(*zip(*args, strict=True))
        columns = zip(*args, strict=True)
        return made(makers[0], *[fit(self.sizes, each, self._other) for each in columns])

    def _constant(self, layouts: Sequence[Layout], arrays: Sequence[Array]) -> Any:
        """A mask is usually a corner of the largest. Positions go up evenly along each axis."""
        largest, pairs = layouts[-1].pad(arrays[-1]), list(zip(layouts, arrays, strict=True))
        if all(layout.crop(largest).tobytes() == array.tobytes() for layout, array in pairs):
            return largest
        ramps = [(layout, array.dtype, *_slopes(array)) for layout, array in pairs]
        for ramp, (layout, array) in zip(ramps, pairs, strict=True):
            if _ramp(*ramp).tobytes() != layout.pad(array).tobytes():
                raise Crooked("a table changes with the size")
        return made(
            _ramp, *[fit(self.sizes, each, self._other) for each in zip(*ramps, strict=True)]
        )


def fit_other(sizes: Sequence[Sizes], items: Sequence[Any]) -> Any:
    """Fits what is neither an integer nor a container."""
    last = items[-1]
    if type(last) is float and len(set(map(repr, items))) > 1:
        return fit_floats(sizes, items)
    if type(last) is np.ndarray:  # in a history, where it stands for its shape
        return made(_outline, fit(sizes, [x.shape for x in items]), last.dtype)
    if type(last) is Op and last.base is not last:  # which is taken again, by its settings
        same([(x.shape, x.base.shape, x.params) for x in items])
    elif type(last) is Op and last.name == "constant":
        same([(x.shape, x.params["array"].tobytes()) for x in items])
    return last if type(last) in (Op, Call) else same(items)


def _slopes(array: Array) -> tuple[Any, tuple[Any, ...]]:
    """The first element, and what one step along each axis adds to it."""
    first = array.item(0)
    return first, tuple(
        [array.take(min(1, n - 1), i).item(0) - first for i, n in enumerate(array.shape)]
    )


def _ramp(layout: Layout, dtype: np.dtype[Any], first: Any, slopes: tuple[Any, ...]) -> Array:
    steps = zip(slopes, np.indices(layout.real, sparse=True), strict=True)
    return layout.pad(np.asarray(first + sum(slope * x for slope, x in steps)).astype(dtype))


def _outline(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return outline_of(np.broadcast_to(np.zeros((), dtype), shape))
