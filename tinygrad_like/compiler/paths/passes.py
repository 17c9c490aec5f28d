"""Backward passes through what an earlier segment has computed, as after `loss.item()`."""

from __future__ import annotations

from ...core.dtypes import Array
from ..history.template import Pass
from ..interrupts import Undisturbed, lock
from ..ledger import ledger
from .drafts import Draft
from .economy import FLUSH, LEFTOVER, PRIMITIVE, SAVED, Warmth, likely_cost
from .families import Family
from .paths import Paths

BACKWARD = 2  # what a backward pass takes, in forward passes
QUICKER = 1.3 * PRIMITIVE  # less for each node, as its rules run on plain arrays


class Note(Warmth):
    """What is known of one pass."""

    draft: Draft | None = None


class Passes:
    """Runs the passes through one path's graph: with NumPy, until machine code pays."""

    heat = 0.0  # of the path when it was compiled. Its passes have been running for as long

    def __init__(self, paths: Paths, family: Family, seconds: float) -> None:
        self.paths, self.family, self.seconds = paths, family, seconds

    def __call__(self, each: Pass, inputs: list[Array]) -> list[Array]:
        economy, operations = self.paths.economy, len(each.part.steps)
        seconds = BACKWARD * self.seconds * each.share
        if each.note is None:
            each.note = Note(likely_cost(3 * operations))
            each.note.add(BACKWARD * self.heat * each.share, economy)
        note: Note = each.note
        note.visits += 1
        if note.draft is None or not note.draft.still_serves(seconds):
            self._warm(each, note, inputs, seconds)
        if note.draft is None or note.draft.program is None:
            economy.add_work(seconds, operations)
            return each.with_numpy(inputs)
        saved = SAVED * max(0, seconds - QUICKER * operations)
        economy.add_work(seconds, operations, saved - FLUSH - 2 * LEFTOVER * each.rebuilt)
        ledger.native += operations
        return each.with_program(note.draft.program, inputs)

    def _warm(self, each: Pass, note: Note, inputs: list[Array], seconds: float) -> None:
        note.add(seconds, self.paths.economy)
        has_draft = note.draft is not None
        if each.after is None or not self.paths.is_worth_tracing(note, self.family, has_draft):
            return
        with lock, Undisturbed():  # or a signal handler's error would pass for the compiler's
            try:
                if note.draft is None or note.draft.program is not None:
                    note.draft = Draft(each.graph(inputs), note, self.family, self.paths)
                note.draft.warm(seconds)
            except Exception as error:  # NumPy can still do the work
                self.paths.fail(note, error)
