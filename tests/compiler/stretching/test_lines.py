import math
import operator

import numpy as np
import pytest

from tinygrad_like.compiler.stretching.lines import Crooked, at, fit, fit_floats
from tinygrad_like.compiler.stretching.ranges import probe_sizes

NS = 3, 4, 9
SIZES = [(n,) for n in NS]


def call(n):
    return [(16, 2 * n + 1), {"key": (slice(None, 20 - n), ...)}, 0.5, True, "name"]


def test_what_is_fitted_at_three_sizes_is_right_at_others():
    fitted = fit(SIZES, [call(n) for n in NS])
    assert [at(fitted, (n,)) for n in range(20)] == [call(n) for n in range(20)]


@pytest.mark.parametrize(
    "items",
    [
        [n * n for n in NS],
        [n // 2 for n in NS],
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
    fitted = fit_floats([(5,), (6,), (64,)], [float(dtype(formula(n))) for n in (5, 6, 64)])
    found, expected = zip(*[(at(fitted, (n,)), formula(n)) for n in range(5, 65)], strict=True)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("formula", [math.log, lambda n: n / (n - 1), lambda n: 10.5 - n])
def test_other_floats_are_refused(formula):
    with pytest.raises(Crooked):
        fit_floats([(5,), (6,), (64,)], [formula(n) for n in (5, 6, 64)])


CORNERS = probe_sizes((4, 6), (20, 31))


@pytest.mark.parametrize(
    "formula",
    [lambda n, m: (m, 2 * n - 1, 3 * n + m), lambda n, m: m**-0.5, lambda n, m: 2 / (n * (m - 1))],
)
def test_what_is_fitted_in_two_sizes_is_right_at_others(formula):
    fitted = fit(CORNERS, [formula(*x) for x in CORNERS], lambda x: fit_floats(CORNERS, x))
    for sizes in [(5, 30), (19, 7), (11, 11)]:
        assert at(fitted, sizes) == pytest.approx(formula(*sizes), rel=1e-14)


@pytest.mark.parametrize("formula", [min, max, operator.mul, lambda n, m: 1 / (n + m)])
def test_the_corners_show_what_mixes_two_sizes(formula):
    with pytest.raises(Crooked):
        fit(CORNERS, [formula(*x) for x in CORNERS], lambda x: fit_floats(CORNERS, x))
