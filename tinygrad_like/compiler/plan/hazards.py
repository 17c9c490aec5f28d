"""Which kernels have to wait for which, as they use the same buffers."""

from __future__ import annotations

from collections import defaultdict

from .expressions import (
    Buffer,
)
from .kernels import Kernel


class Hazards:
    """Tells, of kernels taken in order, which earlier ones each has to wait for."""

    def __init__(self, failed: Buffer) -> None:
        self.failed = failed
        self.readers: dict[Buffer, set[int]] = defaultdict(set)  # since the last write
        self.writers: dict[Buffer, set[int]] = defaultdict(set)

    def read_by(self, kernel: Kernel) -> list[Buffer]:
        """To write to the caller's arrays, a kernel has to know that no check has failed."""
        buffers = [access.buffer for access in kernel.reads]
        for access in kernel.writes:
            if access.buffer.is_state:
                return [*buffers, self.failed]
        return buffers

    def before(self, kernel: Kernel) -> set[int]:
        found: set[int] = set()
        for buffer in self.read_by(kernel):
            found.update(self.writers.get(buffer, ()))
        for buffer, *_ in kernel.writes:
            if not buffer.pieces:
                found.update(self.writers.get(buffer, ()), self.readers.get(buffer, ()))
        return found

    def add(self, kernel: Kernel, position: int) -> None:
        for buffer in self.read_by(kernel):
            self.readers[buffer].add(position)
        for buffer, *_ in kernel.writes:
            if buffer.pieces:
                self.writers[buffer].add(position)
            else:
                self.writers[buffer], self.readers[buffer] = {position}, set()


def dependencies(kernels: list[Kernel], failed: Buffer) -> list[set[int]]:
    """For each kernel, the positions of those that must finish first."""
    hazards, found = Hazards(failed), []
    for position, kernel in enumerate(kernels):
        found.append(hazards.before(kernel))
        hazards.add(kernel, position)
    return found
