"""Running sums and `topk` in machine code give the bits of eager code."""

import math

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON

CASES = [
    ((3, 301), 1, tl.float32, AVX512),
    ((70, 19), 0, tl.float32, AVX2),
    ((4, 37, 5), 1, tl.float64, NEON),
    ((2, 3, 64), 2, tl.int64, AVX2),
    ((2100,), 0, tl.uint8, AVX512),
    ((5, 9), 1, tl.bool, AVX2),
]


def inputs(shape, dtype):
    """Random, with many ties, rising, falling, constant, and with the ends of the range."""
    x = tl.randn(shape) * 50
    ramp = tl.arange(math.prod(shape)).reshape(shape)
    found = [each.to(dtype) for each in (x.abs(), (x / 40).round().abs(), ramp, -ramp, x * 0)]
    if dtype.is_floating_point:
        special = tl.tensor([math.nan, -math.nan, math.inf, -math.inf, 0, -0.0, 1, -1], dtype=dtype)
    else:
        limits = (0, 1) if dtype == tl.bool else (tl.iinfo(dtype).min, tl.iinfo(dtype).max)
        special = tl.tensor(limits, dtype=dtype)
    rare = special[tl.randint(len(special), shape)]
    return [*found, rare, rare.where(tl.rand(shape) < 0.03, x.long().to(dtype))]


def assert_native_and_equal(function, shape, dtype, machine):
    with planned_for(machine, finely=True):
        compiled = tl.compile(function, fullgraph=True)
        for x in inputs(shape, dtype):
            for actual, expected in zip(compiled(x), function(x), strict=True):
                assert actual.dtype == expected.dtype
                np.testing.assert_array_equal(actual.numpy(), expected.numpy())
        assert all(kernel.kind != "numpy" for kernel in compiled.report().kernels)


@pytest.mark.parametrize(("shape", "axis", "dtype", "machine"), CASES)
def test_cumsum(shape, axis, dtype, machine):
    def function(x):
        return x.cumsum(axis), x.flip(axis).transpose(0, -1).cumsum(0)

    assert_native_and_equal(function, shape, dtype, machine)


@pytest.mark.parametrize(("shape", "axis", "dtype", "machine"), CASES)
@pytest.mark.parametrize("largest", [True, False])
def test_topk(shape, axis, dtype, machine, largest):
    most = min(shape[axis] - 1, max(64, min(shape[axis] // 8, 256)))

    def function(x):
        return *x.topk(1, axis, largest), *x.flip(axis).topk(most, axis, largest)

    assert_native_and_equal(function, shape, dtype, machine)


def test_kthvalue_and_a_sort_that_is_read_twice():
    def function(x):
        order = x.argsort(1)
        return order[:, :2], order[:, 1:5], order[:, -3:], x.t().kthvalue(3, 0).indices

    x = tl.randn(4, 20)
    for actual, expected in zip(tl.compile(function, fullgraph=True)(x), function(x), strict=True):
        assert actual.tolist() == expected.tolist()
