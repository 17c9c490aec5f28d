"""Runs the calls of a route on zeros, to see that they give at some sizes what it foretells."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import numpy as np

from ...core.primitives.shape import slice_
from ...core.storage import Cell, View
from ...core.tensor import Tensor, alias
from ..paths.glimpses import Question
from ..paths.kinds import Kind
from ..paths.plan import Plan, Script
from ..paths.preview import Preview
from ..paths.rehearsal import like, zeros
from ..paths.trie import Entrance, Exit, Slot
from .lines import Crooked, Sizes, at

if TYPE_CHECKING:
    from .route import Route

ALWAYS_LIGHT = 4096  # bytes


class Probe(NamedTuple):
    """Without their programs."""

    plan: Plan
    previews: dict[Any, Preview]  # for the route's questions


def probe(route: Route, sizes: Sizes) -> Probe:
    """`Crooked` if the route does not hold at these sizes."""
    try:
        script = script_at(route, sizes)
        plan = Plan(script, route.survivors, route.family.varying, None, _checker(route, sizes))
        previews = {key: _preview(route, script, *key) for key in route.questions}
    except Exception as error:
        raise Crooked(f"at sizes {sizes}: {error}") from error
    if any(op.name == "put_slice" and 0 in np.shape(op.args[1]) for op in plan.graph.ops):
        raise Crooked("a slice that is written to lies beyond the end")  # as no result shows
    if plan.histories.live.outputs and not _can_be_retraced(route, plan):
        raise Crooked("it leaves a graph that its inputs cannot stand for")
    return Probe(plan, previews)


def _checker(route: Route, sizes: Sizes) -> Callable[[int, Tensor], None]:
    """Of each result's kind, and of whether it has memory of its own.

    A stand-in has no gaps, so `contiguous()` may give it back where the real call made a copy.
    """
    cells = WeakSet[Cell]()
    foretold = {
        slot.number: (slot.kind.outline, at(shape, sizes), result.source is not None)
        for x in route.places
        if isinstance(x, Exit)
        for slot, shape, result in zip(x.results, x.shapes, x.signature.results, strict=True)
        if isinstance(slot, Slot)
    }

    def look(slot: int, tensor: Tensor) -> None:
        if slot in foretold:  # of an external, only the memory is noted
            kind = route.kinds.of(tensor)
            if (kind.outline, kind.shape, tensor._cell in cells) != foretold[slot]:
                raise Crooked("a result is not what the other sizes suggest")
        cells.add(tensor._cell)

    return look


def _can_be_retraced(route: Route, plan: Plan) -> bool:
    """They have to last, and to take no more than about the memory of an eager graph."""
    needs = plan.histories.live.whole.needs
    data = {op for op, position in plan.inputs if route.entrances[position].held}
    eager = plan.histories.live.whole.bytes + sum(op.nbytes for op in data.intersection(needs))
    is_light = sum(op.nbytes for op in data) <= 2 * eager + ALWAYS_LIGHT
    return route.leaves_graph and not plan.writes.written and is_light


def script_at(route: Route, sizes: Sizes) -> Script:
    externals: list[Tensor] = []
    for place in route.entrances:
        externals.append(_external(place, sizes, externals, route.entrances))
    return Script(route.log(route.end, sizes), externals, route.numbers, route.calls)


def _preview(route: Route, whole: Script, length: int, question: Question) -> Preview:
    log, externals = whole.log[:length], whole.externals[: route.places[length - 1].externals]
    count = sum(head.number_count for head, *_ in log if type(head) is not Kind)
    script = Script(log, externals, whole.numbers[:count], whole.calls)
    slots, varying = route.questions[length, question], route.family.varying[:count]
    return Preview(script, question, slots, varying, is_for_many_sizes=True)


def _external(
    place: Entrance, sizes: Sizes, earlier: list[Tensor], places: list[Entrance]
) -> Tensor:
    """A view is made as a whole tensor, unless the route takes views of it."""
    kind, same_cell, same_node = place.entry
    tensor = like(kind, array := _array(place, kind, sizes))
    if kind.view is not None and place.slot.has_aliases:
        tensor._move_to(Cell(np.empty(0, kind.dtype)), View(None, slice_, {}, array))
    if is_whole(kind) and same_cell is not None and is_whole(places[same_cell].slot.kind):
        tensor = alias(earlier[same_cell], None, tensor._node, None)
    if same_node is not None:
        tensor._node = earlier[same_node]._node
    return tensor


def _array(place: Entrance, kind: Kind, sizes: Sizes) -> np.ndarray:
    if not place.changes:
        array = zeros(kind.shape, kind.dtype, kind.strides)
        return np.array(array, order="K") if kind.is_shared else array  # as a segment takes it in
    shape = at(place.shape, sizes)
    order = range(len(shape)) if shape is place.shape else kind.outline[-1][1]
    return np.zeros([shape[axis] for axis in order], kind.dtype).transpose(np.argsort(order))


def is_whole(kind: Kind) -> bool:
    return kind.view is None and not kind.is_shared
