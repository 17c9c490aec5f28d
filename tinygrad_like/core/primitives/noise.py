"""Random numbers as a pure function of a key, so that machine code can draw what NumPy draws."""

from __future__ import annotations

import math

import numpy as np

from ..dtypes import Array, Shape
from ..primitive import Primitive

# Odd multipliers that spread each bit well; from Chris Wellons's search for integer hashes.
MULTIPLIERS = (0x7FEB352D, 0x846CA68B)
WEYL = 0x9E3779B9  # 2³² divided by the golden ratio


def _noise(key: Array, *, shape: Shape) -> Array:
    """float32 uniform in [0, 1): a hash of each element's position and `key`, two int32s."""
    bits = np.arange(math.prod(shape), dtype=np.uint32)
    bits *= np.uint32(WEYL)
    for word, multiplier in zip(key.astype(np.uint32), MULTIPLIERS, strict=True):
        bits += word
        bits ^= bits >> 16
        bits *= np.uint32(multiplier)
    bits ^= bits >> 15
    bits >>= 8  # a float32 has 24 digits
    return (bits.view(np.int32).astype(np.float32) * 2.0**-24).reshape(shape)


noise = Primitive("noise", _noise, cost=12)
