"""Checks for your own tests: `assert_close`, `check_module`, and a search for wrong gradients.

The search and the strategies need Hypothesis, which is loaded when one of them is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .closeness import assert_close
from .gradcheck import PrecisionWarning
from .modules import check_module

if TYPE_CHECKING:
    from .search import check_gradients
    from .strategies import (
        broadcastable,
        dims,
        indices,
        like,
        matmul_operands,
        positive_definite,
        shapes,
        simplex,
        symmetric,
        tensors,
    )

__all__ = [
    "PrecisionWarning",
    "assert_close",
    "broadcastable",
    "check_gradients",
    "check_module",
    "dims",
    "indices",
    "like",
    "matmul_operands",
    "positive_definite",
    "shapes",
    "simplex",
    "symmetric",
    "tensors",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = importlib.import_module(
            ".search" if name == "check_gradients" else ".strategies", __name__
        )
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"testing.{name} needs Hypothesis: pip install hypothesis",
            name=error.name,
        ) from error
    return getattr(module, name)
