"""`check_gradients`, its strategies, and `check_module`."""

import collections
import functools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
from tinygrad_like import nn, testing
from tinygrad_like.autograd import Function, GradcheckError
from tinygrad_like.testing import check_gradients, check_module, tensors
from tinygrad_like.testing.gradcheck.check import Check


class Product(Function):
    """Wrong only when b is broadcast."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return g * b, g * a * b.numel() / g.numel()


class Magnitude(Function):
    """Wrong only at negative inputs."""

    @staticmethod
    def forward(ctx, x):
        return x.abs()

    @staticmethod
    def backward(ctx, g):
        return g


class Pick(Function):
    """Wrong only with a repeated index."""

    @staticmethod
    def forward(ctx, x, index):
        ctx.index, ctx.shape = index, x.shape
        return x[index]

    @staticmethod
    def backward(ctx, g):
        gradient = tl.zeros(ctx.shape)
        gradient[ctx.index] = g
        return gradient, None


def failure(*args, **options):
    with pytest.raises(GradcheckError) as caught:
        check_gradients(*args, **{"max_examples": 100} | options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("args", "shrunk"),
    [
        ([Magnitude.apply], "tl.tensor(-1.0, dtype=tl.float64, requires_grad=True)"),
        ([Product.apply], "Product.apply"),
        ([Pick.apply, tensors(3), testing.indices(3)], "tl.tensor([0, 0], dtype=tl.int64)"),
        (
            [lambda x, dim: x * x.detach().sum(dim), tensors((2, 2)), testing.dims(2)],
            "lambda x, dim",
        ),
    ],
)
def test_finds_shrinks_and_gives_a_call_that_repeats_the_failure(args, shrunk):
    report, call = failure(*args).split("\nTo repeat it:\n")
    assert shrunk in call
    with pytest.raises(GradcheckError) as again:
        eval(call.strip())
    assert str(again.value).splitlines()[-2:] == report.splitlines()[-2:]


class Cut(nn.Module):
    def forward(self, x):
        return x * x.detach()

    @staticmethod
    def of(x, *others):
        return x * x.detach()


Pair = collections.namedtuple("Pair", "first second")
CUT = Cut()
PARTIAL = functools.partial(Cut.of)
ONE = tl.tensor(1.0, requires_grad=True)


@pytest.mark.parametrize(
    "args",
    [
        [CUT, ONE],
        [CUT.forward, ONE],
        [Cut.of, ONE],
        [PARTIAL, ONE],
        [tl.Tensor.detach, ONE],
        [[lambda x: x.sin(), lambda x: x.detach()][1], ONE],
        [lambda pair: pair.first * pair.second.detach(), Pair(ONE, ONE * 2)],
        [lambda x, f, g, dtype: f(g(x)).to(dtype), ONE, tl.sin, CUT, tl.float32],
    ],
)
def test_the_pasted_call_spells_functions_and_arguments_of_any_kind(args):
    call = failure(*args, shrink=False).split("\nTo repeat it:\n")[1]
    with pytest.raises(GradcheckError, match="is cut by"):
        eval(call.strip(), globals())


def test_draws_that_print_alike_are_each_checked():
    class Layer(nn.Module):
        def __init__(self, cuts):
            super().__init__()
            self.forward = Cut.of if cuts else tl.sin

    assert "is cut by" in failure(lambda x, f: f(x), ONE, st.builds(Layer, st.booleans()))


def test_a_small_space_is_searched_to_its_end():
    seen = set()
    check_gradients(lambda x, k: seen.add(k) or x * k, ONE, st.integers(1, 25), max_examples=30)
    assert seen == set(range(1, 26))


def test_is_repeatable_and_leaves_the_generators_alone():
    def draws(**options):
        seen = []
        check_gradients(lambda x: seen.append(x.shape) or x * 2, max_examples=10, **options)
        return seen

    before = tl.get_rng_state().tolist(), np.random.get_state()[2]
    assert draws() == draws() != draws(seed=1)
    assert before == (tl.get_rng_state().tolist(), np.random.get_state()[2])


def test_second_order():
    def cut(x):
        return x.detach() * (2 * x - x.detach())  # the value and slope of x², but no curvature

    assert check_gradients(cut, tensors(()), max_examples=5)
    assert "gradgradcheck(cut" in failure(cut, order=2, shrink=False)


@pytest.mark.parametrize("fn", [tl.log, lambda x, k=2: x.sum(1) * k, nn.Softplus()])
def test_draws_that_do_not_suit_are_discarded(fn):
    assert check_gradients(fn, max_examples=15)


@pytest.mark.parametrize(
    ("fn", "reason"),
    [(lambda x: (x - 1e6).sqrt(), "not finite"), (nn.Linear(7, 2), "raised RuntimeError: linear")],
)
def test_too_few_draws_is_a_failure_that_says_what_to_do(fn, reason):
    message = failure(fn, max_examples=5)
    assert "too few" in message and reason in message and "min_value=" in message


def test_an_error_at_the_users_own_strategies_is_not_hidden():
    with pytest.raises(IndexError, match="got dim 1"):
        check_gradients(tl.sum, tensors(2), st.integers(0, 1))


def test_constants_and_float32_closures():
    w = tl.randn(3, 2)
    assert check_gradients(lambda x, k: x @ w * k, tensors(3), 2.0, max_examples=3)


def test_hypothesis_is_loaded_only_on_use(python):
    script = (
        "import sys, tinygrad_like.testing as testing; print('hypothesis' in sys.modules); "
        "sys.modules['hypothesis'] = None; testing.tensors"
    )
    done = python("-c", script, fails=True)
    assert done.stdout.strip() == "False" and "pip install hypothesis" in done.stderr


@pytest.fixture(scope="module")
def default_draws():
    """The arguments at which a search checks a function of two tensors."""
    draws = []

    def note(_check, subject, brief):
        draws.append(tuple(subject.tensors.values()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Check, "run", note)
        check_gradients(lambda a, b: a + b, max_examples=100)
    return draws


class TestStrategies:
    @pytest.mark.parametrize(
        "holds",
        [
            lambda a, b: a.ndim == 0 and b.numel() > 1,
            lambda a, b: (a * b).numel() > max(a.numel(), b.numel()),
            lambda a, b: a.min() < 0 < a.max(),
            lambda a, b: (a == a.max()).sum() > 1 and a.max() != 0,
            lambda a, b: 0 < a.abs().max() < 1e-3,
            lambda a, b: a.abs().max() > 100,
            lambda a, b: a.ndim == 4 and min(a.shape[-2:]) > 1,
        ],
    )
    def test_the_default_draws_cover(self, holds, default_draws):
        assert any(holds(a, b) or holds(b, a) for a, b in default_draws)

    def test_the_default_draws_have_many_shapes(self, default_draws):
        """One long run of Hypothesis has about twenty."""
        assert len({(a.shape, b.shape) for a, b in default_draws}) > 35

    @given(st.data(), st.none() | st.floats(-1e9, 0.5), st.none() | st.floats(0.5, 1e9))
    def test_bounds_and_shapes(self, data, low, high):
        x = data.draw(tensors((5, 9), min_value=low, max_value=high))
        assert x.shape == (5, 9) and x.requires_grad and x.isfinite().all()
        assert (low is None or x.min() >= low) and (high is None or x.max() <= high)

    @given(testing.matmul_operands(), testing.indices(4, (2, 3)), testing.dims(2))
    def test_operands_fit(self, operands, index, dim):
        assert tl.matmul(*operands).requires_grad
        assert tl.ones(4)[index].sum(dim).sum() == 6


class TestCheckModule:
    def test_checks_inputs_that_do_not_require_a_gradient_and_leaves_them_so(self):
        class Wrong(nn.Module):
            def forward(self, x):
                return Magnitude.apply(x)

        x = -tl.ones(2)
        with pytest.raises(GradcheckError, match="of Magnitude is wrong"):
            check_module(Wrong(), x)
        assert not x.requires_grad

    def test_a_layer_may_write_to_its_input(self):
        x = tl.tensor([-1.0, 1.0])
        assert check_module(nn.ReLU(inplace=True), x) and x.tolist() == [-1, 1]

    def test_names_the_parameters_that_no_gradient_reaches(self):
        class Forgetful(nn.Module):
            def __init__(self):
                super().__init__()
                self.used, self.unused = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
                self.cut = nn.Parameter(tl.ones(2))

            def forward(self, x):
                return self.used(x) * self.cut.data

        model = Forgetful()
        with pytest.raises(GradcheckError, match="no gradient reaches cut, unused.weight\n"):
            check_module(model, tl.ones(2))
        model.unused.requires_grad_(False)
        model.cut.requires_grad_(False)
        assert check_module(model, tl.ones(2), order=2)

    def test_names_a_parameter_whose_gradient_is_partly_cut(self):
        class Half(nn.Linear):
            def forward(self, x):
                return super().forward(x) + self.bias.detach()

        with pytest.raises(GradcheckError, match=r"parameter +bias\[0\] ="):
            check_module(Half(2, 2), tl.ones(2))


def test_a_function_may_refuse_a_draw_with_any_error():
    assert check_gradients(lambda x: x * len(x.detach().numpy()), max_examples=30)


@pytest.mark.parametrize(
    ("forward", "slope"),
    [
        (lambda x: x**4, lambda x: 4 * x.abs() ** 3),
        (lambda x: x.softmax(-1), lambda x: x.softmax(-1) * (1 - x.softmax(-1))),
        (lambda x: x.tanh(), lambda x: (1 - x.tanh() ** 2) * (x.abs() < 1.5)),
        (lambda x: (-x * x).exp(), lambda x: -2 * x * (-x * x).exp() * (x < 1.2)),
        (lambda x: x.prod(), lambda x: x * 0 + (x.numel() == 1)),
    ],
)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_shrinking_ends_where_the_error_is_plain_to_see(forward, slope, seed):
    class Wrong(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = slope(x)
            return forward(x)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.slope

    numbers = re.findall(r"(?:gives|differences) +(\S+)", failure(Wrong.apply, seed=seed))
    analytic, numeric = map(float, numbers)
    assert abs(analytic - numeric) > 0.004
