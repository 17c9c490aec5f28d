"""The range and precision of a dtype."""

from __future__ import annotations

import numpy as np

from ..core.dtypes import DType, get_default_dtype


class finfo:
    """`eps`, `tiny`, `min`, `max` and `bits` of a floating-point dtype, as Python numbers."""

    def __init__(self, type: DType | None = None) -> None:
        dtype = type or get_default_dtype()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo: got {dtype}, needs a floating-point dtype")
        limits = np.finfo(dtype.numpy)
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.bits = limits.bits


class iinfo:
    """`min`, `max` and `bits` of an integer dtype."""

    def __init__(self, type: DType) -> None:
        if type.numpy.kind not in "iu":
            raise TypeError(f"iinfo: got {type}, needs an integer dtype")
        limits = np.iinfo(type.numpy)
        self.min, self.max, self.bits = limits.min, limits.max, limits.bits
