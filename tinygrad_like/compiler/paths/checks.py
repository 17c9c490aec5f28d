"""Errors that depend on values have to be raised at their lines, so they cannot be deferred.

A bad label or index shows in the integer tensors that a call is given. Those few steps of the call
are run before it is written down, and all the rest can then wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitive import PRIMITIVES, Kind, Primitive
from ...core.primitives.index import check_index, outside
from ...core.tape import Op, Tape, ordered
from ...core.tensor import Tensor

_UNSIGNED = np.dtype(np.uint64)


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
        self.limits = _limits(tape)

    def __call__(self, operands: list[Tensor]) -> bool:
        """Reading a lazy operand flushes its segment."""
        for position, limit in self.limits:
            index = operands[position]._read().view(_UNSIGNED)  # so that -1 is huge
            if index.item(index.argmax()) >= limit:
                break
        else:
            if self.limits:
                return True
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


def _limits(tape: IndexTape) -> list[tuple[int, int]]:
    """A quicker test that usually settles it: each of these operands lies in [0, its limit)."""
    limits: dict[int, int] = {}
    for check in tape.checks:
        low, high, stack = check.params["low"], check.params["high"], [check.args[0]]
        while stack:
            op = stack.pop()
            if type(op) is not Op:
                if not low <= op < high:
                    return []
            elif op in tape.inputs and op.dtype == np.int64 and op.size and low <= 0:
                limits[tape.inputs[op]] = min(high, limits.get(tape.inputs[op], high))
            elif op.name == "where":
                stack += op.args[1:]
            elif op.kind is Kind.VIEW:
                stack.append(op.args[0])
            else:
                return []
    return list(limits.items())
