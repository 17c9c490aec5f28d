"""Values that a program leaves in one block of memory, to become arrays only if they are needed.

Most gradients are never looked at, so `.grad` is made when it is read. If a gradient is the
product of two smaller arrays, those are kept instead, and the product never leaves the cache:

    w.grad = dᵀ @ x     ->     kept: d, x        on reading w.grad: NumPy computes dᵀ @ x
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.dtypes import Array
from ...core.modes import finish_running, running, state, watched_by
from ...core.tape import Op, evaluate
from ...core.tensor import Tensor, wrap
from .image import Placed


@dataclass(slots=True)
class Kept:
    """What one call has kept."""

    places: dict[Op, Placed]
    block: Array
    inputs: dict[Op, Array]  # held as an eager graph holds them, so that a write has to copy first

    def read(self, op: Op) -> Array:
        if running and any(run.kept is self.block for run in [*running]):
            finish_running()
        return self.inputs[op] if op in self.inputs else self.places[op].view(self.block)


class LazyGradient:
    """Called with a `Kept`, gives the tensor. `needs` is what has to be kept for that."""

    def __init__(self, op: Op) -> None:
        while op.name == "copy":
            op = op.args[0]
        self.op, self.needs = op, [op]
        if op.base.name == "matmul":
            operands = [arg.base for arg in op.base.args]
            if sum(each.size for each in operands) < op.size * 0.75:
                self.needs = operands

    def __call__(self, kept: Kept) -> Tensor:
        if self.needs[0] is self.op and not state.watchers:
            return wrap(np.array(kept.read(self.op), order="C"))
        with watched_by(()):  # it was there before anyone began to watch
            (array,) = evaluate([self.op], {op: kept.read(op) for op in self.needs})
            return wrap(np.array(array, order="C"))
