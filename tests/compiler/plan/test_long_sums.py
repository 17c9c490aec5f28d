"""Sums of many equal terms, whose rounding errors all lean one way and so pile up."""

import math

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2
from tinygrad_like.compiler.plan import schedule

ULPS = 100  # about what eager code may lose, as it adds up to 1,024 terms one after the other


@pytest.fixture
def uncut(monkeypatch):
    """Cut into parts, a sum would be shorter, and more accurate by chance."""
    monkeypatch.setattr(schedule.Costs, "divide", lambda costs, stage: None)


def assert_all_near(actual, exact):
    actual = actual.detach().numpy()
    np.testing.assert_allclose(actual, exact, rtol=ULPS * np.finfo(actual.dtype).eps)


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4_000_003,), (0,)),
        ((3, 1_000_000), (1,)),
        ((300_001, 3), (0,)),
        ((50_000, 70), (0,)),
        ((50_000, 16, 3), (0, 2)),
        ((2, 100_000, 5), (1,)),
        ((300, 2, 300, 7), (0, 2)),
    ],
)
def test_sums_and_means(shape, axes, dtype, uncut):
    def function(x):
        return x.sum(axes), x.mean(axes), (x.transpose(0, -1) * 2).transpose(0, -1).sum(axes)

    x = tl.full(shape, 0.7, dtype=dtype)
    term, count = x.flatten()[0].item(), math.prod(shape[axis] for axis in axes)
    results = tl.compile(function, fullgraph=True)(x)
    for actual, exact in zip(results, (term * count, term, 2 * term * count), strict=True):
        assert actual.dtype == dtype
        assert_all_near(actual, exact)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1_000_000, 1), (1, 300_000, 5), (2, 2_000_000, 3), (3, 100_000, 140)]
)
def test_products(m, k, n, uncut):
    product = tl.compile(tl.matmul, fullgraph=True)(tl.full((m, k), 0.7), tl.ones(k, n))
    assert product.dtype == tl.float32
    assert_all_near(product, 0.7 * k)


@pytest.mark.parametrize("size", [(2, 2, 1, 300_000), (2, 2, 500, 500), (30_000, 2, 3, 6)])
def test_the_gradients_of_a_convolution(size, uncut):
    w, bias = tl.ones(3, 2, 1, 2, requires_grad=True), tl.ones(3, requires_grad=True)

    def gradients(x):
        return tl.autograd.grad((F.conv2d(x, w, bias) * 0.7).sum(), [w, bias])

    for gradient in tl.compile(gradients, fullgraph=True)(tl.ones(size)):
        assert_all_near(gradient, 0.7 * size[0] * size[2] * (size[3] - 1))


def test_a_scatter_adds_as_the_eager_one_does():
    def function(x, index):
        return tl.zeros(2, 3).index_add(0, index, x)

    args = tl.full((200_000, 3), 0.7), tl.arange(200_000) % 2
    assert_all_near(tl.compile(function, fullgraph=True)(*args), function(*args).numpy())


@pytest.mark.parametrize("finely", [False, True])
@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_each_term_is_taken_once(dtype, finely):
    """Equal terms would not show that the wrong ones were added."""
    w = tl.ones(19, 2, 2, 2, dtype=dtype, requires_grad=True)

    def function(x, a, b):
        (gradient,) = tl.autograd.grad(F.conv2d(x, w).sin().sum(), w)
        return gradient, x.sum(), x.sum((0, 2)), b.sum(0), b.T.exp().sum(1), a @ b

    args = [tl.randn(shape, dtype=dtype) for shape in [(3, 2, 4, 1101), (3, 8300), (8300, 131)]]
    with planned_for(AVX2, finely):
        assert_same(tl.compile(function, fullgraph=True)(*args), function(*args))
