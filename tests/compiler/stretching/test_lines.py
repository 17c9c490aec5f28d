import math
from functools import partial

import numpy as np
import pytest

from tinygrad_like.compiler.stretching.lines import Crooked, at, fit, fit_floats

SIZES = 3, 4, 9


def call(n):
    return [(16, 2 * n + 1), {"key": (slice(None, 20 - n), ...)}, 0.5, True, "name"]


def test_what_is_fitted_at_three_sizes_is_right_at_others():
    fitted = fit(SIZES, [call(n) for n in SIZES])
    assert [at(fitted, n) for n in range(20)] == [call(n) for n in range(20)]


@pytest.mark.parametrize(
    "items",
    [
        [n * n for n in SIZES],
        [n // 2 for n in SIZES],
        [1, 1, True],
        [0.0, 0.0, -0.0],
        [(), (), (1,)],
    ],
)
def test_what_is_on_no_line_is_refused(items):
    with pytest.raises(Crooked):
        fit(SIZES, items)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "formula", [lambda n: 3 * n, lambda n: -0.3 / (n - 1), lambda n: n**-0.5, lambda n: 2 / n**2]
)
def test_floats_follow_a_power_of_a_line(formula, dtype):
    fitted = fit_floats((5, 6, 64), [float(dtype(formula(n))) for n in (5, 6, 64)])
    found, expected = ([each(n) for n in range(5, 65)] for each in (partial(at, fitted), formula))
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("formula", [math.log, lambda n: n / (n - 1), lambda n: 10.5 - n])
def test_other_floats_are_refused(formula):
    with pytest.raises(Crooked):
        fit_floats((5, 6, 64), [formula(n) for n in (5, 6, 64)])
