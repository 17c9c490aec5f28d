"""Errors that depend on values have to be raised at their lines, so they cannot be deferred.

A bad label or index shows in the integer tensors that a call is given. Those few steps of the call
are run before it is written down, and all the rest can then wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitive import PRIMITIVES, Primitive
from ...core.primitives.index import check_index, outside
from ...core.tape import Op, Tape, ordered
from ...core.tensor import Tensor


class IndexTape(Tape):
    """Records what a call computes from its integer operands alone."""

    def __init__(self, operands: list[Tensor]) -> None:
        super().__init__()
        self.inputs = {
            self.new_input(x._read()): i for i, x in enumerate(operands) if x._dtype.kind in "iu"
        }
        arrays = [id(x._read()) for x in operands if x._dtype.kind in "iu"]
        self.is_clear = len(set(arrays)) == len(arrays)  # which operand an array is

    def takes(self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> bool:
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        if op.may_raise and op is not check_index:
            return False
        if not (self.is_clear and arrays and out.dtype.kind != "f" and all(map(self.find, arrays))):
            return False
        self.record(op, args, params, out)
        return True


class Checks:
    """Called with the operands of a call, says whether it would get by without an error."""

    def __init__(self, tape: IndexTape) -> None:
        ops = ordered(tape.checks)
        self.inputs = [(op, tape.inputs[op]) for op in ops if op in tape.inputs]
        self.steps = [(op, PRIMITIVES[op.name].forward) for op in ops if op not in tape.inputs]

    def __call__(self, operands: list[Tensor]) -> bool:
        """Reading a lazy operand flushes its segment."""
        values = {op: operands[position]._read() for op, position in self.inputs}
        for op, forward in self.steps:
            args = [values[arg] if type(arg) is Op else arg for arg in op.args]
            if op.name != "check_index":
                values[op] = np.asarray(forward(*args, **op.params))
            elif np.count_nonzero(outside(args[0], op.params["low"], op.params["high"])):
                return False
            else:
                values[op] = args[0]
        return True
