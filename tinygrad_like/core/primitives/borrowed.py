"""SciPy, for what NumPy lacks. It is optional and slow to import, so it loads on first use."""

from __future__ import annotations

import functools
import importlib
from typing import Any


@functools.cache
def scipy(part: str) -> Any:
    """`scipy.special` or `scipy.linalg`."""
    try:
        return importlib.import_module(f"scipy.{part}")
    except ImportError as error:
        raise ImportError(
            f'this function needs scipy.{part}: pip install scipy, or "tinygrad_like[all]"'
        ) from error
