"""What it costs to compile a graph, so that a caller can tell whether that will pay.

The estimate rests on counts alone. If a clock or a cache had a say in what runs natively, the last
bits of a result would differ from run to run.
"""

from __future__ import annotations

from typing import Any

from .graph import Graph

# Seconds. A long step is mostly repeats, which cost less to plan than the first of each kind.
FIXED, EACH, EACH_KIND, EACH_PADDED = 0.01, 0.000032, 0.001, 0.00003
EACH_CONVOLUTION = 0.015  # more for each kind of these, which take several large kernels


def kinds_in(graph: Graph) -> set[Any]:
    """Primitives of one name and shape share their machine code, in other programs too."""
    return {(op.name, op.shape) for op in graph.ops}


def compile_cost(graph: Graph, compiled: set[Any]) -> float:
    """Seconds to make a `Program`, to within about a factor of two, if nothing is on disk.

    Every primitive has to be planned, and kinds that are not yet `compiled` need their code.
    """
    kinds = kinds_in(graph) - compiled
    convolutions = sum(name.startswith("conv") for name, _ in kinds)
    return FIXED + EACH * len(graph.ops) + EACH_KIND * len(kinds) + EACH_CONVOLUTION * convolutions


def padding_cost(graph: Graph) -> float:
    """Seconds to trace a graph, beyond computing it, and to find its padded form."""
    return EACH_PADDED * len(graph.ops)
