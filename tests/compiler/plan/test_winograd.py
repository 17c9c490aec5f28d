"""Convolutions by minimal filtering give what the plain sums do."""

import itertools
import math

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.compiler.plan import winograd


@pytest.fixture(params=[2, 4])
def side(request, monkeypatch):
    """Whatever it costs, with tiles of up to this side."""
    monkeypatch.setattr(winograd, "tile_side", lambda *args: min(request.param, args[-1]))
    with planned_for(AVX2):
        yield request.param


def with_gradients(padding):
    def function(x, w, g):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.conv2d(x, w, padding=padding)
        return y.detach(), *tl.autograd.grad(y, [x, w], g)

    return function


def operands(shape, outputs, padding, dtype=tl.float32):
    x, w = tl.randn(*shape, dtype=dtype), tl.randn(outputs, shape[1], 3, 3, dtype=dtype)
    return x, w, tl.randn_like(F.conv2d(x, w, padding=padding))


def is_minimal(compiled):
    products = [kernel for kernel in compiled.report().kernels if kernel.kind == "product"]
    return len(products) == 3 and all({16, 36} & set(kernel.shape[:2]) for kernel in products)


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "machine", "finely", "dtype"),
    [
        ((3, 5, 7, 10), 19, 1, AVX512, True, tl.float32),
        ((1, 17, 5, 4), 64, (0, 2), AVX2, False, tl.float32),  # more filters than tiles
        ((1, 32, 5, 4), 64, 1, AVX512, True, tl.float32),
        ((1, 16, 5, 6), 24, 1, AVX512, False, tl.float64),
        ((2, 48, 3, 6), 48, (2, 1), AVX2, True, tl.float32),
        ((5, 6, 13, 9), 4, 0, NEON, True, tl.float64),
        ((2, 4, 4, 5), 7, 3, AVX512, False, tl.float32),
    ],
)
def test_awkward_sizes(side, shape, outputs, padding, machine, finely, dtype):
    function, args = with_gradients(padding), operands(shape, outputs, padding, dtype)
    with planned_for(machine, finely):
        compiled = tl.compile(function, fullgraph=True)
        for _ in range(2):
            assert_same(compiled(*args), function(*args), 1e-5 if dtype == tl.float32 else 1e-13)
        assert is_minimal(compiled) or padding == 3


def test_nan_and_infinity_go_where_they_do_eagerly(side):
    function, finite = with_gradients(1), operands((2, 4, 7, 6), 5, 1)
    compiled = tl.compile(function, fullgraph=True)
    for which, place, value in itertools.product(range(3), (0, 23, -1), (math.inf, math.nan)):
        args = [each.clone() for each in finite]
        args[which].view(-1)[place] = value
        assert_same(compiled(*args), function(*args))
    assert is_minimal(compiled)


def test_a_sum_of_large_elements_does_not_overflow_on_the_way(side):
    function, (x, w, g) = with_gradients(1), operands((1, 4, 6, 6), 4, 1)
    args = tl.full_like(x, 3e38), w * 1e-3, g * 1e-3
    results = tl.compile(function, fullgraph=True)(*args)
    assert all(each.isfinite().all() for each in results)
    assert_same(results, function(*args))


def test_an_element_has_no_effect_outside_its_windows(side):
    compiled = tl.compile(with_gradients(1), fullgraph=True)
    x, w, g = operands((1, 4, 8, 8), 4, 1)
    plain = compiled(x, w, g)
    for row, column in itertools.product((2, 3), (4, 5)):
        huge, outside = [x.clone(), g.clone()], np.ones((8, 8), bool)
        huge[0][0, :, row, column] = huge[1][0, :, row, column] = 1e15
        outside[row - 1 : row + 2, column - 1 : column + 2] = False
        for changed, before in zip(compiled(huge[0], w, huge[1])[:2], plain, strict=False):
            assert (changed.numpy() == before.numpy())[..., outside].all()


def test_a_layer_of_ordinary_size_takes_it_and_rounds_little():
    function, (x, w, g) = with_gradients(1), operands((8, 32, 28, 28), 32, 1)
    args = x.relu(), w, g
    compiled = tl.compile(function, fullgraph=True)
    exact = function(*[each.double() for each in args])
    for result, right in zip(compiled(*args), exact, strict=True):
        assert (result - right).abs().max() < 3e-6 * right.abs().max()
    assert is_minimal(compiled)
