"""Products that are lowered from the pattern of an earlier one."""

import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2


def kernels_of(function, *args):
    compiled = tl.compile(function, fullgraph=True)
    with planned_for(AVX2):
        compiled(*args)
        assert_same(compiled(*args), function(*args))
    return compiled.report().kernels


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_each_reads_its_own_part_of_its_own_operands(rows):
    def function(x, w):
        return [x[i] @ w[2 - i].T for i in range(3)] + [x[1] @ x[2].T, x[2] @ x[2].T]

    kernels_of(function, tl.randn(3, rows, 24), tl.randn(3, rows + 16, 24))


def test_products_of_different_patterns_share_a_packed_weight():
    def function(x, y, w):
        return x[0] @ w.T, x[1] @ w.T, y @ w.T

    kernels = kernels_of(function, tl.randn(2, 48, 24), tl.randn(96, 24), tl.randn(32, 24))
    assert sorted(kernel.kind for kernel in kernels) == ["loop", *["product"] * 3]


def test_a_constant_that_is_one_number_can_be_an_operand():
    def function(x):
        return [x @ tl.full((24, 32), value) for value in (2.0, 3.0)] + [x @ tl.eye(24, 32)]

    kernels_of(function, tl.randn(40, 24))
