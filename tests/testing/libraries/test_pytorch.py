"""Checks of PyTorch's tensors, functions and modules."""

import ctypes
import dataclasses

import numpy as np
import pytest

import tinygrad_like as tl
from tests.testing.reports import failure, field, repeated
from tinygrad_like.autograd import gradcheck, gradgradcheck
from tinygrad_like.testing import (
    PrecisionWarning,
    check_gradients,
    check_module,
    like,
    positive_definite,
)

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_like.testing.PrecisionWarning")


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)


def at(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def custom(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *xs):
            ctx.save_for_backward(*xs)
            return forward(*xs)

        @staticmethod
        def backward(ctx, *gs):
            return backward(*gs, *ctx.saved_tensors)

    return Custom.apply


class Cube(torch.autograd.Function):
    """Wrong below zero."""

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * 3 * x * x.abs()


cube = Cube.apply


def checkpointed(function, reentrant=True):
    from torch.utils.checkpoint import checkpoint

    return lambda x: checkpoint(function, x, use_reentrant=reentrant)


def network():
    torch.manual_seed(0)
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(4, 2))


RIGHT = {
    "casts and constants": (lambda x: (x.float() @ torch.ones(3, 3)).to(torch.float32), leaf(3)),
    "a constant from NumPy": (lambda x: x @ torch.from_numpy(np.ones(3, np.float32)), leaf(3)),
    "a cast in backward": (custom(torch.sin, lambda g, x: g.float() @ x.cos().diag()), leaf(3)),
    "dropout": (lambda x: F.dropout(x) * torch.randn(6), leaf(6)),
    "kinks": (lambda x: x.relu() - (-x).relu() + x.abs(), at(0, 0, 1)),
    "ties": (lambda x: (x.max(), x.sort().values, x.median()), at(1, 1, 1)),
    "a detached maximum": (lambda x: (x - x.max().detach()).softmax(0), leaf(3)),
    "a complex result": (torch.fft.rfft, leaf(4)),
    "an input with a history": (torch.sin, leaf(3) * 2),
    "a gradient inside": (
        lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True),
        leaf(2),
    ),
    "vmap": (torch.vmap(lambda x: x.sin().sum()), leaf(2, 2)),
    "errors that cancel": (
        lambda x: custom(torch.clone, lambda g, _: g / 2)(
            custom(torch.clone, lambda g, _: g * 2)(x)
        ),
        leaf(2),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_functions_pass_in_float64(name):
    assert gradcheck(*RIGHT[name]) is True


@pytest.mark.parametrize(
    ("around", "heading"),
    [
        (lambda f: f, "Cube"),
        (lambda f: lambda x: f(x / 2).tanh().sum(), "Cube"),
        (lambda f: lambda x: x + 1e-12 * f(x), "Cube"),
        (lambda f: lambda x: (x, dataclasses.make_dataclass("Result", ["y"])(f(x))), "Cube"),
        pytest.param(lambda f: torch.compile(f, backend="eager"), "Cube", marks=pytest.mark.slow),
        (lambda f: lambda x: f(x).mul_(2), "Cube"),
        (lambda f: checkpointed(f, reentrant=False), "Cube"),
        (lambda f: checkpointed(lambda x: f(2 * x).sin()), "Cube, in CheckpointFunction,"),
    ],
)
def test_names_the_function_however_deep(around, heading):
    report = failure(gradcheck, around(cube), at(1, -1))
    assert report.startswith(f"the backward pass of {heading} is wrong")
    assert field(report, "written at").endswith(f":{Cube.backward.__code__.co_firstlineno}")
    assert field(report, "called at").startswith("tests")
    assert field(report, "hint") == "the sign is wrong"


def test_names_an_operator_of_torch_library():
    @torch.library.custom_op("checks::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_autograd(lambda ctx, g: g)
    report = failure(gradcheck, lambda x: double(x.sin()), leaf(2))
    assert report.startswith("the backward pass of checks::double is wrong")
    assert "test_pytorch.py" in field(report, "written at")


@pytest.mark.parametrize("factor", [1, 2])
def test_a_function_may_get_a_parameter_as_an_argument_and_use_it_through_a_closure(factor):
    def solve(x, w):
        def backward(g, x, given):
            with torch.enable_grad():
                return g * w, factor * torch.autograd.grad(x.detach() * w, given, g)[0]

        return custom(lambda x, _: x * w, backward)(x, w).sin()

    if factor == 1:
        assert gradcheck(solve, (leaf(2), at(1, 2)))
    else:
        assert "Custom is wrong" in failure(gradcheck, solve, (leaf(2), at(1, 2)))


def test_names_a_function_on_the_way_to_a_parameter_inside_a_checkpoint():
    report = failure(
        gradcheck, lambda x, w: checkpointed(lambda x: x * cube(w))(x), (at(1), at(-1))
    )
    assert report.startswith("the backward pass of Cube is wrong")


def hooked(x):
    y = 2 * x
    y.register_hook(torch.neg)
    return y.sin()


def shared(x):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            Square.x = x.detach()
            return x * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g * Square.x

    return Square.apply(Square.apply(x))


FAULTS = {
    "cut by item()": lambda x: (x - x.max().detach()).softmax(0) / x.sum().item(),
    "cut by detach() or .data": lambda x: x * x.data,
    "cut by no_grad": lambda x: x * torch.no_grad()(torch.sin)(x),
    "cut by grad() without": lambda x: x + torch.autograd.grad((x**3).sum(), x)[0],
    "a hook changes": hooked,
    "comes from the backward pass of sqrt": lambda x: torch.where(x > 0, x.sqrt(), x),
    "special case": lambda x: torch.where(x == 2, 0, (x - 2).sin()),
    "has no history": lambda x: np.floor(x.detach().numpy() + 0.5),
    "not proportional": custom(torch.sin, lambda g, x: x.cos()),
    "is shared": shared,
    "Custom raised ZeroDivisionError": lambda x: custom(torch.sin, lambda g, x: 1 / 0)(x).sum(),
    "gumbel_softmax is not the derivative": lambda x: F.gumbel_softmax(x, hard=True),
    "symmetric changes": lambda x: torch.linalg.cholesky(x.expand(2, 2) + 9 * torch.eye(2)),
}


@pytest.mark.parametrize("words", FAULTS)
def test_says_what_is_at_fault(words):
    assert words in failure(gradcheck, FAULTS[words], at(2, -1)).splitlines()[0]


def test_an_output_that_is_marked_is_left_out():
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            size = x.abs()
            ctx.mark_non_differentiable(size)
            return 2 * x, size

        @staticmethod
        def backward(ctx, g, _):
            return 2 * g

    assert gradcheck(Pair.apply, leaf(2))


def test_a_layout_that_is_not_contiguous_is_kept():
    wrong = custom(torch.sin, lambda g, x: g * x.cos() * x.is_contiguous())
    assert gradcheck(wrong, leaf(2, 3))
    assert not gradcheck(wrong, leaf(2, 3).T, raise_exception=False)


def test_second_order():
    assert gradgradcheck(custom(torch.sin, lambda g, x: g * x.cos()), leaf(2), torch.ones(2))
    once = custom(torch.sin, lambda g, x: g * x.detach().cos())
    report = failure(gradgradcheck, lambda x: once(x) * x, leaf(2))
    assert report.startswith("the second derivative of Custom is wrong")


@pytest.mark.parametrize("factor", [1, 2])
def test_everything_is_left_as_it_was(factor):
    model, x, generator = network(), leaf(5, 3), torch.Generator()
    model(x).sum().backward()
    last = custom(torch.clone, lambda g, _: factor * g)

    def state():
        tensors = [x, *model.state_dict(keep_vars=True).values()]
        return (
            [
                (t.dtype, t.data_ptr(), t.tolist(), t.grad is None or t.grad.tolist())
                for t in tensors
            ],
            (torch.get_rng_state().tolist(), generator.get_state().tolist()),
            (torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()),
            list(vars(torch.autograd.Function.__mro__[1])),
        )

    def func(x):
        return last(model(x)) * torch.rand(2, generator=generator)

    with torch.no_grad():
        before = state()
        assert gradcheck(func, x, raise_exception=False) == (factor == 1)
        assert state() == before


def test_modules():
    assert check_module(network(), leaf(5, 3).detach())
    assert check_module(nn.LSTM(2, 2), leaf(3, 2))
    model, x = network(), leaf(5, 3).detach()
    assert gradcheck(lambda *_: model(x).square().mean(), model.parameters())
    model.spare = nn.Parameter(torch.ones(1))
    assert failure(check_module, model, x).startswith("no gradient reaches spare\n")


def test_a_graph_outside_the_function_is_not_entered():
    w = leaf(2)
    y = w.exp()
    y.sum().backward()
    before = w.grad.clone()
    assert gradcheck(lambda x: x * y, leaf(2)) and torch.equal(w.grad, before)


def strict_tanh(x):
    assert x.dtype == torch.float32
    return x.tanh()


def raw_tanh(x):
    """Takes the memory for float32, whatever it holds."""
    floats = (ctypes.c_float * x.numel()).from_address(x.data_ptr())
    return torch.tensor(np.tanh(floats), dtype=x.dtype).reshape(x.shape)


@pytest.mark.parametrize("kernel", [strict_tanh, raw_tanh])
@pytest.mark.parametrize("around", [lambda y: y, lambda y: y.softmax(0) * y.sum()])
def test_a_float32_kernel_is_checked_to_the_precision_that_is_stated(kernel, around):
    def scaled(factor):
        return lambda x: around(custom(kernel, lambda g, x: factor * g / x.cosh() ** 2)(x))

    with pytest.warns(PrecisionWarning, match=r"about \de-0[34] of the largest slope"):
        assert gradcheck(scaled(1), leaf(4))
    report = failure(gradcheck, scaled(1.003), leaf(4))
    assert report.startswith("the backward pass of Custom") and "float32" in report
    assert "factor of 1.003" in report


def test_a_bend_too_sharp_for_float32_is_no_fault():
    def attention(x):
        assert x.dtype == torch.float32
        return (x @ x.T).softmax(-1) @ x

    def backward(g, x):
        return torch.autograd.functional.vjp(attention, x, g)[1]

    with pytest.warns(PrecisionWarning):
        assert gradcheck(custom(attention, backward), at([0, 0], [0, 0], [0, 1000], [500, 500]))


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(NotImplementedError, match="is complex"):
        gradcheck(torch.abs, torch.ones(1, dtype=torch.complex64, requires_grad=True))
    assert "requires_grad=True" in failure(gradcheck, torch.sin, torch.ones(1))


@pytest.mark.slow
def test_a_search_draws_tensors_of_pytorch_and_spells_them():
    report = failure(check_gradients, lambda x: cube(x), library="torch")
    assert "torch.tensor(-1.0, dtype=torch.float64, requires_grad=True)" in report
    assert repeated(report, tl=tl, torch=torch, cube=cube).startswith("the backward pass of Cube")
    assert "torch.float32" in failure(check_gradients, cube, like(torch.ones(2)))
    assert check_gradients(nn.Softplus(), max_examples=5)
    options = {"library": "torch", "order": 2, "max_examples": 3}
    assert check_gradients(torch.linalg.cholesky, positive_definite(2), **options)


def test_under_the_stand_in_torch_is_this_library(python, tmp_path):
    script = """
import sys, torch, tinygrad_like as tl
assert tl.testing.check_gradients(lambda x: torch.sin(x), library="torch", max_examples=3)
assert torch.autograd.gradcheck(torch.sin, torch.ones(1, requires_grad=True))
assert "torch._C" not in sys.modules
"""
    (tmp_path / "script.py").write_text(script, "utf-8")
    python("-m", "tinygrad_like", "script.py")


def narrow_sine(factor):
    """Takes any dtype, and gives float32."""

    def forward(x):
        return torch.from_numpy(np.sin(x.detach().numpy()).astype(np.float32))

    return custom(forward, lambda g, x: g * x.cos() * factor)


@pytest.mark.parametrize("after", [lambda y: y, torch.tanh, lambda y: y.mul_(2)])
def test_a_kernel_that_returns_float32_is_named(after):
    with pytest.warns(PrecisionWarning):
        assert gradcheck(lambda x: after(narrow_sine(1)(2 * x)), leaf(3))
    report = failure(gradcheck, lambda x: after(narrow_sine(1.01)(2 * x)), leaf(3))
    assert report.startswith("the backward pass of Custom is wrong")


@pytest.mark.parametrize(
    "change", [lambda y, x: y.add_(cube(x)), lambda y, x: y.register_hook(torch.neg)]
)
def test_what_is_done_to_a_float32_result_is_not_lost(change):
    def func(x):
        y = narrow_sine(1)(x)
        change(y, x)
        return y

    assert not gradcheck(func, at(-1, 2), raise_exception=False)


def test_a_backward_pass_that_frees_what_it_needs():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.kept = [x.exp()]
            return x.exp()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.kept.pop()

    assert "Once cannot run a second time" in failure(gradcheck, Once.apply, leaf(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_kernel_that_returns_16_bits_is_not_called_wrong(dtype):
    def forward(x):
        return torch.empty(x.shape).to(dtype).copy_(x.sin())

    def unseen(x):
        with torch._C.DisableTorchFunction():  # as inside an extension
            return forward(x)

    sine = custom(unseen, lambda g, x: g * x.cos())
    assert "rounds to 16 bits" in failure(gradcheck, lambda x: sine(x) * x, leaf(3))


def test_a_checkpoint_that_draws_afresh():
    from torch.utils.checkpoint import checkpoint

    def func(x):
        return checkpoint(F.dropout, x, use_reentrant=False, preserve_rng_state=False)

    torch.manual_seed(0)
    assert "runs a second time" in failure(gradcheck, func, leaf(20))
