"""Questions that have one answer here, as every tensor is real, dense and on the CPU."""

from __future__ import annotations

from ..core.tensor import Tensor

__all__ = ["conj", "is_complex", "real"]


def is_complex(input: Tensor) -> bool:
    """False."""
    return False


def conj(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


def real(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


def is_signed(input: Tensor) -> bool:
    """Whether its dtype has negative numbers."""
    return input._dtype.kind not in "bu"


def get_device(input: Tensor) -> int:
    """-1, which stands for the CPU."""
    return -1


def is_not(input: Tensor) -> bool:
    """False: no tensor is pinned, shared between processes, or kept for inference only."""
    return False
