"""A graph with its machine code: the whole back end, from one end to the other."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitive import PRIMITIVES, Value
from ...core.tape import evaluate
from ..codegen.jit import host_machine, is_throttled
from ..graph import Graph
from ..machine import Machine
from ..plan.expressions import Lazy
from ..plan.fuse import fuse
from ..plan.kernels import Foreign, Kernel
from ..plan.lower import Lowered, lower
from ..plan.memory import FIRST_INPUT, lay_out
from ..plan.schedule import schedule
from ..plan.simplify import simplify
from .blocks import Blocks
from .table import Table, calls_of
from .threads import get_num_threads, pool

TIMED_EVERY = 64  # calls; timing every kernel of every call would slow the smallest steps
BRIEF = 12_000  # cycles
_NOTHING = np.empty(0)


class CheckFailed(Exception):
    """The eager call would raise. No input has been written to."""


class Placed(NamedTuple):
    """Where in a block of bytes an array is."""

    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: Shape

    def view(self, block: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)


def _lowered(graph: Graph, machine: Machine) -> tuple[Machine, Lowered]:
    """A brief step is mostly Python, which a lower clock slows more than wide vectors make up."""
    lowered = lower(graph, machine)
    cycles = sum(kernel.cycles(kernel.shape, machine) for kernel in lowered.kernels)
    if cycles < BRIEF and machine.vector_bytes == 64 and is_throttled():
        return _lowered(graph, replace(machine, vector_bytes=32))
    return machine, lowered


class Program:
    """`arenas` may be shared with other programs: a call has its arena to itself."""

    def __init__(self, graph: Graph, arenas: Blocks) -> None:
        threads = get_num_threads()
        machine, lowered = _lowered(simplify(graph), host_machine())
        self.graph, self.failed = graph, lowered.failed
        self.stages = schedule(fuse(lowered.kernels, self.failed), self.failed, machine, threads)
        self.layout = layout = lay_out(self.stages, self.failed)
        self.kept = dict(zip(graph.kept, map(self._placed, lowered.kept), strict=True))
        self.machine, self.pool, self.arenas, self.kept_blocks = machine, pool(), arenas, Blocks()
        self.threads = threads if any(stage.threaded for stage in self.stages) else 1
        self.arena_size = layout.arena + self.threads * layout.scratch
        self.state_bytes = sum(op.size * op.dtype.itemsize for op in graph.writes)
        self.results = [(op.shape, op.dtype) for op in graph.results]
        arrays = FIRST_INPUT + len(graph.inputs) + len(graph.results)
        self.segments = self._segments([self.threads, arrays, layout.arena, layout.scratch])
        self.calls = 0
        self.seconds: dict[Any, float] = {}  # of each segment, in the last call that was timed

    def _segments(self, header: list[int]) -> list[Table | Foreign]:
        """Native stages, with the kernels that NumPy runs between them."""
        segments: list[Table | Foreign] = []
        kinds = itertools.groupby(self.stages, lambda x: isinstance(x.steps[0].kernel, Foreign))
        for foreign, stages in kinds:
            if foreign:
                kernels = (stage.steps[0].kernel for stage in stages)
                segments += [kernel for kernel in kernels if isinstance(kernel, Foreign)]
            else:
                segments.append(Table(header, calls_of(stages, self.layout, self.machine)))
        return segments

    def run(self, inputs: list[Array]) -> tuple[list[Array], Array]:
        """The results, and the block that holds what is kept.

        The inputs must be laid out as the graph's are, and those that it writes be writable.
        """
        if self.pool.threads < self.threads:
            self.pool.grow(self.threads)
        results = [*itertools.starmap(np.empty, self.results)]
        arena, layout = self.arenas.take(self.arena_size), self.layout
        kept = self.kept_blocks.take(layout.kept) if layout.kept else _NOTHING
        arrays = (arena, layout.constants, kept, *inputs, *results)
        timed = self.calls < 4 or self.calls % TIMED_EVERY == 0
        self.calls += 1
        for segment in self.segments:
            began = time.perf_counter() if timed else 0
            if type(segment) is not Table:
                self._run_foreign(segment, arrays)
            elif self.pool.run(segment.words, timed, *arrays):
                self._run_with_numpy(inputs, results, kept)
                break
            if timed:
                self.seconds[segment] = time.perf_counter() - began
        return results, kept

    def _run_with_numpy(self, inputs: list[Array], results: list[Array], kept: Array) -> None:
        """After a failed check: of a bad index, or of a value that a kernel would get wrong."""
        graph = self.graph
        known = dict(zip(graph.inputs, inputs, strict=True))
        try:
            values = [np.array(value) for value in evaluate(graph.roots, known)]
        except Exception as error:
            raise CheckFailed from error
        targets = [*results, *[self.kept[op].view(kept) for op in graph.kept]]
        targets += [known[op] for op in graph.writes]
        for target, value in zip(targets, values, strict=False):  # the last roots are checks
            target[...] = value

    def _run_foreign(self, kernel: Any, arrays: tuple[Array, ...]) -> None:
        def view(value: Lazy) -> Array:
            if not value.size:
                return np.empty(value.shape, value.dtype)
            return self._placed(value).view(arrays[self.layout.places[value.access.buffer].array])

        args = [Value(view(arg)) if isinstance(arg, Lazy) else arg for arg in kernel.args]
        try:
            result = PRIMITIVES[kernel.op.name](*args, **kernel.op.params)
        except Exception as error:
            raise CheckFailed from error
        view(kernel.out)[...] = result.array

    def _placed(self, value: Lazy) -> Placed:
        access, itemsize = value.access, value.dtype.itemsize
        start = self.layout.places[access.buffer].offset if value.size else 0
        strides = tuple(stride * itemsize for stride in access.strides)
        return Placed(value.shape, value.dtype, start + access.offset * itemsize, strides)

    def times(self) -> Counter[Kernel]:
        """The seconds that each kernel took. Before the first call, estimates in proportion."""
        times: Any = Counter()
        for segment in self.segments:
            if isinstance(segment, Foreign):
                times[segment] = self.seconds.get(segment, 1e-5)
            elif segment not in self.seconds:
                for kernel in segment.kernels:
                    times[kernel] = kernel.cycles(kernel.shape, self.machine) / 3e9
            else:
                ticks = segment.words[segment.ticks_at] + 1.0
                threads = [1 / self.threads if stage.threaded else 1 for stage in segment.stages]
                ticks *= threads
                for kernel, share in zip(segment.kernels, ticks / ticks.sum(), strict=True):
                    times[kernel] += share * self.seconds[segment]
        result: Counter[Kernel] = times
        return result
