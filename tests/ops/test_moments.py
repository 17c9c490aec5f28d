"""Variances and normalisation layers where the plain formulas fail, against float64."""

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.nn import functional as F

NOISE = np.random.default_rng(0).standard_normal((2, 4, 50))
DATA = {
    "ordinary": NOISE,
    "far from zero": NOISE + 1e6,
    "a few steps apart": NOISE - 1e7,
    "squares overflow": NOISE * 3e18,
    "huge": NOISE * 1e30,
    "huge and far": (NOISE + 1e5) * 1e30,
    "sums overflow": np.where(NOISE > -1, 3e38, -3e38),
    "one row is far": NOISE + 1e6 * (np.arange(4) == 1)[:, None],
}
FUNCTIONS = {
    "var": lambda x: x.var(-1),
    "std": lambda x: x.std((0, 2)),
    "var_mean": lambda x: tl.var_mean(x, -1)[1],
    "layer_norm": lambda x: F.layer_norm(x, (50,)),
    "rms_norm": lambda x: F.rms_norm(x, (50,), eps=1e-6),
    "group_norm": lambda x: F.group_norm(x, 2),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "instance_norm": F.instance_norm,
}


def close(got, want):
    with np.errstate(over="ignore"):
        want = want.detach().numpy().astype(np.float32)
    size = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got.detach().numpy(), want, rtol=1e-4, atol=1e-5 * size + 1e-43)


def with_gradient(function, x):
    y = function(x.requires_grad_())
    weights = tl.arange(y.numel()).cos().view(y.shape).to(y.dtype) / 4
    return y, *tl.autograd.grad(y, x, weights)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, mode):
    function = mode(FUNCTIONS[name])
    for values in DATA.values():
        x = tl.tensor(values, dtype=tl.float32)
        expected = with_gradient(FUNCTIONS[name], x.double())
        for got, want in zip(with_gradient(function, x), expected, strict=True):
            close(got, want)


@pytest.mark.parametrize("value", [0.0, 0.1, 1234567.9, 1e30, 3e38])
def test_equal_elements_have_no_spread(value, mode):
    x = tl.full((3, 1000), value)
    assert mode(lambda x: x.var(1) + x.std(1))(x).tolist() == [0] * 3
    y, gradient = with_gradient(mode(lambda x: F.layer_norm(x, (1000,))), x)
    assert not y.any()
    close(gradient, with_gradient(lambda x: F.layer_norm(x, (1000,)), tl.zeros(3, 1000))[1])


def test_the_ends_of_each_range(mode):
    for size, dtype in [(1e-30, tl.float32), (1e-300, tl.float64), (1e300, tl.float64)]:
        x = tl.tensor([size, -size], dtype=dtype)
        assert mode(lambda x: x.std(correction=0))(x).item() == pytest.approx(size, 1e-6, 0)
        assert mode(lambda x: F.layer_norm(x, (2,), eps=0))(x).tolist() == pytest.approx([1, -1])


def test_running_statistics(mode):
    for values in (DATA["far from zero"], DATA["squares overflow"]):
        x, mean, variance = tl.tensor(values, dtype=tl.float32), tl.zeros(4), tl.ones(4)
        mode(lambda *args: F.batch_norm(*args, training=True, momentum=1.0))(x, mean, variance)
        close(mean, tl.tensor(x.numpy().mean((0, 2), np.float64)))
        close(variance, tl.tensor(x.numpy().var((0, 2), np.float64, ddof=1)))
