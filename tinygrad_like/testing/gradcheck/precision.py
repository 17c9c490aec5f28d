"""Notices that a function rounds to float32 somewhere, though it takes and gives float64."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...core.dtypes import Array
from .differences import EPSILON

Function = Callable[[Array], Array]
_UNEVEN = np.array([0, 0.13, 0.31, 0.42, 0.6, 0.71, 0.87, 1])  # even steps would round alike


def is_rounded(values: Array, bits: int) -> bool:
    """Whether numbers that depend on random ones all fit float32, and some need over `bits`."""
    fractions = np.frexp(values[np.isfinite(values)])[0]
    return not (fractions * 2.0**24 % 1).any() and bool((fractions * 2.0**bits % 1).any())


def rounds_at_its_ends(f: Function, x: Array, direction: Array) -> bool:
    """Whether it rounds its inputs or its outputs. `direction` is random, and as large as x.

    A function that rounds an input jumps just where that is halfway between two float32 numbers.
    """
    near = (x + 1e-4 * direction).astype(np.float32)
    spacing = np.nan_to_num(np.spacing(near).astype(float))
    before, below, above, after = [f(near + t * spacing) for t in (0.49, 0.499, 0.501, 0.51)]
    drift = 20 * (abs(below - before) + abs(after - above)) + 1e4 * EPSILON * (1 + abs(below))
    if (abs(above - below) > drift).any() and _is_small(above, below):
        return True
    samples = np.array([below, *[f(x + t * direction) for t in (-1.3e-4, 2.9e-4)]])
    moving = samples[:, np.ptp(samples, axis=0) > 0]
    return is_rounded(moving, 22) and bool((moving % 1).any())  # not as `floor` does


def _is_small(above: Array, below: Array) -> bool:
    """As a jump by rounding is, and one of the function's own is not."""
    finite = np.isfinite(above - below)
    return bool(abs(above - below)[finite].max() < 1e-3 * max(1, abs(below[finite]).max()))


def is_noisy(f: Function, x: Array, direction: Array) -> bool:
    """Whether its values have noise as large as that of float32. Cancellation can make that too.

    Steps of 1e-10 do not get through float32, so the slope over them is another than that over
    steps of 1e-5. A kink or a sharp bend does that too, but only rounding leaves noise everywhere.
    """
    start, fine, coarse = 1e-4, 1e-10, 1e-5
    centre, near, far = [f(x + (start + t) * direction) for t in (0, fine, coarse)]
    slope, size = (far - centre) / coarse, np.maximum(abs(centre), 1)
    odd = abs((near - centre) / fine - slope) > 1e-3 * abs(slope) + 100 * EPSILON * size / fine
    for begin in (start, -start):
        if odd.any():
            samples = np.array([f(x + (begin + coarse * t) * direction) for t in _UNEVEN])
            samples = np.nan_to_num(samples - samples[0], posinf=0, neginf=0)
            rough, rougher = _misfit(samples, 4), _misfit(samples, 2)
            odd &= (rough > rougher / 30) & (rough > 1e-11 * size) & (rough < 1e-5 * size)
    return bool(odd.any())


def _misfit(samples: Array, degree: int) -> Array:
    """How far each column is from a polynomial. A higher degree is no help against noise."""
    powers = np.vander(_UNEVEN, degree + 1)
    return np.asarray(abs(samples - powers @ (np.linalg.pinv(powers) @ samples)).max(0))
