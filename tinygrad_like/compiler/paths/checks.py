"""Errors that depend on values have to be raised at their lines, so they cannot be deferred.

A bad label or index shows in the integer tensors that a call is given. Those few steps of the call
are run before it is written down, and all the rest can then wait. Positions that `argmax` and its
kin have yet to give need not be there for that, as their range is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.primitive import PRIMITIVES, Primitive
from ...core.primitives.elementwise import copy
from ...core.primitives.index import check_index, outside
from ...core.primitives.reduce import argmax, argmin
from ...core.primitives.scan import argsort, argtop
from ...core.primitives.shape import reshape, slice_
from ...core.tape import Op, Tape, ordered
from ...core.tensor import Tensor
from ..stretching.lines import Sizes, at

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


class Bounds:
    """Notes which arrays of a call hold positions along an axis, and the size of that."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Array, int]] = {}  # the array, so that its id stays its own

    def note(self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> None:
        if op in (argmax, argmin, argsort, argtop):
            self.known[id(out)] = out, args[0].shape[params["axis"]]
        elif op in (copy, reshape, slice_) and (bound := self.of(args[0])) is not None:
            self.known[id(out)] = out, bound

    def of(self, array: Array) -> int | None:
        return self.known[id(array)][1] if id(array) in self.known else None

    def rule_out(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> bool:
        """Whether this is a check that such positions cannot fail."""
        bound = self.of(args[0]) if op is check_index else None
        return bound is not None and params["low"] <= 0 and bound <= params["high"]


class Range(NamedTuple):
    """The elements of one operand are to be in [low, high), or else `ignored`."""

    position: int
    low: int
    high: int
    ignored: int | None


@dataclass(frozen=True)
class Earlier:
    """Among a step's arguments: the result of another."""

    position: int


class Step(NamedTuple):
    name: str  # of a primitive, or "input" for the operand whose position is the one argument
    args: list[Any]
    params: dict[str, Any]


class Checks:
    """Says whether a call would get by without an error. Reading a lazy operand flushes."""

    def __init__(self, tape: IndexTape) -> None:
        ops = ordered(tape.checks)
        ranges = [_range(check, tape.inputs) for check in tape.checks]
        self.are_ranges = None not in ranges  # which say the same as the steps, more quickly
        self.tests: Any = ranges if self.are_ranges else _steps(ops, tape.inputs)

    def __call__(self, operands: list[Tensor], sizes: Sizes | None = None) -> bool:
        if not self.are_ranges:
            return _take_steps(at(self.tests, sizes), operands)
        for position, low, high, ignored in at(self.tests, sizes):
            if (slot := operands[position]._slot) and slot.is_lazy and _fits(slot, high, operands):
                continue
            index = operands[position]._read()
            if index.size == 1 and low <= index.item() < high:  # a token
                continue
            index = index.astype(np.int64, copy=False)
            unsigned = index.view(_UNSIGNED)  # in which a negative index is huge
            if unsigned.item(unsigned.argmax()) >= high:
                bad = index[outside(index, low, high)]
                if bad.size and (ignored is None or np.count_nonzero(bad != ignored)):
                    return False
        return True


def _steps(ops: list[Op], inputs: dict[Op, int]) -> list[Step]:
    """Without the messages, so that a route can fit them to its sizes."""
    earlier = {op: Earlier(i) for i, op in enumerate(ops)}
    return [
        Step("input", [inputs[op]], {})
        if op in inputs
        else Step(
            op.name,
            [earlier[arg] if type(arg) is Op else arg for arg in op.args],
            {name: x for name, x in op.params.items() if name != "message"},
        )
        for op in ops
    ]


def _take_steps(steps: list[Step], operands: list[Tensor]) -> bool:
    values: list[Array] = []
    for name, given, params in steps:
        args = [values[arg.position] if type(arg) is Earlier else arg for arg in given]
        if name == "input":
            values.append(operands[args[0]]._read())
        elif name != "check_index":
            values.append(np.asarray(PRIMITIVES[name].forward(*args, **params)))
        elif np.count_nonzero(outside(args[0], params["low"], params["high"])):
            return False
        else:
            values.append(args[0])
    return True


def _fits(slot: Any, high: int, operands: list[Tensor]) -> bool:
    """Whether these are positions that will be in range, in the middle of a step."""
    if slot.bound is None or slot.bound > high:
        return False
    place, floats = slot.trie.segment.place, [x for x in operands if x._dtype.kind == "f"]
    return is_midway(place, floats) and not place.changes_integers


def is_midway(place: Any, tables: list[Tensor]) -> bool:
    """Looking a chosen token up in a table is where a turn of a loop ends, so that flushes."""
    picks_from_lazy = any(x._slot and x._slot.is_lazy for x in tables)
    return picks_from_lazy or (place.records and not any(x._node for x in tables))


def _range(check: Op, inputs: dict[Op, int]) -> Range | None:
    """For a check of all of an operand, or of `where(operand != ignored, operand, 0)`."""
    low, high, op, ignored = check.params["low"], check.params["high"], check.args[0], None
    if op.name == "where":
        test, op, other = op.args
        if not (
            type(test) is Op and test.name == "ne" and test.args[0] is op and other == 0 < high
        ):
            return None
        ignored = test.args[1]
    while op.name in ("reshape", "permute") or (op.name == "cast" and op.dtype == np.int64):
        op = op.args[0]
    if op in inputs and op.size and low <= 0 and type(ignored) is not Op:
        return Range(inputs[op], low, high, ignored)
    return None
