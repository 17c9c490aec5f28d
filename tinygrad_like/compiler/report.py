"""What a compiled step consists of and where its time goes, as data and as text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..core.dtypes import Shape
from .plan.hazards import dependencies
from .plan.kernels import Foreign, Kernel, Product, Recurrence, Scan
from .plan.loops import Loop
from .runtime.program import Program

_KINDS = {Product: "product", Recurrence: "product", Loop: "loop", Scan: "loop", Foreign: "numpy"}
LISTED = 30  # rows of the table; the kernels of the others are summed


@dataclass
class KernelReport:
    kind: str  # "product", "loop" or "numpy"
    operations: list[str]
    shape: Shape  # of its loops; for a product, the batch, then m, k and n
    threads: int
    share: float  # of the time of all kernels
    after: list[int]  # the positions of the kernels that it waits for


@dataclass
class Report:
    name: str
    kernels: list[KernelReport]
    notes: list[str]
    summary: str = "nothing is compiled"
    state_bytes: int = 0  # of the weights and other tensors that a call overwrites

    def __str__(self) -> str:
        """Kernels that are alike, as those of a recurrence are, share a row."""
        shares: Any = Counter()
        counts: Counter[tuple[str, str, int, str]] = Counter()
        for kernel in self.kernels:
            shape = "×".join(map(str, kernel.shape))
            row = kernel.kind, shape, kernel.threads, ", ".join(kernel.operations)
            shares[row] += kernel.share
            counts[row] += 1
        listed = {row for row, _ in shares.most_common(LISTED)}
        listed |= {row for row in counts if row[0] == "numpy"}
        width = max((len(row[1]) for row in listed), default=0)
        lines = [f"{self.name}: {self.summary}"]
        if listed:
            lines.append(f"  time  count  kind     {'shape':{width}}  threads  operations")
        for row in (row for row in counts if row in listed):
            kind, shape, threads, operations = row
            cells = f"{counts[row]:5}  {kind:7}  {shape:{width}}  {threads:7}  {operations}"
            lines.append(f"{shares[row]:6.1%}  {cells}")
        if others := [row for row in counts if row not in listed]:
            share, count = sum(shares[row] for row in others), sum(counts[row] for row in others)
            lines.append(f"{share:6.1%}  {count:5}  smaller kernels")
        return "\n".join([*lines, *self.notes])


def _operations(kernel: Kernel) -> list[str]:
    if isinstance(kernel, Loop) and kernel.is_copy and kernel.labels:
        return [f"copy for {label}" for label in kernel.labels]  # to pack, pad or join operands
    return kernel.labels or ["copy"]


def report_of(name: str, programs: list[Program], notes: list[str]) -> Report:
    """For programs that run one after the other."""
    kernels: list[KernelReport] = []
    for program in programs:
        times, start = program.times(), len(kernels)
        steps = [(stage, step.kernel) for stage in program.plan.stages for step in stage.steps]
        waits = dependencies([kernel for _, kernel in steps], program.plan.failed)
        for (stage, kernel), before in zip(steps, waits, strict=True):
            threads = min(program.threads, stage.bundles) if stage.threaded else 1
            after = [start + position for position in sorted(before)]
            labels, shape = _operations(kernel), kernel.shape
            shape += kernel.weight if isinstance(kernel, Recurrence) else ()
            kernels.append(
                KernelReport(_KINDS[type(kernel)], labels, shape, threads, times[kernel], after)
            )
    total = sum(kernel.share for kernel in kernels)
    for each in kernels:
        each.share /= total
    if not programs:
        return Report(name, kernels, notes)
    stages = sum(len(program.plan.stages) for program in programs)
    memory = max(program.arena_size for program in programs) / 1024
    timed = all(program.calls for program in programs)
    time = f"{total * 1e6:,.0f} µs in the last timed call" if timed else "times are estimates"
    summary = f"{len(kernels)} kernels in {stages} stages, {memory:,.0f} KiB of arena, {time}"
    return Report(name, kernels, notes, summary, sum(x.state_bytes for x in programs))
