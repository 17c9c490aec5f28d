"""A small step that needs a value midway can still be one program.

    loss = criterion(model(x), y)       a glimpse: the forward pass, which changes nothing
    print(loss.item())
    loss.backward(); optimizer.step()   the whole step, with the forward pass once more

A flush at `item()` would leave a graph and gradients to be built in Python, which takes longer
than a small forward pass. The two programs may round differently. So that nobody can tell, the
glimpse computes all the tensors that the program holds, and the step gives them those very values.

A step whose sizes keep changing needs whole logs to find its route. So for a few turns, on *trial*,
NumPy computes its glimpses.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import Watcher, state
from ...core.primitive import Value
from ...core.primitives.elementwise import copy
from ...core.tensor import Tensor, wrap
from ..interrupts import Undisturbed
from .economy import FLUSH, LEFTOVER, PRIMITIVE, SAVED
from .families import FEWEST_MEMBERS, Family
from .interpreter import switches_kept
from .segment import Segment
from .trie import Exit, Place, Slot

if TYPE_CHECKING:
    from .paths import Path, Paths
    from .preview import Preview

Question = tuple[int, ...]  # the slots whose values are needed
MOST = 6  # in one step, as each starts from the beginning
MOST_PINS = 10
EVIDENCE = 2  # times that a step has gone on after a cut, before that gets a glimpse
MISSES = 16  # more than hits, after which a glimpse is given up
TRIALS = 12  # turns
CUT = 3 * FLUSH  # seconds that a cut costs, besides those for each weight


class Glimpses:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.first: Path | None = None  # up to the question that first cut the current step
        self.has_gradients = False  # whether that has a backward pass in it
        self.count = 0  # of the questions in that step
        self.structure = 0  # of the log up to the first
        self.trials: dict[int, int] = {}  # how many are left, by such a structure

    def answer(
        self, segment: Segment, question: Question, can_pin: bool
    ) -> tuple[list[Array], list[Tensor], list[Tensor]] | None:
        """The values, and the arguments of `pin`. None if they need a flush."""
        place, arrays, numbers = segment.place, [*segment.arrays], [*segment.numbers]
        if place.previews.get(question, True) is None:
            return None  # it has been given up
        alive = segment.alive() if place.records else {}  # and no other step gets glimpses
        found = self._find(segment, question, alive) if can_pin and place.records else None
        if found is None or not found[0].fits(alive, numbers) or segment.is_closed:
            segment.asked = place, question, {*alive, *question}
            return None
        preview, program = found
        values, pinned = preview.run(program, arrays, numbers, alive)
        segment.glimpsed += ((place, question, preview.slots),)
        return values, [alive[slot] for slot in pinned], [*map(wrap, pinned.values())]

    def _find(
        self, segment: Segment, question: Question, alive: Collection[int]
    ) -> tuple[Preview, Any] | None:
        """With its program, which is None on trial."""
        place = segment.place
        if place.route is not None:
            return place.route.preview(segment, question)
        if (preview := place.previews.get(question)) is not None and preview.draft.program:
            return preview, preview.draft.program
        is_on_trial = self.tries_at(place) or (segment.glimpsed and segment.rehearses)
        if not is_on_trial or place.backward_passes or len(segment.glimpsed) >= MOST:
            return None
        if place.structure in self.trials:
            self.trials[place.structure] -= 1
        segment.rehearses = True
        self.paths.economy.add_rehearsal(3 * place.seconds)
        preview = _tried(segment, question, {*alive, *question})
        return None if preview is None else (preview, None)

    def tries_at(self, place: Place) -> bool:
        return self.trials.get(place.structure, 0) > 0

    def expect(self, segment: Segment) -> bool:
        """Whether a question is likely to be answered here."""
        place = segment.place
        is_on_route = place.route is not None and place.route.opens_next(place)
        return is_on_route or any(place.previews.values()) or self.tries_at(place)

    def note_flush(self, segment: Segment, path: Path, is_for_learning: bool) -> None:
        """Judge the glimpses that it had, and see whether one more could have kept it whole."""
        end = segment.end
        for place, question, _ in () if is_for_learning else segment.glimpsed:
            _judge(place, question, end.backward_passes > place.backward_passes)
        if segment.asked is None or segment.asked[0] is not end:
            self.first = None
        elif self.first is not None and not self.has_gradients:
            self.count += 1
        elif end.records and path.plan is None and not any(node.op for node in segment.nodes):
            self.first, self.count = path, len(segment.glimpsed) + 1
            self.has_gradients, self.structure = end.backward_passes > 0, end.structure

    def note_backward(self, reaches_older_graph: bool) -> None:
        """One is about to run. If it leaves the segment, the cut has parted it from its graph."""
        if self.first is not None and self.count <= MOST:
            self.first.continued += reaches_older_graph
            (family := self.first.family).continued += reaches_older_graph
            if _goes_on(family) and family.members >= FEWEST_MEMBERS and not self.has_gradients:
                self.trials.setdefault(self.structure, TRIALS)
        self.first = None

    def takes_over(self, segment: Segment, path: Path, seconds: float) -> bool:
        """Whether this path is to get a glimpse, in place of a program of its own."""
        if not (segment.asked and segment.asked[0] is segment.end and _would_pay(segment, path)):
            return False
        place, question, alive = segment.asked
        # After an earlier glimpse, the loop is known to be hot.
        path.add(path.cost if segment.glimpsed else 2 * CUT, self.paths.economy)
        preview = place.previews.get(question)
        if preview is None or not preview.fits(alive, segment.numbers):
            if not self.paths.pays(path):
                return True
            alive |= preview.slots if preview else set()
            preview = self._trace(segment, path, question, alive)
            place.previews = {**place.previews, question: preview}
        if preview is not None and preview.draft.program is None:
            preview.draft.warm(seconds)
        return preview is not None

    def _trace(
        self, segment: Segment, path: Path, question: Question, alive: set[int]
    ) -> Preview | None:
        from .drafts import Draft

        preview = _traced(segment, segment.end, question, alive, path.family.varying)
        if preview is not None:
            preview.draft = Draft(preview.graph, path, path.family, self.paths)
        return preview


def _traced(
    segment: Segment, end: Place, question: Question, alive: set[int], varying: Array
) -> Preview | None:
    from .plan import Script
    from .preview import Preview

    if any(map(_gives_away, end.stem())):
        return None
    script = Script(end.log(), segment.externals, segment.numbers, segment.calls)
    preview = Preview(script, question, alive, varying)
    return preview if len(preview.cells) <= MOST_PINS and preview.keeps_layouts else None


def _tried(segment: Segment, question: Question, alive: set[int]) -> Preview | None:
    """For a segment that is still open. If anything stands in the way, a flush will do."""
    with Undisturbed(), switches_kept():  # or a signal handler's error would pass for the trace's
        try:
            state.watchers = (Watcher(),)  # as the first to begin watching has the segment flushed
            varying = np.zeros(len(segment.numbers), bool)
            return _traced(segment, segment.place, question, alive, varying)
        except Exception:
            return None


def question_for(segment: Segment, tensors: Sequence[Tensor]) -> Question | None:
    """None unless they are all yet to be computed, in this segment."""
    slots = [x._slot for x in tensors]
    are_lazy = all(type(x) is Slot and x.is_lazy and x.trie is segment.trie for x in slots)
    return tuple([x.number for x in slots]) if are_lazy else None


def pin(tensors: list[Tensor], values: list[Tensor]) -> None:
    """Each value is all of a tensor's memory, so its views and aliases get it too."""
    for tensor, value in zip(tensors, values, strict=True):
        tensor._cell.replace(copy(Value(value._read()), order="K").array)


def _goes_on(cut: Path | Family) -> bool:
    """Whether its steps usually go on to a backward pass."""
    return cut.continued >= max(EVIDENCE, cut.visits // 2 - 2)


def _would_pay(segment: Segment, path: Path) -> bool:
    end = segment.end
    is_steady = path.family.members < FEWEST_MEMBERS and len(segment.glimpsed) < MOST
    again = (1 - SAVED) * (end.seconds - PRIMITIVE * end.primitives)
    return end.records and _goes_on(path) and is_steady and again < CUT + LEFTOVER * end.externals


def _gives_away(call: Place) -> bool:
    """Whether it writes what may be rounded into an older tensor, which cannot be pinned.

    A layer's running statistics are let through, as no step looks for a value among them.
    """
    if type(call) is not Exit or not call.writes:
        return False
    function = call.signature.function
    is_exact = function.__name__ in ("zero_", "clamp_") and len(call.operands) == 1
    return not is_exact and ".nn.functional." not in str(function.__module__)


def _judge(place: Place, question: Question, is_hit: bool) -> None:
    if (preview := place.previews.get(question)) is not None:
        preview.score = min(preview.score + (1 if is_hit else -1), 100 * MISSES)
        if preview.score < -MISSES:
            place.previews, place.opens = {**place.previews, question: None}, None
