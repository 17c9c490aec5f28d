"""`detect_anomaly`."""

import math
import threading

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import Function, detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from tinygrad_like.core.modes import state
from tinygrad_like.nn import functional as F

INF = math.inf
MASK = tl.tensor([0, -INF, 0])


def train(func, values):
    x = tl.tensor(values, dtype=tl.float32, requires_grad=True)
    with detect_anomaly():
        func(x).sum().backward()
    return x.grad


class Root(Function):
    @staticmethod
    def forward(ctx, x):
        with np.errstate(invalid="ignore"):
            ctx.y = tl.tensor(np.sqrt(x.numpy()))
        return ctx.y, ctx.y + 1

    @staticmethod
    def backward(ctx, g, h):
        return (g + h) / (2 * ctx.y)


def hooked(x):
    y = x * 2
    y.register_hook(lambda g: g / 0)
    return y


@pytest.mark.parametrize(
    ("func", "values", "words", "source"),
    [
        (
            lambda x: (x - 3).log() * 2,
            [4, 1],
            "log made nan at [1] of shape (2,) from -2",
            ".log()",
        ),
        (lambda x: x.exp().log(), 100, "exp made inf from 100", "x.exp()"),
        (lambda x: 1 / x, 0, "made inf from 1 and 0", "1 / x"),
        (lambda x: (x * 1).sqrt_(), -1, "sqrt_ made nan from -1", "sqrt_"),
        (lambda x: (x + MASK).exp(), [1, 1, 100], "exp made inf at [2]", ".exp()"),
        (lambda x: (x + MASK) * 0, [1, 1, 1], "mul made nan at [1]", "* 0"),
        (lambda x: (x - INF).softmax(0), [1, 2], "softmax made nan", "softmax"),
        (lambda x: x @ x, [1e30, 1], "matmul made inf", "x @ x"),
        (lambda x: F.mse_loss(x, -x), [1e30], "mse_loss, in its step", "F.mse_loss"),
        (lambda x: Root.apply(x)[0], [-4], "Root made nan at [0] of shape (1,) from -4", "Root"),
        (lambda x: Root.apply(x)[1], [0], "backward pass of Root made inf", "Root.apply"),
        (hooked, 1, "div of gradients made inf", "g / 0"),
        (
            lambda x: (x * x).sum().sqrt(),
            [0, 0],
            "backward pass of sqrt made inf from the gradient 1, where its input was 0",
            ".sqrt()",
        ),
        (lambda x: x.acos(), [0, 1], "backward pass of acos made -inf at [1]", "acos"),
        (
            lambda x: ((x + MASK) * x[0]).softmax(0),
            [1, 1, 1],
            "backward pass of mul made nan",
            "x[0]",
        ),
    ],
)
def test_names_the_operation_its_values_and_its_line(func, values, words, source):
    with pytest.raises(RuntimeError) as caught:
        train(func, values)
    what, where = str(caught.value).splitlines()
    assert words in what
    assert "test_anomaly.py:" in where and source in where


@pytest.mark.parametrize(
    "func",
    [
        lambda x: (x + MASK).softmax(0) * x,
        lambda x: x.masked_fill(MASK < 0, -INF).log_softmax(0)[0],
        lambda x: tl.where(MASK < 0, -INF, x).div(2).exp(),
        lambda x: F.cross_entropy(x + MASK, tl.tensor([0.5, 0, 0.5])),
        lambda x: tl.stack([x, x - INF]).logsumexp(1)[0],
        lambda x: F.scaled_dot_product_attention(*[x.view(1, 3, 1)] * 3, is_causal=True),
        lambda x: F.max_pool1d(x.view(1, 3), 2, padding=1),
        lambda x: (x * 0).norm() + (x * 0).norm(3) + (x * 0).std(),
        lambda x: (x * 1e30).norm(),
        lambda x: (x * -1e3).sigmoid() + F.softplus(x * 1e3) + F.elu(x * 1e3),
        lambda x: F.binary_cross_entropy((x * 1e3).sigmoid(), tl.zeros(3)),
        lambda x: nn.Transformer.generate_square_subsequent_mask(3).softmax(1) @ x,
    ],
)
def test_masks_and_infinities_that_stay_inside_an_operation_are_no_anomalies(func):
    assert train(func, [1, 2, 3]).isfinite().all()


def test_a_nan_that_was_given_is_nobodys_fault():
    assert train(lambda x: x.exp() * x, [math.nan]).isnan().all()


def test_raises_at_the_call_itself():
    with detect_anomaly():
        with pytest.raises(RuntimeError, match="log"):
            tl.tensor(-1.0).log()
        assert tl.tensor(1.0).log() == 0


def test_a_backward_pass_of_a_graph_made_outside():
    y = tl.zeros(1, requires_grad=True).sqrt()
    with pytest.raises(RuntimeError, match="(?s)of sqrt.*forward pass inside"), detect_anomaly():
        y.backward()


def test_an_overflow_in_the_sum_of_gradients():
    with pytest.raises(RuntimeError, match="add of gradients made inf"):
        train(lambda x: x * 3e38 + x * 3e38, 0)


def test_the_switches():
    with detect_anomaly():
        seen = []
        thread = threading.Thread(target=lambda: seen.append(is_anomaly_enabled()))
        thread.start()
        thread.join()
        with set_detect_anomaly(False):
            assert tl.tensor(-1.0).log().isnan()
        assert seen == [False] and is_anomaly_enabled()
    set_detect_anomaly(True)
    assert is_anomaly_enabled()
    set_detect_anomaly(False)
    assert detect_anomaly()(is_anomaly_enabled)()
    assert state.watchers == ()
