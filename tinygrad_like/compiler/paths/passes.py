"""Backward passes through what an earlier segment has computed, as after `loss.item()`."""

from __future__ import annotations

from ...core.dtypes import Array
from ..cost import compile_cost
from ..history.template import Pass
from ..ledger import ledger
from ..runtime.program import Program
from .economy import SAVED, likely_cost
from .paths import Paths, Warmth

BACKWARD = 2  # what a backward pass takes, in forward passes


class Passes:
    """Runs the passes through one path's graph: with NumPy, until machine code pays."""

    heat = 0.0  # of the path when it was compiled. Its passes have been running for as long

    def __init__(self, paths: Paths, seconds: float) -> None:
        self.paths, self.seconds = paths, seconds

    def __call__(self, each: Pass, inputs: list[Array]) -> list[Array]:
        economy, operations = self.paths.economy, len(each.part.steps)
        seconds = BACKWARD * self.seconds * each.share
        if each.program is None:
            self._warm(each, inputs, seconds)
        if each.program is None:
            economy.add_work(seconds, operations)
            return each.with_numpy(inputs)
        economy.add_work(seconds, operations, SAVED * seconds)
        ledger.native += operations
        return each.program.run(inputs)[0]

    def _warm(self, each: Pass, inputs: list[Array], seconds: float) -> None:
        if each.note is None:
            each.note = Warmth(likely_cost(3 * len(each.part.steps)))
            each.note.since = self.paths.economy.work
            each.note.heat = BACKWARD * self.heat * each.share
        warmth: Warmth = each.note
        warmth.visits += 1
        warmth.heat += seconds
        if each.after is None or not self.paths.pays(warmth):
            return
        try:
            graph = each.graph(inputs)
            warmth.cost = compile_cost(graph)
            if self.paths.pays(warmth):
                self.paths.economy.add_compilation(warmth.cost)
                each.program = Program(graph, self.paths.arenas)
        except Exception as error:  # NumPy can still do the work
            self.paths.fail(warmth, error)
