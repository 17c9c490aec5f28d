"""The range and precision of a dtype."""

from __future__ import annotations

import math

from ..core.dtypes import DType, get_default_dtype

# For each format of float: the bits of its fraction, its least normal exponent, and its largest
# number. Those of 8 bits can be asked about, though no tensor holds them.
_FORMATS = {
    "float64": (52, -1022, (2 - 2.0**-52) * 2.0**1023),
    "float32": (23, -126, (2 - 2.0**-23) * 2.0**127),
    "bfloat16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "float16": (10, -14, 65504.0),
    "float8_e4m3fn": (3, -6, 448.0),
    "float8_e4m3fnuz": (3, -7, 240.0),
    "float8_e5m2": (2, -14, 57344.0),
    "float8_e5m2fnuz": (2, -15, 57344.0),
    "float8_e8m0fnu": (0, -127, 2.0**127),
}


class finfo:
    """`eps`, `tiny`, `min`, `max` and `bits` of a floating-point dtype, as Python numbers.

    Of a complex dtype, those of its parts.
    """

    def __init__(self, type: DType | None = None) -> None:
        dtype = type or get_default_dtype()
        if not isinstance(dtype, DType):
            raise TypeError(f"finfo: got {dtype!r}, needs a dtype such as tl.float32")
        self.bits = (4 if dtype.is_complex else 8) * dtype.itemsize
        self.dtype = f"float{self.bits}" if dtype.is_complex else dtype.name
        if self.dtype not in _FORMATS:
            raise TypeError(f"finfo: got {dtype}, needs a floating-point dtype")
        fraction, least, self.max = _FORMATS[self.dtype]
        self.eps, self.resolution = 2.0**-fraction, 10.0 ** -int(fraction * math.log10(2))
        self.tiny = self.smallest_normal = 2.0**least
        self.min = -self.max if dtype.is_signed else self.tiny

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """`min`, `max` and `bits` of an integer dtype."""

    def __init__(self, type: DType) -> None:
        if not isinstance(type, DType) or "int" not in type.name:
            raise TypeError(f"iinfo: got {type}, needs an integer dtype")
        self.bits, self.dtype = 8 * type.itemsize, type.name
        self.min = -(2 ** (self.bits - 1)) if type.is_signed else 0
        self.max = self.min + 2**self.bits - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
