"""A ReLU's mask that is taken from the pool after it gives the very same gradient."""

import math
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same
from tinygrad_like.compiler.plan import pools

POOLS = {
    "squares": lambda r: F.max_pool2d(r, 2),
    "overlapping": lambda r: F.max_pool2d(r, 3, 2),
    "with gaps": lambda r: F.max_pool2d(r, 2, 3),
    "dilated": lambda r: F.max_pool2d(r, 2, 1, dilation=2),
    "rows": lambda r: F.max_pool1d(r[0], 3),
    "all": lambda r: F.max_pool2d(r, (8, 9)),
    "padded": lambda r: F.max_pool2d(r, 3, 2, 1),
    "read again": lambda r: F.max_pool2d(r, 2) + r[..., :4, :4],
    "of another array": lambda r: F.max_pool2d(r.detach() - r, 2),
    "mean": lambda r: F.avg_pool2d(r, 2),
}


def gradient_through(pool):
    def function(x):
        x = x.detach().requires_grad_()
        y = pool(x.relu())
        return y.detach(), *tl.autograd.grad(y, x, tl.arange(1.0, y.numel() + 1).reshape(y.shape))

    return function


@pytest.mark.parametrize("name", POOLS)
def test_ties_dead_windows_and_nans_get_what_they_get_eagerly(name):
    function = gradient_through(POOLS[name])
    compiled = tl.compile(function, fullgraph=True)
    for rare in (0.0, -0.0, math.nan, math.inf, -math.inf):
        x = tl.randint(-4, 3, (2, 5, 8, 9)).float()
        x[0, 0], x[tl.rand(x.shape) < 0.1] = -1, rare
        assert_same(compiled(x), function(x), 1e-30)


@pytest.mark.parametrize("name", POOLS)
def test_the_mask_moves_only_where_the_pool_alone_reads_the_relu(name, monkeypatch):
    monkeypatch.setenv("TINYGRAD_LIKE_CACHE", "off")
    with mock.patch.object(pools, "_Masks", wraps=pools._Masks) as masks:
        tl.compile(gradient_through(POOLS[name]), fullgraph=True)(tl.randn(2, 5, 8, 9))
    assert masks.called == (name in ("squares", "overlapping", "with gaps", "dilated", "all"))
