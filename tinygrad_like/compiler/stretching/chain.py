"""Three logs of one structure, as one whose sizes are lines."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...core.modes import state
from ...core.tensor import Tensor
from ..paths.changes import on_new_memory
from ..paths.signatures import Blank, Signature
from ..paths.trie import Entrance, Exit, Place, Slot
from .lines import Crooked, Line, Made, at, fit, leaves, same


class Chain:
    """`places` is the whole log. Those after `start`, where the three part, are copies.

    The copies have the slots of the middle log, and so its kinds, whose sizes mean nothing here.
    """

    def __init__(self, ends: Sequence[Place]) -> None:
        stems = [end.stem() for end in ends]
        sizes = _changing_size(stems)
        self.sizes, stems = map(list, zip(*sorted(zip(sizes, stems, strict=True)), strict=True))
        self.seconds = [stem[-1].seconds for stem in stems]
        columns = list(zip(*stems, strict=True))
        shared = [i + 1 for i, x in enumerate(columns) if len(set(x)) == 1 and type(x[0]) is Exit]
        count = max(shared, default=0)
        self.start: Any = stems[1][count].parent
        self.places: list[Any] = stems[1][:count]
        parent: Any = self.start
        for column in columns[count:]:
            place = _detached(column[1])
            (self._fit_call if type(place) is Exit else self._fit_external)(place, column)
            place.parent, parent = parent, place
            self.places.append(place)
        self.end, self.copies = parent, self.places[count:]
        self.calls_after = [x for x in self.copies if type(x) is Exit]
        if not self.calls_after:
            raise Crooked("only the operands of a call that was not deferred differ")
        self.entrances = [x for x in self.places if type(x) is Entrance]
        self._refuse_what_zeros_cannot_show()
        _refuse_changing_bounds(columns)
        first = [next(x for x in stem[count:] if type(x) is Exit) for stem in stems]
        self.function = first[0].signature.function
        self.opening = fit(self.sizes, [*map(_opening, first)])
        if type(self.opening) is not Made:
            raise Crooked("the first call that differs does not show the size")

    def _fit_call(self, place: Any, column: Sequence[Any]) -> None:
        signatures = [each.signature for each in column]
        same(
            [(x.function, x.names, x.grad_enabled, x.within, x.checks is None) for x in signatures]
        )
        same([each.entry[1:] for each in column])
        same([[x.kind and x.kind.outline for x in each.results] for each in signatures])
        place.shapes = [fit(self.sizes, x) for x in zip(*[x.shapes for x in column], strict=True)]
        place.signature = signature = copy.copy(place.signature)
        signature.args = fit(self.sizes, [each.args for each in signatures])
        signature.values = fit(self.sizes, [each.values for each in signatures])
        if signature.checks is not None and len(set(signatures)) > 1:
            if any(each.checks.ranges is None for each in signatures):
                raise Crooked("it computes the indices that it checks")
            signature.checks = copy.copy(signature.checks)
            signature.checks.ranges = fit(self.sizes, [x.checks.ranges for x in signatures])

    def _fit_external(self, place: Any, column: Sequence[Any]) -> None:
        kinds = [each.slot.kind for each in column]
        same([(kind.outline, x.entry[1:]) for kind, x in zip(kinds, column, strict=True)])
        place.changes = len(set(kinds)) > 1
        place.shape = fit(self.sizes, [kind.shape for kind in kinds])

    def _refuse_what_zeros_cannot_show(self) -> None:
        calls = [x for x in self.places if type(x) is Exit]
        written = {position for call in calls for position in call.writes}
        for place in self.entrances:
            slot = place.slot
            is_odd = slot.kind.view is not None or (place.changes and slot.kind.order is None)
            if (is_odd and slot.has_aliases) or (place.changes and slot.memory in written):
                raise Crooked("it takes views of an older view, or writes to what changes in size")
            if slot.kind.is_in_order_by_chance:
                raise Crooked("no whole tensor can stand in for one of its older views")
        if any(call.signature.function is on_new_memory for call in calls):
            raise Crooked("it gives an older tensor a history")

    def size_of(self, args: Any, kwargs: dict[str, Any]) -> int | None:
        """The n at which this is the chain's first call, by its integers and shapes."""
        found = _integers(leaves([args, *kwargs.values()]), state.grad_enabled)
        for number, line in zip(found, self.opening.parts, strict=False):
            if type(line) is Line:
                size: int = (number - line.offset) // line.slope
                return size if found == at(self.opening, size) else None
        return None

    def bounds(self) -> tuple[int, float]:
        """The sizes between which nothing changes its sign, as -1 means something else than 1."""
        fitted = [[x.signature.args, x.signature.values, x.shapes] for x in self.calls_after]
        low, high = 2, math.inf
        for line in leaves([fitted, [x.shape for x in self.entrances]]):
            if type(line) is Line:
                zero = -line.offset / line.slope
                if zero < self.sizes[1]:
                    low = max(low, math.floor(zero) + 1)
                else:
                    high = min(high, math.ceil(zero) - 1)
        return low, high

    def log(self, end: Place, size: int | None) -> list[tuple[Any, ...]]:
        """The entries up to `end`, at this size."""
        places = self.places[: end.length]
        return [
            (_sized(x.signature, size), *x.entry[1:]) if type(x) is Exit else x.entry
            for x in places
        ]


def _refuse_changing_bounds(columns: list[tuple[Any, ...]]) -> None:
    """The copies know the middle log's, which then would not show that an index is in range."""
    for column in columns:
        if type(column[0]) is Exit and column[0].signature.checks is not None:
            same([[slot.bound for slot in call.operands] for call in column])


def _sized(signature: Signature, size: int | None) -> Signature:
    if not any(isinstance(x, Made) for x in (signature.args, signature.values)):
        return signature
    sized = copy.copy(signature)
    sized.args, sized.values = at(signature.args, size), at(signature.values, size)
    return sized


def _detached(place: Place) -> Any:
    place = copy.copy(place)
    place.edges, place.shortcuts, place.path, place.is_compiled = {}, (), None, True
    return place


def _changing_size(stems: list[list[Any]]) -> tuple[int, ...]:
    """The values of the dimension, or else of the integer, that changes least, and most often."""
    if len({tuple(map(type, stem)) for stem in stems}) > 1:
        raise Crooked("the calls differ")
    shapes = [[x.shapes if type(x) is Exit else x.shape for x in stem] for stem in stems]
    args = [[[x.signature.args, x.signature.values] for x in y if type(x) is Exit] for y in stems]
    for items in shapes, args:
        columns = zip(*map(leaves, items), strict=False)
        counts = Counter(x for x in columns if {*map(type, x)} == {int} and len({*x}) == len(x))
        if counts:
            return min(counts, key=lambda x: (max(x) - min(x), -counts[x]))
    raise Crooked("no size changes")


def _opening(call: Exit) -> list[Any]:
    shapes = iter(call.operands)
    items = leaves([call.signature.args, call.signature.values])
    items = [
        next(shapes) if item is Blank.TENSOR else 0.0 if type(item) is Blank else item
        for item in items
    ]
    return _integers(items, call.signature.grad_enabled)


def _integers(items: list[Any], grad_enabled: bool) -> list[Any]:
    found: list[Any] = [grad_enabled]
    for item in items:
        if type(item) is int:
            found.append(item)
        elif isinstance(item, Tensor):
            found += item._shape
        elif type(item) is Slot:
            found += item.kind.shape
    return found
