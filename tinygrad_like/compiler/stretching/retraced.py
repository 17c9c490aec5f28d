"""The history of a turn that records a graph which nobody is likely to use.

    for _ in range(200):                     and no `no_grad`
        text = cat([text, pick(model(text))], 1)

A span has no template for the sizes between its probes. So it keeps a turn's inputs, and
whoever does look behind a result has the turn traced at its sizes, and computed again by NumPy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import dtypes
from ...core.deferral import not_offered
from ...core.dtypes import Array
from ...core.modes import finish_all, state, watched_by
from ...core.tape import evaluate
from ..history.past import Past
from ..history.template import Pass, Reader, Template
from ..interrupts import lock
from ..paths.interpreter import switches_kept
from ..paths.plan import Plan
from ..paths.segment import Segment
from .probes import script_at

if TYPE_CHECKING:
    from .route import Route

# A loop is better off without its route after more looks behind its turns, or if fewer turns come
# before a backward pass.
MOST_LOOKS, FEWEST_TURNS = 2, 64


class Usage:
    """Of the graphs that a route leaves. `passes` are the thread's backward ones so far."""

    looks = turns = 0

    def __init__(self, passes: int) -> None:
        self.passes = passes

    def is_likely(self, passes: int) -> bool:
        """Count a turn, and say whether its graph may well be used."""
        is_soon = passes != self.passes and self.turns < FEWEST_TURNS
        self.turns, self.passes = self.turns + 1 if passes == self.passes else 0, passes
        return is_soon or self.looks > MOST_LOOKS


class Retraced(Past):
    """It holds its inputs, so that a write to one has to copy first."""

    choices: list[Array]  # that the program has made: the graph has to be that of the same argmax

    def __init__(self, route: Route, plan: Plan, segment: Segment, views: list[int]) -> None:
        self.route, self.plan, self.sizes = route, plan, segment.sizes
        self.numbers, self.dtype = segment.numbers, dtypes.default.dtype
        self.inputs: list[Array] = [*segment.arrays]
        for i in views:  # which keep their bases alive
            self.inputs[i] = self.inputs[i].copy()

    def __getattr__(self, name: str) -> Any:
        if name in ("template", "read"):
            with lock:
                if name not in vars(self):  # or another thread has seen to it
                    self._fill_in()
        return object.__getattribute__(self, name)

    def _fill_in(self) -> None:
        """Under the switches that the turn had."""
        try:
            finish_all("a look at a graph")
            with not_offered(), watched_by(()), switches_kept():
                state.call, dtypes.default.dtype = None, self.dtype
                self.template, self.read = self._trace()
        finally:
            vars(dtypes.default).clear()
        self.route.usage.looks += 1

    def _trace(self) -> tuple[Template, Reader]:
        script = script_at(self.route, self.sizes)._replace(numbers=self.numbers)
        plan = Plan(script, self.plan.slots, self.plan.numbers.varying, None)
        template: Any = plan.histories.live
        template.runner, needs = Pass.with_numpy, template.whole.needs
        inputs = [*self.inputs, *[np.array(self.numbers, float)] * plan.numbers.are_input]
        known = zip([*plan.graph.inputs, *plan.choices], inputs + self.choices, strict=True)
        return template, dict(zip(needs, evaluate(needs, dict(known)), strict=True)).__getitem__
