"""A program that stops at a failed check leaves its work to NumPy.

The check is of a bad index, or of a value that a kernel would get wrong. `arrays` are those of the
call, and `passed` is how many of its stages were done.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.dtypes import Array
from ...core.modes import state
from ...core.tape import evaluate
from ..plan.memory import FIRST_INPUT, KEPT

if TYPE_CHECKING:
    from .program import Program


class CheckFailed(Exception):
    """The eager call would raise. No input has been written to."""


def redo(program: Program, arrays: list[Array], passed: int) -> None:
    graph, ran = program.graph, state.ran
    known = dict(zip(graph.inputs, arrays[FIRST_INPUT:], strict=False))
    try:
        values = [np.array(value) for value in evaluate(graph.roots, known)]
    except Exception as error:
        raise CheckFailed from error
    state.ran = ran  # which decides what is deferred, whenever the failure was noticed
    written = enumerate([known[op] for op in graph.writes], len(graph.results + graph.kept))
    for i, target in [*_unfinished(program, arrays, passed).items(), *written]:
        target[...] = values[i]


def spoil(program: Program, arrays: list[Array], passed: int) -> None:
    """Results that have been handed out, and cannot be computed, must not pass for values."""
    for target in _unfinished(program, arrays, passed).values():
        target[...] = np.nan if target.dtype.kind == "f" else 0


def _unfinished(program: Program, arrays: list[Array], passed: int) -> dict[int, Array]:
    """By their positions among the roots. Earlier stages' results may have been read."""
    results, ready = arrays[FIRST_INPUT + len(program.graph.inputs) :], program.image.ready
    kept = [program.kept[op].view(arrays[KEPT]) for op in program.graph.kept]
    unready = {i: result for i, result in enumerate(results) if ready[i] > passed}
    return unready | dict(enumerate(kept, len(results)))
