"""Machine code for a recurrent layer's loop alone, where the step round it has none.

That step may never repeat, or have an operation that cannot be padded, and the loop is then most of
NumPy's time. Its kernel goes to no rows but those that `counts` names. So one program serves for
any number of rows, and is given the arrays as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitives.recurrence import recur
from ...core.tape import Op, input_like
from ..cost import compile_cost
from ..graph import Graph
from ..interrupts import Undisturbed, lock
from ..ledger import ledger
from .economy import PRIMITIVE, Warmth, eager_seconds

if TYPE_CHECKING:
    from ..runtime.program import Program
    from .paths import Paths

STEP = 6 * PRIMITIVE  # seconds that NumPy takes for a step, beyond its arithmetic
STEPS = 512  # that a program has room for, at least
MOST = 256  # kinds of loop that are remembered


class _Loop(Warmth):
    """The calls that one program can serve. Its graph has a row for each step of each sequence."""

    program: Program | None = None

    def __init__(self, arrays: list[Any], params: dict[str, Any], kinds: set[object]) -> None:
        args: list[Any] = [x if x is None else input_like(x) for x in arrays]
        x, _, _, first, counts, saved = args
        for each in filter(None, (x, saved)):
            _, planes, size = each.shape
            each.shape = first.shape[0] * counts.size, planes, size
            each.params = {"strides": (planes * size, size, 1)}  # a single row may have any
        shape = x.shape[0], params["kept"], x.shape[2]
        results = Op("recur", tuple(args), params, shape, x.dtype, params["cell"])
        self.graph = Graph([*filter(None, args)], [results], [], {}, [])
        super().__init__(compile_cost(self.graph, kinds))


class Lone:
    def __init__(self, paths: Paths) -> None:
        self.paths, self.loops = paths, dict[Any, _Loop]()

    def run(self, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
        """What `recur` gives for packed rows, if there is a program for it or one now pays."""
        x, weight, bias, first, counts, saved = args
        x, bias, saved = map(_dense, (x, bias, saved))
        weight = weight if weight.flags.forc else weight.copy()
        arrays = [x, weight, bias, _lengthened(first, 1), _lengthened(counts, STEPS), saved]
        sizes = x.shape[1:], weight.strides, bias is None, len(arrays[3]), len(arrays[4])
        if (key := (x.dtype, *sizes, *params.values())) not in self.loops:
            self.loops = self.loops if len(self.loops) < MOST else {}
            self.loops[key] = _Loop(arrays, params, self.paths.economy.kinds)
        loop, out = self.loops[key], np.empty((len(x), params["kept"], x.shape[2]), x.dtype)
        if loop.program is None:
            self._warm(loop, eager_seconds(recur, args, out) + STEP * len(counts))
        if loop.program is None:
            return None
        loop.program.run([y for y in arrays if y is not None], results=[out])
        ledger.native += 1
        return out

    def _warm(self, loop: _Loop, seconds: float) -> None:
        loop.visits += 1
        loop.add(seconds, self.paths.economy)
        self.paths.economy.interpreted += seconds
        if self.paths.pays(loop):
            with lock, Undisturbed():  # or a signal handler's error would pass for the compiler's
                try:
                    from .drafts import program_for

                    loop.program = program_for(loop.graph, loop.cost, self.paths, False)
                except Exception as error:  # NumPy can still do the work
                    self.paths.fail(loop, error)


def _dense(x: Array | None) -> Any:
    return x if x is None else np.ascontiguousarray(x)


def _lengthened(x: Array, least: int) -> Array:
    """With zeros, to a power of two."""
    longer = np.zeros((max(least, 1 << (len(x) - 1).bit_length()), *x.shape[1:]), x.dtype)
    longer[: len(x)] = x
    return longer
