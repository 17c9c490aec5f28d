"""Wrong gradients that must be found, and what the report must say of them."""

import copy
import inspect

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import Function, GradcheckError, gradcheck, gradgradcheck

RNG = np.random.default_rng


def leaf(values, dtype=tl.float64):
    return tl.tensor(np.asarray(values, float), dtype=dtype, requires_grad=True)


def noise(*shape, seed=0):
    return leaf(RNG(seed).standard_normal(shape))


def custom(forward, backward):
    """`apply` of a Function named Planted. `backward(g, *args)` gives the gradients."""

    class Planted(Function):
        @staticmethod
        def forward(ctx, *args):
            ctx.save_for_backward(*args)
            return forward(*args)

        @staticmethod
        def backward(ctx, *gradients):
            return backward(*gradients, *ctx.saved_tensors)

    return Planted.apply


def failure(func, inputs, check=gradcheck, **options):
    with pytest.raises(GradcheckError) as caught:
        check(func, inputs, **options)
    return str(caught.value)


def field(message, label):
    """The text beside a label."""
    line = next(line for line in message.splitlines() if line.startswith(f"  {label} "))
    return line[len(label) + 2 :].strip()


def one_off(shape, index, factor=1.01):
    factors = np.ones(shape)
    factors[index] = factor
    return tl.tensor(factors)


def single(x):
    """Rounded to float32 where the check cannot see it."""
    return tl.tensor(x.numpy().astype(np.float32))


class Cube(Function):
    @staticmethod
    def forward(ctx, scale, x):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return scale * x**3

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return None, g * ctx.scale * 3 * x * x.abs()


def test_names_the_function_its_line_the_element_and_both_numbers():
    def fifty(x):
        for _ in range(25):
            x = x * 1.0
        x = Cube.apply(2.0, x)
        for _ in range(12):
            x = (x * 0.5).tanh()
        return x.sum()

    message = failure(fifty, leaf([[0.5, 0.25], [-0.5, 1.0]]))
    line = inspect.getsourcelines(fifty)[1] + 3
    assert message.startswith("the backward pass of Cube is wrong")
    assert field(message, "called at").endswith(f"test_faults.py:{line}: x = Cube.apply(2.0, x)")
    assert field(message, "argument 1") == "x[1, 0] = -0.5"
    assert field(message, "backward gives") == "-1.5"
    assert field(message, "finite differences").startswith("1.5 ± ")
    assert field(message, "hint") == "the sign is wrong"


def test_names_the_one_wrong_call_among_right_ones():
    right = custom(tl.sin, lambda g, x: g * x.cos())
    message = failure(lambda x: right(Cube.apply(1.0, right(x))), leaf([-1.0]))
    assert "of Cube is wrong" in message


def test_returns_false_if_asked_not_to_raise():
    assert gradcheck(Cube.apply, (1.0, leaf([1.0])), raise_exception=False) is True
    assert gradcheck(Cube.apply, (1.0, leaf([-1.0])), raise_exception=False) is False
    assert gradgradcheck(Cube.apply, (1.0, leaf([-1.0])), raise_exception=False) is False


def test_tolerances_are_obeyed():
    nearly = custom(tl.sin, lambda g, x: g * x.cos() * 1.0001)
    assert "factor of 1.0001" in failure(nearly, leaf([0.5]))
    assert gradcheck(nearly, leaf([0.5]), rtol=1e-3)
    assert gradcheck(nearly, leaf([0.5]), eps=1e-6, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1, 1e9, 1e20])
@pytest.mark.parametrize("size", [3, 1000])
def test_one_percent_at_any_size_of_gradient(scale, size):
    factors = one_off(size, 1)
    wrong = custom(lambda x: scale * x.sin(), lambda g, x: g * scale * x.cos() * factors)
    assert "factor of 1.01" in failure(wrong, noise(size))
    assert "[1] =" in failure(lambda x: wrong(x).sum(), noise(size))


@pytest.mark.parametrize("at", [1e-100, 1e-9, 1e9, 1e100])
@pytest.mark.parametrize("size", [3, 1000])
def test_one_percent_at_any_size_of_input(at, size):
    x = RNG(0).uniform(1, 2, size)
    x[2] = at
    factors = one_off(size, 2)
    assert "[2] =" in failure(custom(tl.log, lambda g, x: g / x * factors), leaf(x))
    assert "[2] =" in failure(custom(tl.reciprocal, lambda g, x: -g / x**2 * factors), leaf(x))


@pytest.mark.parametrize("reduce", [tl.clone, tl.sum])
@pytest.mark.parametrize("side", [250, pytest.param(1000, marks=pytest.mark.slow)])
def test_one_element_in_very_many(reduce, side):
    factors, x = one_off((side, side), (123, 45)), leaf(RNG(0).uniform(1, 2, (side, side)))
    wrong = custom(lambda x: reduce(x * x), lambda g, x: g * 2 * x * factors)
    assert "[123, 45] =" in failure(wrong, x)


def test_one_weight_of_a_matrix_product():
    factors = one_off((100, 80), (7, 9))
    wrong = custom(tl.matmul, lambda g, a, b: (g @ b.T, a.T @ g * factors))
    message = failure(wrong, (noise(30, 100), noise(100, 80, seed=1)))
    assert field(message, "argument 1").startswith("inputs[1][7, 9] =")


def test_a_small_gradient_among_large_ones_in_one_sum():
    weights = np.ones(500)
    weights[77] = 1e-7
    weights, factors = tl.tensor(weights), one_off(500, 77)
    wrong = custom(lambda x: (x * weights).sum(), lambda g, x: g * weights * factors)
    assert "[77] =" in failure(wrong, noise(500))


def _repeated(g, x, index):
    gradient = tl.zeros_like(x)
    gradient[index] = g
    return gradient, None


SIN = custom(tl.sin, lambda g, x: g * x.cos() * 1.01)
RELU_5 = custom(tl.relu, lambda g, x: g * ((x > 0) + 5.0 * (x == 0)))
EACH_MAX = custom(tl.max, lambda g, x: g * (x == x.max()))
EACH_ROW = custom(lambda x: x.amax(1), lambda g, x: g[:, None] * (x == x.amax(1, keepdim=True)))
ROUND_THROUGH = custom(tl.round, lambda g, x: g)
WITH_ZEROS = np.where(RNG(0).random(3000) < 0.5, 0, RNG(1).standard_normal(3000))

PLANTED = {
    "only under broadcasting": (
        custom(tl.mul, lambda g, a, b: (g * b, (g * a).mean(0))),
        [noise(2, 3), noise(3)],
    ),
    "only with a repeated index": (
        custom(lambda x, i: x[i], _repeated),
        [noise(3), tl.tensor([0, 2, 0])],
    ),
    "only at zero": (
        custom(tl.exp, lambda g, x: g * x.exp() * (x != 0)),
        [leaf([1, 0, 2])],
    ),
    "transposed": (custom(tl.matmul, lambda g, a, b: (g @ b, a.T @ g)), [noise(3, 3), noise(3, 3)]),
    "swapped": (custom(tl.sub, lambda g, a, b: (-g, g)), [noise(2), noise(2)]),
    "none": (custom(tl.mul, lambda g, a, b: (g * b, None)), [noise(2), noise(2)]),
    "permuted among equal inputs": (
        custom(tl.exp, lambda g, x: g.flip(0) * x.exp()),
        [leaf([1] * 500)],
    ),
    "only the diagonal": (
        custom(lambda x: x.softmax(0), lambda g, x: g * x.softmax(0) * (1 - x.softmax(0))),
        [noise(400)],
    ),
    "leaks where flat": (custom(tl.relu, lambda g, x: g * ((x > 0) + 1e-9)), [leaf([-1.0])]),
    "leaks in one of many": (
        custom(tl.relu, lambda g, x: g * ((x > 0) | (x == x.min()))),
        [noise(3000)],
    ),
    "just beside a kink": (custom(tl.relu, lambda g, x: g * (x > -1e-6)), [leaf([-1e-7, 1])]),
    "outside the slopes of a kink": (RELU_5, [leaf([-1, 0, 1])]),
    "outside the slopes of many kinks": (RELU_5, [leaf(WITH_ZEROS)]),
    "among many kinks": (
        custom(lambda x: x.abs().sum(), lambda g, x: g * x.sign() * one_off(3000, 4)),
        [leaf(WITH_ZEROS)],
    ),
    "in a sum with a kink and a jump": (
        custom(
            lambda x: (x.sin() + (x - 1).relu() + (x > 2)).sum(),
            lambda g, x: g * (x.cos() * one_off(500, 9) + (x > 1)),
        ),
        [leaf([*RNG(0).standard_normal(498), 1, 2])],
    ),
    "behind a kink that misleads": (
        lambda x: SIN(x).relu() + x.relu() - (-x).relu(),
        [leaf([0, 1])],
    ),
    "each tied maximum gets all": (EACH_MAX, [leaf([2, 1, 2])]),
    "no tied maximum gets any": (custom(tl.max, lambda g, x: 0 * g * x), [leaf([2, 1, 2])]),
    "ties at zero": (EACH_MAX, [leaf([0, -1, 0])]),
    "ties made on the way": (lambda x: EACH_MAX(x * x), [leaf([-2, 1, 2])]),
    "ties between arguments": (
        custom(tl.maximum, lambda g, a, b: (g * (a >= b), g * (b >= a))),
        [leaf([1, 2]), leaf([3, 2])],
    ),
    "one tie among many": (EACH_ROW, [leaf([*RNG(0).standard_normal((499, 3)), [9, 0, 9]])]),
    "a tie in a large input": (EACH_MAX, [leaf([9, *RNG(0).standard_normal(999), 9])]),
    "straight through a staircase": (ROUND_THROUGH, [leaf([0.3, 7.1])]),
    "straight through a fine staircase": (lambda x: ROUND_THROUGH(x * 127), [leaf([0.3])]),
    "NaN": (custom(tl.square, lambda g, x: g * 2 * x * x / x), [leaf([1, 0])]),
    "NaN in one of many": (
        custom(tl.sin, lambda g, x: g * x.cos() * one_off(999, 5, np.nan)),
        [noise(999)],
    ),
    "NaN beside an output that is not finite": (
        custom(tl.log, lambda g, x: g / x * one_off(2, 1, np.nan)),
        [leaf([-1, 2])],
    ),
    "infinite": (custom(tl.sin, lambda g, x: g * np.inf), [leaf([1])]),
    "overflows": (
        custom(tl.sigmoid, lambda g, x: g * (-x).exp() / (1 + (-x).exp()) ** 2),
        [leaf([-1000])],
    ),
    "beside an output that is not finite": (custom(tl.log, lambda g, x: g / x**2), [leaf([-1, 2])]),
    "beside a mask": (lambda x: (SIN(x) + tl.tensor([0, -np.inf, 0])).log_softmax(0), [noise(3)]),
    "beside a pole": (
        custom(lambda x: (x - 1).log(), lambda g, x: g / (x - 1) * 1.01),
        [leaf([1 + 1e-10])],
    ),
    "where tiny steps round alike": (
        custom(tl.square, lambda g, x: g * 2.02 * x),
        [leaf([1038178.4122290798])],
    ),
    "periodic, far out": (SIN, [leaf([1e9])]),
    "under a large offset": (custom(lambda x: x + 1e10, lambda g, x: g * 1.01), [leaf([0.5])]),
    "drowned by an offset": (lambda x: SIN(x) + 1e20, [noise(3)]),
    "drowned by a larger gradient": (lambda x: x + 1e-14 * SIN(x), [noise(3)]),
    "drowned by saturation": (lambda x: (SIN(x) + 15).tanh(), [noise(3)]),
    "in float32": (SIN, [leaf([0.3, 2], tl.float32)]),
    "rounded to float32 inside": (
        custom(lambda x: single(x).sin(), lambda g, x: g * x.cos() * 1.01),
        [leaf([0.3, 2])],
    ),
    "none, and rounded to float32": (custom(single, lambda g, x: None), [noise(2)]),
    "after dropout": (lambda x: SIN(nn.functional.dropout(x, 0.2)), [noise(20)]),
    "in place": (lambda x: SIN(x.clone()).mul_(2)[1:].exp_(), [noise(3)]),
    "an approximation's derivative": (
        custom(nn.functional.gelu, lambda g, x: g * _gelu_tanh_slope(x)),
        [leaf([1.0])],
    ),
    "a forgotten eps": (custom(lambda x: (x + 1e-5).log(), lambda g, x: g / x), [leaf([0.1])]),
    "the second of two outputs": (
        custom(lambda x: (x.sin(), x.cos()), lambda g, h, x: g * x.cos() + h * x.sin()),
        [noise(2)],
    ),
}


def _gelu_tanh_slope(x):
    with tl.enable_grad():
        return tl.func.grad(lambda x: nn.functional.gelu(x, approximate="tanh").sum())(x)


@pytest.mark.parametrize("name", PLANTED)
def test_finds_and_names(name):
    assert failure(*PLANTED[name]).startswith("the backward pass of Planted")


@pytest.mark.parametrize("name", ["swapped", "ties at zero", "only at zero", "NaN"])
def test_fast_mode_finds_them_too(name):
    assert "Planted" in failure(*PLANTED[name], fast_mode=True)


def test_reports_ties_as_moved_together():
    message = failure(EACH_MAX, leaf([2, 1, 2]))
    assert field(message, "argument 0") == "inputs[0][0] = inputs[0][2] = 2"
    assert field(message, "backward gives") == "2"
    assert field(message, "finite differences").startswith("1 ")


def test_reports_both_slopes_of_a_kink():
    message = failure(RELU_5, leaf(0.0))
    assert field(message, "finite differences") == "0 to the left, 1 to the right"


@pytest.mark.parametrize(
    "backward",
    [lambda g, x: x.cos(), lambda g, x: g.abs() * x.cos(), lambda g, x: g.clamp(-1, 1) * x.cos()],
)
def test_a_backward_that_is_right_only_for_a_gradient_of_one(backward):
    assert "not proportional" in failure(custom(tl.sin, backward), leaf(0.5))


class TestFunctionsWithState:
    def test_state_shared_between_calls(self):
        class Square(Function):
            @staticmethod
            def forward(ctx, x):
                Square.x = x.detach()
                return x * x

            @staticmethod
            def backward(ctx, g):
                return g * 2 * Square.x

        assert gradcheck(Square.apply, noise(2))
        message = failure(lambda x: Square.apply(Square.apply(x)), noise(2))
        assert message.startswith("the backward pass of Square is right alone")

    def test_a_kept_result_that_is_overwritten(self):
        class Exp(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.x = x
                return x.exp()

            @staticmethod
            def backward(ctx, g):
                return g * ctx.x.exp()

        def overwrites(x):
            h = x * 1
            return Exp.apply(h) + h.mul_(2)

        assert "save_for_backward" in failure(overwrites, noise(2))

    def test_a_backward_that_uses_up_what_it_kept(self):
        class Exp(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.y = x.exp()
                return ctx.y.clone()

            @staticmethod
            def backward(ctx, g):
                return ctx.y.mul_(g).clone()

        assert "not reentrant" in failure(Exp.apply, noise(2))

    def test_in_place_with_the_overwritten_input_saved(self):
        class Square(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x)
                ctx.save_for_backward(x)
                return x.mul_(x)

            @staticmethod
            def backward(ctx, g):
                return g * 2 * ctx.saved_tensors[0]

        assert "of Square is wrong" in failure(lambda x: Square.apply(x.clone()), noise(2))

    def test_outputs_that_are_right_only_one_at_a_time(self):
        class Both(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.set_materialize_grads(False)
                return x * 2, x * 3

            @staticmethod
            def backward(ctx, g, h):
                return g * 2 if g is not None else h * 3

        assert "does not add up" in failure(Both.apply, noise(2))

    def test_a_backward_that_cannot_take_a_missing_gradient(self):
        class Both(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.set_materialize_grads(False)
                return x * 2, x * 3

            @staticmethod
            def backward(ctx, g, h):
                return g * 2 + h * 3

        assert "of Both raised TypeError" in failure(Both.apply, noise(2))
        assert gradcheck(Both.apply, noise(2), check_undefined_grad=False)

    def test_a_gradient_of_the_wrong_shape(self):
        message = failure(custom(tl.sum, lambda g, x: g), noise(3))
        assert "of Planted raised RuntimeError" in message and "needs (3,)" in message


def _under_no_grad(x):
    with tl.no_grad():
        y = x.exp()
    return x * y


def _slope_without_a_graph(x):
    return x * tl.autograd.grad((x**3).sum(), x)[0]


def _hidden_in_a_closure(x):
    h = x * 2
    return custom(lambda a: a * h, lambda g, a: g * h)(x)


def _among_harmless_cuts(x):
    top = x.max().detach()
    (x * 2).sum().item()
    return ((x - top).exp().sum().log() + top) * x.detach()


def _behind_a_harmless_cut(x):
    weights = (x - x.max().detach()).exp()
    return weights / weights.sum().item()


CUTS = [
    (lambda x: x * x.detach(), "detach() or .data", "x.detach()"),
    (lambda x: x * x.data, "detach() or .data", "x.data"),
    (lambda x: x.detach() * 2, "detach() or .data", "x.detach()"),
    (lambda x: x + 1e-9 * x.detach().sum(), "detach() or .data", "x.detach()"),
    (lambda x: x.detach() + 1e12, "detach() or .data", "x.detach()"),
    (lambda x: x + (x.round() - x).detach(), "detach() or .data", "x.round()"),
    (lambda x: x * x.sum().item(), "item()", "item()"),
    (lambda x: x.sum().item(), "item()", "item()"),
    (lambda x: (x.sin(), x.detach().numpy()), "detach() and numpy()", "numpy()"),
    (lambda x: x * float(x[0]), "float()", "float("),
    (lambda x: x * tl.tensor(x.tolist()), "tolist()", "tolist()"),
    (lambda x: tl.from_numpy(np.sin(x.detach().numpy())), "detach() and numpy()", "np.sin"),
    (lambda x: x * tl.tensor((x.detach() * 2).numpy()), "detach() or .data", "x.detach()"),
    (lambda x: x * tl.tensor([x[0], x[1], x[2]]), "a tensor made from others", "tl.tensor("),
    (lambda x: (x * 2).detach().requires_grad_() * x, "detach() or .data", "requires_grad_"),
    (lambda x: x * nn.Parameter(x * 2), "making a new Parameter", "nn.Parameter"),
    (_under_no_grad, "no_grad", "y = x.exp()"),
    (_slope_without_a_graph, "grad() without create_graph=True", "tl.autograd.grad"),
    (_hidden_in_a_closure, "the forward pass of Planted", "a * h"),
    (_behind_a_harmless_cut, "item()", "item()"),
    (_among_harmless_cuts, "detach() or .data", "* x.detach()"),
]


@pytest.mark.parametrize(("func", "how", "source"), CUTS)
def test_a_cut_is_reported_as_such(func, how, source):
    message = failure(func, noise(3))
    assert message.startswith(f"the gradient is cut by {how}")
    assert source in field(message, "cut at") and message.count("  cut at") == 1


def test_a_cut_in_a_large_input():
    assert "cut by detach()" in failure(
        lambda x: tl.cat([x[1:], x[:1].detach()]).sin(), noise(5000)
    )


def test_a_cut_that_nothing_announces_still_fails():
    assert "outside the graph" in failure(lambda x: x * copy.deepcopy(x), noise(2))


def test_a_hook_that_changes_the_gradient():
    def hooked(x):
        y = x * 2
        y.register_hook(lambda g: g / 2)
        return y

    assert "y.register_hook" in field(failure(hooked, noise(2)), "hooked at")
    x = noise(2)
    x.register_hook(lambda g: -g)
    assert "a hook changes the gradient" in failure(tl.sin, x)


@pytest.mark.parametrize(
    ("func", "values"),
    [
        (lambda x: tl.where(x > 0, x.sqrt(), 0), [-1, 4]),
        (lambda x: (x * x).sum().sqrt(), [0, 0]),
        (lambda x: (x * x).sqrt() ** 2, [0]),
    ],
)
def test_a_nan_made_by_right_operations_names_the_first(func, values):
    heading = failure(func, leaf(values)).splitlines()[0]
    assert "is nan" in heading and heading.endswith("the backward pass of sqrt")


def test_a_special_case_with_the_wrong_slope():
    def exprel(x):
        safe = tl.where(x == 0, 1, x)
        return tl.where(x == 0, 1, safe.expm1() / safe)

    message = failure(exprel, leaf([1, 0]))
    assert "special case" in message and field(message, "finite differences").startswith("0.5 ")


def test_a_wrong_weight_gradient_inside_a_module():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(tl.ones(3))

        def forward(self, x):
            return custom(tl.mul, lambda g, x, w: (g * w, (g * x).mean(0)))(x, self.weight)

    model, x = nn.Sequential(nn.Linear(2, 3), Scale()), tl.randn(4, 2)
    assert "(x, self.weight)" in field(failure(model, x), "called at")
    assert "Planted" in failure(lambda *_: model(x), tuple(model.parameters()))


@pytest.mark.parametrize(
    ("func", "inputs", "reason"),
    [
        (tl.sin, tl.ones(2), "requires a gradient"),
        (tl.sin, leaf([]), "requires a gradient"),
        (tl.log, leaf([-1, -2]), "no output is finite"),
        (tl.argmax, leaf([1, 2]), "no output is a floating-point tensor"),
        (tl.sign, leaf(0.0), "at a jump"),
    ],
)
def test_a_check_that_compares_nothing_fails(func, inputs, reason):
    message = failure(func, inputs)
    assert "nothing to compare" in message and reason in message


def test_a_generator_that_cannot_be_held():
    rng = RNG(0)
    assert "not deterministic" in failure(lambda x: x * rng.random(), noise(2))


class TestSecondOrder:
    def test_a_saved_intermediate_has_no_history(self):
        class Sin(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x.cos())
                return x.sin()

            @staticmethod
            def backward(ctx, g):
                return g * ctx.saved_tensors[0]

        def model(x):
            return Sin.apply(x.tanh()).exp()

        assert gradcheck(model, noise(3))
        message = failure(model, noise(3), gradgradcheck)
        assert message.startswith("the second derivative of Sin is wrong")
        assert "Sin.apply(x.tanh())" in field(message, "called at")
        assert field(message, "backward gives") == "0" and "no history" in message

    @pytest.mark.parametrize(
        ("backward", "reason"),
        [
            (lambda g, x: g * x.detach().cos(), "cut by detach()"),
            (lambda g, x: g.detach() * x.cos(), "cut by detach()"),
            (lambda g, x: g * tl.tensor(np.cos(x.detach().numpy())), "numpy()"),
            (lambda g, x: g * custom(tl.cos, lambda g, x: g * x.sin())(x), "Planted is wrong"),
        ],
    )
    def test_a_backward_that_is_right_only_in_value(self, backward, reason):
        assert gradcheck(custom(tl.sin, backward), noise(2))
        message = failure(custom(tl.sin, backward), noise(2), gradgradcheck)
        assert message.startswith("the second derivative of Planted") and reason in message

    def test_once_differentiable(self):
        class Sin(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.sin()

            @staticmethod
            @tl.autograd.once_differentiable
            def backward(ctx, g):
                return g * ctx.saved_tensors[0].cos()

        assert gradcheck(Sin.apply, noise(2))
        assert "once_differentiable" in failure(Sin.apply, noise(2), gradgradcheck)

    def test_a_wrong_second_derivative_that_is_drowned(self):
        wrong = custom(tl.sin, lambda g, x: g * x.detach().cos())
        assert "Planted" in failure(lambda x: x**2 + 1e-14 * wrong(x), noise(2), gradgradcheck)
