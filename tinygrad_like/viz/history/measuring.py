"""The numbers of a sampled step. Those of its update come at the start of the next.

A *full* sample reads the graph and the gradients at once. In a hot loop that cuts the step in
pieces, which NumPy then runs. A *glance* only keeps the gradients, to read them after the update,
so the step stays native; it knows nothing of the loss or of idle units. If the loop writes to its
gradients, as to clip them, what a glance reads of them is a hint and no measurement.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ..reading.statistics import norm_of
from .library import Library
from .samples import Record, Sample, named
from .tracing import Trace


class Measurer:
    def __init__(self, record: Record, library: Library) -> None:
        self.record, self.library = record, library
        self.fingerprints = {name: self._fingerprint(p) for name, p in record.parameters.items()}
        # Of the sample that waits for its update:
        self.sample: Sample | None = None
        self.weights: dict[str, Array] = {}
        self.gradients: dict[str, Any] = {}
        self.earlier: dict[str, Array] = {}  # what `.grad` held before, which is no part of it
        self.norms: dict[str, float] = {}  # by parameter
        self.arrays: dict[str, Array] = {}  # those of the gradients, as a full sample read them
        self.has_parts = False  # whether a later pass has brought in other parameters
        # What the last full sample found:
        self.can_glance = False  # the gradients are still there after the update
        self.is_exact = False  # and are as the passes left them
        self.accumulates = False  # a step has several passes

    def copies(self, tensors: dict[str, Any]) -> dict[str, Array]:
        arrays = {name: self.library.values(x) for name, x in tensors.items() if x is not None}
        return {name: array.copy("K") for name, array in arrays.items() if array is not None}

    def begin(self, sample: Sample, weights: dict[str, Array], earlier: dict[str, Array]) -> None:
        """After the first pass of a step."""
        self.sample, self.weights, self.earlier = sample, weights, earlier
        self._keep_gradients(weights)
        if sample.is_full:
            self.has_parts = self.accumulates = False
            self._read_gradients(sample, weights)
            self.record.add(sample)

    def awaits_update(self, name: str) -> bool:
        """Whether the sampled step has yet to change this parameter."""
        if name not in self.weights:
            return True
        now = self.library.values(self.record.parameters[name])
        return now is not None and np.array_equal(now, self.weights[name])

    def extend(self, parameters: dict[str, Any], earlier: dict[str, Array]) -> None:
        """After a later pass of a full sample's step, which reached these before their update."""
        assert self.sample is not None
        new = {name: p for name, p in parameters.items() if name not in self.weights}
        self.has_parts, self.accumulates = self.has_parts or bool(new), True
        self.weights |= self.copies(new)
        self.earlier |= earlier
        self._keep_gradients(parameters)
        self._read_gradients(self.sample, parameters)
        self.sample.raise_peak()

    def _keep_gradients(self, names: Collection[str]) -> None:
        gradients = {name: self.record.parameters[name].grad for name in names}
        self.gradients |= {name: x for name, x in gradients.items() if x is not None}

    def _read_gradients(self, sample: Sample, names: Collection[str]) -> None:
        reached, homes, earlier = self.record.reached, self.record.homes, self.earlier
        for name in filter(self.gradients.__contains__, names):
            if (gradient := self.library.values(self.gradients[name])) is not None:
                self.arrays[name] = gradient
                with np.errstate(all="ignore"):
                    norm = norm_of(gradient - earlier[name] if name in earlier else gradient)
                self.norms[name] = norm
                if sample.is_full or self.is_exact:
                    least, most = reached.get(name, (norm, norm))
                    reached[name] = min(least, norm), max(most, norm)
                if gradient.ndim > 1 and gradient.size:
                    sample.zeros[homes[name]] = int(np.count_nonzero(gradient == 0)) / gradient.size
        sample.gradient = {}
        for name, norm in self.norms.items():
            sample.gradient[homes[name]] = _together(sample.gradient.get(homes[name], 0), norm)

    def end(self) -> list[tuple[Any, int]]:
        """After the update. Gives the elements that moved most, at the model's two ends."""
        sample, record = self.sample, self.record
        assert sample is not None
        if not sample.is_full:
            self._read_gradients(sample, self.gradients)
        elif self.library.defers:
            self._judge_glances()
        moved = self._read_updates(sample)
        ends = [moved[layer] for layer in record.order if layer in moved] if sample.is_full else []
        ends = list(dict.fromkeys(ends[:1] + ends[-1:]))
        probes = [(record.parameters[name], int(abs(self.weights[name]).argmax())) for name in ends]
        self.sample, self.weights, self.gradients = None, {}, {}
        self.earlier, self.norms, self.arrays = {}, {}, {}
        if not math.isfinite(sum(sample.update.values())):
            self.look_for_nan(sample.step)
        return probes

    def _judge_glances(self) -> None:
        """An array that is held is never written to. So a write shows even if it changes no value,
        as when gradients are below the norm at which they are clipped."""
        later = {name: self.library.values(self.gradients[name]) for name in self.arrays}
        self.can_glance = any(array is not None and array.any() for array in later.values())
        is_untouched = all(later[name] is array for name, array in self.arrays.items())
        is_summed = any(array.any() for array in self.earlier.values())
        self.is_exact = is_untouched and not (self.has_parts or is_summed)

    def _read_updates(self, sample: Sample) -> dict[str, str]:
        """Leaves the changes in `weights`, and gives a parameter of each layer that has moved."""
        changes, sizes = dict.fromkeys(sample.gradient, 0.0), dict.fromkeys(sample.gradient, 0.0)
        moved: dict[str, str] = {}
        for name, before in self.weights.items():
            now, layer = self.library.values(self.record.parameters[name]), self.record.homes[name]
            if now is not None and now.shape == before.shape and layer in sizes:
                sizes[layer] = _together(sizes[layer], norm_of(before))
                with np.errstate(all="ignore"):
                    change = norm_of(np.subtract(now, before, out=before))
                changes[layer] = _together(changes[layer], change)
                moved |= {layer: name} if change else {}
        sample.update = {layer: changes[layer] / size for layer, size in sizes.items() if size}
        return moved

    def nan_origin(self, trace: Trace) -> tuple[str, str]:
        """Of a loss that is NaN: a layer, and words for the place."""
        if layers := self._with_nan(trace.layers):
            return layers[0], f"in the weights of {named(layers)}, before the forward pass"
        return trace.nan_origin(self.library.held)

    def look_for_nan(self, step: int) -> None:
        """After the update of this step. A NaN gradient spreads from its origin to the front."""
        record = self.record
        if record.first_nan is not None or not (layers := self._with_nan(record.in_order())):
            return
        words = f"in the weights of {named(layers)} after the update"
        if record.order and layers[-1] != record.order[-1]:
            record.first_nan = (
                step,
                layers[-1],
                f"{words}: the gradient of layer {layers[-1]} had it first",
            )
        else:
            hint = "; with every=1, the place where it arose is found too" * self.library.defers
            record.first_nan = step, layers[0], words + hint

    def _with_nan(self, layers: Collection[str]) -> list[str]:
        def has_nan(parameter: Any) -> bool:
            values = self.library.values(parameter)
            return values is not None and math.isnan(norm_of(values))

        return [x for x in layers if any(map(has_nan, self.record.layers[x].values()))]

    def unchanged(self) -> list[str]:
        """The names of the parameters that need a gradient, and are as they were at the start."""
        return [
            name
            for name, p in self.record.parameters.items()
            if p.requires_grad and p.numel() and self._fingerprint(p) == self.fingerprints[name]
        ]

    def _fingerprint(self, parameter: Any) -> float:
        values = self.library.values(parameter)
        return math.nan if values is None else zlib.crc32(np.ascontiguousarray(values).data)


def _together(a: float, b: float) -> float:
    return math.nan if math.isnan(a + b) else math.hypot(a, b)
