"""One way through a step: the guards that select it, and how to repeat it."""

from __future__ import annotations

import functools
from sys import getrefcount
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ..capture.tensors import Capture
from ..graph import Graph, Op
from ..guards.tensors import TensorChecks
from ..runtime.blocks import Blocks
from ..runtime.program import CheckFailed, Program
from .history import History
from .kept import Kept, LazyGradient
from .outputs import Outputs
from .returned import builder, tensors_in


class Entry:
    """`guards(args, kwargs)` gives the arguments of `replay`, or the position of a failed check."""

    def __init__(self, checks: TensorChecks, replay: Replay | None) -> None:
        self.guards = checks.function()
        self.subjects = [check.subject for check in checks.checks]
        self.replay = replay  # None for a way that has to run eagerly


def _count_in_cell_and_list() -> int:
    arrays = [np.empty(0)] * 2
    array = arrays[0]
    return getrefcount(array)


_UNSHARED = _count_in_cell_and_list()


class Replay:
    """Made from a finished capture. It gets its machine code when it is first called."""

    def __init__(self, capture: Capture, checks: TensorChecks, result: Any, arenas: Blocks) -> None:
        externals = checks.externals
        self.arenas, self.hosts = arenas, [(x.function, x.op is not None) for x in capture.hosts]
        self.checkpoints = [x.checkpoint for x in capture.hosts if x.checkpoint and capture.checks]
        inputs = [*checks.inputs, *[host.op for host in capture.hosts if host.op is not None]]
        places = {external: i for i, external in enumerate(externals)}
        self.written = [
            (i, places[x]) for i, x in enumerate(checks.inputs.values()) if x.memory.written
        ]
        writes = {
            op: capture.op_of(x.memory.cell.array)
            for op, x in checks.inputs.items()
            if x.memory.written
        }

        moved = [
            x
            for x in externals
            if x.tensor._cell is not x.memory.cell or x.tensor._view is not x.view
        ]
        gradients = {x: x.tensor._grad for x in externals if x.grad_is_replaced}
        stand_ins = {x: x.tensor.detach() for x in moved}
        exposed = [*tensors_in(result, capture.guards), *stand_ins.values()]
        outputs = Outputs(
            capture, externals, exposed + [g for g in gradients.values() if g is not None]
        )
        self.build = builder(result, capture.guards, outputs.position)
        self.moves = [(places[x], outputs.position(tensor)) for x, tensor in stand_ins.items()]
        self.switches = [
            (places[x], x.node is None)
            for x in externals
            if x.tensor.requires_grad != (x.node is not None)
        ]
        self.lazy: list[tuple[int, LazyGradient]] = []
        self.gradients: list[tuple[int, int | None]] = []
        for external, gradient in gradients.items():
            if gradient is not None and outputs.is_alone(gradient) and not gradient.requires_grad:
                self.lazy.append((places[external], LazyGradient(capture.op_of(gradient._read()))))
            else:
                self.gradients.append(
                    (places[external], None if gradient is None else outputs.position(gradient))
                )
        self.recipes = outputs.recipes

        kept = [op for _, gradient in self.lazy for op in gradient.needs]
        self.history = (
            History(capture, outputs.live, outputs.outside, arenas) if outputs.live else None
        )
        # A history can hold on to an input, as an eager graph would, unless that is written to.
        lasting = {
            op for op, x in checks.inputs.items() if not (x.memory.written or x.memory.cell.shared)
        }
        self.saved: list[int | Op] = []
        for op in self.history.needs if self.history else ():
            self.saved.append(inputs.index(op) if op in lasting else op)
        kept += [op for op in self.saved if isinstance(op, Op)]
        self.graph = Graph(
            inputs, outputs.results, list(dict.fromkeys(kept)), writes, capture.checks
        )

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.graph, self.arenas)

    def programs(self) -> list[Program]:
        """With those of the backward passes that eager code has asked for."""
        later = self.history.programs.values() if self.history else ()
        return [self.program, *[program for program, _ in later if isinstance(program, Program)]]

    def __call__(self, arrays: list[Any], tensors: list[Any]) -> Any:
        """Raises CheckFailed, with nothing changed, if the eager call would raise."""
        program = self.program
        for slot, position in self.written:
            array, cell = arrays[slot], tensors[position]._cell
            if (
                getrefcount(array) != _UNSHARED
                or cell.views
                or array.base is not None
                or not array.flags.writeable
            ):
                array = arrays[slot] = None
                arrays[slot] = cell.writable()
        undos = [checkpoint() for checkpoint in self.checkpoints]
        for function, gives_array in self.hosts:
            array = function()
            if gives_array:
                arrays.append(array)
        try:
            results, block = program.run(arrays)
        except CheckFailed:
            for undo in undos:
                undo()
            raise
        return self.finish(arrays, tensors, results, Kept(program.kept, block))

    def finish(self, arrays: list[Array], made: list[Any], results: list[Array], kept: Kept) -> Any:
        for position, wanted in self.switches:
            made[position].requires_grad = wanted
        live = []
        if self.history is not None:
            held = [arrays[x] if isinstance(x, int) else x for x in self.saved]
            parents = [made[position]._history() for position in self.history.sources]
            live = self.history.nodes(parents, functools.partial(_saved, held, kept))
        for recipe in self.recipes:
            made.append(recipe(made, results, live))
        for position, source in self.moves:
            made[position].data = made[source]
        for position, gradient in self.lazy:
            made[position]._grad = gradient, kept
        for position, given in self.gradients:
            made[position]._grad = None if given is None else made[given]
        return self.build(made)


def _saved(held: list[Array | Op], kept: Kept) -> list[Array]:
    return [kept.read(each) if isinstance(each, Op) else each for each in held]
