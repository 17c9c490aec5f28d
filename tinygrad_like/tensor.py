"""The Tensor that users hold."""

from __future__ import annotations

from .core.handle import Handle


class Tensor(Handle):
    """An n-dimensional array that records what is done to it."""


Handle.tensor_type = Tensor
