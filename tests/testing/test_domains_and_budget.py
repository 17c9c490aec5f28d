"""The strategies that follow an example or a domain, and how much a search tries."""

import io
import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
from tests.testing.reports import failure, field, repeated
from tinygrad_like.autograd import gradcheck
from tinygrad_like.testing import (
    check_gradients,
    like,
    positive_definite,
    simplex,
    symmetric,
    tensors,
)


def is_symmetric(a):
    return (a == a.mT).all()


DOMAINS = {
    symmetric: is_symmetric,
    positive_definite: lambda a: is_symmetric(a) and np.linalg.eigvalsh(a).min() > 0,
    simplex: lambda p: p.min() >= 0 and abs(p.sum(-1) - 1).max() < 1e-12,
}


@pytest.mark.parametrize("strategy", DOMAINS)
def test_a_function_is_only_called_within_the_domain(strategy):
    inside = []

    def func(x):
        inside.append(DOMAINS[strategy](x))
        return np.sin(x)

    drawn = strategy(st.integers(1, 3), batch=2)
    assert check_gradients(func, drawn, vjp=lambda g, x: g * np.cos(x), max_examples=15)
    assert len(inside) > 100 and all(inside)


def test_a_gradient_need_only_be_right_within_the_domain():
    def entropy(p):
        return -(p * np.log(p)).sum()

    assert check_gradients(tl.linalg.cholesky, positive_definite(3), order=2, max_examples=3)
    assert check_gradients(entropy, simplex(3), grad=lambda p: -np.log(p), max_examples=10)
    report = failure(check_gradients, entropy, simplex(3), grad=lambda p: np.log(p))
    assert "within={'p': 'simplex'}" in report
    assert field(repeated(report, tl=tl, np=np, entropy=entropy), "hint") == "the sign is wrong"


def test_within_refuses_what_does_not_fit():
    a = tl.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    with pytest.raises(ValueError, match="a does not start within 'symmetric'"):
        gradcheck(lambda a: a, a, within={"a": "symmetric"})
    with pytest.raises(ValueError, match=r"one of the inputs \['a'\]"):
        gradcheck(lambda a: a, a, within={"b": "symmetric"})


@given(like({"x": np.ones((2, 3), np.float32), "n": np.arange(2), "k": 0.5}, min_value=-1))
def test_like_keeps_shapes_dtypes_and_what_is_no_float_array(tree):
    assert (tree["x"].shape, tree["x"].dtype) == ((2, 3), np.float32) and tree["x"].min() >= -1
    assert tree["n"].tolist() == [0, 1] and tree["k"] == 0.5


def test_like_ranges_far_beyond_the_example_and_a_function_may_refuse_that():
    seen = []

    def func(x):
        seen.extend(x.tolist())
        assert x.min() >= 0
        return 2 * x

    assert check_gradients(func, like(tl.tensor([0.5, 0.6])), max_examples=60)
    assert min(seen) < -100 and max(seen) > 100 and any(0 < x < 1e-4 for x in seen)


def tried(capsys, **options):
    check_gradients(tl.sin, tensors(4), **options)
    line = capsys.readouterr().err
    inputs, calls = re.search(
        r"sin passed at (\d+) inputs of 1 shape.*, in ([\d,]+) calls", line
    ).groups()
    return int(inputs), int(calls.replace(",", "")), "budget" in line


def test_a_search_ends_at_its_budget_and_says_how_much_it_tried(capsys):
    inputs, calls, is_spent = tried(capsys, max_examples=1000, budget=600)
    assert 10 < inputs < 100 and 600 <= calls < 900 and is_spent
    assert tried(capsys, max_examples=1000, budget=600) == (inputs, calls, True)
    assert tried(capsys, budget=1)[0] == tried(capsys, max_seconds=1e-9)[0] == 10
    assert tried(capsys, max_examples=5)[::2] == (5, False)


@pytest.mark.parametrize("order", [1, 2])
def test_costly_draws_get_a_glance_so_that_the_budget_reaches_rare_inputs(order, capsys):
    seen = {}

    class Late(tl.autograd.Function):
        """Wrong from the 25th draw on, which full checks would not get to."""

        @staticmethod
        def forward(ctx, x, draw):
            ctx.save_for_backward(x)
            ctx.is_wrong = seen.setdefault(draw, len(seen)) >= 25
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            if ctx.is_wrong:
                return g * (x.detach() if order == 2 else x + 1).cos(), None
            return g * x.cos(), None

    given = tensors((4, 6), min_value=-3, max_value=3), st.integers(0, 10**9)
    options = {"order": order, "budget": 1500 * order**2, "max_examples": 30, "shrink": False}
    assert "Late" in failure(check_gradients, Late.apply, *given, **options)
    assert check_gradients(tl.sin, given[0], **options)
    assert "of them along one direction" in capsys.readouterr().err


def test_progress_shows_on_a_terminal_only(monkeypatch):
    for is_terminal in (True, False):
        stream = type("Stream", (io.StringIO,), {"isatty": lambda _, answer=is_terminal: answer})()
        monkeypatch.setattr(sys, "stderr", stream)
        check_gradients(tl.sin, max_examples=2)
        assert ("%|" in stream.getvalue()) == is_terminal
