"""Which kernels have to wait for which, as they use the same buffers."""

from __future__ import annotations

from collections import defaultdict

from .expressions import Buffer
from .kernels import Kernel


class Hazards:
    """Tells, of kernels taken in order, which earlier ones each has to wait for."""

    def __init__(self, failed: Buffer) -> None:
        self.readers: dict[Buffer, list[int]] = defaultdict(list)  # since the last write
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        # To write to the caller's arrays, a kernel has to know that no check has failed. So has
        # whoever reads a result before the end of the call.
        self.checks = self.writers[failed]

    def before(self, kernel: Kernel) -> set[int]:
        found: list[int] = []
        writers = self.writers
        for buffer, _, _, _ in kernel.reads:
            if buffer in writers:
                found += writers[buffer]
        for buffer, _, _, _ in kernel.writes:
            if buffer.slot is not None:
                found += self.checks
            if not buffer.pieces:
                found += writers.get(buffer, ())
                found += self.readers.get(buffer, ())
        return set(found)

    def add(self, kernel: Kernel, position: int) -> None:
        for buffer, _, _, _ in kernel.reads:
            self.readers[buffer].append(position)
        for buffer, _, _, _ in kernel.writes:
            if buffer.pieces:
                self.writers[buffer].append(position)
            else:
                self.writers[buffer] = [position]
                self.readers.pop(buffer, None)


def dependencies(kernels: list[Kernel], failed: Buffer) -> list[set[int]]:
    """For each kernel, the positions of those that must finish first."""
    hazards, found = Hazards(failed), []
    for position, kernel in enumerate(kernels):
        found.append(hazards.before(kernel))
        hazards.add(kernel, position)
    return found
