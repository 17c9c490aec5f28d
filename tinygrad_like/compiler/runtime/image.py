"""All that it takes to run a graph, as plain data, which the cache can keep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.tape import Op
from ..codegen.memory import Source
from ..graph import Graph
from ..plan.expressions import Lazy
from ..plan.kernels import Foreign
from ..plan.memory import FIRST_INPUT
from ..plan.passes import Plan
from .libraries import Function, Library, libraries_for, work_of
from .table import Table, TableWriter

# Functions that together take under this share of a call's time are compiled in haste.
NEGLIGIBLE = 0.005
PYTHON = 10_000  # cycles that a call takes outside its kernels, at least


class Placed(NamedTuple):
    """Where in a block of bytes an array is."""

    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: Shape

    def view(self, block: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)


class Operand(NamedTuple):
    array: int  # which of the arrays of a call it is in
    placed: Placed


@dataclass(eq=False)
class NumPyCall:
    """A `Foreign` kernel. Only the name and the parameters of `op` count."""

    op: Op
    args: list[Any]  # Operands and Python numbers
    out: Operand


@dataclass
class Image:
    threads: int
    arena_size: int  # bytes, as is the next
    kept_size: int
    ready: list[int]  # for each result, after how many stages of the last segment it is there
    kept: list[Placed]
    constants: Array
    segments: list[Table | NumPyCall]
    functions: list[str]
    libraries: list[Library]

    def addresses(self) -> Array:
        known = {name: at for each in self.libraries for name, at in each.addresses.items()}
        return np.array([known[name] for name in self.functions], np.int64)


def image_of(graph: Graph, plan: Plan, builders: int) -> Image:
    """This compiles what the process does not have yet, on up to `builders` threads."""
    layout, threads = plan.layout, builders if plan.uses_workers else 1

    def operand(value: Lazy) -> Operand:
        access, itemsize = value.access, value.dtype.itemsize
        array, start = layout.places[access.buffer] if value.size else (0, 0)
        offset = start + access.offset * itemsize if value.size else 0
        strides = tuple(stride * itemsize for stride in access.strides)
        return Operand(array, Placed(value.shape, value.dtype, offset, strides))

    arrays = FIRST_INPUT + len(graph.inputs) + len(graph.results)
    header = [threads, arrays, layout.arena, layout.scratch]
    writer, segments = TableWriter(header, plan, threads), list[Table | NumPyCall]()
    for segment in plan.segments():
        if isinstance(segment, Foreign):
            args = [operand(arg) if isinstance(arg, Lazy) else arg for arg in segment.args]
            segments.append(NumPyCall(segment.op, args, operand(segment.out)))
        else:
            segments.append(writer.table(segment))
    hasty = _negligible(writer.cycles())
    functions = [Function.of(source, source in hasty) for source in writer.sources]
    return Image(
        threads,
        layout.arena + threads * layout.scratch,
        layout.kept,
        _ready(graph, plan),
        [operand(value).placed for value in plan.kept],
        layout.constants,
        segments,
        [function.name for function in functions],
        libraries_for(functions, builders),
    )


def _ready(graph: Graph, plan: Plan) -> list[int]:
    last, counts = [[], *plan.segments()][-1], dict[int | None, int]()
    for count, stage in enumerate([] if isinstance(last, Foreign) else last, 1):
        counts |= {x.buffer.slot: count for step in stage.steps for x in step.kernel.writes}
    return [counts.get(len(graph.inputs) + i, 0) for i in range(len(graph.results))]


def _negligible(cycles: dict[Source, float]) -> set[Source]:
    """Those come first that have the most code for their time, as haste saves most on them."""
    left, found = NEGLIGIBLE * (sum(cycles.values()) + PYTHON), set()
    for source in sorted(cycles, key=lambda source: cycles[source] / work_of(source)):
        if cycles[source] <= left:
            found.add(source)
            left -= cycles[source]
    return found
