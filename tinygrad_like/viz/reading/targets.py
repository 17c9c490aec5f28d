"""Finds the target of a loss that `debug` did not see.

The graph has only what the derivative needs: a copy of the labels, a mask of the chosen classes,
or `1 - target`. One of those arrays stands for the target, so that the picture has one too.
"""

from __future__ import annotations

import math

from ...core.dtypes import FLOATS, Array, Shape
from ...core.tensor import Tensor
from .graph import Datum, Graph, Step


def target_of(step: Step) -> Datum | None:
    """None if the step is no loss, or if its target is known."""
    held = [step.inputs[place] for place in step.doubtful if place in step.inputs]
    if not step.is_loss or any(datum.names for datum in held):
        return None
    arrays = [datum for datum in held if datum.array is not None and datum.array.ndim]
    return min(arrays, key=lambda datum: _kind(datum) == "b", default=None)


def targets_like(graph: Graph, tensor: Tensor, claimed: set[Datum]) -> list[Datum]:
    """The targets that have this tensor's values, or else the only one of its size and kind."""
    free = (step for step in graph.steps if claimed.isdisjoint(step.inputs.values()))
    targets, array = [each for each in map(target_of, free) if each], tensor._read()
    if copies := [each for each in targets if is_copy(each.array, array)]:
        return copies
    wanted = array.size, array.dtype.kind in FLOATS
    alike = [each for each in targets if (math.prod(_shape(each)), _kind(each) == "f") == wanted]
    return alike if len(alike) == 1 else []


def forget_disguise(step: Step) -> None:
    """Keep of an unnamed target only what is true of the user's tensor."""
    if target := target_of(step):
        target.shape, target.value = _shape(target), None


def is_copy(copy: Array | None, original: Array) -> bool:
    if copy is None or (copy.size, copy.dtype) != (original.size, original.dtype):
        return False
    return copy.tobytes() == original.tobytes()


def _kind(target: Datum) -> str:
    return "" if target.array is None else target.array.dtype.kind


def _shape(target: Datum) -> Shape:
    """Labels and their masks have gained an axis for the classes."""
    shape: Shape = () if target.array is None else target.array.shape
    return shape if _kind(target) == "f" else shape[:-1]
