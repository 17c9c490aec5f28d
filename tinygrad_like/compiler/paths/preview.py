"""The program of a glimpse: it gives values, and leaves its segment as it is."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.modes import finish_running
from ...core.storage import Cell
from ...core.tape import Op, evaluate
from ..graph import Graph, in_memory_order
from .drafts import Draft
from .plan import Numbers, Script, stand_ins, trace
from .sketch import Sketch


class Memory(NamedTuple):
    slots: list[int]  # of the tensors that look into it
    result: int  # among the program's
    axes: Shape | None  # the transposition that lays that out as eager code does


class Preview:
    """Serves the segments that have come to one place, if at most its `slots` are alive."""

    draft: Draft
    score = 0  # hits less misses

    def __init__(
        self,
        script: Script,
        asked: Sequence[int],
        slots: Collection[int],
        varying: Array,
        is_for_many_sizes: bool = False,
    ) -> None:
        tape, self.slots = Sketch(is_for_many_sizes), set(slots)
        self.numbers = Numbers(script.numbers, varying)
        externals, self.inputs = stand_ins(script.externals, tape)
        ops = [op for op, _ in self.inputs] + [tape.new_input(self.numbers.array)]
        values = trace(script._replace(externals=externals), tape, slots, self.numbers, None)
        results: dict[Op, int] = {}
        answers = [tape.op_of(values[slot]._read()) for slot in asked]
        self.answers = [results.setdefault(op, len(results)) for op in answers]
        outside, cells, self.keeps_layouts = (
            {x._cell for x in externals},
            dict[Cell, Memory](),
            True,
        )
        for slot, cell in [(slot, x._cell) for slot, x in values.items()]:
            if cell in cells:
                cells[cell].slots.append(slot)
            elif cell not in outside and not _is_given(op := tape.op_of(cell.array)):
                op, axes = in_memory_order(op, cell.array)
                cells[cell] = Memory([slot], results.setdefault(op, len(results)), axes)
                self.keeps_layouts &= bool(axes) or cell.array.flags.c_contiguous
        self.cells = list(cells.values())
        self.graph = Graph(ops, list(results), [], {}, [])

    def fits(self, alive: Collection[int], numbers: list[float]) -> bool:
        return self.slots.issuperset(alive) and self.numbers.fit(numbers)

    def run(
        self, program: Any, arrays: list[Array], numbers: list[float], alive: Collection[int]
    ) -> tuple[list[Array], dict[int, Array]]:
        """The values asked for; and each memory that is alive, by a slot that looks into it.

        Without a program, NumPy computes them.
        """
        finish_running()
        inputs, pinned = [*arrays, np.array(numbers, float)], {}
        results = self._evaluated(inputs) if program is None else program.run(inputs)[0]
        for slots, result, axes in self.cells:
            for slot in slots:
                if slot in alive:
                    pinned[slot] = results[result].transpose(axes) if axes else results[result]
                    break
        return [results[i] for i in self.answers], pinned

    def _evaluated(self, inputs: list[Array]) -> list[Array]:
        known = dict(zip(self.graph.inputs, inputs, strict=True))
        return [np.array(x, order="C") for x in evaluate(self.graph.results, known)]


def _is_given(op: Op) -> bool:
    """Whether no rounding can change it, as after an earlier glimpse."""
    source = op.args[0] if op.name == "copy" else op
    return source.name in ("input", "constant")
