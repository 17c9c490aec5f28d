"""Products whose left operand is copied together, a strip at a time."""

from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.codegen import products
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON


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
