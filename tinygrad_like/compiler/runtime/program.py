"""A graph with its machine code: the whole back end, from one end to the other."""

from __future__ import annotations

import functools
import itertools
import time
from collections import Counter
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.modes import finish_running, running, state, watched_by
from ...core.primitive import PRIMITIVES, Value
from ...core.tape import Op, evaluate
from ..codegen.jit import host_machine, is_throttled
from ..collector import held_back
from ..graph import Graph
from ..interrupts import Undisturbed
from ..plan.kernels import Foreign, Kernel
from ..plan.memory import FIRST_INPUT, KEPT
from ..plan.passes import Plan, plan_of
from .background import OVER, Run
from .blocks import Blocks, return_free_memory
from .driver import CALL_ARRAYS, CALL_PROGRESS, FAILED, THREADS
from .image import NumPyCall, Operand, Placed, image_of
from .saved import Shelf
from .table import Table
from .threads import get_num_threads, pool, prepare_pool

TIMED_EVERY = 64  # calls; timing every kernel of every call would slow the smallest steps
SHARED = 1 << 20  # bytes; a program keeps no spare blocks of its own that are larger
BRIEF, SELDOM = 1e-3, 0.05  # seconds of a call on one thread, and a share of all the time
REDOING = OVER + 1  # the progress of a call meanwhile, as a debugger may wait for it
_NOTHING = np.empty(0)


class CheckFailed(Exception):
    """The eager call would raise. No input has been written to."""


class Program:
    """`arenas` may be shared with other programs: a call has its arena to itself."""

    work = 0.0  # the seconds that all programs which can use the workers would have taken alone

    def __init__(self, graph: Graph, arenas: Blocks, may_go_on: bool = False) -> None:
        self.graph, self.arenas = graph, arenas
        if sum(op.size * op.dtype.itemsize for op in graph.inputs) > SHARED:
            return_free_memory()  # before LLVM's comes on top
        self.setting = host_machine(), is_throttled(), (threads := get_num_threads()), may_go_on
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
        self.state_bytes = sum(op.size * op.dtype.itemsize for op in graph.writes)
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

    def run(self, inputs: list[Array], goes_on: bool = False) -> tuple[list[Array], Array]:
        """The results, and the block that holds what is kept.

        The inputs must be laid out as the graph's are, and those that it writes be writable. With
        `goes_on`, it may return before it is done: see `background.py`.
        """
        if running:
            finish_running()
        if self.pool.threads < self.threads:
            self.pool.grow(self.threads)
        if not self.calls and self.arena_size > SHARED:
            return_free_memory()
        results = [*itertools.starmap(np.empty, self.results)]
        arena, image = self.arenas.take(self.arena_size), self.image
        kept = self.kept_blocks.take(image.kept_size) if image.kept_size else _NOTHING
        arrays = [arena, image.constants, kept, *inputs, *results]
        self.calls = calls = self.calls + 1
        timed = calls < 5 or calls % TIMED_EVERY == 0
        for segment in self.segments:
            began = time.perf_counter() if timed else 0
            if type(segment) is NumPyCall:
                _call_numpy(segment, arrays)
            elif goes_on and segment is self.last and not timed and Run.is_allowed:
                self._start(arrays)
            elif (reached := self.pool.run(segment, timed, arrays)) != OVER:
                self._run_with_numpy(arrays, reached - FAILED if segment is self.last else -1)
                break
            if timed:
                self.seconds[id(segment)] = time.perf_counter() - began
        if timed and calls >= TIMED_EVERY and self.threads > 1:
            self._choose_threads(time.perf_counter())
        return results, kept

    def _start(self, arrays: list[Array]) -> None:
        call = np.empty(CALL_ARRAYS + len(arrays), np.int64)
        run = Run(functools.partial(self._advance, call, arrays), self.image.ready, arrays[KEPT])
        run.slack = self.state_bytes // 2  # for gradients, which a loop drops after each step
        running[run] = self.pool.start(self.last, call, arrays)  # one line, for a debugger's sake

    def _advance(self, call: Array, arrays: list[Array], goal: int) -> int:
        reached: int = self.pool.wait(call, goal)
        if reached < FAILED:
            return -1 if reached == REDOING else reached
        with Undisturbed(), watched_by(()):
            try:
                call[CALL_PROGRESS] = REDOING
                self._run_with_numpy(arrays, reached - FAILED)
            except CheckFailed as error:  # for want of memory, as indices were checked before
                for target in self._unfinished(arrays, reached - FAILED).values():
                    target[...] = np.nan if target.dtype.kind == "f" else 0
                raise error.__cause__ or error from None
            finally:
                call[CALL_PROGRESS] = OVER
        return OVER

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

    def _run_with_numpy(self, arrays: list[Array], passed: int) -> None:
        """After a failed check: of a bad index, or of a value that a kernel would get wrong."""
        graph, ran = self.graph, state.ran
        known = dict(zip(graph.inputs, arrays[FIRST_INPUT:], strict=False))
        try:
            values = [np.array(value) for value in evaluate(graph.roots, known)]
        except Exception as error:
            raise CheckFailed from error
        state.ran = ran  # which decides what is deferred, whenever the failure was noticed
        written = enumerate([known[op] for op in graph.writes], len(graph.results + graph.kept))
        for i, target in [*self._unfinished(arrays, passed).items(), *written]:
            target[...] = values[i]

    def _unfinished(self, arrays: list[Array], passed: int) -> dict[int, Array]:
        """By their positions among the roots. Earlier stages' results may have been read."""
        results, ready = arrays[FIRST_INPUT + len(self.graph.inputs) :], self.image.ready
        kept = [self.kept[op].view(arrays[KEPT]) for op in self.graph.kept]
        unready = {i: result for i, result in enumerate(results) if ready[i] > passed}
        return unready | dict(enumerate(kept, len(results)))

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
