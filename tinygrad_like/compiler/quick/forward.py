"""`apply` and `take_view` of `core/tensor.py`, with `Primitive.run` inside them."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.modes import quiet
from ...core.node import Node, next_sequence_number
from ...core.primitive import DETOURS, Kind, Primitive, Variadic
from ...core.primitives.elementwise import cast
from ...core.primitives.index import take
from ...core.primitives.layers import linear
from ...core.storage import PRUNED_EVERY, Cell, View
from ...core.tensor import Origin, Tensor, note_layout
from ..paths.signatures import TENSORS
from ..runtime.steps import Register, Steps
from .writer import Writer, none

OPERANDS, PARAMS = Steps.arguments[:2]
FEW = 3  # operands, up to which there are steps for each choice of those that have a history
_PLAIN = float, int, bool, type(None)
_FLOATS = tuple([type(np.dtype(x)) for x in ("float32", "float64")])
_DTYPES = _FLOATS + tuple([type(np.dtype(x)) for x in ("int64", "bool", "int32", "uint8")])


class _Result(NamedTuple):
    array: Register
    shape: Register
    dtype: Register


class _Forward(Writer):
    def __init__(self, op: Primitive, count: int) -> None:
        super().__init__(op, count)
        self.require_identical(self.mode("watchers"), ())
        if op is cast:  # which may be to a half
            self.require_size(DETOURS, 0)
        self.grad_enabled = self.mode("grad_enabled")
        self.require_type(self.grad_enabled, bool)

    def cell_of(self, x: Register) -> Register:
        """A lazy tensor has none, and one with a write pending is of another class."""
        self.require_type(cell := self.field(x, Tensor, "_cell"), Cell)
        return cell

    def array_of(self, cell: Register, view: Register) -> Register:
        [array] = self.choose(
            view,
            None,
            lambda: [self.field(cell, Cell, "array")],
            lambda: [self.field(view, View, "array")],
        )
        self.require_no_detour(array)
        return array

    def require_no_detour(self, array: Register) -> None:
        self.require_type(array, np.ndarray)
        self.require_type_among(self.dtype_of(array), _DTYPES)

    def history_of(self, x: Register) -> Register:
        """If it is up to date."""
        with self.unless_identical(origin := self.field(x, Tensor, "_origin"), None):
            base = self.field(origin, Origin, "base")
            self.require_field(base, Tensor, "_node", self.field(origin, Origin, "base_node"))
            self.require_field(base, Tensor, "_view", self.field(origin, Origin, "base_view"))
        return self.field(x, Tensor, "_node")

    def forward(self, args: Sequence[Any]) -> _Result:
        forward = self.attribute(self.op, "forward")
        if self.op.kind is Kind.VIEW:  # of which NumPy never warns
            given = self.call_with(forward, args, PARAMS)
        else:
            call = [self.call(quiet), forward, *args]
            given = self.call_with(contextvars.Context.run, call, PARAMS)
        [array] = self.choose_by_type(
            given, (np.ndarray,), lambda: [given], lambda: [self.call(np.asarray, given)]
        )
        return _Result(array, self.attribute(array, "shape"), self.dtype_of(array))

    def node(self, args: Sequence[Any], parents: Sequence[Any], out: _Result) -> Register:
        def by_python() -> Sequence[Any]:
            lists = self.list_of(args), self.list_of(parents)
            return [self.call(self.op.record, *lists, PARAMS, out.array)]

        def by_choice(*tracked: bool) -> Sequence[Any]:
            if type(self.op) is Variadic or self.count > FEW:
                return self.choose(self.call(any, self.tuple_of(parents)), True, by_python, none)
            if len(tracked) < self.count:
                ways = [functools.partial(by_choice, *tracked, each) for each in (False, True)]
                return self.choose(parents[len(tracked)], None, *ways)
            if (plan := self.op.plan(tracked)) is None:
                return [None]
            record = functools.partial(self.record, *plan, args, parents, out)
            return self.choose_by_type(out.dtype, _FLOATS, record, by_python)

        return self.choose(self.grad_enabled, True, by_choice, none)[0]

    def record(
        self, reads_out: bool, unread: list[int], args: Any, parents: Any, out: _Result
    ) -> Sequence[Any]:
        kept = [parents[i] if i in unread else arg for i, arg in enumerate(args)]
        fields = {"args": self.tuple_of(kept), "parents": self.tuple_of(parents), "params": PARAMS}
        fields |= {"out": out.array if reads_out else self.if_small(out.array)}
        fields |= {"seq": self.call(next_sequence_number), "call": self.mode("call")}
        blanks = dict.fromkeys(["owner", "hooks", "note"])
        return [self.new(Node, op=self.op, shape=out.shape, dtype=out.dtype, **fields, **blanks)]


class Apply(_Forward):
    """A function of the operands and the parameters."""

    def write(self) -> Register:
        operands = map(self.operand, self.tuple_items(OPERANDS, self.count))
        args, parents, shared = zip(*operands, strict=True)
        for each in shared:
            with self.unless_identical(each, False):
                self.require_nothing_kept(parents)
        self.count_operation()
        out = self.forward(args)
        cell, node = self.cell(out.array), self.node(args, parents, out)
        result = self.tensor(out.shape, out.dtype, cell, None, node, None)
        is_plain = self.attribute(self.attribute(out.array, "flags"), "c_contiguous")
        with self.unless_identical(is_plain, True):
            self.call(note_layout, result, OPERANDS)
        return result

    def operand(self, x: Register) -> Sequence[Any]:
        """Its array, its history, and whether it shares the user's memory."""

        def of_tensor() -> Sequence[Any]:
            cell = self.cell_of(x)
            with self.unless_identical(view := self.field(x, Tensor, "_view"), None):
                self.require_field(cell, Cell, "piecemeal", False)
            return self.array_of(cell, view), self.history_of(x), self.field(cell, Cell, "shared")

        def of_other() -> Sequence[Any]:
            with self.unless_of_type(x, _PLAIN):
                self.require_no_detour(x)
            return x, None, False

        return self.choose_by_type(x, TENSORS, of_tensor, of_other)

    def require_nothing_kept(self, parents: Sequence[Any]) -> None:
        """Neither in a graph nor in the result, which is in new memory if NumPy has computed it."""
        if not (isinstance(self.op.forward, np.ufunc) or self.op in (cast, take, linear)):
            self.give(NotImplemented)
        with self.unless_identical(self.grad_enabled, False):
            for parent in parents:
                self.require_identical(parent, None)


class TakeView(_Forward):
    """A function of the tensor and the parameters."""

    def write(self) -> Register:
        self.require_type_among(x := OPERANDS, TENSORS)
        cell, parent = self.cell_of(x), self.field(x, Tensor, "_view")
        array, history = self.array_of(cell, parent), self.history_of(x)
        origin = self.origin(x, parent, history)
        with self.unless_identical(history, None):
            self.count_operation()
        out = self.forward([array])
        view = self.new(View, parent=parent, op=self.op, params=PARAMS, **out._asdict())
        self.remember(cell, view)
        node = self.node([array], [history], out)
        return self.tensor(out.shape, out.dtype, cell, view, node, origin)

    def origin(self, x: Register, view: Register, node: Register) -> Register:
        def first() -> Sequence[Any]:
            fields = {"base": x, "base_view": view, "base_node": node}
            return [self.new(Origin, **fields, recorded=self.grad_enabled, detours=())]

        def shared() -> Sequence[Any]:
            with self.unless_identical(self.grad_enabled, True):
                self.require_field(origin, Origin, "recorded", False)
            return [origin]

        origin = self.field(x, Tensor, "_origin")
        return self.choose(origin, None, first, shared)[0]

    def remember(self, cell: Register, view: Register) -> None:
        def until_pruning() -> Sequence[Any]:
            return [self.make("PyNumber_Remainder", self.call(len, views), PRUNED_EVERY)]

        def append() -> Sequence[Any]:
            self.do("PyList_Append", views, self.make("PyWeakref_NewRef", view))
            return [None]

        views = self.field(cell, Cell, "views")
        [left] = self.choose(views, None, lambda: [0], until_pruning)
        self.choose(left, 0, lambda: [self.call(Cell.remember, cell, view)], append)
