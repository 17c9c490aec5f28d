"""Initialisers, judged by the distributions that their formulas promise."""

import math

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.nn import Parameter, init

FAN_IN, FAN_OUT = 20 * 5, 200 * 5
XAVIER = math.sqrt(2 / (FAN_IN + FAN_OUT))


@pytest.fixture
def weight():
    tl.manual_seed(0)
    return Parameter(tl.empty(200, 20, 5))


@pytest.mark.parametrize(
    ("fill", "options", "std", "is_uniform"),
    [
        (init.uniform_, {"a": -3, "b": 3}, math.sqrt(3), True),
        (init.normal_, {"std": 2}, 2, False),
        (init.xavier_uniform_, {"gain": 3}, 3 * XAVIER, True),
        (init.xavier_normal_, {}, XAVIER, False),
        (init.kaiming_uniform_, {"a": math.sqrt(5)}, math.sqrt(1 / 3 / FAN_IN), True),
        (init.kaiming_normal_, {"mode": "fan_out"}, math.sqrt(2 / FAN_OUT), False),
        (init.kaiming_normal_, {"nonlinearity": "tanh"}, 5 / 3 / math.sqrt(FAN_IN), False),
    ],
)
def test_spread(weight, fill, options, std, is_uniform):
    assert fill(weight, **options) is weight and weight.is_leaf
    assert weight.std().item() == pytest.approx(std, rel=0.02)
    assert abs(weight.mean().item()) < std / 40
    assert (weight.abs().max().item() < std * 1.7321) == is_uniform


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (-0.5, 3), (8, 9), (-9, -8)])
def test_truncated_normal(weight, a, b):
    z = (init.trunc_normal_(weight, 1, 2, 1 + 2 * a, 1 + 2 * b).detach().numpy() - 1) / 2
    grid = np.linspace(a, b, 10_000)
    density = np.exp(-grid * grid / 2)
    assert a <= z.min() and z.max() <= b
    for power in (1, 2):
        assert (z**power).mean() == pytest.approx(
            np.average(grid**power, weights=density), abs=0.03
        )


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal(shape):
    q = init.orthogonal_(Parameter(tl.empty(shape)), 2).detach().flatten(1).numpy()
    gram = q @ q.T if len(q) <= q.shape[1] else q.T @ q
    np.testing.assert_allclose(gram, 4 * np.eye(len(gram)), atol=1e-5)


def test_constants_reach_the_parameter_through_views():
    weight = Parameter(tl.empty(2, 3))
    init.eye_(weight)
    init.constant_(weight[:, 2], 5)
    init.zeros_(weight.data[0, :1])
    assert weight.tolist() == [[0, 0, 5], [0, 1, 5]]


def test_refusals(weight):
    for call in (
        lambda: init.xavier_normal_(tl.empty(3)),
        lambda: init.kaiming_normal_(weight, mode="fan"),
        lambda: init.calculate_gain("swish"),
        lambda: init.trunc_normal_(weight, a=1, b=0),
        lambda: init.eye_(weight),
    ):
        with pytest.raises(ValueError, match="needs"):
            call()


@pytest.mark.parametrize(
    ("shape", "groups"), [((4, 3, 3), 1), ((6, 2, 3, 2), 2), ((2, 3, 1, 1, 3), 2)]
)
def test_dirac_is_pytorchs(shape, groups, torch):
    expected = torch.nn.init.dirac_(torch.ones(shape), groups)
    assert tl.nn.init.dirac_(tl.ones(shape), groups).tolist() == expected.tolist()


def test_sparse_zeroes_a_share_of_each_column():
    zeros = tl.nn.init.sparse_(tl.ones(10, 50), 0.25) == 0
    assert set(zeros.sum(0).tolist()) == {3} and zeros.any(1).all()
