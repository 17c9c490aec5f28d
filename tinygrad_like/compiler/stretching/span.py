"""The machine code of a route, for the sizes from `low` to `high`.

The route is probed at low, low + 1 and high. Each operation gets its sizes from those before it by
sums, products, rounded quotients, remainders and bounds. Such a size, if it is on one line at those
three, is on it between them; and a bound that holds at both ends holds there too. So no call in the
range raises for its sizes, or gives other shapes than are foretold. With several free sizes, the
same goes for all the corners of their box, and a step along each side. That fails for a
remainder by a size, as 144 leaves none by 8, 9 or 144. So `roll` tells the probe if it takes one.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

from ..padding.program import Padded
from ..paths.plan import Plan
from ..paths.preview import Preview
from ..paths.trie import Entrance
from .backward import Backward
from .lines import Crooked, Sizes, at, fit, same
from .probes import Probe
from .program import Stretched, fit_other


class Span:
    """`views` are the positions of those among its inputs."""

    def __init__(
        self, sizes: Sequence[Sizes], probes: list[Probe], entrances: list[Entrance]
    ) -> None:
        self.sizes, self.plan, plans = sizes, probes[-1].plan, [x.plan for x in probes]
        self.is_live = bool(self.plan.histories.live.outputs)
        self.views = [i for i, (_, x) in enumerate(self.plan.inputs) if entrances[x].slot.kind.view]
        strided = {x.slot.memory for x in entrances if x.changes and type(x.shape) is tuple}
        self.program = Stretched(sizes, plans, strided)
        self.backward = Backward(sizes, plans * self.is_live, strided)
        self.leftovers = fit(sizes, [*map(_leftovers, plans)], functools.partial(fit_other, sizes))
        self.known: dict[Sizes, tuple[Plan, Padded]] = {}
        self.previews: dict[Any, tuple[Preview, Stretched]] = {}
        for key in probes[-1].previews:
            previews = [each.previews[key] for each in probes]
            if not same([(x.keeps_layouts, x.answers, x.cells) for x in previews])[0]:
                raise Crooked("a glimpse cannot lay out its tensors")
            self.previews[key] = previews[-1], Stretched(sizes, previews, strided)

    def to_compile(self) -> list[Padded]:
        """Each has to adopt a program."""
        return [self.program.padded, *[each.padded for _, each in self.previews.values()]]

    def at(self, sizes: Sizes) -> tuple[Plan, Padded]:
        if sizes in self.known:
            return self.known[sizes]
        found = _leaving(self.plan, at(self.leftovers, sizes)), self.program.at(sizes)
        if sizes in self.program.known:
            self.known[sizes] = found
        return found


def _leftovers(plan: Plan) -> tuple[Any, ...]:
    """What describes the tensors and histories that a run leaves behind."""
    tensors, histories = plan.survivors, plan.histories
    sharing = tensors.cells, tensors.transposed, histories.outside, histories.leaves
    links = histories.live.outputs, [(x.op, x.parents) for x in histories.steps]
    heads = {*histories.leaves, *histories.live.outputs}
    steps = [
        step._replace(args=(), params={}, out=None) if i in heads else None
        for i, step in enumerate(histories.steps)
    ]
    return tensors.tensors, tensors.views, steps, histories.spent.steps, (sharing, links)


def _leaving(plan: Plan, leftovers: tuple[Any, ...]) -> Plan:
    plan = copy.copy(plan)
    tensors = plan.survivors = copy.copy(plan.survivors)
    histories = plan.histories = copy.copy(plan.histories)
    spent = histories.spent = copy.copy(histories.spent)
    tensors.tensors, tensors.views, histories.steps, spent.steps, _ = leftovers
    return plan
