"""Causal attention in strips gives what the whole square does."""

import itertools
import math

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.core.modes import state


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def by_hand(mask, fill=-math.inf, finish=lambda weights: weights):
    def attend(q, k, v):
        scores = (q @ k.mT / 3).masked_fill(mask(q.shape[-2]), fill)
        return finish(scores.softmax(-1)) @ v

    return attend


def future(size, offset=1):
    return tl.ones(size, size, dtype=tl.bool).triu(offset)


def with_gradients(attend):
    def function(q, k, v, g):
        inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        y = attend(*inputs)
        return y.detach(), *tl.autograd.grad(y, inputs, g)

    return function


def operands(*shape, dtype=tl.float32):
    return [tl.randn(*shape, dtype=dtype) for _ in range(4)]


def share_of_products(compiled, shape):
    """Of the six that attention and its gradients take on the whole square."""
    products = [kernel for kernel in compiled.report().kernels if kernel.kind == "product"]
    return sum(math.prod(x.shape) for x in products) / (6 * math.prod(shape) * shape[-2])


def checked(attend, args, tolerance=1e-5):
    function = with_gradients(attend)
    compiled = tl.compile(function, fullgraph=True)
    for seed in range(2):
        tl.manual_seed(seed)
        wanted = function(*args)
        tl.manual_seed(seed)
        ran = state.ran
        assert_same(compiled(*args), wanted, tolerance)
    assert state.ran == ran  # so no check has left it to NumPy
    return compiled


@pytest.mark.parametrize(
    ("shape", "machine", "finely", "dtype"),
    [
        ((2, 3, 128, 8), AVX2, False, tl.float32),
        ((1, 2, 203, 5), AVX512, True, tl.float32),
        ((3, 131, 17), NEON, True, tl.float64),
        ((300, 12), AVX2, False, tl.float64),
    ],
)
def test_awkward_sizes_take_fewer_multiplications(shape, machine, finely, dtype):
    with planned_for(machine, finely):
        compiled = checked(causal, operands(*shape, dtype=dtype))
        assert share_of_products(compiled, shape) < 0.7


@pytest.mark.parametrize(
    ("attend", "is_cut"),
    [
        (by_hand(future), True),
        (by_hand(future, finish=lambda weights: F.dropout(weights, 0.2)), True),
        (by_hand(lambda n: future(n) | future(n, 20).T), True),  # a sliding window
        (by_hand(lambda n: future(n, 2)), False),  # which sees one position ahead
        (by_hand(lambda n: future(n).T), False),
        (by_hand(future, fill=-5.0), False),
        (by_hand(future, finish=lambda weights: weights + 0.01), False),
        (by_hand(future, finish=lambda weights: weights / weights.sum(-2, keepdim=True)), False),
        (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, k[..., :1].mT, is_causal=True), 0),
    ],
)
def test_other_masks_and_weights(attend, is_cut):
    compiled = checked(attend, operands(2, 160, 8))
    assert (share_of_products(compiled, (2, 160, 8)) < 0.7) == is_cut


def test_keys_that_heads_share_and_heads_as_wide_as_the_context():
    q, k, v, g = operands(2, 3, 128, 8)
    checked(causal, [q, k[:, :1], v[:1, :1], g])
    checked(causal, operands(2, 128, 128))


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan, 3e38, 1e20])
def test_nan_and_infinity_go_where_they_do_eagerly(value):
    function, finite = with_gradients(causal), operands(128, 4)
    compiled = tl.compile(function, fullgraph=True)
    for which, row in itertools.product(range(4), (0, 70, 127)):
        args = [each.clone() for each in finite]
        args[which][row, 1] = value
        for found, wanted in zip(compiled(*args), function(*args), strict=True):
            np.testing.assert_array_equal(found.numpy(), wanted.numpy())
    assert share_of_products(compiled, (128, 4)) < 0.7
