"""The Python that a replay runs afresh, before its machine code: draws, rates and schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...core.dtypes import Array
from ...core.modes import Undo, Watcher
from ...core.storage import Cell
from ...core.tape import Op
from ...core.tensor import Tensor
from ..verdict import Verdict
from .externals import Memory


class Host(NamedTuple):
    function: Callable[[], Any]
    checkpoint: Callable[[], Undo] | None
    undo: Undo | None  # for one that uses Python state: back to before it was captured
    result: Any
    op: Op | None  # the input that its result is


@contextmanager
def taken_back(hosts: list[Host]) -> Iterator[None]:
    """Inside the block, the state that these hosts keep is as it was before the step."""
    redos = [host.checkpoint() for host in hosts if host.checkpoint and host.undo]
    try:
        for host in reversed(hosts):
            if host.undo:
                host.undo()
        yield
    finally:
        for redo in redos:
            redo()


class HostWatcher(Watcher):
    """In a replay, a host would see a tensor as it was before the step."""

    def __init__(self, verdict: Verdict, memories: dict[Cell, Memory]) -> None:
        self.verdict, self.memories = verdict, memories

    def on_read(self, tensor: Tensor) -> None:
        if (memory := self.memories.get(tensor._cell)) and memory.written:
            self.verdict.refuse("an optimizer or a schedule reads a tensor that it has written to")

    def on_write(self, cell: Cell, array: Array) -> None:
        self.verdict.refuse("a schedule writes to a tensor")
