"""Convolutions with few output channels give what the plain sums do."""

import math
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.compiler.plan import narrow

MACHINES = [(AVX512, False), (AVX512, True), (AVX2, True), (NEON, False)]


def assert_convolves_alike(x, w, layout):
    def function(x, w, g):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.conv2d(x, w, **layout)
        return y.detach(), *tl.autograd.grad(y, [x, w], g)

    g = tl.randn_like(F.conv2d(x, w, **layout))
    compiled = tl.compile(function, fullgraph=True)
    for value in (1, math.inf, math.nan):
        x[0, 0, 2, 0] = x[-1, -1, -1, -1] = g[-1, 0, 1, -1] = value
        assert_same(compiled(x, w, g), function(x, w, g))


@pytest.mark.parametrize(("machine", "finely"), MACHINES)
@pytest.mark.parametrize(
    ("outputs", "size", "layout"),
    [
        (2, (3, 3), {"padding": 1, "dilation": (2, 1)}),
        (3, (5, 4), {"stride": (2, 1)}),
        (5, (1, 3), {"padding": (0, 3), "dilation": 2}),
    ],
)
def test_taps_join_a_few_outputs(machine, finely, outputs, size, layout):
    x, w = tl.randn(3, 19, 9, 23), tl.randn(outputs, 19, *size)
    with (
        planned_for(machine, finely),
        mock.patch.object(narrow, "shifted", wraps=narrow.shifted) as spy,
    ):
        assert_convolves_alike(x, w, layout)
    assert spy.called or machine is not AVX512


@pytest.mark.parametrize(("machine", "finely"), MACHINES)
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "layout"),
    [
        ((4, 35, 15, 13), 35, (3, 3), {"padding": 1}),  # a long sum
        ((1, 16, 9, 8), 16, (5, 5), {"padding": 2, "stride": 2}),
        ((2, 9, 5, 30), 9, (1, 7), {"dilation": 2}),
        ((3, 50, 7, 6), 1, (2, 3), {"stride": (1, 2), "padding": (0, 1)}),
    ],
)
def test_a_sum_for_each_tap(machine, finely, shape, outputs, size, layout):
    x, w = tl.randn(shape), tl.randn(outputs, shape[1] // outputs, *size)
    with (
        planned_for(machine, finely),
        mock.patch.object(narrow, "weight_grad", wraps=narrow.weight_grad) as spy,
    ):
        assert_convolves_alike(x, w, layout | {"groups": outputs})
    assert spy.called
