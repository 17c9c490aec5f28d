"""Conversions between float32 and the halves, bit for bit as NumPy makes them.

They are written in integers, as LLVM would call a library where the processor has no instruction.
"""

from __future__ import annotations

import numpy as np

from .builder import DType, Vector

_INT, _SINGLE = np.dtype(np.int32), np.dtype(np.float32)
_SIGN, _INFINITY = -(2**31), 0x7F800000
_BIAS = (127 - 15) << 23  # between the exponents of float32 and of float16


def widened(x: Vector) -> Vector:
    """A half as float32."""
    bits = x.converted("zext", _INT).binary("shl", 16)
    if x.dtype != np.float16:  # bfloat16 is the upper half of a float32
        return bits.converted("bitcast", _SINGLE)
    size = (bits & ~_SIGN).binary("lshr", 3)
    subnormal = (size.converted("sitofp", _SINGLE) * 2.0**-37).converted("bitcast", _INT)
    wide = (size + _BIAS).unless(size < 1 << 23, subnormal)
    wide = wide.unless(size.compare("ge", 31 << 23), size | _INFINITY)
    return (wide | (bits & _SIGN)).converted("bitcast", _SINGLE)


def narrowed(x: Vector, dtype: DType) -> Vector:
    """float32 as the nearest half, and in a tie the even one."""
    bits = x.converted("bitcast", _INT)
    size = bits & ~_SIGN
    if dtype != np.float16:
        half = _without(size, 16).unless(size > _INFINITY, 0x7FC0)
    else:
        # The last place of a float32 near 1/2 is that of a subnormal float16.
        subnormal = (abs(x) + 0.5).converted("bitcast", _INT) - (126 << 23)
        half = _without(size - _BIAS, 13).unless(size < _BIAS + (1 << 23), subnormal)
        half = half.unless(half > 0x7C00, 0x7C00).unless(size > _INFINITY, 0x7E00)
    return (half | (bits & _SIGN).binary("lshr", 16)).converted("trunc", dtype)


def _without(bits: Vector, count: int) -> Vector:
    """Rounds off the last so many bits."""
    is_odd = bits.binary("lshr", count) & 1
    return (bits + is_odd + ((1 << count - 1) - 1)).binary("lshr", count)
