"""A graph with its machine code: the whole back end, from one end to the other."""

from __future__ import annotations

import functools
import itertools
import time
from collections import Counter
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import finish_running, running
from ...core.primitive import PRIMITIVES, Value
from ...core.tape import Op
from ..codegen.jit import host_machine, is_throttled
from ..collector import held_back
from ..graph import Graph
from ..plan.kernels import Foreign, Kernel
from ..plan.passes import Plan, plan_of
from .background import Run, start
from .blocks import Blocks, return_free_memory
from .driver import FAILED, OVER, THREADS
from .image import NumPyCall, Operand, Placed, image_of
from .redo import CheckFailed, redo
from .saved import Shelf
from .table import Table
from .threads import get_num_threads, pool, prepare_pool

TIMED_EVERY = 64  # calls; timing every kernel of every call would slow the smallest steps
SHARED = 1 << 20  # bytes; a program keeps no spare blocks of its own that are larger
BRIEF, SELDOM = 1e-3, 0.05  # seconds of a call on one thread, and a share of all the time
NOTHING = np.empty(0)


class Program:
    """`arenas` may be shared with other programs: a call has its arena to itself.

    One that is `for_background` has more parts, for the thread that joins once its Python is done.
    """

    work = 0.0  # the seconds that all programs which can use the workers would have taken alone

    def __init__(self, graph: Graph, arenas: Blocks, for_background: bool = False) -> None:
        self.graph, self.arenas = graph, arenas
        if sum(op.nbytes for op in graph.inputs) > SHARED:
            return_free_memory()  # before LLVM's comes on top
        threads = get_num_threads()
        self.setting = host_machine(), is_throttled(), threads, for_background
        with held_back():
            shelf = Shelf(graph, self.setting)
            if (image := shelf.load()) is None:
                prepare_pool()
                image = image_of(graph, plan_of(graph, *self.setting), threads)
                shelf.save(image)
        self.image, self.threads, self.arena_size = image, image.threads, image.arena_size
        self.pool = pool()
        self.kept_blocks = arenas.for_keeping if image.kept_size > SHARED else Blocks()
        self.kept: dict[Op, Placed] = dict(zip(graph.kept, image.kept, strict=True))
        self.state_bytes = sum(op.nbytes for op in graph.writes)
        self.results = [(op.shape, op.dtype) for op in graph.results]
        addresses = image.addresses()
        self.segments = [x.linked(addresses) if isinstance(x, Table) else x for x in image.segments]
        self.last = self.segments[-1] if self.segments and self.threads > 1 else None
        self.calls, self.helped_by, self.timed_at = 0, self.threads, time.perf_counter()
        self.work_then = Program.work
        self.seconds: dict[int, float] = {}  # of each segment, in the last call that was timed

    @functools.cached_property
    def plan(self) -> Plan:
        """It is large, so it is not kept, but made again if somebody asks what a call does."""
        return plan_of(self.graph, *self.setting)

    def run(
        self, inputs: list[Array], in_background: bool = False, results: list[Array] | None = None
    ) -> tuple[list[Array], Array]:
        """The results, in new arrays unless some are given, and the block that holds what is kept.

        The inputs must be laid out as the graph's are, and those that it writes be writable. If
        `in_background`, it may return before it is done: see `background.py`.
        """
        if running:
            finish_running()
        if self.pool.threads < self.threads:
            self.pool.grow(self.threads)
        if not self.calls and self.arena_size > SHARED:
            return_free_memory()
        results = results or [*itertools.starmap(np.empty, self.results)]
        arena, image = self.arenas.take(self.arena_size), self.image
        kept = self.kept_blocks.take(image.kept_size) if image.kept_size else NOTHING
        arrays = [arena, image.constants, kept, *inputs, *results]
        self.calls = calls = self.calls + 1
        timed = calls < 5 or calls % TIMED_EVERY == 0
        for segment in self.segments:
            began = time.perf_counter() if timed else 0
            if type(segment) is NumPyCall:
                _call_numpy(segment, arrays)
            elif in_background and segment is self.last and not timed and Run.is_allowed:
                start(self, arrays)
            elif (reached := self.pool.run(segment, timed, arrays)) != OVER:
                self.recover(segment, arrays, reached)
                break
            if timed:
                self.seconds[id(segment)] = time.perf_counter() - began
        if timed and calls >= TIMED_EVERY and self.threads > 1:
            self._choose_threads(time.perf_counter())
        return results, kept

    def recover(self, table: Any, arrays: list[Array], reached: int) -> None:
        """From a check that has failed in this table."""
        redo(self, arrays, reached - FAILED if table is self.last else -1)

    def _choose_threads(self, now: float) -> None:
        """Workers spin between calls, so brief ones go without them if all together are seldom.

        A clock may decide this, as it does not matter to the result which thread runs a part.
        """
        alone = sum(self.seconds.values()) * self.helped_by
        Program.work += TIMED_EVERY * alone
        is_idle = alone < BRIEF and Program.work - self.work_then < SELDOM * (now - self.timed_at)
        self.helped_by = 1 if is_idle else self.threads
        self.timed_at, self.work_then = now, Program.work
        for segment in self.segments:
            if isinstance(segment, np.ndarray):
                segment[THREADS] = self.helped_by

    def times(self) -> Counter[Kernel]:
        """The seconds that each kernel took. Before the first call, estimates in proportion."""
        times: Any = Counter()
        segments: list[Any] = [self.plan.segments(), self.image.segments, self.segments]
        for stages, table, segment in zip(*segments, strict=True):
            seconds = self.seconds.get(id(segment))
            if isinstance(stages, Foreign):
                times[stages] = seconds or 1e-5
                continue
            calls = [(stage, step.kernel) for stage in stages for step in stage.steps * stage.parts]
            ticks = segment[table.ticks] + 1.0
            ticks *= [1 / self.threads if stage.threaded else 1 for stage, _ in calls]
            for (_, kernel), share in zip(calls, ticks / ticks.sum(), strict=True):
                if seconds is None:
                    times[kernel] = kernel.cycles(kernel.shape, self.plan.machine) / 3e9
                else:
                    times[kernel] += share * seconds
        result: Counter[Kernel] = times
        return result


def _call_numpy(call: NumPyCall, arrays: list[Array]) -> None:
    def view(operand: Operand) -> Array:
        return operand.placed.view(arrays[operand.array])

    args = [Value(view(arg)) if type(arg) is Operand else arg for arg in call.args]
    try:
        result = PRIMITIVES[call.op.name](*args, **call.op.params)
    except Exception as error:
        if not PRIMITIVES[call.op.name].may_raise:  # it is a signal handler's, say
            raise
        raise CheckFailed from error
    view(call.out)[...] = result.array
