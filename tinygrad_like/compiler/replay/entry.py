"""One way through a step: the guards that select it, and how to repeat it."""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.storage import Cell
from ..capture.tensors import Capture
from ..graph import Graph
from ..guards.tensors import TensorChecks
from ..plan.memory import aligned_bytes
from ..runtime.blocks import Blocks
from ..runtime.program import CheckFailed, Program
from .effects import Effects
from .kept import Kept

LARGE = (
    8192  # elements of a weight from which its alignment matters more than the time to see to it
)


class Entry:
    """`guards(args, kwargs)` gives the arguments of `replay`, or the position of a failed check."""

    def __init__(self, checks: TensorChecks) -> None:
        self.guards = checks.function()
        self.subjects = [check.subject for check in checks.checks]
        self.replay: Replay | None = None  # None for a way that has to run eagerly


def _count_in_cell_and_list() -> int:
    """What `getrefcount` says in `Replay.run` of an array that only its cell holds."""
    arrays = [np.empty(0)] * 2
    array = arrays[0]
    return getrefcount(array)


_UNSHARED = _count_in_cell_and_list()


def _aligned(cell: Cell) -> Array:
    """`cell.writable()`, moved to the start of a cache line: NumPy's own arrays straddle them."""
    array = cell.writable()
    if array.base is None and not cell.shared:
        memory = aligned_bytes(array.nbytes)
        cell.array = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
        cell.array[...] = array
    return cell.array


def effects_of(capture: Capture, checks: TensorChecks, returned: Any, arenas: Blocks) -> Effects:
    memories = {op: external.memory for op, external in checks.inputs.items()}
    lasting = {
        op: slot
        for slot, (op, memory) in enumerate(memories.items())
        if not (memory.written or memory.cell.shared)
    }
    return Effects(capture, checks.externals, returned, lasting, arenas)


class Replay:
    """A captured call as machine code."""

    def __init__(
        self, capture: Capture, checks: TensorChecks, effects: Effects, arenas: Blocks
    ) -> None:
        self.effects = effects
        self.hosts = [(host.function, host.op is not None) for host in capture.hosts]
        self.checkpoints = [x.checkpoint for x in capture.hosts if x.checkpoint and capture.checks]
        self.written: list[tuple[int, int, bool]] = []  # positions of the array and its tensor
        positions, writes = {x: i for i, x in enumerate(checks.externals)}, {}
        for slot, (op, external) in enumerate(checks.inputs.items()):
            if external.memory.written:
                self.written.append((slot, positions[external], op.size >= LARGE))
                writes[op] = capture.op_of(external.memory.cell.array)
        inputs = [*checks.inputs, *[host.op for host in capture.hosts if host.op is not None]]
        graph = Graph(inputs, effects.results, effects.kept, writes, capture.checks)
        self.program = Program(graph, arenas)

    def programs(self) -> list[Program]:
        """With those of the backward passes that eager code has asked for."""
        history = self.effects.history
        return [self.program, *[x for x, _ in (history.programs.values() if history else ())]]

    def __call__(self, arrays: list[Any], tensors: list[Any]) -> Any:
        """Raises CheckFailed, with nothing changed, if the eager call would raise."""
        undos = [checkpoint() for checkpoint in self.checkpoints] if self.checkpoints else ()
        for function, gives_array in self.hosts:
            array = function()
            if gives_array:
                arrays.append(array)
        try:
            return self.run(arrays, tensors)
        except CheckFailed:
            for undo in undos:
                undo()
            raise

    def run(self, arrays: list[Any], tensors: list[Any]) -> Any:
        for slot, position, is_large in self.written:
            array, cell = arrays[slot], tensors[position]._cell
            # The usual case of `writable` is spelled out, as calling it would take a tenth longer.
            if is_large or getrefcount(array) != _UNSHARED or cell.views or array.base is not None:
                array = arrays[slot] = None
                arrays[slot] = _aligned(cell) if is_large else cell.writable()
        effects, (results, block) = self.effects, self.program.run(arrays)
        inputs = {op: arrays[slot] for op, slot in effects.held.items()} if effects.held else {}
        return effects.apply(tensors, results, Kept(self.program.kept, block, inputs))

    def redo(self, capture: Capture, checks: TensorChecks, returned: Any) -> Any:
        """Take back the captured call, and make it again in machine code.

        So a result does not depend, even in its last bit, on when a step was captured. A run that
        is resumed from a checkpoint captures at other steps than the run that it continues.
        """
        capture.rewind()
        arrays = [external.array() for external in checks.inputs.values()]
        arrays += [host.result for host in capture.hosts if host.op is not None]
        try:
            return self.run(arrays, [external.tensor for external in checks.externals])
        except CheckFailed:  # by a difference in rounding, as the eager call has just succeeded
            capture.rewind()
            return returned
