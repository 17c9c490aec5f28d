"""Backward passes that never ran, and gradients that are off for a reason that can be named."""

import re
import sys

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn
from tinygrad_like.autograd import Function, GradcheckError, gradcheck, gradgradcheck


def leaf(values):
    return tl.tensor(values, dtype=tl.float64, requires_grad=True)


def failure(func, inputs, check=gradcheck, **options):
    """Without the lines that quote this file."""
    with pytest.raises(GradcheckError) as caught:
        check(func, inputs, **options)
    return "\n".join(line for line in str(caught.value).splitlines() if ".py:" not in line)


def theirs(torch, forward):
    class Theirs(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(x)

        @staticmethod
        def backward(ctx, g):
            return -g

    return Theirs.apply


@pytest.mark.parametrize("forward", [lambda x: x * x, lambda x: x], ids=["square", "identity"])
@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_a_function_of_pytorch_never_passes(torch, forward, check):
    apply, tracer = theirs(torch, forward), sys.gettrace()
    for func in apply, lambda x: apply(x.sin()).exp():
        assert "of Theirs never ran" in failure(func, leaf([1.0, 2.0]), check)
        assert check(func, leaf([1.0]), raise_exception=False) is False
    assert sys.gettrace() is tracer


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_a_custom_rule_of_jax_never_passes(kind):
    jax = pytest.importorskip("jax")
    square = getattr(jax, f"custom_{kind}")(lambda x: x * x)
    if kind == "vjp":
        square.defvjp(lambda x: (x * x, x), lambda x, g: (0 * g,))
    else:
        square.defjvp(lambda xs, ts: (xs[0] * xs[0], 0 * ts[0]))
    assert "never ran" in failure(lambda x: square(x.detach().numpy()), leaf([1.0, 2.0]))


def test_a_function_of_ours_may_wrap_one_of_pytorch(torch):
    negate = theirs(torch, torch.neg)

    class Wrapped(Function):
        @staticmethod
        def forward(ctx, x):
            return tl.tensor(negate(torch.tensor(x.numpy())).numpy())

        @staticmethod
        def backward(ctx, g):
            return -g

    assert gradgradcheck(Wrapped.apply, leaf([1.0, 2.0]))


def test_tensors_of_pytorch_are_not_passed_over(torch):
    with pytest.raises(TypeError, match="b is a torch.Tensor"):
        gradcheck(lambda a, b: a, (leaf(1.0), torch.ones(1, requires_grad=True)))
    message = failure(lambda x: (x, torch.tensor(x.tolist(), requires_grad=True)), leaf([1.0]))
    assert "cut by tolist()" in message


def numpy_relu(x):
    return tl.from_numpy(np.maximum(x.detach().numpy(), 0))


@pytest.mark.parametrize(
    "func",
    [
        numpy_relu,
        lambda x: x.detach().relu(),
        lambda x: (x.sin(), 2 * numpy_relu(x)),
        lambda x: (x.sin(), np.maximum(x.tolist(), 0)),
        lambda x: (x.sin(), max(x[0].item(), 0.0)),
    ],
)
def test_a_result_that_left_the_graph_fails_even_where_it_is_flat(func):
    assert "has no history" in failure(func, leaf([-1.0, -2.0]))


def test_constants_and_comparisons_beside_a_result_need_no_history():
    def step(x):
        loss = x.square().sum()
        loss.item()
        return loss, (x > 0).double().mean(), tl.ones(2), 0.1

    assert gradcheck(step, leaf([-1.0, 2.0]))


ROWS = tl.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("func", "cause"),
    [
        (lambda w: F.embedding(ROWS, w, padding_idx=0), "padding_idx"),
        (lambda w: F.embedding(ROWS, w, scale_grad_by_freq=True), "scale_grad_by_freq"),
        (lambda w: F.embedding(ROWS, w * 1, max_norm=0.5), "max_norm"),
        (lambda w: F.gumbel_softmax(w, hard=True), "hard=True"),
        (lambda w: F.gaussian_nll_loss(w, tl.zeros(2, 2), w, eps=5.0), "below eps"),
        (lambda w: F.batch_norm(tl.ones(3, 2), w[0], w[1]), "running statistics"),
    ],
)
def test_a_gradient_that_is_altered_on_purpose_is_called_so(func, cause):
    message = failure(func, leaf([[1.0, 2.0], [3.0, 4.0]]))
    assert "on purpose" in message and cause in message and "detach" not in message


def test_a_layer_with_a_padding_row():
    assert "padding_idx" in failure(nn.Embedding(3, 2, 0), ROWS, tl.testing.check_module)


class Eigenvalues(Function):
    @staticmethod
    def forward(ctx, a):
        values, ctx.vectors = map(tl.tensor, np.linalg.eigh(a.numpy()))
        return values

    @staticmethod
    def backward(ctx, g):
        return ctx.vectors * g.unsqueeze(-2) @ ctx.vectors.mT


class DoubledEigenvalues(Eigenvalues):
    @staticmethod
    def backward(ctx, g):
        return Eigenvalues.backward(ctx, 2 * g)


@pytest.mark.parametrize(
    "func", [tl.linalg.cholesky, lambda a: tl.linalg.cholesky(a, upper=True), Eigenvalues.apply]
)
@pytest.mark.parametrize("a", [[[2, 0.5], [0.5, 3]], [[[2, 0.1], [0.5, 3]], [[4, 1], [1, 2]]]])
def test_a_rule_for_symmetric_matrices_is_called_so_and_the_hint_works(func, a):
    assert "right only for symmetric changes" in failure(func, leaf(a))
    assert gradcheck(lambda a: func((a + a.mT) / 2), leaf(a))


def test_a_wrong_rule_for_symmetric_matrices_has_no_such_excuse():
    message = failure(DoubledEigenvalues.apply, leaf([[2, 0.5], [0.5, 3]]))
    assert "is wrong" in message and "symmetric" not in message


def fixed_point(tolerance, seed):
    """z = tanh(w·z + x), whose backward pass iterates too, and an x."""
    rng = np.random.default_rng(seed)
    w = tl.tensor(rng.normal(size=(4, 4)) / 5)

    class Solve(Function):
        @staticmethod
        def forward(ctx, x):
            z = np.zeros(4)
            for _ in range(80):
                z = np.tanh(w.numpy() @ z + x.numpy())
            ctx.slope = tl.tensor(1 - z**2)
            return tl.tensor(z)

        @staticmethod
        def backward(ctx, g):
            old, new = g + 1, g
            while (new - old).abs().max() >= tolerance:
                old, new = new, g + w.T @ (ctx.slope * new)
            return ctx.slope * new

    return Solve.apply, leaf(rng.normal(size=4))


@pytest.mark.parametrize(("tolerance", "seed"), [(1e-2, 0), (1e-3, 1), (1e-4, 2), (1e-5, 3)])
@pytest.mark.parametrize("factor", [1, pytest.param(1e-3, marks=pytest.mark.slow)])
def test_a_backward_that_iterates_is_told_the_tolerances_that_pass(tolerance, seed, factor):
    solve, x = fixed_point(tolerance, seed)

    def func(x):
        return solve(x) * factor

    message = failure(func, x)
    assert message.startswith("the backward pass of Solve is nearly right")
    atol, rtol = map(float, re.search(r"passes with +atol=(\S+), rtol=(\S+)", message).groups())
    assert gradcheck(func, x, atol=atol, rtol=rtol)
    assert rtol <= 100 * tolerance


def test_an_iteration_that_a_tiny_gradient_ends_early_is_blamed():
    solve, x = fixed_point(1e-10, 0)
    assert gradcheck(solve, x)
    assert "of Solve is nearly right" in failure(lambda x: solve(x) * 1e-8, x)
