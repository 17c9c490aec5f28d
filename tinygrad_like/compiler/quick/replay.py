"""`Replay.run`, with `Program.run` and `Effects.apply` inside it.

The steps cover a call that is not timed, whose memory is ready, and whose program is one table.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.modes import running
from ..ledger import ledger
from ..replay.outputs import Fresh
from ..runtime.driver import OVER
from ..runtime.kept import Kept
from ..runtime.program import NOTHING, TIMED_EVERY
from ..runtime.stepper import stepper
from ..runtime.steps import EQUAL, GREATER, Register
from .writer import TensorSteps

if TYPE_CHECKING:
    from ..replay.entry import Replay

ARRAYS, TENSORS = TensorSteps.arguments[:2]


def as_steps(replay: Replay) -> Callable[..., Any]:
    """A function of a call's arrays and tensors. It adds to the latter, and gives None."""
    steps = _Run(replay)
    inputs = steps.items(ARRAYS, len(replay.program.graph.inputs))
    steps.require_ready(inputs)
    steps.count_call()
    steps.apply_effects(inputs, *steps.run_program(inputs))
    steps.give(None)
    return types.MethodType(stepper(), steps.finished())


class _Run(TensorSteps):
    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self.replay, self.program, self.effects = replay, replay.program, replay.effects

    def require_ready(self, inputs: list[Register]) -> None:
        """As `Writes.are_ready` does, but that a register is one more holder."""
        self.require_size(running, 0)
        workers = self.attribute(self.program.pool, "threads")  # which a fork leaves behind
        self.require_relation(workers, GREATER, self.program.threads - 1)
        for slot, is_aligned in self.replay.writes.is_aligned.items():
            self.require_holders(array := inputs[slot], 3)
            if is_aligned:
                self.require_holders(base := self.attribute(array, "base"), 2)
                self.require_type(base, np.ndarray)
                self.require_truth(self.attribute(self.attribute(array, "flags"), "writeable"))
            self.require_identical(self.attribute(base if is_aligned else array, "base"), None)

    def count_call(self) -> None:
        """This has the last test."""
        calls = self.make("PyNumber_Add", self.attribute(self.program, "calls"), 1)
        self.require_truth(self.make("PyNumber_Remainder", calls, TIMED_EVERY))
        self.do("PyObject_SetAttr", self.program, "calls", calls)

    def run_program(self, inputs: list[Register]) -> tuple[list[Register], Any]:
        program, image, [table] = self.program, self.program.image, self.program.segments
        results = [self.make("PyObject_CallObject", np.empty, each) for each in program.results]
        arena = self.call(program.arenas.take, program.arena_size)
        block = self.call(program.kept_blocks.take, image.kept_size) if image.kept_size else NOTHING
        arrays = self.list_of([arena, image.constants, block, *inputs, *results])
        reached = self.call(program.pool.run, table, 0, arrays)
        with self.unless_identical(self.make("PyObject_RichCompare", reached, OVER, EQUAL), True):
            self.call(program.recover, table, arrays, reached)
        done = self.make("PyNumber_Add", self.attribute(ledger, "native"), self.replay.operations)
        self.do("PyObject_SetAttr", ledger, "native", done)
        return results, block

    def apply_effects(self, inputs: list[Register], results: list[Register], block: Any) -> None:
        effects, held = self.effects, self.call(dict)
        for op, slot in effects.held.items():
            self.do("PyDict_SetItem", held, op, inputs[slot])
        kept = self.new(Kept, places=self.program.kept, block=block, inputs=held)
        if not effects.are_plain:
            self.call(effects.apply, TENSORS, self.list_of(results), kept)
            return
        for recipe in effects.recipes:
            assert type(recipe) is Fresh
            (shape, dtype), cell = self.program.results[recipe.i], self.cell(results[recipe.i])
            made = self.tensor(shape, dtype, cell, None, recipe.history([]), None)
            self.do("PyList_Append", TENSORS, made)
        for position, gradient in effects.lazy_gradients:
            self.set_gradient(position, self.tuple_of([gradient, kept]))
        for position, given in effects.gradients:
            self.set_gradient(position, None if given is None else self.tensor_at(given))

    def tensor_at(self, position: int) -> Register:
        return self.make("PySequence_GetItem", TENSORS, raw=position)

    def set_gradient(self, position: int, gradient: Any) -> None:
        self.do("PyObject_SetAttr", self.tensor_at(position), "_grad", gradient)
