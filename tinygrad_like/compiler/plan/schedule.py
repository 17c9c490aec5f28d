"""Groups kernels into stages, and cuts each stage into parts that do not depend on each other.

Each kernel of a stage is cut along one axis, usually the batch. A kernel joins the stage if its
part p needs only part p of the others. Then one thread takes a part through all the kernels, with
no barrier between them, and while its data is still in that core's cache:

    h = x @ w1       stage 1, part 0:  rows 0-63 of h, of r, of y
    r = relu(h)               part 1:  rows 64-127 of h, of r, of y
    y = r @ w2
    g = rᵀ @ y       stage 2, cut along the rows of g, as each of them needs all of r

A kernel can also be cut along an axis that it sums over. Each part then has a result of its own,
and a small kernel adds these up afterwards, always in the same order. The results of a
product are large, so parts are tied into bundles, each of which one thread adds into one result.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ..machine import Machine
from .expressions import Access, Buffer, load, operation
from .hazards import dependencies
from .kernels import Kernel, Product
from .likeness import Firsts
from .loops import Assign, Loop
from .stages import Stage, Step, is_banded, own_bytes, resized, traffic_of
from .tiles import TOTALS

BARRIER = 4000  # cycles that handing a stage to other threads costs, with the data that they fetch
ASIDE = 100_000  # cycles of a program that repay handing all of it to a worker
LAG = 0.15  # parts by which the last thread ends late, as cores are seldom equally quick
DRIFT = 100_000  # cycles of a part from which threads drift apart, and one ends half a part late
SMALL = 10000  # cycles of a kernel that is not worth a stage of its own
PARTS_FOR_EACH, MOST_PARTS = (
    (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128),
    2048,
)  # for each thread; in all
THIN = 3  # times a product's operands: parts that add more to its result are better off apart
RUN = 256  # neighbouring elements that a part should have, or threads would share cache lines
WAITING = 3 << 20  # bytes that kernels left for a later stage may hold, or ones run early may make
FAR = 16  # times a core's own cache: data that large leaves the shared cache too
BANDWIDTH = 12  # bytes a cycle from beyond a core's own cache


def schedule(kernels: list[Kernel], failed: Buffer, costs: Costs) -> list[Stage]:
    """Stages to run one after the other."""
    return _Scheduler(kernels, failed, costs).run()


class _Work(NamedTuple):
    """A step, with the bytes that are divided among its parts and those that each of them needs."""

    kernel: Kernel
    axis: int
    own: int
    shared: int


class Costs:
    """A program `for_background` has a thread that joins in mid-stage, after it has run Python."""

    def __init__(
        self, machine: Machine, threads: int, for_background: bool, firsts: Firsts
    ) -> None:
        self.machine, self.threads, self.firsts = machine, threads, firsts
        self.for_background = for_background
        self.traffic, self.own = firsts.once(traffic_of), firsts.once(own_bytes)
        self.cycles = firsts.once(lambda kernel: kernel.cycles(kernel.shape, machine))

    def balance(self, units: int) -> float:
        """The share of the threads' time that so many equal units can fill."""
        return units / (math.ceil(units / self.threads) * self.threads)

    def axes(self, kernel: Kernel) -> list[int]:
        """Those that give the threads even shares, and partial results that are small."""
        axes = [axis for axis in kernel.axes() if self.partials_are_small(kernel, axis)]
        if len(axes) < 2:
            return axes
        best = max(self.balance(kernel.shape[axis]) for axis in axes)
        first, *others = [x for x in axes if self.balance(kernel.shape[x]) >= 0.8 * best]
        if type(kernel) is Loop and self.cycles(kernel) > SMALL:
            # What comes from beyond the cache is quick only in long runs.
            parts = max(self.threads, 8 * self.traffic(kernel).either / self.machine.cache)
            others = [x for x in others if math.prod(kernel.shape[x:]) >= RUN * parts]
        return [first, *others]

    def partials_are_small(self, kernel: Kernel, axis: int, footprint: int = 0) -> bool:
        """For as many parts as it takes to fit the kernel, or `footprint` bytes, in the cache."""
        if not (reductions := kernel.reductions(axis)):
            return True
        read = self.traffic(kernel).read
        size = sum(buffer.nbytes for buffer in {target.buffer for target, _ in reductions})
        parts = max(self.threads, 2 * max(read, footprint) / self.machine.cache)
        if type(kernel) is Product and size <= TOTALS * self.machine.cache:
            parts = self.threads
        return 2 * parts * size <= max(read, 8192)

    def stage_cycles(self, stage: Stage, works: Counter[_Work], parts: int, threads: int) -> float:
        """More parts keep data in the cache, but each has to fetch what all of them share."""
        longest, each = math.ceil(stage.units / parts), 0.0
        for (kernel, axis, _, shared), count in works.items():
            shape = resized(kernel.shape, axis, kernel.shape[axis] // stage.units * longest)
            each += count * (kernel.cycles(shape, self.machine) + 50 + shared / BANDWIDTH)
        caches = max(work.own for work in works) / parts / self.machine.cache
        missed = min(3, max(0, caches - 0.4)) + min(1, caches / FAR)
        each += missed * sum(work.own * count for work, count in works.items()) / parts / BANDWIDTH
        if threads == 1:
            return each * parts
        lag = LAG + (0.5 - LAG) * min(1, each / DRIFT)
        return each * (math.ceil(parts / threads) + lag) + BARRIER

    def alone(self, stage: Stage) -> float:
        """Its cycles on one thread."""
        return sum(self.cycles(x) + self.traffic(x).either / BANDWIDTH for x, _, _ in stage.steps)

    def uses_workers(self, stages: list[Stage]) -> bool:
        """A long program gains from running beside Python, even if no stage is divided."""
        if any(stage.threaded for stage in stages):
            return True
        return self.for_background and sum(map(self.alone, stages)) > ASIDE

    def divide(self, stage: Stage) -> None:
        kernels = [step.kernel for step in stage.steps]
        if stage.units == 1 or self.alone(stage) < BARRIER:
            return
        works = Counter[_Work]()
        for (x, axis), count in Counter([(self.firsts[x], i) for x, i, _ in stage.steps]).items():
            own = self.own(x, axis)
            works[_Work(x, axis, own, self.traffic(x).either - own)] = count
        counts = {min(stage.units, MOST_PARTS, self.threads * n) for n in PARTS_FOR_EACH}
        choices = [(1, 1), *[(n, self.threads) for n in sorted(counts) if n > 1]]
        stage.parts, threads = min(choices, key=lambda pair: self.stage_cycles(stage, works, *pair))
        stage.bundles, stage.threaded = stage.parts, threads > 1
        summed = [x for x, axis, _ in stage.steps if type(x) is Product and x.reductions(axis)]
        if summed:  # more bundles let a thread help a slower one, at up to 1% of the time
            each = 3 * sum(self.traffic(kernel).written for kernel in summed) / BANDWIDTH
            spare = 0.01 * sum(map(self.cycles, kernels)) / each / threads
            for_latecomer = min(4, 4 * spare) * self.for_background  # which is worth up to 4%
            stage.bundles = min(stage.parts, threads * int(max(1, spare, for_latecomer)))


class _Scheduler:
    """Takes kernels in the program's order, and leaves for later those that cannot join."""

    def __init__(self, kernels: list[Kernel], failed: Buffer, costs: Costs) -> None:
        self.kernels, self.failed, self.costs = kernels, failed, costs
        self.axes = [*map(costs.firsts.once(costs.axes), kernels)]
        self.before = dependencies(kernels, failed)
        self.after: list[list[int]] = [[] for _ in kernels]
        for position, earlier in enumerate(self.before):
            for each in earlier:
                self.after[each].append(position)
        self.done: set[int] = set()
        self.unmet = [len(earlier) for earlier in self.before]  # how many of them are not done
        self.stages: list[Stage] = []

    def run(self) -> list[Stage]:
        prelude = self.prelude()
        for group in (prelude, set(range(len(self.kernels))) - prelude):
            ready = {each for each in group if not self.unmet[each]}
            while ready:
                self.close(self.fill(ready, group))
        return self.stages

    def prelude(self) -> set[int]:
        """Early work that all parts will share, such as packed weights, and what that needs.

        Left in its place, each of these would end a stage.
        """
        early: set[int] = set()
        prelude: set[int] = set()
        room = WAITING
        for position, kernel in enumerate(self.kernels):
            if type(kernel) is Loop and self.before[position] <= early:
                size = self.costs.traffic(kernel).written
                readers = self.after[position][: None if kernel.is_copy else 1]
                is_shared = not all(self.feeds(position, x) for x in readers)
                if is_shared and size <= room:
                    prelude.add(position)
                    room -= size
                # Otherwise it is the first layer of a model, which what follows must not pull in.
                if is_shared or kernel.is_copy or self.costs.cycles(kernel) < 5 * SMALL:
                    early.add(position)
        for position in reversed(range(len(self.kernels))):
            if position in prelude:
                prelude |= self.before[position]
        return prelude

    def feeds(self, first: int, second: int) -> bool:
        """Whether the two could be in one stage, and the first is not too small to matter there."""
        a, b = self.kernels[first], self.kernels[second]
        if 16 * self.costs.traffic(a).written < self.costs.traffic(b).either:
            return False
        whole = [j for j in self.axes[second] if not b.reductions(j)]
        pairs = ((i, j) for i in self.axes[first] for j in whole)
        return any(self.are_local(Step(a, i), Step(b, j)) for i, j in pairs)

    def fill(self, ready: set[int], group: set[int]) -> Stage:
        stage, placed, waiting = Stage(), dict[int, Step](), 0
        candidates, awaited = heapq.nsmallest(32, ready), set[int]()
        while candidates and stage.units != 1:
            position = heapq.heappop(candidates)
            kernel = self.kernels[position]
            traffic = self.costs.traffic(kernel)
            inputs = [placed[each] for each in self.before[position] if each in placed]
            # Past the limit, take only loops that finish off what the stage has made.
            is_copy = type(kernel) is Loop and kernel.is_copy
            late = waiting > WAITING and (type(kernel) is Product or is_copy or not inputs)
            if position not in awaited and self.expands(position):
                if waiting <= WAITING:
                    awaited |= self.with_reader(position, stage, placed)
                if stage.steps and position not in awaited:
                    continue
            is_wanted = position in awaited
            late = late and not is_wanted
            step = None if late else self.step_for(position, stage, inputs, is_wanted)
            if step is None:
                waiting += traffic.read
                continue
            if waiting and is_copy:
                waiting += 4 * traffic.written  # made early, and long out of the cache
            placed[position] = step
            self.place(position, step, stage)
            ready.remove(position)
            self.done.add(position)
            for each in self.after[position]:
                self.unmet[each] -= 1
                if each in group and not self.unmet[each]:
                    ready.add(each)
                    heapq.heappush(candidates, each)
        return stage

    def place(self, position: int, step: Step, stage: Stage) -> None:
        kernel = step.kernel
        stage.steps.append(step)
        stage.footprint = max(stage.footprint, self.costs.traffic(kernel).either)
        stage.units = math.gcd(stage.units, kernel.shape[step.axis]) if self.axes[position] else 1

    def expands(self, position: int) -> bool:
        """Whether a loop fills a large buffer from much less, and so is best run at the last."""
        kernel, traffic = self.kernels[position], self.costs.traffic(self.kernels[position])
        if traffic.written < max(1.5 * traffic.read, self.costs.machine.cache / 8):
            return False
        targets = {access.buffer for access in kernel.writes} - {self.failed}
        if type(kernel) is not Loop or len(targets) != 1 or not self.after[position]:
            return False
        return 2 * traffic.written > targets.pop().nbytes

    def with_reader(self, position: int, stage: Stage, placed: dict[int, Step]) -> set[int]:
        """A loop that `expands`, its first reader, and any other such loop that this needs.

        There are none unless all of them can join the stage now, and belong with it.
        """
        reader = self.after[position][0]
        if self.expands(reader):
            return {position}
        loops = sorted(self.before[reader] - self.done)
        if not all(self.expands(each) and not self.unmet[each] for each in loops):
            return set()
        if stage.steps and not any(self.before[x] & placed.keys() for x in (*loops, reader)):
            return set()
        trial, steps = replace(stage, steps=stage.steps[-1:]), dict[int, Step]()
        for each in (*loops, reader):
            inputs = [x for i in self.before[each] if (x := placed.get(i) or steps.get(i))]
            if (step := self.step_for(each, trial, inputs, is_wanted=True)) is None:
                return set()
            self.place(each, step, trial)
            steps[each] = step
        return set(steps)

    def step_for(
        self, position: int, stage: Stage, inputs: list[Step], is_wanted: bool
    ) -> Step | None:
        """How a kernel can be cut to join a stage, in which it waits for `inputs`."""
        kernel, axes, balance = self.kernels[position], self.axes[position], self.costs.balance
        if not stage.steps:
            return Step(kernel, axes[0] if axes else 0)
        is_wanted = is_wanted or bool(inputs)
        if not is_wanted and self.costs.cycles(kernel) > SMALL:
            return None
        for axis in axes if inputs else axes[:1]:
            units, step = math.gcd(stage.units, kernel.shape[axis]), Step(kernel, axis)
            even = units > 1 and balance(units) >= 0.8 * balance(stage.units)
            fits = units == stage.units or (is_wanted and even)
            fits = fits and self.costs.partials_are_small(kernel, axis, stage.footprint)
            if (
                fits
                and not self.is_coarse(position, stage, inputs, units)
                and all(self.are_local(each, step) for each in inputs)
            ):
                return step
        return None

    def is_coarse(self, position: int, stage: Stage, inputs: list[Step], units: int) -> bool:
        """Whether parts would outgrow the cache, which the kernel or the stage alone need not."""
        kernel, room = self.kernels[position], units * self.costs.machine.cache / 2
        if stage.units > units and stage.footprint > room:
            return True
        axis, made = self.axes[position][0], (self.costs.traffic(x.kernel).written for x in inputs)
        return kernel.shape[axis] > units and self.costs.own(kernel, axis) - sum(made) > room

    def are_local(self, first: Step, second: Step) -> bool:
        """Whether part p of the second step has to wait for part p of the first alone."""
        a, b = first.kernel, second.kernel
        written = {x.buffer for x in a.writes}
        if self.failed in written and any(x.buffer.is_state for x in b.writes):
            return False
        written.update([x.buffer for x in b.writes])
        own, other = a.reads + a.writes, b.reads + b.writes
        common = written.intersection([x.buffer for x in own], [x.buffer for x in other])
        for (kernel, axis, _), accesses in (first, own), (second, other):
            for access in accesses:
                is_out = (buffer := access.buffer) in common and not is_banded(kernel, axis, access)
                if is_out and not (buffer.pieces and buffer not in _read_by(a, b)):
                    return False
        return True

    def is_too_thin(self, step: Step, stage: Stage) -> bool:
        """Whether parts would add few terms to a large result, as each image does to a linear's."""
        kernel, axis, _ = step
        if type(kernel) is not Product or not kernel.reductions(axis) or step == stage.steps[0]:
            return False
        read, result, _ = self.costs.traffic(kernel)
        if result * stage.parts <= THIN * read or stage.parts <= 2 * self.costs.threads:
            return False
        later = stage.steps[stage.steps.index(step) :]
        written = {access.buffer for each in later for access in each.kernel.writes}
        return self.costs.cycles(kernel) > SMALL and written.isdisjoint(_read_by(kernel))

    def close(self, stage: Stage) -> None:
        """Choose the number of parts, and add the kernels that join partial results."""
        self.costs.divide(stage)
        apart = [step for step in stage.steps if self.is_too_thin(step, stage)]
        stage.steps = [step for step in stage.steps if step not in apart]
        self.stages.append(stage)
        for kernel, axis, _ in apart:
            self.close(Stage([Step(kernel, axis)], units=kernel.shape[axis]))
        joins = []
        for position, (kernel, axis, _) in enumerate(stage.steps):
            if stage.parts > 1 and kernel.reductions(axis):
                partials = {}
                for whole, combine in {x.buffer: how for x, how in kernel.reductions(axis)}.items():
                    partials[whole] = Buffer(stage.results(kernel) * padded(whole), whole.dtype)
                    joins.append(_join(partials[whole], whole, combine, kernel.labels[-1:]))
                assert isinstance(kernel, Loop | Product)
                kernel = kernel.redirected(partials)
                stage.steps[position] = Step(kernel, axis, frozenset(partials.values()))
        # Each alone would be too small for the threads.
        even = [Step(loop, len(loop.shape) - 1) for loop in joins if loop.shape[-1] % RUN == 0]
        if even:
            self.close(Stage(even, units=math.gcd(*[x.shape[-1] for x, _, _ in even]) // 16))
        for loop in (loop for loop in joins if loop.shape[-1] % RUN):
            last = len(loop.shape) - 1
            self.close(Stage([Step(loop, last)], units=loop.shape[last]))


def _read_by(*kernels: Kernel) -> list[Buffer]:
    return [access.buffer for kernel in kernels for access in kernel.reads]


def padded(buffer: Buffer) -> int:
    """The size in whole cache lines, so that two threads do not write to one."""
    return math.ceil(buffer.nbytes / 64) * 64 // buffer.dtype.itemsize


def _join(partial: Buffer, whole: Buffer, combine: str, labels: list[str]) -> Loop:
    if partial.size == 2 * padded(whole) and whole.size >= RUN:  # in one pass, with none to clear
        pair = [load(Access(partial, start, (1,))) for start in (0, padded(whole))]
        value = operation(combine, whole.dtype, pair, "".join(labels))
        return Loop.of((whole.size,), [Assign(Access(whole, 0, (1,)), value)])
    value = load(Access(partial, 0, (padded(whole), 1)))
    assign = Assign(Access(whole, 0, (0, 1)), value, combine, "".join(labels))
    return Loop.of((partial.size // padded(whole), whole.size), [assign])
