"""The history of a turn that records a graph which nobody is likely to use.

    for _ in range(200):                     and no `no_grad`
        text = cat([text, pick(model(text))], 1)

A span has no template for the sizes between its probes. So it keeps only a turn's inputs, and
whoever does look behind a result has the turn traced at its sizes, and computed again by NumPy.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import dtypes
from ...core.deferral import not_offered
from ...core.dtypes import Array
from ...core.modes import state, watched_by
from ...core.tape import evaluate
from ..history.past import Past
from ..history.template import Pass, Reader, Template
from ..paths.plan import Plan
from ..paths.segment import Segment
from .probes import script_at

if TYPE_CHECKING:
    from .route import Route

# A loop is better off without its route after more looks behind its turns, or if fewer turns come
# before a backward pass.
MOST_LOOKS, FEWEST_TURNS = 2, 64


class Retraced(Past):
    """Its inputs are held as an eager graph holds them, so that a write has to copy first."""

    def __init__(self, route: Route, plan: Plan, segment: Segment) -> None:
        self.route, self.plan, self.sizes, self.dtype = route, plan, segment.sizes, dtypes._default
        self.inputs: list[Array] = [*segment.arrays]
        self.numbers = segment.numbers

    @functools.cached_property
    def template(self) -> Template:  # type: ignore[override]
        return self._traced[0]

    @functools.cached_property
    def read(self) -> Reader:  # type: ignore[override]
        return self._traced[1]

    @functools.cached_property
    def _traced(self) -> tuple[Template, Reader]:
        outer = state.grad_enabled, state.call, dtypes._default
        try:
            state.call, dtypes._default = None, self.dtype
            with not_offered(), watched_by(()):
                traced = self._trace()
        finally:
            state.grad_enabled, state.call, dtypes._default = outer
        self.route.looks += 1
        return traced

    def _trace(self) -> tuple[Template, Reader]:
        script = script_at(self.route, self.sizes)._replace(numbers=self.numbers)
        plan = Plan(script, self.plan.slots, self.plan.numbers.varying, None)
        template: Any = plan.histories.live
        template.runner, needs = Pass.with_numpy, template.whole.needs
        known = zip(plan.graph.inputs, [*self.inputs, np.array(self.numbers, float)], strict=False)
        return template, dict(zip(needs, evaluate(needs, dict(known)), strict=True)).__getitem__
