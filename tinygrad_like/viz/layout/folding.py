"""Finds the structure in a list of steps: which form a module, and which repeat.

    embed  norm linear add  norm linear add  norm linear add  head
    embed  (Block(norm linear add)) × 3  head

Steps ran one after another, so a module's call and a loop's turn are each a stretch of the list.
Every step gets a token, equal for steps that look alike, and a loop is a stretch of tokens that
equals itself when shifted by the length of a turn.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..reading.graph import Datum, Role, Step

_MOVES = {
    *("reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "contiguous"),
    *("transpose", "permute", "t", "split", "chunk", "unbind", "index", "narrow", "select"),
}


Reads = dict[tuple[int, int], Datum]  # by a step's position in its turn, and the place in the step


class Part(NamedTuple):
    """The steps from `start` to `stop`: one step, a bundle, a call of a module, or a repeat."""

    start: int
    stop: int
    token: int
    children: Sequence[Part] = ()  # of a repeat, those of its first turn
    level: int | None = None  # of a module, its place in the steps' `frames`
    times: int = 1


class Effort(NamedTuple):
    """How hard to fold."""

    least_times: int
    least_saving: int  # in steps
    shapes_matter: bool
    bundles: bool  # whether a run such as `split, reshape, transpose` is one part


GENTLE = Effort(3, 7, True, False)  # leaves `a + b + c + d` and a short stack of layers as they are
TIGHT = Effort(2, 3, True, True)
LOOSE = Effort(2, 3, False, True)  # for loops whose tensors grow


def fold(steps: list[Step], effort: Effort) -> Sequence[Part]:
    folder = _Folder(steps, effort)
    return folder.fold(folder.nest(range(len(steps)), level=0))


class _Folder:
    def __init__(self, steps: list[Step], effort: Effort) -> None:
        self.steps = steps
        self.effort = effort
        self.tokens: dict[Hashable, int] = {}

    def nest(self, positions: Sequence[int], level: int) -> list[Part]:
        """Gather into modules the steps, which all share their first `level` frames."""
        parts = []
        stretches = itertools.groupby(positions, lambda i: self.steps[i].frames[level : level + 1])
        for frames, stretch in stretches:
            if not frames:
                parts += [Part(i, j, self._token(i, j)) for i, j in self._bundles(stretch)]
                continue
            children = self.nest(list(stretch), level + 1)
            looks = frames[0].kind, *(child.token for child in children), self._wiring(children)
            token = self.tokens.setdefault(looks, len(self.tokens))
            parts.append(Part(children[0].start, children[-1].stop, token, children, level))
        return parts

    def _bundles(self, positions: Iterable[int]) -> list[list[int]]:
        """The start and stop of each run that only moves elements, or is one rule's backward."""
        bundles: list[list[int]] = []
        for position in positions:
            if self.effort.bundles and bundles and self._continues(bundles[-1][0], position):
                bundles[-1][1] += 1
            else:
                bundles.append([position, position + 1])
        return bundles

    def _continues(self, start: int, position: int) -> bool:
        first, step = self.steps[start], self.steps[position]
        if first.undoes:
            return step.undoes == first.undoes
        if first.name not in _MOVES or step.name not in _MOVES:
            return False
        return any(datum.step is not None and datum.step >= start for datum in step.inputs.values())

    def _token(self, start: int, stop: int) -> int:
        looks: list[Hashable] = []
        for step in self.steps[start:stop]:
            looks += step.name, step.undoes
            if step.name in ("sub", "div", "pow"):  # `1 - z` has a label of its own
                looks.append(any(d.is_number for d in itertools.islice(step.inputs.values(), 1)))
            if self.effort.shapes_matter:
                # A leaf in the shape of the output may be what a loop starts from.
                weights = [d.shape for d in step.inputs.values() if d.role is Role.PARAMETER]
                shape = step.outputs[-1].shape
                looks += shape, *(each for each in weights if each != shape)
        return self.tokens.setdefault(tuple(looks), len(self.tokens))

    def _wiring(self, parts: Sequence[Part]) -> Hashable:
        """Which steps of a stretch feed which, counted from its start."""
        start = parts[0].start
        return tuple(
            (position, datum.step - start)
            for position, step in enumerate(self.steps[start : parts[-1].stop])
            for datum in step.inputs.values()
            if datum.step is not None and datum.step >= start
        )

    def fold(self, parts: Sequence[Part]) -> Sequence[Part]:
        """Replace repeats, the one that saves most first, and then look inside what is left."""
        repeats: dict[int, tuple[int, int]] = {}  # by its first part, a repeat's period and times
        taken = bytearray(len(parts))
        for period, start, stop in _periodic_stretches([part.token for part in parts]):
            start = taken.find(0, start, stop)
            if start < 0:
                continue
            stop = stop if (end := taken.find(1, start, stop)) < 0 else end
            for first, times in self._equal_turns(parts, period, start, stop):
                repeats[first] = period, times
                taken[first : first + period * times] = b"\1" * (period * times)
        folded, position = [], 0
        while position < len(parts):
            part, (period, times) = parts[position], repeats.get(position, (1, 1))
            if times > 1:
                stop = parts[position + period * times - 1].stop
                part = Part(part.start, stop, -1, parts[position : position + period], None, times)
            if part.children:
                part = part._replace(children=self.fold(part.children))
            folded.append(part)
            position += period * times
        return folded

    def _equal_turns(
        self, parts: Sequence[Part], period: int, start: int, stop: int
    ) -> Iterator[tuple[int, int]]:
        """Where turns that are also wired alike begin, and how many there are."""
        if stop - start < 2 * period:
            return
        size = parts[start + period].start - parts[start].start
        if not self._pays((stop - start) // period, size):
            return
        # Where there is a choice, a turn is "linear, relu" and not "relu, linear".
        choices = range(start, start + (stop - start) % period + 1)
        start = next((i for i in choices if self._has_parameters(parts[i])), start)
        firsts = range(start, stop - period + 1, period)
        for _, alike in itertools.groupby(firsts, lambda i: self._wiring(parts[i : i + period])):
            for turns in self._fed_alike(parts, list(alike), size):
                if self._pays(len(turns), size):
                    yield turns[0], len(turns)

    def _fed_alike(self, parts: Sequence[Part], firsts: list[int], size: int) -> list[list[int]]:
        """Splits turns where one gets its tensors from outside otherwise than the one before."""
        runs, handed = [firsts[:1]], None
        for earlier, later in itertools.pairwise(firsts):
            start = parts[earlier].start
            before, now = self._outside(start, size), self._outside(start + size, size)
            carried = {
                slot: datum.step - start
                for slot, datum in now.items()
                if datum.step is not None and datum.step >= start
            }
            if _correspond(before, now) and handed in (None, carried):
                runs[-1].append(later)
                handed = carried
            else:
                runs.append([later])
                handed = None
        return runs

    def _outside(self, start: int, size: int) -> Reads:
        return {
            (position, place): datum
            for position, step in enumerate(self.steps[start : start + size])
            for place, datum in step.reads.items()
            if datum.step is None or datum.step < start
        }

    def _pays(self, times: int, size: int) -> bool:
        return times >= self.effort.least_times and (times - 1) * size >= self.effort.least_saving

    def _has_parameters(self, part: Part) -> bool:
        steps = self.steps[part.start : part.stop]
        return any(d.role is Role.PARAMETER for step in steps for d in step.inputs.values())


def _correspond(before: Reads, now: Reads) -> bool:
    """Whether places that read one tensor in a turn do so in the other: `f(x, x)` is no `f(x, y)`.

    A loop may start from zeros for all its states, or from a tensor that it also goes on reading.
    """
    pairs = {
        (datum, now[slot])
        for slot, datum in before.items()
        if slot in now and datum is not now[slot] and not _is_blank(datum)
    }
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _is_blank(datum: Datum) -> bool:
    is_plain = datum.step is None and not datum.is_tracked
    return is_plain and datum.value is not None and datum.value.fill is not None


def _periodic_stretches(tokens: list[int]) -> list[tuple[int, int, int]]:
    """The period, start and stop of stretches of two turns or more; those that save most first."""
    array, found = np.array(tokens), []
    for period in _likely_periods(tokens):
        same = np.concatenate([[False], array[period:] == array[:-period], [False]])
        edges = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= period].tolist():
            saving = (stop - start) // period * period
            found.append((-saving, period, start, stop + period))
    return [each[1:] for each in sorted(found)]


def _likely_periods(tokens: list[int]) -> list[int]:
    """Trying all would take quadratic time. In a long turn, some token occurs just a few times."""
    places = collections.defaultdict(list)
    for position, token in enumerate(tokens):
        places[token].append(position)
    gaps = collections.Counter(
        later - earlier
        for each in places.values()
        for skip in (1, 2, 3, 4)
        for earlier, later in zip(each, each[skip:], strict=False)
    )
    periods = {*range(1, 65), *(gap for gap, _ in gaps.most_common(256))}
    return [period for period in periods if 2 * period <= len(tokens)]
