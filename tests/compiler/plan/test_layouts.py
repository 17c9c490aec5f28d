"""Arrays with long and short axes in any order, which the planner spreads, turns and sums twice."""

import random

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON

SEEDS = [*range(12), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 100)]]


def laid_out_at_random(rng, shape, dtype):
    order = rng.sample(range(len(shape)), len(shape))
    x = tl.randn([shape[axis] for axis in order], dtype=dtype)
    return x.permute([order.index(axis) for axis in range(len(shape))])


@pytest.mark.parametrize("seed", SEEDS)
def test_broadcasts_sums_and_reshapes(seed):
    rng = random.Random(seed)
    shape = [rng.choice(sizes) for sizes in ([1, 2, 5], [17, 130, 601], [2, 4, 7], [2, 3, 12, 33])]
    dtype = rng.choice([tl.float32, tl.float32, tl.float64])
    subsets = [tuple(rng.sample(range(4), rng.randint(1, 3))) for _ in range(3)]
    smaller = [[1 if i in axes else size for i, size in enumerate(shape)] for axes in subsets]
    x, order = tl.randn(shape, dtype=dtype), rng.sample(range(4), 4)
    args = [x, *[laid_out_at_random(rng, each, dtype) for each in (shape, *smaller[:2])]]

    def function(x, y, a, b):
        z = (x * a + b).tanh()
        centred = z - z.mean((1, 3), keepdim=True)
        turned = (z * x + z).permute(order)
        sums = [each.sum(axes) for each in (centred * y, z * z) for axes in subsets]
        return *sums, centred.amax((1, 3)), turned.flatten(1, 2), a.expand(shape).flatten(1) * 2

    with planned_for(rng.choice([AVX2, AVX512, NEON]), finely=rng.random() < 0.3):
        assert_same(tl.compile(function, fullgraph=True)(*args), function(*args))


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_large_transposes(machine, dtype):
    def function(*arrays):
        return [x.mT.contiguous() for x in arrays]

    args = [tl.randn(shape, dtype=dtype) for shape in ((3, 45, 64), (3, 4096), (130, 77))]
    with planned_for(machine):
        for result, right in zip(tl.compile(function)(*args), function(*args), strict=True):
            assert tl.equal(result, right)


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize(
    ("rows", "count", "dtype"),
    [(37, 4, tl.float32), (1, 5, tl.float64), (3, 9, tl.float32), (18, 23, tl.int64)],
)
def test_neighbouring_columns_in_one_formula(machine, rows, count, dtype):
    def function(x):
        return sum(x[:, 7 * i % count + 1, 0] * (i + 1) for i in range(count))

    x = (tl.randn(rows, count + 1, 1) * 100).to(dtype)
    with planned_for(machine):
        assert_same(tl.compile(function, fullgraph=True)(x), function(x))


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
@pytest.mark.parametrize("rows", [2, 18])
def test_long_runs_of_columns_in_two_last_rows(machine, rows):
    def function(x, y):
        return sum(x[:, i] for i in range(20)), y.mT.contiguous()

    args = tl.randn(rows, 320), tl.randn(rows, 4096)
    with planned_for(machine):
        assert_same(tl.compile(function, fullgraph=True)(*args), function(*args))


@pytest.mark.parametrize("borders", [(1, 2, 0, 1), (0, 0, 0, 0, 1, 0), (2, 0), (-1, 3)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_thin_borders_round_a_large_array(borders, order):
    def function(x):
        return F.pad(x.permute(order).exp(), borders, value=2.0).cumsum(0)

    x = tl.randn(20, 31, 22)
    with planned_for(AVX2, finely=True):
        assert_same(tl.compile(function, fullgraph=True)(x), function(x))
