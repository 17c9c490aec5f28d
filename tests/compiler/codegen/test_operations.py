"""Vector code against NumPy: accuracy over the whole range, and every special value."""

import itertools

import numpy as np
import pytest
from llvmlite import binding

import tinygrad_like as tl
from tests.compiler.support import planned_for, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.codegen import jit
from tinygrad_like.compiler.machine import AVX512, NEON
from tinygrad_like.compiler.runtime import driver, image, libraries, stepper

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.0, np.inf, -np.inf, np.nan]
UNARY = (
    *("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos", "sqrt", "rsqrt"),
    *("relu", "abs", "sign", "round", "floor", "square", "reciprocal"),
    *("log2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh"),
)
BINARY = ("div", "maximum", "minimum", "remainder", "floor_divide", "pow", "lt", "ge", "ne")
BINARY += ("atan2", "hypot")


def assert_within_ulps(function, names, *arrays):
    tensors = [tl.tensor(array) for array in arrays]
    results = zip(tl.compile(function, fullgraph=True)(*tensors), function(*tensors), strict=True)
    for name, (actual, expected) in zip(names, results, strict=True):
        limits = np.finfo(arrays[0].dtype) if arrays[0].dtype.kind == "f" else None
        bounds = {"rtol": 6 * limits.eps, "atol": limits.tiny} if limits else {"rtol": 0}
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), err_msg=name, **bounds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_one_argument(dtype):
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 2000)
    x = np.concatenate([SPECIAL, sizes, -sizes, np.linspace(-760, 720, 20001), [limits.max]])
    x = np.concatenate([x, np.linspace(-3, 3, 5001)]).astype(dtype)
    assert_within_ulps(lambda x: [getattr(tl, name)(x) for name in UNARY], UNARY, x)


def test_functions_of_two_arguments():
    a, b = np.array(list(itertools.product(SPECIAL, SPECIAL)), np.float32).T
    assert_within_ulps(lambda a, b: [getattr(tl, name)(a, b) for name in BINARY], BINARY, a, b)


def test_functions_of_two_arguments_over_the_whole_range():
    sizes = np.concatenate([np.geomspace(1e-45, 3e38, 90), np.linspace(0.01, 4, 70), range(9)])
    a, b = np.array(list(itertools.product([*sizes, *-sizes], repeat=2)), np.float32).T
    names = ("pow", "atan2", "hypot")
    assert_within_ulps(lambda a, b: [getattr(tl, name)(a, b) for name in names], names, a, b)


def test_the_logarithm_of_gamma_keeps_its_digits_near_its_zeros():
    near = [zero + sign * np.geomspace(1e-7, 0.5, 300) for zero in (1, 2) for sign in (1, -1)]
    x = np.concatenate([SPECIAL, np.geomspace(1e-45, 1e36, 2000), *near, range(-3, 40)])
    assert_within_ulps(lambda x: [x.lgamma()], ["lgamma"], x.astype(np.float32))


def test_whole_logarithms_and_powers_are_exact():
    twos, tens = tl.arange(-126.0, 128), tl.arange(11.0)
    powers = tl.compile(lambda a, b: (2**a, 10**b), fullgraph=True)(twos, tens)
    assert powers[0].tolist() == [2.0**n for n in range(-126, 128)]
    assert powers[1].tolist() == [10**n for n in range(11)]
    back = tl.compile(lambda a, b: (a.log2(), b.log10()), fullgraph=True)(*powers)
    assert [each.tolist() for each in back] == [twos.tolist(), tens.tolist()]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers(dtype):
    limits = np.iinfo(dtype)
    numbers = np.array([1, -1, 2, -7, 5, limits.min or 3, limits.max]).astype(dtype)
    a, b = np.array(list(itertools.product(numbers, numbers))).T
    names = ("add", "mul", "maximum", "remainder", "floor_divide", "le", "bitwise_xor")
    assert_within_ulps(lambda a, b: [getattr(tl, name)(a, b) for name in names], names, a, b)


def test_nan_and_infinity_reach_reductions_and_products():
    x = np.ones((5, 37), np.float32)
    x[0, 36], x[1, 3], x[2], x[3, :2] = np.nan, np.inf, -np.inf, (np.inf, -np.inf)
    names = ("sum", "amax", "amin", "argmax", "argmin", "softmax", "logsumexp", "norm")

    def function(x):
        reduced = [getattr(x, name)(dim=axis) for name in names for axis in (0, 1)]
        return [*reduced, x @ tl.zeros(37, 3), x.clamp(0, 1), nn.MaxPool1d(2)(x)]

    assert_within_ulps(function, range(19), x)


def assert_same_zeros(function, *arrays):
    tensors = [tl.tensor(array) for array in arrays]
    results = zip(tl.compile(function, fullgraph=True)(*tensors), function(*tensors), strict=True)
    for position, (actual, expected) in enumerate(results):
        zeros = expected == 0
        assert (1 / actual[zeros]).tolist() == (1 / expected[zeros]).tolist(), position


def test_zeros_have_their_signs():
    a, b = np.array(list(itertools.product(SPECIAL, SPECIAL)), np.float32).T
    assert_same_zeros(lambda x: [getattr(tl, name)(x) for name in UNARY], a)
    assert_same_zeros(lambda a, b: [a // b, a % b, tl.fmod(a, b), a / b, a * b], a, b)
    assert_same_zeros(lambda a, b: [a**b, tl.atan2(a, b), tl.hypot(a, b)], a, b)
    assert_same_zeros(lambda x: [x[:, None].sum(1), tl.stack([x, x]).sum(0), x.clamp(0, 1)], a)


def test_kernels_that_differ_in_the_sign_of_a_zero_are_not_shared():
    function = tl.compile(lambda x, y: [1 / (x * 0.0), 1 / (y * -0.0)], fullgraph=True)
    assert [each.tolist() for each in function(tl.ones(2), tl.ones(2))] == [
        [np.inf] * 2,
        [-np.inf] * 2,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_with_a_fixed_exponent(dtype):
    exponents = [n / 2 for n in range(-17, 18)] + [0.3, -1.7]
    x = np.array([*SPECIAL, 4, 0.1, 123], dtype)
    assert_within_ulps(lambda x: [x**each for each in exponents], exponents, x)
    assert tl.compile(lambda x: x**-0.5)(tl.tensor([4.0, 0.25])).tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("machine", "triple", "cpu", "instruction", "counter"),
    [
        (NEON, "aarch64-unknown-linux-gnu", "generic", "fmla", "cntvct_el0"),
        (AVX512, "x86_64-unknown-linux-gnu", "skylake-avx512", "zmm", "rdtsc"),
    ],
)
def test_the_code_builds_for_other_processors(
    monkeypatch, machine, triple, cpu, instruction, counter
):
    functions, real = set(), libraries.libraries_for
    monkeypatch.setattr(image, "libraries_for", lambda x, n: functions.update(x) or real(x, n))
    model = nn.Sequential(nn.Conv1d(2, 19, 3), nn.GELU(), nn.Linear(5, 11), nn.LogSoftmax(-1))
    with planned_for(machine):
        tl.compile(training_step(model, tl.optim.SGD(model.parameters(), 0.1)))(tl.ones(3, 2, 7))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple).create_target_machine(cpu=cpu)
    kernels = binding.parse_assembly(libraries.module_text(functions))
    assert instruction in target.emit_assembly(jit.optimized(kernels, target))
    monkeypatch.setattr(driver, "host_triple", lambda: triple)
    module = jit.optimized(binding.parse_assembly(driver.driver_text()), target)
    assert counter in target.emit_assembly(module).lower()
    module = jit.optimized(binding.parse_assembly(stepper.stepper_text()), target)
    assert "known" in target.emit_assembly(module)


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_bytes_and_truth_values_become_floats_without_a_sign(dtype):
    compiled = tl.compile(lambda x: (x.to(dtype), (x > 0).to(dtype)), fullgraph=True)
    numbers, truths = compiled(tl.tensor([0, 127, 128, 255], dtype=tl.uint8))
    assert (numbers.tolist(), truths.tolist()) == ([0, 127, 128, 255], [0, 1, 1, 1])


def test_bytes_wrap_round_between_signed_and_unsigned():
    compiled = tl.compile(lambda x: (y := x.to(tl.int8), y.to(tl.uint8) + 1), fullgraph=True)
    signed, unsigned = compiled(tl.tensor([0, 127, 128, 254], dtype=tl.uint8))
    assert (signed.tolist(), unsigned.tolist()) == ([0, 127, -128, -2], [1, 128, 129, 255])
