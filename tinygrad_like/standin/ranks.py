"""Data-parallel scripts take it for granted that each rank has a GPU, and never ask."""

from __future__ import annotations

import warnings
from typing import Any

from .. import distributed
from ..core import devices


def set_device(device: Any) -> None:
    """`cuda.set_device`. In a rank, it makes "cuda" from now on another name for the CPU."""
    if not distributed.is_initialized():
        devices.refuse("cuda.set_device", "GPUs are")
    if "cuda" not in devices.NAMES_OF_CPU and distributed.get_rank() == 0:
        warnings.warn(
            "cuda.set_device: there are no GPUs, so each rank uses its CPUs", stacklevel=2
        )
    devices.NAMES_OF_CPU.add("cuda")
