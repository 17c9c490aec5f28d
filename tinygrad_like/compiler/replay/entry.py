"""One way through a step: the guards that select it, and how to repeat it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..capture.tensors import Capture
from ..graph import Graph
from ..guards.tensors import TensorChecks
from ..interrupts import THREADS_TAKE_TURNS, Undisturbed, lock
from ..ledger import ledger
from ..runtime.blocks import Blocks
from ..runtime.kept import Kept
from ..runtime.program import Program
from ..runtime.redo import CheckFailed
from ..runtime.stepper import COUNTS_ARE_PLAIN
from ..runtime.table import Table
from ..runtime.writing import Writes
from . import checker
from .effects import Effects


class Entry:
    """`guards(args, kwargs)` gives the arguments of `replay`, or the position of a failed check."""

    def __init__(self, checks: TensorChecks) -> None:
        self.guards = checker.Checker(checks).check
        self.subjects = [check.subject for check in checks.checks]
        self.replay: Replay | None = None  # None for a way that cannot be replayed
        self.calls = 0  # that have found it
        self._numbers = {i for i, check in enumerate(checks.checks) if check.is_number}
        self._other_number = checks.capture.guards.names.other_number

    def new_number(self, failed: int) -> float | None:
        """What a check of a number has just found in its place, if that is a number too."""
        return self._other_number.value if failed in self._numbers else None


def effects_of(capture: Capture, checks: TensorChecks, returned: Any, arenas: Blocks) -> Effects:
    memories = {op: external.memory for op, external in checks.inputs.items()}
    lasting = {
        op: slot
        for slot, (op, memory) in enumerate(memories.items())
        if not (memory.written or memory.cell.shared)
    }
    return Effects(capture, checks.externals, returned, lasting, arenas)


class Replay:
    """A captured call as machine code. Once it is hot, it has `steps` for the usual `run`."""

    steps: Callable[..., Any] | None = None

    def __init__(
        self,
        capture: Capture,
        checks: TensorChecks,
        effects: Effects,
        arenas: Blocks,
        guards: Callable[..., Any],
    ) -> None:
        self.effects, self.operations = effects, capture.operations()
        # A host that gives nothing, such as a schedule's, may change anything that the step reads.
        self.guards = guards if any(host.op is None for host in capture.hosts) else None
        may_fail = bool(capture.checks or self.guards)
        self.hosts = [(host.function, host.op is not None) for host in capture.hosts]
        self.checkpoints = [x.checkpoint for x in capture.hosts if x.checkpoint and may_fail]
        positions = {x: i for i, x in enumerate(checks.externals)}
        written = [
            (i, x, op) for i, (op, x) in enumerate(checks.inputs.items()) if x.memory.written
        ]
        writes = {op: capture.op_of(x.memory.cell.array) for _, x, op in written}
        self.writes = Writes([(slot, positions[x], op) for slot, x, op in written])
        inputs = [*checks.inputs, *[host.op for host in capture.hosts if host.op is not None]]
        graph = Graph(inputs, effects.results, effects.kept, writes, capture.checks)
        self.program = Program(graph, arenas)

    def programs(self) -> list[Program]:
        """With those of the backward passes that eager code has asked for."""
        histories = self.effects.histories
        passes = histories.live.passes.values() if histories else ()
        return [self.program, *[each.program for each in passes if each.program]]

    def call(self, arrays: list[Any], tensors: list[Any], args: Any, kwargs: Any) -> Any:
        """Raises CheckFailed, with nothing changed, if the eager call has to be made instead."""
        undos = [checkpoint() for checkpoint in self.checkpoints] if self.checkpoints else ()
        try:
            self.call_hosts(arrays)
            if self.guards is not None and type(self.guards(args, kwargs)) is int:
                raise CheckFailed
            if self.steps is None or self.steps(arrays, tensors) is NotImplemented:
                self.run(arrays, tensors)
        except CheckFailed:
            for undo in undos:
                undo()
            raise
        return self.effects.build(tensors)

    def call_hosts(self, arrays: list[Any]) -> None:
        try:
            for function, gives_array in self.hosts:
                array = function()
                if gives_array:
                    arrays.append(array)
        except Exception as error:  # which the eager call raises at its proper place in the step
            raise CheckFailed from error

    def run(self, arrays: list[Any], tensors: list[Any]) -> None:
        """Adds to `tensors` those that the step makes."""
        if self.program.calls == checker.PATIENCE:
            self._write_steps()
        self.writes.prepare(arrays, tensors, self.program.calls + 1)
        effects, (results, block) = self.effects, self.program.run(arrays)
        ledger.native += self.operations
        inputs = {op: arrays[slot] for op, slot in effects.held.items()} if effects.held else {}
        effects.apply(tensors, results, Kept(self.program.kept, block, inputs))

    def _write_steps(self) -> None:
        is_one_table = [*map(type, self.program.image.segments)] == [Table]
        if is_one_table and THREADS_TAKE_TURNS and COUNTS_ARE_PLAIN:
            with lock, Undisturbed():
                from ..quick import replay

                self.steps = replay.as_steps(self)

    def redo(self, capture: Capture, checks: TensorChecks, returned: Any) -> Any:
        """Take back the captured call, and make it again in machine code.

        So a result does not depend, even in its last bit, on when a step was captured. A run that
        is resumed from a checkpoint captures at other steps than the run that it continues.
        """
        capture.rewind()
        arrays = [external.array() for external in checks.inputs.values()]
        arrays += [host.result for host in capture.hosts if host.op is not None]
        tensors = [external.tensor for external in checks.externals]
        try:
            self.run(arrays, tensors)
        except CheckFailed:  # by a difference in rounding, as the eager call has just succeeded
            capture.rewind()
            return returned
        return self.effects.build(tensors)
