"""What the planner and the code generator assume of the processor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Machine:
    """Code for any of these is right on every processor: LLVM splits vectors that are too wide."""

    vector_bytes: int
    registers: int  # vector registers
    cache: int  # bytes of a core's own second-level cache
    masks: bool  # whether loads and stores of some lanes only are quick

    def lanes(self, dtype: np.dtype[Any]) -> int:
        """Elements in one vector. Narrow types go with the float32s that they select among."""
        return self.vector_bytes // max(4, dtype.itemsize)


AVX512 = Machine(vector_bytes=64, registers=32, cache=1 << 20, masks=True)
AVX2 = Machine(vector_bytes=32, registers=16, cache=1 << 19, masks=False)
SSE = Machine(vector_bytes=16, registers=16, cache=1 << 18, masks=False)
NEON = Machine(vector_bytes=16, registers=32, cache=1 << 20, masks=False)
