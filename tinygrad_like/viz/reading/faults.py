"""Finds where a NaN first arose, and the infinity that caused it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .graph import Datum, Graph, Step
from .statistics import has_nan, is_finite

Faults = dict[Step | Datum, str]


def find_faults(graph: Graph) -> Faults:
    """What to say at the steps and sources to blame. Those that merely pass it on are not."""
    if any(has_nan(datum.value) for datum in graph.data()):
        faults = dict(_forward(graph))
        if not faults:
            graph.remarks.append("There is a NaN: run inside `with tl.debug():` to see its origin.")
        return faults
    return dict(_backward(graph)) if graph.has_gradients else {}


def _forward(graph: Graph) -> Iterator[tuple[Step | Datum, str]]:
    for step in graph.steps:
        inputs = list(step.inputs.values())
        if source := next((datum for datum in inputs if has_nan(datum.value)), None):
            yield source, "first NaN"
            return
        if any(has_nan(datum.value) for datum in step.outputs):
            if all(datum.value is not None for datum in inputs):
                yield step, "first NaN"
                if (cause := _first_infinity(graph, step)) is not step:
                    yield cause, "first infinity"
            return
    yield from ((result, "first NaN") for result in graph.results if has_nan(result.value))


def _first_infinity(graph: Graph, step: Step) -> Step | Datum:
    """Follow infinite inputs back. So a mask of -inf is blamed only if it led to the NaN."""
    while datum := next((d for d in step.inputs.values() if _is_infinite(d)), None):
        if datum.step is None:
            return datum
        step = graph.steps[datum.step]
    return step


def _is_infinite(datum: Datum) -> bool:
    return datum.value is not None and not is_finite(datum.value)


def _backward(graph: Graph) -> Iterator[tuple[Step | Datum, str]]:
    """An infinite gradient that a later rule throws away, as `where` does, is harmless."""
    if all(datum.gradient is None or is_finite(datum.gradient) for datum in graph.sources):
        return
    infinite = False
    for step in reversed(graph.steps):
        if math.isnan(step.gave):
            yield step, "first NaN gradient"
            return
        if math.isinf(step.gave) and not infinite:
            infinite = True
            yield step, "first infinite gradient"
