"""The history of a turn that a span has computed.

    for _ in range(200):                     and no `no_grad`
        text = cat([text, pick(model(text))], 1)

A span has no template for the sizes between its probes. So it keeps a turn's inputs, and
whoever does look behind a result has the turn traced at its sizes, and computed again by NumPy.
That suits a graph which nobody is likely to use, as above. The turns of a recurrence are used,
but only by plain backward passes, which have machine code: see `backward.py`.
"""

from __future__ import annotations

import copy
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import dtypes
from ...core.deferral import not_offered
from ...core.dtypes import Array
from ...core.modes import finish_all, state, watched_by
from ...core.node import Node
from ...core.primitive import blank
from ...core.tape import Op, evaluate
from ..history.past import Past
from ..history.template import Pass, Reader, Step, Template
from ..interrupts import lock
from ..paths.interpreter import switches_kept
from ..paths.plan import Plan
from ..paths.segment import Segment
from .backward import Way
from .probes import script_at

if TYPE_CHECKING:
    from .route import Route
    from .span import Span

# A loop is better off without its route after more looks behind its turns, or if fewer turns come
# before a backward pass.
MOST_LOOKS, FEWEST_TURNS = 2, 64
PER_LOOK = 256  # passes in machine code, which make up for one more look


class Usage:
    """Of the graphs that a route leaves. `passes` are the thread's backward ones so far."""

    looks = turns = native_passes = 0

    def __init__(self, passes: int) -> None:
        self.passes = passes
        self.lingering: deque[tuple[int, weakref.ref[Node]]] = deque()  # hubs, with their passes

    def look_back(self, passes: int) -> None:
        """A result that is kept from each step, beside its loss, must not keep all its weights."""
        while self.lingering and self.lingering[0][0] < passes - 1:
            if (hub := self.lingering.popleft()[1]()) is not None:
                past: Any = hub.op
                past.unfold(hub, past.outputs)

    def is_likely(self, passes: int, is_trained: bool) -> bool:
        """Count a turn, and say whether it may well have to be traced."""
        is_soon = passes != self.passes and self.turns < FEWEST_TURNS and not is_trained
        self.turns, self.passes = self.turns + 1 if passes == self.passes else 0, passes
        return is_soon or self.looks > MOST_LOOKS + self.native_passes // PER_LOOK


class Retraced(Past):
    """It holds its inputs, so that a write to one has to copy first."""

    def __init__(self, route: Route, span: Span, segment: Segment) -> None:
        self.route, self.span, self.sizes = route, span, segment.sizes
        self.numbers, self.dtype = segment.numbers, dtypes.default.dtype
        self.inputs: list[Array] = [*segment.arrays]  # none once its outputs are spent
        for i in () if route.is_trained else span.views:  # which keep their bases alive
            self.inputs[i] = self.inputs[i].copy()
        if span.plan.numbers.are_input:
            self.inputs.append(np.array(self.numbers, float))

    def add_choices(self, choices: list[Array]) -> None:
        """Those that the program has made: the graph has to be that of the same argmax."""
        self.inputs += choices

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
        plan = Plan(script, self.span.plan.slots, self.span.plan.numbers.varying, None)
        pairs = zip(plan.histories.live.steps, self.like.steps, strict=True)
        steps = [step if like.parents else step.freed() for step, like in pairs]
        if not self.inputs:
            bare = Template([*map(_bare, steps)], [*self.outputs], Pass.with_numpy)
            return bare, dict[Op, Array]().__getitem__
        template = Template(steps, self.like.outputs, Pass.with_numpy)
        needs, given = template.whole.needs, [*plan.graph.inputs, *plan.choices]
        known = dict(zip(given, self.inputs, strict=True))
        return template, dict(zip(needs, evaluate(needs, known), strict=True)).__getitem__

    def run_pass(
        self, roots: tuple[int, ...], targets: tuple[int, ...], seeds: list[Array]
    ) -> tuple[Pass, list[Array]]:
        backward, steps, inputs = self.span.backward, self.like.steps, self.inputs
        is_fresh = self.like is self.span.plan.histories.live and "template" not in vars(self)
        fits = all(x.dtype == steps[i].dtype for i, x in zip(roots, seeds, strict=True))
        if self.route.is_trained and inputs and is_fresh and fits:
            found = backward.run(Way(roots, targets), self.sizes, inputs + seeds, self.route)
            if found is not None:
                self.route.note_pass(self.sizes, found[0])
                return found
        return super().run_pass(roots, targets, seeds)

    def release(self, node: Node) -> None:
        """Spent outputs stay folded, as it takes a trace to build what is left behind them."""
        with lock:
            if "template" in vars(self):
                super().release(node)
                return
            usage, passes = self.route.usage, self.route.paths.backward_passes
            after = self.like = self.last.after or self.like
            alive = [x for each in self.outputs.values() if (x := each()) is not None]
            # Others get a hub of their own, or a loss that is kept would hold on to their inputs.
            if others := [x for x in alive if not after.is_spent[x.position]]:
                hub = Node(copy.copy(self), (), node.parents, {}, node.out)
                hub.seq = self._sequence_number(node, -0.5)
                for output in others:
                    output.hub = hub
                usage.lingering.append((passes, weakref.ref(hub)))
            self.outputs = {i: x for i, x in self.outputs.items() if after.is_spent[i]}
            self.inputs = []
            usage.look_back(passes)


def _bare(step: Step) -> Step:
    """With outlines in place of its arrays."""
    args = [blank(x.shape, x.dtype) if type(x) is Op else x for x in step.args]
    return step._replace(args=args, out=None)
