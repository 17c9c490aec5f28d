"""Backward passes through the turns of a span, as a decoder needs whose source has many lengths.

A turn keeps only its inputs. So the program of a pass computes again what the graph would hold:

    turn:    h = tanh(x @ w)
    pass:    h = tanh(x @ w);  d = g·(1 - h²);  then d @ wᵀ and xᵀ @ d

It is traced at the sizes of the span's probes, and serves all between them, as the span does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.modes import state, watched_by
from ...core.tape import Op, evaluate
from ..cost import compile_cost, padding_cost
from ..graph import Graph
from ..history.template import Pass
from ..interrupts import Undisturbed, lock
from ..padding.axes import Unpaddable
from ..paths.drafts import program_for
from ..paths.interpreter import switches_kept
from ..paths.plan import Inputs, Plan
from ..paths.rehearsal import zeros
from ..paths.sketch import Sketch
from ..runtime.redo import CheckFailed
from .lines import Crooked, Sizes
from .program import Stretched

if TYPE_CHECKING:
    from .route import Route

MOST_PASSES = 6  # of a span, which differ in where they begin or end


class Way(NamedTuple):
    """Of a pass, by positions in a template."""

    roots: tuple[int, ...]
    targets: tuple[int, ...]


class Traced(NamedTuple):
    """A pass at one probe's sizes. It takes the turn's inputs and choices, and then the seeds."""

    graph: Graph
    inputs: Inputs
    each: Pass


class Backward:
    def __init__(self, sizes: Sequence[Sizes], plans: list[Plan], strided: Collection[Any]) -> None:
        self.sizes, self.plans, self.strided = sizes, plans, strided
        self.made: dict[Way, tuple[Pass, Stretched] | None] = {}

    def run(
        self, way: Way, sizes: Sizes, inputs: list[Array], route: Route
    ) -> tuple[Pass, list[Array]] | None:
        """The pass at other sizes, and its results at these. None if it has no machine code."""
        # The padded inputs are used again by the next run, which a signal handler might start.
        with lock, Undisturbed(), contextlib.suppress(CheckFailed):
            if way not in self.made and len(self.made) < MOST_PASSES:
                self.made[way] = self._compiled(way, route)
            if (found := self.made.get(way)) is not None:
                return found[0], found[1].at(sizes).run(inputs)[0]
        return None

    def _compiled(self, way: Way, route: Route) -> tuple[Pass, Stretched] | None:
        paths = route.paths
        try:
            with switches_kept():
                state.call = None
                traced = [_traced(plan, way) for plan in self.plans]
            program = Stretched(self.sizes, traced, self.strided)
            graph = program.padded.graph
            cost = compile_cost(graph, paths.economy.kinds) + len(traced) * padding_cost(graph)
            program.padded.adopt(program_for(graph, cost, paths, for_background=False))
        except (Crooked, Unpaddable):
            return None
        except Exception as error:  # NumPy can still do the work
            paths.fail(route.family, error)
            return None
        return traced[-1].each, program


def _traced(plan: Plan, way: Way) -> Traced:
    template, tape = plan.histories.live, Sketch(is_for_many_sizes=True)
    each, given = template.pass_between(*way), [*plan.graph.inputs, *plan.choices]
    arrays = [*map(_zeros_for, given)]
    seeds = [np.zeros(template.steps[i].shape, template.steps[i].dtype) for i in way.roots]
    inputs = [tape.new_input(array) for array in (*arrays, *seeds)]
    with watched_by((tape,)):
        needs = evaluate(each.part.needs, dict(zip(given, arrays, strict=True)))
        results = [*map(tape.op_of, each.with_numpy([*needs, *seeds]))]
    return Traced(Graph(inputs, results, [], {}, []), plan.inputs, each)


def _zeros_for(op: Op) -> Array:
    if op.name != "input":
        return np.zeros(op.shape, op.dtype)
    return zeros(op.shape, op.dtype, tuple([x * op.dtype.itemsize for x in op.params["strides"]]))
