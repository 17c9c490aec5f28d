"""Checks of JAX's arrays, pytrees and functions."""

import dataclasses
import functools

import numpy as np
import pytest

import tinygrad_like as tl
from tests.testing.reports import failure, field, repeated
from tinygrad_like.autograd import gradcheck, gradgradcheck
from tinygrad_like.testing import PrecisionWarning, check_gradients, check_module, like, tensors

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
stop = lax.stop_gradient
pytestmark = pytest.mark.filterwarnings("error::tinygrad_like.testing.PrecisionWarning")
slow = pytest.mark.slow


@pytest.fixture
def x():
    return jnp.array([2.0, -1.0])


@jax.custom_vjp
def cube(x):
    return x**3


def cube_backward(x, g):
    """Wrong below zero."""
    return (3 * g * x * abs(x),)


cube.defvjp(lambda x: (cube(x), x), cube_backward)


def sine(forward=jnp.sin, slope=jnp.cos):
    @jax.custom_vjp
    def sin(x):
        return jnp.sin(x)

    sin.defvjp(lambda x: (forward(x), x), lambda x, g: (g * slope(x),))
    return sin


@pytest.mark.parametrize(
    "func",
    [
        cube,
        jax.jit(lambda x: jnp.tanh(cube(x / 2)).sum()),
        pytest.param(lambda x: jax.vmap(cube)(x), marks=slow),
        pytest.param(lambda x: x + 1e-12 * cube(x), marks=slow),
        pytest.param(jax.checkpoint(lambda x: cube(2 * x)), marks=slow),
        pytest.param(lambda x: lax.scan(lambda c, z: (c + cube(z), c), 0.0, x)[0], marks=slow),
        pytest.param(lambda x: lax.cond(x[0] > 0, lambda: cube(x), lambda: x), marks=slow),
    ],
)
def test_names_the_custom_vjp_however_deep(func, x):
    jax.grad(lambda x: func(x).sum())(x)  # so that JAX has its traces already
    report = failure(gradcheck, func, x)
    assert report.startswith("the backward pass of cube is wrong")
    assert field(report, "written at").endswith(f":{cube_backward.__code__.co_firstlineno}")
    assert field(report, "hint") == "the sign is wrong"
    assert not jax.config.jax_enable_x64


def test_names_a_custom_jvp_with_a_constant_argument(x):
    power = jax.custom_jvp(lambda n, x: x**n, nondiff_argnums=[0])
    power.defjvp(lambda n, xs, ts: (xs[0] ** n, xs[0] ** (n - 1) * ts[0]))
    assert "factor of 0.33333" in failure(gradcheck, lambda x: power(3, x) + 1, x)


@pytest.mark.parametrize(
    ("words", "func"),
    [
        ("cut by stop_gradient", lambda x: x * lax.stop_gradient(x)),
        ("the rule of sin computes another value", lambda x: 2 * sine(forward=jnp.cos)(x)),
        pytest.param("special case", lambda x: jnp.where(x == 2, 0, jnp.sin(x - 2)), marks=slow),
        pytest.param("sin raised ZeroDivision", sine(slope=lambda x: 1 / 0), marks=slow),
    ],
)
def test_says_what_is_at_fault(words, func, x):
    assert words in failure(gradcheck, func, x).splitlines()[0]


@slow
def test_gives_the_line_of_a_nan(x):
    def func(x):
        root = jnp.sqrt(x)
        return jnp.where(x > 0, root, x)

    assert "root = jnp.sqrt(x)" in field(failure(gradcheck, func, x), "comes from")


@slow
@pytest.mark.parametrize(
    "func",
    [
        lambda x: jax.nn.relu(x - 2) - jax.nn.relu(2 - x),
        lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.8, x.shape),
        lambda x: x if x[0] > 0 else -x,
        lambda x: jax.nn.softmax(x - lax.stop_gradient(x.max())),
        lambda x: (
            sine(slope=lambda x: jnp.cos(x) / 2)(x) + sine(slope=lambda x: jnp.cos(x) * 1.5)(x)
        ),
        lambda x: jnp.fft.fft(x),
    ],
)
def test_right_functions_pass_in_float64(func, x):
    assert gradcheck(func, x) is True


def test_all_floats_of_a_pytree_are_checked(x):
    def func(tree, n, scale):
        return {"y": tree["a"][0] ** n * cube(scale)}

    assert gradcheck(func, ({"a": [x]}, 2, 0.5))
    assert not gradcheck(func, ({"a": [x]}, 2, -0.5), raise_exception=False)


@slow
def test_a_float_that_has_to_be_constant_is_left_so(x):
    assert gradcheck(jax.jit(lambda x, a: x * a, static_argnums=1), (x, 2.0))


def test_a_module_is_a_pytree_that_can_be_called(x):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        weight: jax.Array

        def __call__(self, x):
            return x * lax.stop_gradient(self.weight)

    assert field(failure(check_module, Layer(x), x), "parameter") == "weight[0] = 2"


@slow
def test_second_order(x):
    assert gradgradcheck(sine(), x)
    once = sine(slope=lambda x: lax.stop_gradient(jnp.cos(x)))
    assert failure(gradgradcheck, lambda x: once(x) * x, x).startswith(
        "the second derivative of sin"
    )


@pytest.mark.parametrize("switch", [False, pytest.param(True, marks=slow)])
def test_a_cast_to_float32_is_stated_and_the_switch_is_left_alone(switch, x):
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(switch):
        with pytest.warns(PrecisionWarning):
            assert gradcheck(lambda x: x + jnp.sin((1.1 * x).astype(jnp.float32)), x)
        assert jax.config.jax_enable_x64 == switch
    assert not jax.config.jax_enable_x64


@slow
def test_a_search_draws_arrays_of_jax_and_spells_them(x):
    report = failure(check_gradients, lambda x: cube(x), tensors(()), library="jax")
    assert "jnp.array(-1.0, dtype='float32')" in report
    assert repeated(report, tl=tl, jnp=jnp, cube=cube).startswith("the backward pass of cube")
    example = {"x": x, "index": np.array([1, 1])}
    assert check_gradients(lambda tree: tree["x"][tree["index"]], like(example), max_examples=5)


def test_stop_gradient_is_found_under_another_name(x):
    assert "cut by stop_gradient" in failure(gradcheck, lambda x: x * stop(x), x)
    assert stop is lax.stop_gradient


def test_a_table_that_the_function_keeps_is_usable_afterwards(x):
    table = functools.cache(lambda n: jnp.arange(n) / 2)
    assert gradcheck(lambda x: x * table(len(x)), x)
    assert table(2).dtype == x.dtype and table(2).tolist() == [0, 0.5]


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=slow)])
def test_a_cast_to_16_bits_is_not_called_wrong(dtype, x):
    assert "rounds to 16 bits" in failure(gradcheck, lambda x: jnp.sin(x.astype(dtype)) * x, x)


def test_debugging_nans_makes_no_false_alarm():
    with jax.debug_nans(True), jax.debug_infs(True):
        assert gradcheck(jnp.sqrt, jnp.array([0.0, 2.0]))
        assert jax.config.jax_debug_nans
