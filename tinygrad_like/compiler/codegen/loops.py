"""The code of a `Loop`: nested loops, with vectors along the innermost axis.

    y[i] += x[i, j]·w[j] / s[i]      for i:
                                         divisor = s[i]; total = 0
                           ->            for j in steps of 16:
                                             total += x[i, j:j+16]·w[j:j+16] / divisor
                                         (the same for the elements left over)
                                         y[i] = the sum of the lanes of total

Each part of a formula is computed in the outermost loop that it can be. A vector is usually several
registers wide, which gives the core independent work to overlap.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..plan.expressions import Access, Expr, nodes
from ..plan.kernels import Assign, Loop
from .builder import BOOL, Int, Variable, Vector, power_of_two
from .functions import any_lane
from .memory import KernelCode
from .operations import OPERATIONS, across_lanes, cast, identity, operate


def write_loop(code: KernelCode, loop: Loop) -> None:
    _LoopWriter(code, loop).write()


@dataclass
class _Reduction:
    """A total is held in a register inside axis `level`, or if that is None, in its target."""

    assign: Assign
    combine: str
    level: int | None
    revisited: bool  # whether the target is reached more than once, and so must be set first
    total: Variable | None = None


class _LoopWriter:
    def __init__(self, code: KernelCode, loop: Loop) -> None:
        self.code, self.loop, self.inner = code, loop, len(loop.shape) - 1
        self.nodes = nodes(loop.formulas)
        self.levels: dict[Expr, int] = {}  # the innermost axis on which each depends
        for expr in self.nodes:
            self.levels[expr] = self.level(expr)
        self.width = self.choose_width()
        self.reductions = [self.reduction(assign) for assign in loop.assigns if assign.reduces]
        self.values: dict[Expr, Vector] = {}  # of one lane, for those outside the innermost loop

    def level(self, expr: Expr) -> int:
        access = expr.access
        if access is None:
            return max((self.levels[arg] for arg in expr.args), default=-1)
        moving = max((axis for axis, stride in enumerate(access.strides) if stride), default=-1)
        return moving if access.lookup is None else max(moving, self.levels[access.lookup])

    def choose_width(self) -> int:
        loop = self.loop
        if any(x.lookup is not None and x.strides[-1] == 0 for x in loop.writes):
            return 1  # two lanes might write to one place
        varying = [expr for expr in self.nodes if self.levels[expr] == self.inner]
        dtypes = [expr.dtype for expr in varying] + [x.value.dtype for x in loop.assigns]
        floats = [dtype for dtype in dtypes if dtype.kind == "f"]
        lanes = min(self.code.machine.lanes(dtype) for dtype in floats or dtypes)
        accesses = [expr.access for expr in varying if expr.access] + loop.writes
        if any(x.strides[-1] not in (0, 1) or self.is_scattered(x) for x in accesses):
            registers = 1
        else:
            registers = 4 if loop.cost <= 8 else 2
        return min(lanes * registers, power_of_two(loop.shape[-1]))

    def is_scattered(self, access: Access) -> bool:
        return access.lookup is not None and self.levels[access.lookup] == self.inner

    def reduction(self, assign: Assign) -> _Reduction:
        strides, shape = assign.target.strides, self.loop.shape
        assert assign.combine is not None
        if strides[-1] and shape[-1] > self.width:
            return _Reduction(assign, assign.combine, None, revisited=True)
        level = self.inner
        while level and not strides[level - 1]:
            level -= 1
        return _Reduction(assign, assign.combine, level, revisited=not all(strides[:level]))

    def write(self) -> None:
        for reduction in self.reductions:
            if reduction.revisited:
                self.clear(reduction)
        self.nest([])

    def nest(self, indices: list[Int]) -> None:
        """Everything inside the axes that `indices` stand for."""
        axis = len(indices)
        for expr in self.nodes:
            if self.levels[expr] == axis - 1 and expr.name != "number":
                self.values[expr] = self.compute(expr, indices, 1, self.values)
        held = [reduction for reduction in self.reductions if reduction.level == axis]
        for reduction in held:
            self.start(reduction)
        if axis < self.inner:
            with self.code.loop(0, self.loop.shape[axis]) as index:
                self.nest([*indices, index])
        else:
            for start, lanes in self.code.chunks(self.loop.shape[-1], self.width):
                self.body([*indices, start], lanes)
        for reduction in held:
            self.finish(reduction, indices)

    def body(self, indices: list[Int], lanes: int) -> None:
        values = dict(self.values)
        for expr in self.nodes:
            if self.levels[expr] == self.inner:
                values[expr] = self.compute(expr, indices, lanes, values)
        for assign in self.loop.assigns:
            if not assign.reduces:
                self.put(assign, self.vector(assign.value, lanes, values), indices, lanes, values)
        for reduction in self.reductions:
            self.add(reduction, self.vector(reduction.assign.value, lanes, values), indices, lanes)

    def vector(self, expr: Expr, lanes: int, values: dict[Expr, Vector]) -> Vector:
        width = power_of_two(lanes)
        if expr.name == "number":
            return self.code.constant(expr.number, expr.dtype, width)
        return values[expr] if values[expr].width == width else values[expr].splat(width)

    def compute(
        self, expr: Expr, indices: list[Int], lanes: int, values: dict[Expr, Vector]
    ) -> Vector:
        code, access = self.code, expr.access
        if access is None:
            args = [self.vector(arg, lanes, values) for arg in expr.args]
            return operate(expr.name, expr.dtype, *args)
        if access.lookup is None or not self.is_scattered(access):
            pointer = self.address(access, indices, values)
            return code.load(pointer, expr.dtype, lanes, access.strides[-1])
        start, offsets = code.address(access, indices), values[access.lookup]
        places = [code.linear(offsets.lane(i), [(i, access.strides[-1])]) for i in range(lanes)]
        return code.gather([code.at(start, expr.dtype, place) for place in places], expr.dtype)

    def address(self, access: Access, indices: list[Int], values: dict[Expr, Vector]) -> str:
        """Of the first lane."""
        pointer = self.code.address(access, indices)
        if access.lookup is None:
            return pointer
        offset = self.vector(access.lookup, 1, values).lane(0)
        return self.code.at(pointer, access.buffer.dtype, offset)

    def put(
        self,
        assign: Assign,
        value: Vector,
        indices: list[Int],
        lanes: int,
        values: dict[Expr, Vector],
    ) -> None:
        code, stride = self.code, assign.target.strides[-1]
        pointer = self.address(assign.target, indices, values)
        if assign.combine == "check":
            with code.when(any_lane(value.resized(value.width, lanes))):
                code.store(pointer, code.constant(1, BOOL, 1), 1)
        elif assign.combine is None:
            code.store(pointer, value, lanes, stride)
        else:
            self.combine_into(pointer, assign.combine, value, lanes, stride)

    def combine_into(
        self, pointer: str, combine: str, value: Vector, lanes: int, stride: int
    ) -> None:
        old = self.code.load(pointer, value.dtype, lanes, stride)
        self.code.store(pointer, OPERATIONS[combine](old, value), lanes, stride)

    # Reductions

    def clear(self, reduction: _Reduction) -> None:
        code, target = self.code, reduction.assign.target
        dtype, pairs = target.buffer.dtype, zip(self.loop.shape, target.strides, strict=True)
        *outer, last = (size if stride else 1 for size, stride in pairs)
        with code.loops(outer) as indices:
            for start, lanes in code.chunks(last, self.width):
                first = code.constant(
                    identity(reduction.combine, dtype), dtype, power_of_two(lanes)
                )
                code.store(
                    code.address(target, [*indices, start]), first, lanes, target.strides[-1]
                )

    def start(self, reduction: _Reduction) -> None:
        dtype = reduction.assign.target.buffer.dtype
        first = self.code.constant(identity(reduction.combine, dtype), dtype, self.width)
        reduction.total = self.code.variable(first)

    def add(self, reduction: _Reduction, value: Vector, indices: list[Int], lanes: int) -> None:
        target, combine, total = reduction.assign.target, reduction.combine, reduction.total
        value = cast(value, target.buffer.dtype)
        if total is None:
            pointer = self.code.address(target, indices)
            self.combine_into(pointer, combine, value, lanes, target.strides[-1])
        else:
            value = value.resized(self.width, lanes, identity(combine, value.dtype))
            total.set(OPERATIONS[combine](total.get(), value))

    def finish(self, reduction: _Reduction, indices: list[Int]) -> None:
        assert reduction.total is not None
        target, total = reduction.assign.target, reduction.total.get()
        stride, lanes = target.strides[-1], self.loop.shape[-1]
        if not stride:
            total, lanes = across_lanes(reduction.combine, total), 1
        pointer = self.code.address(target, indices)
        if reduction.revisited:
            self.combine_into(pointer, reduction.combine, total, lanes, stride)
        else:
            self.code.store(pointer, total, lanes, stride)
