"""Checks of NumPy functions against backward passes that are handed over."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.testing.reports import failure, field, repeated
from tinygrad_like.autograd import gradcheck
from tinygrad_like.testing import PrecisionWarning, check_gradients, tensors

A, B = np.random.default_rng(0).normal(size=(2, 3, 3))
pytestmark = pytest.mark.filterwarnings("error::tinygrad_like.testing.PrecisionWarning")


def energy(x, k=2.0):
    return k * (x**4).sum()


def force(x, k=2.0):
    return 4 * k * x**3


@pytest.mark.parametrize("factor", [1, 1.001])
@pytest.mark.parametrize("inputs", [A, (A, 3.0), [1.0, 2], A.astype(np.float32), np.float64(2)])
def test_grad_as_scipy_takes_it(inputs, factor):
    def grad(*args):
        return factor * force(*args)

    assert gradcheck(energy, inputs, grad=grad, raise_exception=False) == (factor == 1)


def test_a_function_that_returns_its_gradient_too():
    assert gradcheck(lambda x: (energy(x), force(x)), A, grad=True)
    assert "sign" in failure(gradcheck, lambda x: (energy(x), -force(x)), A, grad=True)


def test_a_report_gives_the_line_of_the_backward_pass():
    def vjp(g, a, b):
        return g * b, g * b

    report = failure(gradcheck, np.multiply, (A, B), vjp=vjp)
    assert report.startswith("the backward pass of multiply is wrong")
    assert field(report, "written at").endswith(f":{vjp.__code__.co_firstlineno}")


def test_trees_several_outputs_and_arguments_without_a_gradient():
    def func(p, x, index):
        return (p["w"] @ x)[index], p["w"].sum()

    def vjp(g, p, x, index):
        rows = np.bincount(index, g[0], 3)
        return {"w": np.outer(rows, x) + g[1]}, None, None

    assert gradcheck(func, ({"w": A}, B[0], np.array([0, 0, 2])), vjp=vjp)


def test_a_layer_may_keep_state_draw_and_write_to_its_input():
    kept = []

    def forward(x):
        kept.append(np.random.rand(*x.shape) > 0.5)
        x *= kept[-1]
        return x

    x, before = A.copy(), np.random.get_state()[2]
    assert gradcheck(forward, x, vjp=lambda g, x: g * kept.pop())
    assert (x == A).all() and np.random.get_state()[2] == before


@pytest.mark.parametrize(
    ("vjp", "words"),
    [
        (lambda g, a, b: (g, g), "shape (3, 3), and needs (3,): a sum over the broadcast"),
        (lambda g, a, b: g, "gives 1 gradient for 2 arguments"),
        (lambda g, a, b: (None, None), "nothing to compare"),
        (lambda g, a, b: g[9], "raised IndexError"),
        (lambda g, a, b: (np.ones((3, 3)), g.sum(0)), "not proportional"),
    ],
)
def test_a_backward_pass_that_does_not_fit(vjp, words):
    assert words in failure(gradcheck, lambda a, b: a + b, (A, B[0]), vjp=vjp)


def test_bad_calls_name_their_cause():
    assert "vjp= or grad=" in failure(gradcheck, np.sin, A)
    with pytest.raises(ValueError, match="returns one number, and this one returns 9"):
        gradcheck(np.sin, A, grad=np.cos)
    with pytest.raises(TypeError, match="both vjp and grad"):
        gradcheck(energy, A, vjp=force, grad=force)
    with pytest.raises(TypeError, match="an input is of tinygrad_like"):
        gradcheck(energy, tl.ones(1), grad=force)
    with pytest.raises(TypeError, match="cannot differentiate a backward pass"):
        check_gradients(energy, grad=force, order=2)
    with pytest.raises(TypeError, match="'numpy' needs the backward pass"):
        check_gradients(energy, library="numpy")
    with pytest.raises(ValueError, match="got library 'pytorch', needs one of"):
        check_gradients(energy, library="pytorch")


@pytest.mark.parametrize(
    "tanh",
    [
        lambda x: np.tanh(x.astype(np.float32)),
        lambda x: np.tanh(x.astype(np.float32)) * np.float64(1.1) / 1.1,
        lambda x: np.tanh(x).astype(np.float32).astype(float),
        lambda x: np.tanh((x * 3).astype(np.float32) / np.float64(3)),
    ],
)
def test_float32_inside_is_stated(tanh):
    with pytest.warns(PrecisionWarning):
        assert gradcheck(tanh, A, vjp=lambda g, x: g / np.cosh(x) ** 2)
    assert "factor of 1.01" in failure(
        gradcheck, tanh, A, vjp=lambda g, x: 1.01 * g / np.cosh(x) ** 2
    )


def test_float32_that_hides_every_slope_does_not_pass():
    def lost(x):
        return x.astype(np.float32) + np.float32(3e7)

    assert "nothing to compare" in failure(gradcheck, lost, A, vjp=lambda g, x: 1.1 * g)


def test_a_small_constant_in_a_denominator_is_no_fault_in_a_search():
    def mean(logits, v):
        weights = np.exp(logits - logits.max())
        return weights @ v / (weights.sum() + 1e-10)

    def grad(logits, v):
        weights = np.exp(logits - logits.max())
        weights /= weights.sum() + 1e-10
        return weights * (v - mean(logits, v)), weights

    assert check_gradients(mean, tensors(2), tensors(2), grad=grad, max_examples=40)
    # One point cannot tell it from a leak, so there the tolerance is the user's to give.
    report = failure(gradcheck, mean, (A[0, :1], A[1, :1]), grad=grad)
    assert "nearly right" in report and field(report, "passes with")


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x))


FAINT = {
    "a leak": (lambda x: np.sin(x[:2]).sum(), lambda x: np.cos(x) * [1, 1, 1e-8]),
    "a small term": (lambda x: x[0] + 1e-8 * np.tanh(x[1]), lambda x: [1, 0, 0]),
    "a tail that is cut": (np.logaddexp.reduce, lambda x: softmax(x) * (softmax(x) > 1e-8)),
    "a floor": (np.logaddexp.reduce, lambda x: np.maximum(softmax(x), 1e-8)),
}


@pytest.mark.parametrize("name", FAINT)
def test_a_faint_error_beside_large_slopes_is_found(name):
    func, grad = FAINT[name]
    assert "the backward pass" in failure(gradcheck, func, np.array([0.0, 1, -19]), grad=grad)
    options = {"grad": grad, "max_examples": 100, "shrink": False}
    assert "To repeat" in failure(check_gradients, func, tensors(3), **options)


def test_a_complex_gradient_of_a_real_input():
    assert "complex gradient" in failure(gradcheck, energy, A, grad=lambda x: force(x) + 1j)
    assert gradcheck(energy, A, grad=lambda x: np.fft.ifft(np.fft.fft(force(x))))


def test_a_search_draws_numpy_arrays_and_spells_them():
    assert check_gradients(energy, grad=force, max_examples=10)
    report = failure(check_gradients, np.abs, tensors(()), vjp=lambda g, x: g, library="numpy")
    assert "np.array(-1.0, dtype='float64')" in report
    assert field(repeated(report, tl=tl, np=np), "hint") == "the sign is wrong"


def test_neither_pytorch_nor_jax_is_imported(python):
    script = """
import sys, numpy as np, tinygrad_like as tl
tl.testing.check_gradients(tl.sin, tl.testing.like(tl.ones(2)), max_examples=2)
tl.testing.check_module(tl.nn.Linear(1, 1), tl.ones(1))
tl.autograd.gradcheck(np.sum, np.ones(2), grad=np.ones_like)
assert not {"torch", "jax"} & set(sys.modules)
"""
    python("-c", script)


def test_a_result_in_16_bits_is_not_called_wrong():
    report = failure(gradcheck, lambda x: np.sin(x).astype("f2"), A, vjp=lambda g, x: g * np.cos(x))
    assert "rounds to 16 bits" in report
