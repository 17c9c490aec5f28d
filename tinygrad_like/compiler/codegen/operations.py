"""Elementwise operations on vectors, with NumPy's results for NaN, overflow and zero divisors.

A product and a sum are never contracted into one instruction here. So arithmetic rounds exactly as
it does eagerly, and comparisons of its results come out the same.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ...core.dtypes import HALVES
from ...core.primitive import PRIMITIVES
from ...core.primitives.elementwise import FLUSH_BELOW
from . import functions, halves, rarer
from .builder import BOOL, DType, Vector


def _extreme(relation: str, a: Vector, b: Vector) -> Vector:
    """a where `a relation b` holds, or a is a NaN, and else b. x86 has the first step built in."""
    result = b.unless(a.compare(relation, b), a)
    return result.unless(a.compare("ne", a), a) if a.is_float else result


def _absolute(x: Vector) -> Vector:
    if x.is_float:
        return abs(x)
    return x.unless(x < 0, -x) if x.dtype.kind == "i" else x


def _sign(x: Vector) -> Vector:
    return x.like(0).unless(x > 0, 1).unless(x < 0, -1) if x.dtype != BOOL else x


def _divide(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The quotient rounded down, and the remainder, which has the sign of b."""
    by_zero = b.compare("eq", 0)
    if a.is_float:
        rest = a.binary("frem", b)
        whole = ((a - rest) / b).intrinsic("roundeven").unless(by_zero, a / b)
    elif a.dtype.kind == "i":  # the processor traps on a divisor of 0, and on the lowest ÷ -1
        by_minus_one = b.compare("eq", -1)
        b = b.unless(by_zero | by_minus_one, 1)
        whole, rest = a.binary("sdiv", b).unless(by_minus_one, -a), a.binary("srem", b)
    else:
        b = b.unless(by_zero, 1)
        whole, rest = a.binary("udiv", b), a.binary("urem", b)
    opposite = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    whole, rest = whole.unless(opposite, whole - 1), rest.unless(opposite, rest + b)
    if a.is_float:  # a zero has a sign too
        return whole.intrinsic("copysign", a / b), rest.intrinsic("copysign", b)
    return whole.unless(by_zero, 0), rest


def cast(x: Vector, dtype: DType) -> Vector:
    if dtype == x.dtype:
        return x
    if x.dtype in HALVES:
        return cast(halves.widened(x), dtype)
    if dtype in HALVES:
        return halves.narrowed(cast(x, np.dtype(np.float32)), dtype)
    if dtype == BOOL:
        return x.compare("ne", 0)
    signed, widens = x.dtype.kind == "i", dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    if dtype.kind == "f" and x.is_float:
        return x.converted("fpext" if widens else "fptrunc", dtype)
    if dtype.kind == "f":
        return x.converted("sitofp" if signed else "uitofp", dtype)
    if x.is_float:
        whole = x.converted("fptosi", np.dtype(f"i{max(4, dtype.itemsize)}"))
        return cast(whole.made(f"freeze {whole}"), dtype)  # out of range gives some number
    if not widens and dtype.itemsize == x.dtype.itemsize:  # LLVM's integers have no sign
        return x.converted("bitcast", dtype)
    return x.converted(("sext" if signed else "zext") if widens else "trunc", dtype)


def _comparison(relation: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(relation, b)


OPERATIONS: dict[str, Callable[..., Vector]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": Vector.fma,  # only for formulas that eager code does not have
    "term": operator.mul,  # of a matrix product, so a sum may take it without rounding it
    "neg": operator.neg,
    "floor_divide": lambda a, b: _divide(a, b)[0],
    "remainder": lambda a, b: _divide(a, b)[1],
    "maximum": functools.partial(_extreme, "gt"),
    "minimum": functools.partial(_extreme, "lt"),
    "relu": lambda x: x.unless(x.compare("le", 0), 0),
    # Of 0 and -0 the second wins, and that is to be x.
    "clamp": lambda x, low, high: _extreme("lt", high, _extreme("gt", low, x)),
    "flush": lambda x: x.unless(abs(x) < float(FLUSH_BELOW[x.dtype]), 0),
    "abs": _absolute,
    "sign": _sign,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "where": lambda condition, a, b: b.unless(condition, a),
    "and": operator.and_,
    "or": operator.or_,
    "xor": lambda a, b: a.binary("xor", b),
    "invert": lambda x: x.binary("xor", -1),
    "shift": lambda x, distance: x.binary("lshr", distance),
    **{relation: _comparison(relation) for relation in ("eq", "ne", "lt", "le")},
    **{
        name: getattr(functions, name)
        for name in ("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos")
    },
}


def has_code(name: str, dtype: DType) -> bool:
    """Whether there is machine code for an elementwise primitive whose result has this dtype."""
    in_c = dtype.kind == "f" and PRIMITIVES[name].c_function is not None
    return in_c or name in OPERATIONS or name in ("cast", "copy")


def operate(name: str, dtype: DType, *args: Vector) -> Vector:
    """An elementwise operation whose result has this dtype."""
    if name == "cast":
        return cast(args[0], dtype)
    if name in OPERATIONS:
        return OPERATIONS[name](*args)
    c_function = PRIMITIVES[name].c_function
    assert c_function is not None
    return rarer.c_function(c_function, *args)


def identity(combine: str, dtype: DType) -> float:
    """The number that a reduction starts from."""
    if combine == "add":
        return 0
    if dtype.kind == "f":
        low, high = -math.inf, math.inf
    else:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combine == "maximum" else high


def across_lanes(combine: str, x: Vector) -> Vector:
    """One lane, from all of them."""
    while x.width > 1:
        half = x.width // 2
        x = OPERATIONS[combine](x.shuffled(range(half)), x.shuffled(range(half, x.width)))
    return x
