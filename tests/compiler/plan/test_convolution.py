"""NaN and infinity reach the same places in a compiled convolution as in an eager one."""

import itertools
import math
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, assert_trains_alike, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.plan import convolution

LAYOUTS = [
    {},
    {"padding": 1},
    {"padding": 3, "groups": 2},
    {"stride": 2, "padding": (0, 1)},
    {"stride": (3, 1), "dilation": 2},
    {"stride": 4, "dilation": (1, 2), "padding": 2, "groups": 4},
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_the_result_and_both_gradients(convolve, layout):
    def function(x, w, g):
        y = convolve(x, w, **layout)
        return y, *tl.autograd.grad(y, [x, w], g)

    compiled = tl.compile(function, fullgraph=True)
    x, w = tl.randn(2, 4, 7, 6), tl.randn(4, 4 // layout.get("groups", 1), 3, 2)
    g = tl.randn_like(convolve(x, w, **layout))
    for which, place, value in itertools.product(range(3), (0, 9, -1), (math.inf, math.nan)):
        args = [x.clone(), w.clone(), g.clone()]
        args[which].view(-1)[place] = value
        args = [args[0].requires_grad_(), args[1].requires_grad_(), args[2]]
        assert_same(compiled(*args), function(*args))


@pytest.mark.parametrize(
    ("image", "filters", "layout"),
    [
        ((3, 1, 9, 20), (5, 1, 4, 20), {}),
        ((2, 6, 5, 5), (1, 6, 5, 5), {}),
        ((1, 4, 7, 1), (6, 2, 7, 1), {"groups": 2}),
        ((1, 1, 4, 4), (1, 1, 3, 4), {}),
        ((2, 3, 6, 9), (4, 3, 7, 4), {"padding": (1, 0), "dilation": (1, 2)}),
        ((2, 3, 12, 11), (3, 1, 9, 9), {"stride": (2, 3), "groups": 3}),
    ],
)
def test_a_filter_that_nearly_spans_its_image_multiplies_no_border(image, filters, layout):
    def function(x, w, g):
        x = x.detach().requires_grad_()
        return tl.autograd.grad(F.conv2d(x, w, **layout), x, g)

    x, w = tl.randn(image), tl.randn(filters)
    g, compiled = tl.randn_like(F.conv2d(x, w, **layout)), tl.compile(function, fullgraph=True)
    with mock.patch.object(convolution, "_windows_of", wraps=convolution._windows_of) as spy:
        for value in (1, math.inf, math.nan):
            w[0, 0, 1, 0] = value
            assert_same(compiled(x, w, g), function(x, w, g))
    assert spy.called


def test_a_step_with_an_infinite_weight_still_trains():
    def make():
        model = nn.Sequential(nn.Conv1d(1, 2, 1), nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2))
        model[1].weight.data[0, 0, 0] = math.inf
        optimizer = tl.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        return model, training_step(model, optimizer)

    assert_trains_alike(make, [[tl.randn(3, 1, 6)] for _ in range(4)])


def test_a_backward_pass_outside_the_compiled_call():
    x, w = tl.ones(1, 1, 4, requires_grad=True), tl.tensor([[[math.inf, 1, 1]]])
    tl.compile(lambda x: F.conv1d(x, w, padding=1), fullgraph=True)(x).sum().backward()
    assert x.grad.tolist() == [[[math.inf, math.inf, math.inf, 2]]]


@pytest.mark.parametrize(
    ("channels", "size", "outputs", "layout"),
    [(1, (3, 3), 16, {"padding": 1}), (2, (1, 4), 37, {"stride": 2}), (3, (1, 1), 70, {})],
)
def test_a_sum_of_few_taps_needs_no_product(channels, size, outputs, layout):
    compiled = tl.compile(lambda x, w: F.conv2d(x, w, **layout), fullgraph=True)
    x, w = tl.randn(3, channels, 7, 9), tl.randn(outputs, channels, *size)
    for value in (1, math.inf, math.nan):
        x[0, 0, 2, 0] = w[-1, -1, 0, 0] = value
        assert_same(compiled(x, w), F.conv2d(x, w, **layout))
    assert all(kernel.kind == "loop" for kernel in compiled.report().kernels)
