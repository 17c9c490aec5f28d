"""Pooling of windows that hold -∞ and NaN, beside PyTorch."""

import numpy as np
import pytest

import tinygrad_like as tl

POOLS = {
    "max": lambda F, x: F.max_pool2d(x, 2, 2, 1, return_indices=True),
    "overlapping": lambda F, x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "dilated": lambda F, x: F.max_pool2d(x, (3, 2), 1, 1, 2, return_indices=True),
    "unpadded": lambda F, x: F.max_pool2d(x, 2, return_indices=True),
    "line": lambda F, x: F.max_pool1d(x[0], 3, 1, 1, return_indices=True),
    "adaptive max": lambda F, x: (F.adaptive_max_pool2d(x, (3, 4)),),
    "average": lambda F, x: (F.avg_pool2d(x, 2, 2, 1),),
    "adaptive average": lambda F, x: (F.adaptive_avg_pool2d(x, (3, 4)),),
}


def outcome(library, pool, values):
    x = library.tensor(values, requires_grad=True)
    y, *indices = pool(x)
    y.backward(library.arange(1.0, y.numel() + 1).view(y.shape))
    return [each.detach().numpy() for each in (y, x.grad, *indices)]


@pytest.mark.parametrize("name", POOLS)
def test_special_windows(name, torch, mode):
    ours = mode(lambda x: POOLS[name](tl.nn.functional, x))
    for choices in ([-np.inf], [-np.inf, -np.inf, 1], [-np.inf, np.nan, 1]):
        values = np.random.default_rng(0).choice(choices, (2, 2, 5, 6)).astype(np.float32)
        expected = outcome(torch, lambda x: POOLS[name](torch.nn.functional, x), values)
        for got, want in zip(outcome(tl, ours, values), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6)
