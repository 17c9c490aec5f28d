import numpy as np

import tinygrad_like as tl

ERRORS = (RuntimeError, ValueError, TypeError, IndexError)
INF = float("inf")


def leaf(values):
    return tl.tensor(values, requires_grad=True)


def check(tensor, expected):
    """Same shape, close values, no NaN."""
    got = tensor.detach().numpy()
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


def grad_of(function, values):
    """The gradient of function(x).sum() at x = values."""
    x = leaf(values)
    function(x).sum().backward()
    return x.grad
