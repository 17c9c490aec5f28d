"""Elementwise primitives as formulas."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...core.dtypes import Shape
from ...core.primitive import PRIMITIVES, Kind, Primitive
from ...core.primitives.noise import MULTIPLIERS, WEYL
from ...core.tape import Op
from ..codegen.operations import has_code
from .expressions import BOOL, INT32, INT64, DType, Lazy, cast, from_array, number, operation
from .statements import Statements, filled

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
_SPECIAL = COMPARISONS | {"where", "cast", "copy", "floor", "ceil", "round", "pow"}


def is_elementwise(op: Op) -> bool:
    """Whether machine code can compute this as a formula."""
    if op.name == "pow" and op.dtype.kind != "f":
        return type(op.args[1]) is int and 0 <= op.args[1] <= 8
    return _has_formula(PRIMITIVES.get(op.name), op.dtype)


@functools.cache
def _has_formula(primitive: Primitive | None, dtype: DType) -> bool:
    if primitive is None or primitive.kind is not Kind.ELEMENTWISE:
        return False
    return has_code(primitive.name, dtype)


def elementwise(out: Statements, op: Op, args: list[Any]) -> Lazy:
    """`args` are those of `op`, with a Lazy of the shape of `op` for each array."""
    if op.name not in _SPECIAL:
        exprs = [cast(x.expr, op.dtype) if type(x) is Lazy else number(x, op.dtype) for x in args]
        return Lazy(op.shape, operation(op.name, op.dtype, exprs, out.label))
    dtype = _compared_as(args) if op.name in COMPARISONS else op.dtype
    dtypes = [BOOL, dtype, dtype] if op.name == "where" else [dtype] * len(args)
    x, *others = [_as(arg, op.shape, each) for arg, each in zip(args, dtypes, strict=True)]
    match op.name:
        case "cast" | "copy":
            return x
        case "floor" | "ceil" | "round" if dtype.kind != "f":
            return x
        case "pow" if others[0].expr.name == "number":
            return _power(out, x, others[0].expr.number)
    return out.apply(op.name, x, *others)


def _as(arg: Any, shape: Shape, dtype: DType) -> Lazy:
    if not isinstance(arg, Lazy):
        return filled(shape, arg, dtype)
    return arg if arg.dtype is dtype else Lazy(shape, cast(arg.expr, dtype))


def _compared_as(args: list[Any]) -> DType:
    dtype = np.result_type(*[arg.dtype if isinstance(arg, Lazy) else arg for arg in args])
    has_number = not all(isinstance(arg, Lazy) for arg in args)
    return INT64 if dtype.kind in "iu" and has_number else dtype  # it may not fit a narrower type


def _power(out: Statements, x: Lazy, exponent: float) -> Lazy:
    """Small whole and half powers are products, with a square root for the half."""
    if exponent == 0:
        return filled(x.shape, 1, x.dtype)
    if not (abs(exponent) <= 8 and 2 * exponent == int(2 * exponent)):
        return out.apply("pow", x, exponent)
    whole, half = divmod(int(2 * abs(exponent)), 2)
    if half and exponent != 0.5:  # unlike a root, a power drops the sign of -0 and of -∞
        x = out.apply("where", out.apply("eq", x, -np.inf), np.inf, out.apply("add", x, 0))
    factors = [x] * whole + [out.apply("sqrt", x)] * half
    product = functools.reduce(functools.partial(out.apply, "mul"), factors)
    return product if exponent > 0 else out.apply("div", 1, product)


def positions(shape: Shape, axis: int, dtype: DType = INT64, step: int = 1) -> Lazy:
    """step·i at position i along one axis."""
    line = from_array((np.arange(shape[axis]) * step).astype(dtype))
    return line.view(shape, [(0, 1) if each == axis else None for each in range(len(shape))])


def noise(out: Statements, key: Lazy, shape: Shape) -> Lazy:
    """The hash of `core/primitives/noise.py`, bit for bit."""

    def mixed(bits: Lazy, distance: int) -> Lazy:
        return out.apply("xor", bits, out.apply("shift", bits, distance))

    bits, step = filled(shape, 0, INT32), WEYL
    for axis in reversed(range(len(shape))):
        bits = out.apply("add", bits, positions(shape, axis, INT32, step))
        step = step * shape[axis] % 2**32
    for word, multiplier in enumerate(MULTIPLIERS):
        bits = out.apply("add", bits, key.slice((word, ...)).broadcast(shape))
        bits = out.apply("mul", mixed(bits, 16), multiplier)
    digits = out.apply("shift", mixed(bits, 15), 8)
    return out.apply("mul", _as(digits, shape, np.dtype(np.float32)), 2.0**-24)


def first_extreme(out: Statements, combine: str, x: Lazy, axis: int) -> Lazy:
    """argmax or argmin: the lowest position that holds the extreme, or a NaN."""
    x = out.stored(x)
    extreme = out.stored(out.reduce(combine, x, (axis,))).broadcast(x.shape)
    wins = out.apply("or", out.apply("eq", x, extreme), out.apply("ne", x, x))
    candidates = out.apply("where", wins, positions(x.shape, axis), x.shape[axis])
    return out.reduce("minimum", candidates, (axis,))
