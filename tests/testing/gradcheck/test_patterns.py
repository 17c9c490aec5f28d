"""What a report says of the whole Jacobian."""

import numpy as np
import pytest

from tests.testing.reports import failure, field
from tinygrad_like.autograd import gradcheck

A, B = np.random.default_rng(0).normal(size=(2, 3, 3))
V = B[0]


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


SLIPS = {
    "the gradient of b is transposed": (
        lambda a, b: a @ b,
        (A, B),
        lambda g, a, b: (g @ b.T, g.T @ a),
    ),
    "the gradient of a is transposed": (
        lambda a: a @ V,
        A[:2],
        lambda g, a: np.outer(V, g).reshape(2, 3),
    ),
    "the Jacobian is transposed": (lambda x: A @ x, V, lambda g, x: A @ g),
    "the incoming gradient is transposed": (lambda a: A * a, B, lambda g, a: A * g.T),
    "of a and b are swapped": (lambda a, b: a * b, (A, B), lambda g, a, b: (g * a, g * b)),
    "b gets the gradient that belongs to a": (
        lambda a, b: a * b,
        (A, B),
        lambda g, a, b: (g * b,) * 2,
    ),
    "a sum is missing": (lambda a, b: a + b, (A, V), lambda g, a, b: (g, g[0])),
    "is the mean over the copies": (lambda a, b: a + b, (A, V), lambda g, a, b: (g, g.mean(0))),
    "terms off the diagonal of the Jacobian are missing": (softmax, V, lambda g, x: g * softmax(x)),
    "only the diagonal of the Jacobian": (softmax, V, lambda g, x: -softmax(x) * (g @ softmax(x))),
    "the diagonal of the Jacobian is right": (lambda x: A @ x, V, lambda g, x: g @ np.triu(A)),
    "elements on the diagonal of a": (lambda a: a.sum(), A, lambda g, a: g + g * np.diag(V)),
    "b gets no gradient at all": (lambda a, b: a + b, (A, B), lambda g, a, b: (g, 0 * g)),
    "a factor of 0.5": (np.square, A, lambda g, x: g * x),
}


@pytest.mark.parametrize("words", SLIPS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_names_the_slip(words, dtype):
    func, inputs, vjp = SLIPS[words]

    def rounded(*args):
        return func(*args).astype(dtype)

    rounded.__wrapped__ = func
    assert words in field(failure(gradcheck, rounded, inputs, vjp=vjp), "hint")


def test_an_output_whose_gradient_is_dropped():
    report = failure(gradcheck, lambda x: (x, 2 * x), V, vjp=lambda g, x: g[0])
    assert field(report, "hint") == "the gradient of output[1] is ignored"


def test_counts_the_wrong_entries():
    def vjp(g, a, b):
        return g, g * [1, 2, 3]

    report = failure(gradcheck, lambda a, b: a + b, (V, V), vjp=vjp)
    assert field(report, "wrong entries") == "2 of 18, in the gradient of b"


@pytest.mark.parametrize("size", [4, 1000])
def test_a_factor_that_other_entries_do_not_share_is_no_hint(size):
    x = np.linspace(1, 2, size)
    assert field(failure(gradcheck, np.sin, x, vjp=lambda g, x: g * np.sin(x)), "hint") is None
