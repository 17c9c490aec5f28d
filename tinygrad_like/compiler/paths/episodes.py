"""An agent reads a value at each small step that it takes. Such steps are left to NumPy.

What begins as they did *sits out*: nothing is deferred from there up to the next update. So they
do not use up the credit, which would pause deferring for the training in between as well.
"""

from __future__ import annotations

from typing import Any

from ..ledger import EPISODES, ROLLOUTS, ledger
from .economy import FLUSH, SAVED
from .kinds import RESULT
from .signatures import Signature
from .trie import Entrance, Place

GATHERED = 16  # steps, from which they count as an episode
SMALL_STEP, TINY_STEP = 12 * FLUSH, 4 * FLUSH  # seconds: with gradients on, and with them off
CRUMB = 6 * FLUSH  # seconds
EPISODE = 20  # the operations of a whole episode, for each one that has been counted


class Episodes:
    def __init__(self) -> None:
        self.usual = 0.0  # the seconds of NumPy's work in the segments that keep coming back
        # Since the last update:
        self.starts: dict[Signature, Place] = {}  # of such segments without gradients, with an end
        self.steps = self.operations = 0
        self.acting = self.learning = 0.0  # the seconds of those, and of the ones with gradients
        self.crumbs: list[Place] = []  # small segments in a row that each add to an older graph

    def note(self, end: Place, is_recent: bool, is_native: bool, is_piece: bool) -> None:
        """A segment has been computed. A piece was cut off by the library, and not by a read."""
        assert end.first is not None
        self.usual += (end.seconds - self.usual) / 4 * is_recent
        if end.first.grad_enabled or end.backward_passes or end.update:
            self.learning += end.seconds
        elif is_recent:
            self.steps, self.operations = self.steps + 1, self.operations + end.operations
            self.acting += end.seconds
            if len(self.starts) < GATHERED:
                self.starts[end.first] = end
        if not is_piece:
            self._note_crumb(end, is_recent)
        if is_recent or is_native or is_piece:
            return
        if max(self.usual, end.seconds / end.length * GATHERED) < SMALL_STEP and _gathers(end):
            _sit_out(end, end.operations, EPISODES)

    def _note_crumb(self, end: Place, is_recent: bool) -> None:
        """A graph costs more to leave behind than these save, though other paths may hide that."""
        if end.backward_passes or end.update or end.seconds > CRUMB or not end.records:
            self.crumbs = []
        elif is_recent and _results_taken_in(end):
            self.crumbs.append(end)
        if len(self.crumbs) == GATHERED:
            self.drop_crumbs()

    def drop_crumbs(self) -> None:
        """They sit out from now on, as they are many, or have led to a call that sits out."""
        for crumb in self.crumbs:
            _sit_out(crumb, EPISODE * GATHERED * crumb.operations, EPISODES)
        self.crumbs = []

    def end_with_update(self) -> bool:
        """Whether what came since the last one was a rollout, which sits out from now on.

        The first step of training after it is then eager too, so that has to be the lesser loss.
        """
        is_tiny = self.steps >= GATHERED and self.acting < self.steps * TINY_STEP
        if is_rollout := is_tiny and self.steps * FLUSH > SAVED * self.learning:
            for end in self.starts.values():
                _sit_out(end, self.operations, ROLLOUTS)
        self.starts, self.steps, self.operations, self.acting, self.learning = {}, 0, 0, 0, 0
        return is_rollout


def reconsider(first: Signature, operations: int) -> None:
    """It has sat out for so many operations. Far fewer than an episode are a step of training.

    An agent that was evaluated at length may well go on to update after each action.
    """
    if EPISODE * EPISODE * operations < first.sits_out:
        first.sits_out = 0


def _gathers(end: Place) -> bool:
    """Whether it takes in the results of many steps, each of which needs a backward pass."""
    return end.externals >= GATHERED and _results_taken_in(end) >= GATHERED


def _results_taken_in(end: Place) -> int:
    return sum(type(x) is Entrance and x.slot.kind.history == RESULT for x in end.stem())


def _sit_out(end: Place, operations: int, note: str) -> None:
    first: Any = end.first
    root: Any = end.stem()[0].parent
    first.sits_out = max(first.sits_out, EPISODE * operations)
    root.shortcuts = tuple([x for x in root.shortcuts if x.function is not first.function])
    ledger.notes[note] = None
