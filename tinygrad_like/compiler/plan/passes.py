"""The planner's passes, one after the other."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..graph import Graph
from ..machine import Machine
from .expressions import Buffer, Lazy
from .fuse import fuse
from .kernels import Foreign
from .likeness import Firsts
from .lookups import with_products_of_tables
from .lower import lower
from .memory import Layout, lay_out
from .pools import with_pooled_masks
from .schedule import Costs, schedule
from .simplify import simplify
from .stages import Stage
from .triangles import without_masked_halves

BRIEF = 12_000  # cycles


@dataclass
class Plan:
    machine: Machine
    stages: list[Stage]
    layout: Layout
    kept: list[Lazy]  # where each of `graph.kept` is
    failed: Buffer
    firsts: Firsts
    uses_workers: bool

    def segments(self) -> Iterator[list[Stage] | Foreign]:
        """Native stages, with the kernels that NumPy runs between them."""
        kinds = itertools.groupby(self.stages, lambda x: isinstance(x.steps[0].kernel, Foreign))
        for foreign, stages in kinds:
            if foreign:
                kernels = (stage.steps[0].kernel for stage in stages)
                yield from (kernel for kernel in kernels if isinstance(kernel, Foreign))
            else:
                yield list(stages)


def plan_of(
    graph: Graph, machine: Machine, is_throttled: bool, threads: int, for_background: bool = False
) -> Plan:
    """The same arguments always give the same plan."""
    for rewrite in simplify, with_pooled_masks, with_products_of_tables, without_masked_halves:
        graph = rewrite(graph)
    lowered = lower(graph, machine, threads)
    # A brief step is mostly Python, which a lower clock slows more than wide vectors make up.
    cycles = (kernel.cycles(kernel.shape, machine) for kernel in lowered.kernels)
    if is_throttled and machine.vector_bytes == 64 and sum(cycles) < BRIEF:
        machine = replace(machine, vector_bytes=32)
        lowered = lower(graph, machine, threads)
    failed, firsts = lowered.failed, Firsts()
    costs = Costs(machine, threads, for_background, firsts)
    stages = schedule(fuse(lowered.kernels, failed), failed, costs)
    layout = lay_out(stages, failed)
    return Plan(machine, stages, layout, lowered.kept, failed, firsts, costs.uses_workers(stages))
