"""Some logs of one structure, as one whose sizes are lines."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, TypeGuard

from ..paths.signatures import Signature
from ..paths.trie import Entrance, Exit, Place
from .gates import free_sizes, gates_of
from .lines import Crooked, Made, Sizes, at, fit, lines_in, same


class Chain:
    """`places` is the whole log. Those after `start`, where the logs part, are copies.

    The copies have the slots of one of the logs, and so its kinds, whose sizes mean nothing here.
    """

    def __init__(self, ends: Sequence[Place], trusts_two: bool) -> None:
        stems = [end.stem() for end in ends]
        sizes = free_sizes(stems, trusts_two)
        order = sorted(range(len(stems)), key=sizes.__getitem__)
        self.sizes, stems = [sizes[i] for i in order], [stems[i] for i in order]
        self.seconds = [stem[-1].seconds for stem in stems]
        columns = list(zip(*stems, strict=True))
        shared = [i + 1 for i, x in enumerate(columns) if len(set(x)) == 1 and _is_call(x[0])]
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
        self.calls_after = [x for x in self.copies if _is_call(x)]
        self.entrances = [x for x in self.places if type(x) is Entrance]
        self._refuse_what_zeros_cannot_show()
        _refuse_changing_bounds(columns)
        self.gates = gates_of(self.sizes, [x for x in columns[count:] if _is_call(x[0])])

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
            same([each.checks.are_ranges for each in signatures])
            signature.checks = copy.copy(signature.checks)
            signature.checks.tests = fit(self.sizes, [x.checks.tests for x in signatures])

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
            is_odd = not slot.kind.is_ordinary or (place.changes and slot.kind.order is None)
            if (is_odd and slot.has_aliases) or (place.changes and slot.memory in written):
                raise Crooked("it takes views of an older view, or writes to what changes in size")
            if slot.kind.is_in_order_by_chance:
                raise Crooked("no whole tensor can stand in for one of its older views")

    def bounds(self) -> tuple[list[int], list[float]]:
        """For each free size, those between which nothing changes its sign, as -1 is not like 1."""
        fitted = [[x.signature.args, x.signature.values, x.shapes] for x in self.calls_after]
        lines = {*lines_in([fitted, [x.shape for x in self.entrances]])}
        middle = self.sizes[1]
        low, high = [2] * len(middle), [math.inf] * len(middle)
        mixed = {line for line in lines if any(line.slopes[:-1])}
        for line in lines - mixed:
            zero, i = -line.offset / line.slopes[-1], len(line.slopes) - 1
            if zero < middle[i]:
                low[i] = max(low[i], math.floor(zero) + 1)
            else:
                high[i] = min(high[i], math.ceil(zero) - 1)
        if any(min(line.slopes) < 0 or at(line, low) <= 0 for line in mixed):
            raise Crooked("a size is the difference of two others")
        return low, high

    def log(self, end: Place, sizes: Sizes | None) -> list[tuple[Any, ...]]:
        """The entries up to `end`, at these sizes."""
        places = self.places[: end.length]
        return [
            (_sized(x.signature, sizes), *x.entry[1:]) if type(x) is Exit else x.entry
            for x in places
        ]


def _refuse_changing_bounds(columns: list[tuple[Any, ...]]) -> None:
    """The copies know only one log's, which then would not show that an index is in range."""
    for column in columns:
        if type(column[0]) is Exit and column[0].signature.checks is not None:
            same([[slot.bound for slot in call.operands] for call in column])


def _is_call(place: Place) -> TypeGuard[Exit]:
    return type(place) is Exit and not place.frees


def _sized(signature: Signature, sizes: Sizes | None) -> Signature:
    if not any(isinstance(x, Made) for x in (signature.args, signature.values)):
        return signature
    sized = copy.copy(signature)
    sized.args, sized.values = at(signature.args, sizes), at(signature.values, sizes)
    return sized


def _detached(place: Place) -> Any:
    place = copy.copy(place)
    place.edges, place.shortcuts, place.path, place.is_compiled = {}, (), None, True
    place.previews = {}
    return place
