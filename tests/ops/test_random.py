"""Draws have the right distribution, and a seed or a saved state repeats them."""

import copy
import math
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.core.primitives.scan import choose
from tinygrad_like.ops import random
from tinygrad_like.ops.random import uniform_noise

N = 20_000
WEIGHTS = [0.0, 1.0, 3.0, 0.0]

# a draw from a generator, then its mean and standard deviation
DRAWS = {
    "rand": (lambda g: tl.rand(N, generator=g), 0.5, 12**-0.5),
    "rand_like": (lambda g: tl.rand_like(tl.ones(N).double(), generator=g), 0.5, 12**-0.5),
    "randn": (lambda g: tl.randn(N, generator=g), 0, 1),
    "randint": (lambda g: tl.randint(2, 6, (N,), generator=g), 3.5, 1.25**0.5),
    "randperm": (lambda g: tl.randperm(2 * N, generator=g)[:N] / N, 1, 3**-0.5),
    "normal": (lambda g: tl.normal(tl.full((N,), 3.0), 2, generator=g), 3, 2),
    "bernoulli": (lambda g: tl.full((N,), 0.2).bernoulli(generator=g), 0.2, 0.4),
    "one sample": (
        lambda g: tl.tensor(WEIGHTS).expand(N, 4).multinomial(1, generator=g), 1.75, 0.433
    ),
    "replaced": (lambda g: tl.tensor(WEIGHTS).multinomial(N, True, generator=g), 1.75, 0.433),
    "second": (
        lambda g: tl.tensor(WEIGHTS).expand(N, 4).multinomial(2, generator=g)[:, 1], 1.25, 0.433
    ),
    "uniform_": (lambda g: tl.empty(N).uniform_(-1, 5, generator=g), 2, 3**0.5),
    "normal_": (lambda g: tl.empty(N).normal_(-1, 0.5, generator=g), -1, 0.5),
    "bernoulli_": (lambda g: tl.empty(N, dtype=tl.bool).bernoulli_(0.9, generator=g), 0.9, 0.3),
    "exponential_": (lambda g: tl.empty(N).exponential_(4, generator=g), 0.25, 0.25),
    "random_": (lambda g: tl.empty(N).random_(2, generator=g), 0.5, 0.5),
}  # fmt: skip


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_moments_and_uses_only_its_generator(name):
    draw, mean, std = DRAWS[name]
    state, generator = tl.get_rng_state(), tl.Generator().manual_seed(1)
    x = draw(generator)
    assert abs(x.double().mean() - mean) < 4 * std / math.sqrt(N)
    assert x.double().std().item() == pytest.approx(std, rel=0.04)
    assert not draw(generator).equal(x)
    assert draw(generator.manual_seed(1)).equal(x)
    assert tl.get_rng_state().equal(state)


@pytest.mark.parametrize("count", [4096, 200_001])
def test_many_normal_draws_are_normal_and_unrelated(count):
    draws = tl.randn(count, generator=tl.Generator().manual_seed(1)).double().numpy()
    ranks = [(1 + math.erf(x / math.sqrt(2))) / 2 for x in sorted(draws)]
    assert np.abs(ranks - np.linspace(0, 1, count)).max() < 1.7 / math.sqrt(count)
    for series in (draws, draws**2 - 1):  # at every distance, as the draws are made in pairs
        spectrum = np.abs(np.fft.rfft(series / series.std(), 2 * count)) ** 2
        assert np.abs(np.fft.irfft(spectrum)[1:count] / count).max() < 5.5 / math.sqrt(count)


@pytest.mark.parametrize("word", [0, 2**64 - 1])
def test_normal_draws_are_finite_for_any_bits(word):
    stream = mock.Mock()
    stream.bit_generator.random_raw.return_value = np.full(2, word, np.uint64)
    assert np.abs(random._pairs(2, stream)).max() < 6.6


def test_a_saved_state_resumes_the_stream():
    tl.manual_seed(5)
    tl.rand(3)  # an odd count leaves half of a 64-bit draw in the state
    state, twin = tl.get_rng_state(), copy.deepcopy(tl.default_generator)
    expected = tl.rand(4)
    tl.seed()
    tl.set_rng_state(state)
    assert tl.rand(4).equal(expected) and tl.rand(4, generator=twin).equal(expected)
    assert tl.initial_seed() == 5


def test_another_librarys_state_is_refused():
    with pytest.raises(RuntimeError, match="2504 bytes"):
        tl.set_rng_state(tl.zeros(2504, dtype=tl.uint8))


def test_noise_is_uniform_and_unrelated_from_call_to_call():
    tl.manual_seed(0)
    a, b = uniform_noise((N,)) - 0.5, uniform_noise((N,)) - 0.5
    assert ((a + 0.5) * 10).long().bincount().tolist() == pytest.approx([N / 10] * 10, rel=0.1)
    assert max(abs((a * b).mean()), abs((a[1:] * a[:-1]).mean())) < 4 / 12 / math.sqrt(N)


def test_uniform_never_rounds_up_to_its_bound():
    assert tl.empty(1000).uniform_(2**23, 2**23 + 2).max() < 2**23 + 2


def test_multinomial_never_picks_a_weight_of_zero():
    with pytest.raises(RuntimeError, match="needs 3 weights above 0"):
        tl.tensor(WEIGHTS).multinomial(3)


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.float32])
def test_an_exponential_draw_is_never_zero(dtype):
    generator = tl.Generator().manual_seed(271)  # with which one of NumPy's draws is 0
    assert 0 < tl.empty(N, dtype=dtype).exponential_(generator=generator).min() < 1e-7


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16])
def test_gumbel_softmax_of_halves_draws_each_class_by_its_chance(dtype):
    tl.manual_seed(0)
    logits = tl.tensor(WEIGHTS).log().to(dtype).expand(N, 4)
    draws = tl.nn.functional.gumbel_softmax(logits, hard=True)
    assert draws.dtype is dtype
    assert draws.float().mean(0).tolist() == pytest.approx([0, 0.25, 0.75, 0], abs=0.01)


@pytest.mark.parametrize("scale", [1e-320, 1e-305, 1e-200, 1, 3, 1e300])
@pytest.mark.parametrize("rows", [(), (1,), (2,)])
def test_the_extreme_draws_fall_on_the_first_and_the_last_weight_above_zero(scale, rows):
    weights = np.broadcast_to(np.array([0, 1, 0, 2, 0]) * float(scale), (*rows, 5))
    draws = np.broadcast_to([0, 0.33, 0.34, np.nextafter(1, 0)], (*rows, 4))
    np.testing.assert_array_equal(
        choose(weights, draws), np.broadcast_to([1, 1, 3, 3], draws.shape)
    )
