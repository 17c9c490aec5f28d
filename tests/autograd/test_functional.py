"""`autograd.functional` and `func`, beside PyTorch's."""

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import functional, gradcheck
from tinygrad_like.autograd.trees import mapped
from tinygrad_like.testing import assert_close


def two(a, b):
    return (a @ b).tanh(), (a * a).sum() + 0 * b.sum(), a.new_ones(2)


def scalar(a, b):
    return (a @ b).sin().sum() * b[0]


def nested(p, x):
    return (p["w"] @ x + p["rest"][0]).tanh().sum()


CALLS = {
    "vjp": lambda t, a, b: t.autograd.functional.vjp(two, (a, b), (b[:2], b[0], b[1:])),
    "vjp of a scalar": lambda t, a, b: t.autograd.functional.vjp(lambda b: b.norm(), b),
    "jvp": lambda t, a, b: t.autograd.functional.jvp(two, (a, b), (a.cos(), b * 2)),
    "jvp of a scalar": lambda t, a, b: t.autograd.functional.jvp(lambda s: s * s * a, b[0]),
    "jacobian": lambda t, a, b: t.autograd.functional.jacobian(two, (a, b)),
    "jacobian at once": lambda t, a, b: t.autograd.functional.jacobian(
        t.matmul, (a, b), vectorize=True
    ),
    "jacobian forward": lambda t, a, b: t.autograd.functional.jacobian(
        t.matmul, (a, b), vectorize=True, strategy="forward-mode"
    ),
    "hessian": lambda t, a, b: t.autograd.functional.hessian(scalar, (a, b)),
    "hessian of a line": lambda t, a, b: t.autograd.functional.hessian(t.sum, b),
    "hvp": lambda t, a, b: t.autograd.functional.hvp(scalar, (a, b), (a, b)),
    "vhp": lambda t, a, b: t.autograd.functional.vhp(scalar, (a, b), (a, b)),
    "grad": lambda t, a, b: t.func.grad(nested, (0, -1))({"w": a, "rest": [b[0], b]}, b),
    "grad of grad": lambda t, a, b: t.func.grad(t.func.grad(t.sin))(b[0]),
    "grad of a closure": lambda t, a, b: t.func.grad(lambda x: x * t.func.grad(lambda y: x * y)(x))(
        b[0]
    ),
    "grad with aux": lambda t, a, b: t.func.grad(lambda x: (x.norm(), x * 2), has_aux=True)(b),
    "grad and value": lambda t, a, b: t.func.grad_and_value(scalar, 1)(a, b),
    "func.vjp": lambda t, a, b: t.func.vjp(t.matmul, a, b)[1](b[:2]),
    "func.jvp": lambda t, a, b: t.func.jvp(two, (a, b), (a, b)),
    "jacrev": lambda t, a, b: t.func.jacrev(two, (0, 1))(a, b),
    "jacfwd": lambda t, a, b: t.func.jacfwd(two, (0, 1))(a, b),
    "func.hessian": lambda t, a, b: t.func.hessian(scalar, (0, 1))(a, b),
    "a hessian for each row": lambda t, a, b: t.vmap(t.func.hessian(lambda x: (x * b).norm()))(a),
}


def operands(library):
    rng = np.random.default_rng(0)
    return library.tensor(rng.standard_normal((2, 3))), library.tensor(rng.standard_normal(3))


@pytest.mark.filterwarnings("ignore")  # PyTorch's own deprecations
@pytest.mark.parametrize("name", CALLS)
def test_like_pytorch(name, torch):
    ours, theirs = (CALLS[name](library, *operands(library)) for library in (tl, torch))
    assert_close(*[mapped(lambda x: x.numpy(), each) for each in (ours, theirs)])


def test_values_worked_out_by_hand():
    x = tl.tensor([1.0, 2.0])
    assert functional.jacobian(lambda x: x * x[0], x).tolist() == [[2, 0], [2, 1]]
    assert functional.hessian(lambda x: x[0] * x[1] ** 2, x).tolist() == [[0, 4], [4, 2]]
    assert functional.jacobian(lambda x: x[:0], x).shape == (0, 2)


@pytest.mark.parametrize(
    "derivative",
    [
        lambda a, b: functional.jacobian(tl.matmul, (a.sin(), b), create_graph=True),
        lambda a, b: functional.hessian(scalar, (a, b), create_graph=True, vectorize=True)[1],
        lambda a, b: functional.jvp(scalar, (a, b), (a, b), create_graph=True),
        lambda a, b: tl.func.grad(lambda x: scalar(x, b))(a),
        lambda a, b: tl.func.vjp(tl.sin, tl.ones(3, dtype=tl.float64))[1](b),
        lambda a, b: tl.func.jacfwd(scalar, 1)(a, b),
    ],
)
def test_derivatives_can_be_differentiated(derivative):
    assert gradcheck(derivative, [x.requires_grad_() for x in operands(tl)])


def test_results_have_no_history_unless_it_is_needed():
    a, b = (x.requires_grad_() for x in operands(tl))
    assert not any(x.requires_grad for x in functional.vjp(tl.sin, b, b))
    assert not tl.func.grad(tl.norm)(b.detach()).requires_grad
    with tl.no_grad():
        assert_close(tl.func.grad(lambda x: (x * x).sum())(b), 2 * b)
        assert not functional.jacobian(tl.sin, b).requires_grad
    assert a.grad is None and b.grad is None


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda a, b: functional.jacobian(two, (a, b), strict=True),
            RuntimeError,
            "does not depend",
        ),
        (lambda a, b: functional.vjp(tl.sin, b), RuntimeError, "v can be left out"),
        (lambda a, b: functional.jvp(tl.sin, b, a), RuntimeError, r"needs \[\(3,\)\]"),
        (lambda a, b: functional.hessian(tl.sin, b), RuntimeError, "single number"),
        (lambda a, b: functional.jacobian(tl.sin, 2.0), TypeError, "got float"),
        (lambda a, b: tl.func.grad(tl.sin)(b), RuntimeError, "scalar"),
        (lambda a, b: tl.func.grad(tl.sum, 1)(b), RuntimeError, "argnums"),
        (lambda a, b: tl.func.grad(tl.sum)(b.long()), RuntimeError, "floating-point"),
        (lambda a, b: tl.func.grad(tl.sum, has_aux=True)(b), RuntimeError, "has_aux"),
        (lambda a, b: tl.func.jvp(tl.sin, (b,), (a,)), RuntimeError, "tangents"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(*operands(tl))


class TestFunctionalCall:
    def test_uses_the_given_tensors_for_one_call(self):
        layer, x = nn.Linear(1, 1), tl.ones(1)
        before = dict(layer.named_parameters())
        given = {"weight": tl.full((1, 1), 2.0)}, {"bias": tl.ones(1)}
        assert tl.func.functional_call(layer, given, x, strict=True).item() == 3
        with pytest.raises(RuntimeError):
            tl.func.functional_call(layer, given, tl.ones(5))
        assert all(getattr(layer, name) is each for name, each in before.items())

    def test_tied_weights(self):
        model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
        model[1].weight = nn.init.ones_(model[0].weight)
        given, x = {"0.weight": tl.full((1, 1), 3.0)}, tl.ones(1)
        assert tl.func.functional_call(model, given, x).item() == 9
        assert tl.func.functional_call(model, given, x, tie_weights=False).item() == 3
        with pytest.raises(ValueError, match="tied"):
            tl.func.functional_call(model, given | {"1.weight": tl.ones(1, 1)}, x)

    def test_wrong_names(self):
        with pytest.raises(RuntimeError, match="no tensor 'wieght'"):
            tl.func.functional_call(nn.Linear(1, 1), {"wieght": tl.ones(1, 1)}, tl.ones(1))
        with pytest.raises(RuntimeError, match=r"missing keys \['bias'\]"):
            tl.func.functional_call(nn.Linear(1, 1), {"weight": tl.ones(1, 1)}, strict=True)

    def test_an_ensemble(self):
        models, x = [nn.MLP([3, 4, 2]) for _ in range(3)], tl.randn(5, 3)
        state = tl.func.stack_module_state(models)
        result = tl.vmap(lambda state: tl.func.functional_call(models[0], state, x))(state)
        assert_close(result, tl.stack([model(x) for model in models]))
