"""Right gradients that are awkward to check, and the state that a check must leave alone."""

import math
import random

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import Function, gradcheck, gradgradcheck
from tinygrad_like.nn import functional as F

INF = math.inf


def leaf(values, dtype=tl.float64):
    return tl.tensor(np.asarray(values, float), dtype=dtype, requires_grad=True)


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def opaque(func):
    """`func` as one custom Function, whose inner steps the check cannot take apart."""

    class Opaque(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return func(x)

        @staticmethod
        def backward(ctx, g):
            return tl.func.vjp(func, *ctx.saved_tensors)[1](g)

    return Opaque.apply


def in_numpy(forward, slope):
    class InNumpy(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.numpy()
            return tl.tensor(forward(ctx.x))

        @staticmethod
        def backward(ctx, g):
            return g * tl.tensor(slope(ctx.x))

    return InNumpy.apply


def refusing_log(x):
    if (x <= 0).any():
        raise ValueError("log needs positive numbers")
    return x.log()


def filled(x):
    out = tl.zeros(3)
    for i in range(3):
        out[i] = x[i] * x[i - 1]
    return out


AWKWARD = {
    "kinks": (lambda x: x.relu() + 2 * x.abs() + x.clamp(-1, 1), [-1, 0, 1, 2]),
    "beside kinks": (
        lambda x: x.relu() + (x - 1).abs(),
        [1e-12, -1e-7, 1 + 1e-12, 1 - 1e-7, 1.001],
    ),
    "between near kinks": (lambda x: (x - 1).clamp(-1e-9, 1e-9), [1, 1 + 5e-10, 1 + 2e-9]),
    "many kinks": (lambda x: (x.relu() * tl.arange(-250, 250)).sum(), sample(500).round()),
    "a kink by where": (lambda x: tl.where(x > 0, x, 0.1 * x), [0, 1, -1]),
    "norm at zero": (tl.norm, [0, 0, 0]),
    "ties": (lambda x: x.max() + x.amin(0) + x.max(0).values, [2, 2, 1, 1, 2]),
    "tied bounds": (lambda x: x[0].clamp(x[1], x[2]), [0, 2, 2]),
    "near ties": (tl.max, [1, 1 + 1e-13, 1 - 1e-9]),
    "sorted ties": (lambda x: x.sort().values, [1, 1, 1, 1, 1, 0]),
    "a tied median": (lambda x: (x * x).sort().values[1], [-1, 1, 1]),
    "pooled ties": (lambda x: F.max_pool2d(x.relu(), 2), sample(2, 2, 8, 8).round()),
    "jumps": (lambda x: x.floor() + x.sign() + x.round() + x % 2, [0, 0.5, 1, 2, 0.3]),
    "beside jumps": (lambda x: x.floor() * x, [1 - 1e-12, 1 + 1e-9, 1e6 + 0.5]),
    "a sum of many jumps": (lambda x: x.floor().sum(), np.ones(130)),
    "only jumps": (tl.floor, [1, 2]),
    "a step": (nn.Step(), [0, 1, -1]),
    "a fine staircase": (lambda x: (x * 1e4).round() / 1e4, [0.12343, 55.55551]),
    "a shape that depends on values": (lambda x: x[x > 0] ** 2, [1, 0, -1, 1e-9]),
    "log near its pole": (tl.log, [1e-300, 1e-12, 1e-6, 1, 1e300]),
    "a log that raises": (refusing_log, [1e-12, 1]),
    "a shifted pole": (lambda x: (x - 1).log() + 1 / (x - 1), [1 + 1e-6, 1 + 1e-10, 1 + 1e-14]),
    "tan near its pole": (tl.tan, [math.pi / 2 - 1e-5, math.pi / 2 - 1e-9, math.pi / 2]),
    "the edge of a domain": (lambda x: x.sqrt() + x.acos(), [0, 1, 1 - 1e-9, 0.5]),
    "powers at zero": (lambda x: x**1.5 + x.abs() ** 1.1 + x**5, [0, 1]),
    "a cusp": (lambda x: x.abs().sqrt() + 1000, [0, 1]),
    "outputs that are not finite": (lambda x: x.sqrt() + x.log(), [-1, 0, 2]),
    "inputs that are not finite": (lambda x: x.softmax(0), [1, -INF, 2]),
    "a mask": (lambda x: (x + tl.tensor([0, -INF, 0])).log_softmax(0), [1, 2, 3]),
    "steep": (lambda x: (1e6 * x).tanh() + (1e12 * x).tanh() * 1e-12, [0, 1e-7, 1]),
    "rapid": (lambda x: (1e6 * x).sin(), [0, 1, 3.3]),
    "periodic, far out": (tl.sin, [1e6, 1e9, 1e13, 1e18]),
    "nearly overflowing": (tl.exp, [709.78, -745, -1000, 0]),
    "saturated": (lambda x: tl.stack([x.tanh(), x.sigmoid()]), [10, 15, 18, 20, 36, -40, 800]),
    "a naive softplus": (lambda x: (1 + x.exp()).log(), [-10, -25, -30, -33, -36, -37, -50]),
    "confident logits": (lambda x: F.cross_entropy(x, tl.tensor([0])), [[33, 0, -12]]),
    "scaled confident logits": (lambda x: 1000 * x.log_softmax(0), [45, 0, 10]),
    "cancellation": (lambda x: 1 - x.cos(), [1e-2, 1e-4, 1e-6, 1e-8, 0]),
    "cancellation, magnified": (lambda x: (1 - x.cos()) / x**2, [1e-1, 1e-2, 1e-3]),
    "a variance by moments": (lambda x: (x * x).mean() - x.mean() ** 2, 1e4 + sample(5)),
    "a constant with noise": (
        lambda x: x.softmax(0).sum() + F.layer_norm(x, (4,)).sum(),
        sample(4),
    ),
    "an offset outside": (lambda x: x.sin() + 1e12, [0.3, 1e-9]),
    "an offset inside": (lambda x: (x + 1e10) - 1e10, [0.3, 1e-3, 0]),
    "an offset in the input": (lambda x: F.layer_norm(x, (4,)), 1e9 + sample(4)),
    "mixed sizes": (lambda x: (x * x).sum() + x.prod(), [1e-9, 1, 1e9]),
    "mixed sizes in many": (lambda x: x.log().sum(), 10 ** (5 * sample(300))),
    "float32 inside": (lambda x: (x.float() @ tl.ones(3, 3)).sin().double(), sample(3)),
    "a float32 buffer filled": (filled, sample(3)),
    "a harmless detach": (lambda x: (x - x.max().detach()).softmax(0), sample(3)),
    "a harmless item": (lambda x: x.sin() if x.sum().item() > 0 else x.cos(), [1, 2]),
    "a constant": (lambda x: tl.ones(2), [1, 2]),
}
ONLY_APART = {
    "kinks that cancel": (lambda x: x.relu() - (-x).relu(), [0, 1, -1]),
    "many kinks that cancel": (lambda x: (x.relu() - (-x).relu()).sum(), sample(300).round()),
    "kinks that cancel, further in": (lambda x: ((x - 1).relu() - (1 - x).relu()).exp(), [1]),
    "masks that cancel": (lambda x: x * (x > 0) + x * (x < 0), [0]),
    "an offset that swallows": (lambda x: x + ((x + 1e17) - 1e17), [0.3]),
    "a staircase finer than any step": (lambda x: x - (x * x).floor() / 2**30, [5e3 + 0.1234567]),
    "fine sawteeth": (lambda x: x[:2] % x[2] + x[:2] // x[2], [1, 0.7123, 1e-6]),
    "a gradient inside": (lambda x: tl.autograd.grad(x.sin().sum(), x, create_graph=True), [1, 2]),
    "dropout": (lambda x: F.dropout(x.sin()) * tl.randn(9), sample(9)),
    "other generators": (lambda x: x * random.random() * np.random.rand(), [1, 2]),
    "nested outputs": (lambda x: {"a": [x.sin(), None], "b": x.argmax()}, [1, 2]),
}


@pytest.mark.parametrize("name", [*AWKWARD, *ONLY_APART])
def test_awkward_functions(name):
    func, values = (AWKWARD | ONLY_APART)[name]
    assert gradcheck(func, leaf(values))


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.filterwarnings("ignore::tinygrad_like.testing.PrecisionWarning")
def test_awkward_functions_as_one_operation(name):
    func, values = AWKWARD[name]
    assert gradcheck(opaque(func), leaf(values))


@pytest.mark.parametrize("name", [*AWKWARD, *ONLY_APART])
def test_awkward_functions_to_second_order(name):
    func, values = (AWKWARD | ONLY_APART)[name]
    assert gradgradcheck(func, leaf(values))


def f32(x):
    return x.astype(np.float32)


@pytest.mark.parametrize(
    ("forward", "slope", "values"),
    [
        (lambda x: np.sin(f32(x)), np.cos, [0, 1e-3, 1.5707, 3.1416, 100, *sample(20)]),
        (lambda x: np.sin(f32(x)), lambda x: np.cos(f32(x)), sample(999)),
        (lambda x: np.tanh(f32(x)), lambda x: np.cosh(x) ** -2, [3, 5, 7, 8, 9, 12, 30]),
        (lambda x: x + np.exp(f32(x)), lambda x: 1 + np.exp(x), sample(20)),
        (lambda x: np.exp(f32(x)) / np.float64(3), lambda x: np.exp(x) / 3, sample(20)),
        (lambda x: -np.log1p(np.exp(-x)), lambda x: 1 - 1 / (1 + np.exp(-x)), [20, 30, 36, 40, 99]),
        (lambda x: np.maximum(x, 0), lambda x: (x >= 0) * 1.0, [0, 1]),
        (np.abs, lambda x: np.where(x == 0, 0.3, np.sign(x)), [0, 1]),
    ],
)
@pytest.mark.filterwarnings("ignore::tinygrad_like.testing.PrecisionWarning")
def test_functions_computed_in_numpy(forward, slope, values):
    assert gradcheck(in_numpy(forward, slope), leaf(values))


def test_a_rule_that_is_wrong_only_where_a_mask_drops_it():
    square = in_numpy(np.square, lambda x: 2 * abs(x))
    assert gradcheck(lambda x: tl.where(x > 0, square(x), x), leaf([-1, 2]))


def test_rules_that_are_written_to_cancel():
    reversal = in_numpy(np.positive, lambda x: -np.ones_like(x))
    assert gradcheck(lambda x: reversal(reversal(x).sin()), leaf([1, 2]))


@pytest.mark.parametrize("cholesky", [tl.linalg.cholesky, opaque(tl.linalg.cholesky)])
def test_a_rule_that_holds_only_for_the_symmetric_inputs_that_it_gets(cholesky):
    def factor(a, x):
        return cholesky(a @ a.T + tl.eye(3)) + x.relu() - (-x).relu()

    assert gradcheck(factor, (leaf(sample(3, 3)), leaf(0.0)))


def test_an_output_marked_as_not_differentiable():
    class Centre(Function):
        @staticmethod
        def forward(ctx, x):
            mean = x.mean()
            ctx.mark_non_differentiable(mean)
            return x - mean, mean

        @staticmethod
        def backward(ctx, g, _):
            return g - g.mean()

    assert gradgradcheck(Centre.apply, leaf([1, 2, 4]))


def test_inputs_that_are_the_same_tensor_or_views_or_results():
    x = leaf([[1, 2], [3, 4]])
    assert gradgradcheck(tl.mul, (x, x))
    assert gradcheck(lambda a, b, c: a * b * c, [x, x.T, x.sin()])
    assert gradcheck(lambda pair, k: pair[0] ** k * pair[1]["w"], ([x, {"w": x[0]}], 2))
    assert gradcheck(tl.sin, x[:1].expand(3, 2))


def test_inside_other_modes():
    x = leaf([1e-9, 1])
    with tl.no_grad():
        assert gradcheck(tl.log, x)
    with tl.autograd.detect_anomaly():
        assert gradgradcheck(lambda x: x.sqrt() + 1e6, x)


def network():
    tl.manual_seed(0)
    layers = (
        nn.Linear(4, 6),
        nn.BatchNorm1d(6),
        nn.ReLU(inplace=True),
        nn.Dropout(),
        nn.Linear(6, 2),
    )
    return nn.Sequential(*layers)


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_float32_modules_and_closures(dtype):
    model, w, x = network(), tl.randn(4, 4), leaf(sample(5, 4), dtype)
    assert gradcheck(model, x)
    assert gradgradcheck(lambda x: model(x @ w.T), x)
    assert gradcheck(lambda _: model(x.detach().float()), model[0].weight)


def test_a_network_of_full_size():
    tl.manual_seed(0)
    model, x, labels = nn.MLP([784, 500, 10]), tl.rand(8, 784), tl.randint(10, (8,))
    assert gradcheck(lambda *_: F.cross_entropy(model(x), labels), model.parameters())


@pytest.mark.parametrize("factor", [1, 2])
def test_everything_is_left_as_it_was(factor):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model, generator = nn.Sequential(network(), Counting()), tl.Generator()
    memory, x = np.ones(2, np.float32), leaf(sample(5, 4), tl.float32)
    shared, view, double = (
        tl.from_numpy(memory),
        x[0],
        in_numpy(np.positive, lambda x: x * 0 + factor),
    )
    model(x).sum().backward()

    def func(x):
        y = model(x) * shared.mul_(2) * tl.rand(2, generator=generator) * view[0].item()
        y.sum().backward(retain_graph=True)
        return double(y) * random.random() * np.random.rand()

    def snapshot():
        tensors = [x, view, shared, *model.parameters(), *model.buffers()]
        tensors += [t.grad for t in (x, *model.parameters())]
        states = tl.get_rng_state(), generator.get_state()
        described = [(id(t), t.dtype, t.requires_grad, t.tolist()) for t in tensors]
        others = model[1].calls, memory.tolist(), random.getstate(), np.random.get_state()[2]
        return described, [each.tolist() for each in states], others

    before = snapshot()
    assert gradcheck(func, x, raise_exception=False) == (factor == 1)
    assert snapshot() == before
    shared += 1
    assert memory.tolist() == [2, 2]
    x.grad = None
    view.sum().backward()
    assert x.grad.dtype == tl.float32 and x.grad.sum() == 4


def test_an_error_in_the_function_is_the_callers_to_see():
    x = leaf([1, 2], tl.float32)
    with pytest.raises(RuntimeError, match="matmul") as caught:
        gradcheck(lambda x: x @ tl.ones(3), x)
    assert type(caught.value) is RuntimeError and x.dtype == tl.float32


def test_a_function_that_insists_on_float32_is_checked_in_it():
    def strict(x):
        assert x.dtype == tl.float32
        return x

    with pytest.warns(tl.testing.PrecisionWarning, match="checked only to about"):
        assert gradcheck(strict, leaf([1], tl.float32))


@pytest.mark.parametrize("factor", [1, 2])
def test_steps_keep_the_sign_of_an_input_where_they_can(factor):
    seen = []
    log = in_numpy(lambda x: seen.append(x.min()) or np.log(x), lambda x: factor / x)
    assert gradcheck(log, leaf([1e-9, 3]), raise_exception=False) == (factor == 1)
    assert min(seen) > 0


def test_given_grad_outputs():
    assert gradgradcheck(tl.sin, leaf([1, 2]), leaf([3, 4]))
    with pytest.raises(ValueError, match=r"needs \[\(2,\)\]"):
        gradgradcheck(tl.sin, leaf([1, 2]), leaf([3]))


@pytest.mark.parametrize(
    ("check", "option"),
    [
        (gradcheck, {"check_forward_ad": True}),
        (gradcheck, {"check_backward_ad": False}),
        (gradgradcheck, {"check_fwd_over_rev": True}),
        (gradgradcheck, {"check_rev_over_rev": False}),
    ],
)
def test_options_that_are_not_implemented_are_refused(check, option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        check(tl.sin, leaf(1), **option)
