"""Random counts, as a pure function of a key: so they can depend on values that are yet to come."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dtypes import Array
from ..primitive import Primitive


def _counts(key: Array, *parameters: Array, law: str) -> Any:
    """int64 draws from NumPy's "poisson" or "binomial"."""
    try:
        return getattr(np.random.default_rng(key), law)(*parameters)
    except ValueError as error:
        raise ValueError(f"{law}: cannot draw with these parameters: {error}") from None


counts = Primitive("counts", _counts, may_raise=True)
