"""Products with code of their own: for a crowded left operand, and for few rows or columns."""

import math
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.codegen import products
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.compiler.plan import products as planned_products
from tinygrad_like.core.primitives.matmul import matmul
from tinygrad_like.core.tensor import apply


def transposed(x, g):
    return x[:, :53].T @ g


def weight_gradient(x, g):
    w = tl.zeros(g.shape[1], x.shape[1], 1, 1, requires_grad=True)
    return tl.autograd.grad(F.conv2d(x, w, stride=2), w, g)


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [(transposed, [(301, 256), (301, 410)]), (weight_gradient, [(2, 128, 9, 9), (2, 410, 5, 5)])],
)
def test_columns_that_crowd_the_cache(function, shapes, machine):
    args = [tl.randn(shape) for shape in shapes]
    with planned_for(machine), mock.patch.object(products, "strips", wraps=products.strips) as spy:
        assert_same(tl.compile(function, fullgraph=True)(*args), function(*args))
    assert any(call.args[0].room for call in spy.call_args_list)


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [(1, 301, 44, tl.float32), (3, 130, 51, tl.float64), (7, 1031, 29, tl.float32)]
    + [(46, 2000, 2, tl.float32), (2, 9, 1000, tl.float32)],
)
def test_few_rows_or_columns_as_dot_products(rows, inner, columns, dtype, machine):
    x, w = tl.randn(1, rows, inner, dtype=dtype), tl.randn(columns, inner, dtype=dtype)
    with (
        planned_for(machine, finely=True),
        mock.patch.object(planned_products, "DOTTING", -1e9),
        mock.patch.object(planned_products, "dots", wraps=planned_products.dots) as spy,
    ):
        compiled = tl.compile(lambda x, w: F.linear(x.exp(), w).relu(), fullgraph=True)
        for value in (1, math.inf, math.nan):
            x[0, 0, -1] = w[-1, 0] = value
            assert_same(compiled(x, w), F.linear(x.exp(), w).relu())
    assert spy.called


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize("columns", [17, 21, 65, 79])
def test_columns_that_two_vectors_share_are_added_once(machine, columns):
    """The sum is longer than one block, so the later ones add to the result."""
    x, w = tl.randn(60, 700), tl.randn(700, columns)
    w[3, -2] = math.inf
    with planned_for(machine):
        assert_same(tl.compile(tl.matmul, fullgraph=True)(x, w), x @ w)


def test_one_row_times_weights_that_are_fetched_ahead():
    def function(x, w):
        return (x @ w.T).tanh() @ w

    x, w = tl.randn(1, 601) / 20, tl.randn(1002, 601)
    assert_same(tl.compile(function, fullgraph=True)(x, w), function(x, w))


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize(("rows", "dtype"), [(11, tl.float32), (18, tl.float32), (33, tl.float64)])
def test_a_few_rows_times_weights_that_are_streamed(rows, dtype, machine):
    x, w = tl.randn(rows, 601, dtype=dtype), tl.randn(503, 601, dtype=dtype)
    with planned_for(machine), mock.patch.object(products, "strips", wraps=products.strips) as spy:
        assert_same(tl.compile(F.linear, fullgraph=True)(x, w), F.linear(x, w))
    assert spy.called and all(call.args[0].streams for call in spy.call_args_list)


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize("groups", [1, 2])
def test_filters_larger_than_the_image_are_packed_by_the_part_that_uses_them(machine, groups):
    def function(x, w):
        return F.conv2d(x, w, stride=2, padding=1, groups=groups).relu()

    x, w = tl.randn(2, 10 * groups, 9, 13), tl.randn(256 * groups, 10, 3, 3)
    with planned_for(machine, finely=True):
        compiled = tl.compile(function, fullgraph=True)
        assert_same(compiled(x, w), function(x, w))
        (product,) = [each for each in compiled.report().kernels if each.kind == "product"]
    assert product.shape[-1] <= 64


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize(("size", "outputs"), [((3, 3), 4), ((5, 5), 3), ((4, 2), 7), ((6, 3), 4)])
@pytest.mark.parametrize("finely", [False, True])
def test_short_runs_of_rows_share_a_tile(machine, size, outputs, finely):
    def function(x, g):
        w = tl.zeros(outputs, 1, *size, requires_grad=True)
        return tl.autograd.grad(F.conv2d(x, w), w, g)

    x, g = tl.randn(5, 1, 16 + size[0], 18 + size[1]), tl.randn(5, outputs, 17, 19)
    with (
        planned_for(machine, finely),
        mock.patch.object(products, "strips", wraps=products.strips) as spy,
    ):
        assert_same(tl.compile(function, fullgraph=True)(x, g), function(x, g))
    assert machine is AVX2 or any(call.args[0].stack > 1 for call in spy.call_args_list)


def test_a_product_of_two_dtypes_is_left_to_numpy():
    a, b = tl.randn(5, 40), tl.randn(40, 33, dtype=tl.float64)
    compiled = tl.compile(lambda a, b: apply(matmul, a, b), fullgraph=True)
    tl.testing.assert_close(compiled(a, b), a.double() @ b)
