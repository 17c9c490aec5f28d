"""The steps leave behind just what the Python of `core/` would."""

import gc
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.compiler import quick
from tinygrad_like.core import backward, tensor
from tinygrad_like.core.meta import MetaArray
from tinygrad_like.core.modes import Call, state
from tinygrad_like.core.node import Node
from tinygrad_like.core.storage import Cell, View

pytestmark = pytest.mark.not_at_once


@contextmanager
def quickly():
    with mock.patch.object(quick, "PATIENCE", 0), tl.eager():
        quick.switch_on()
        if state.quick is None:
            pytest.skip("the steps need the GIL")
        yield


class Own(tl.Tensor):
    pass


def starting_tensors():
    values = np.linspace(-2, 3, 16).reshape(4, 4)
    return [
        nn.Parameter(tl.tensor(values, dtype=tl.float32)),
        tl.tensor(values.T, requires_grad=True),
        tl.tensor(values, dtype=tl.float32),
        tl.from_numpy(values.astype("f4")),
        tl.arange(16).view(4, 4),
        tl.tensor(values, dtype=tl.float32).as_subclass(Own),
        tl.ones(4, 4, 4, requires_grad=True),
    ]


def without_gradients(function):
    return tl.no_grad()(function)


MOVES = [
    *(lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a @ b, lambda a, b: 2 / a),
    *(lambda a, b: a.tanh(), lambda a, b: a.log(), lambda a, b: a > b, lambda a, b: a.double()),
    *(lambda a, b: a.sum(), lambda a, b: a.max(-1).values, lambda a, b: a.where(a > 0, b)),
    *(lambda a, b: a[1], lambda a, b: a[:2], lambda a, b: a.transpose(0, -1), lambda a, b: a[None]),
    *(lambda a, b: a.view(-1), lambda a, b: a.expand(4, *a.shape), lambda a, b: a.contiguous()),
    *(lambda a, b: a.detach(), lambda a, b: tl.cat([a, b, a]), lambda a, b: tl.stack([a] * 9)),
    *(lambda a, b: a.mul_(b), lambda a, b: a[0].add_(1), lambda a, b: a.t_()),
    *(without_gradients(lambda a, b: a[0]), without_gradients(lambda a, b: a * b)),
    *(lambda a, b: a.half(), lambda a, b: a.bfloat16().mean(), lambda a, b: a.to("meta")),
    lambda a, b: nn.functional.linear(a, b, a[0]),
    lambda a, b: a.retain_grad() or a,
    lambda a, b: a.register_hook(lambda g: 2 * g) and a,
    lambda a, b: a.sum().backward() or a,
    lambda a, b: (a * b).sum().backward(retain_graph=True) or a,
]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(MOVES), st.integers(0, 9), st.integers(0, 9)), min_size=5, max_size=25
)


def described(item, seen):
    """All that can be reached, with a number in place of whatever has come before."""
    if isinstance(item, np.ndarray):
        return item.shape, item.strides, item.dtype, item.tobytes(), item.base is None
    if isinstance(item, list | tuple):
        return [described(each, seen) for each in item]
    if isinstance(item, dict):
        return {name: described(each, seen) for name, each in item.items()}
    if not isinstance(item, tl.Tensor | Node | Cell | View | tensor.Origin | Call):
        return callable(item) or type(item) is MetaArray or item
    if id(item) in seen:
        return seen[id(item)]
    seen[id(item)] = len(seen)
    names = {name for kind in type(item).__mro__ for name in getattr(kind, "__slots__", ())}
    names = sorted(x for x in names - {"seq"} if not x.startswith("__") and hasattr(item, x))
    return type(item), {name: described(getattr(item, name), seen) for name in names}


def run(program):
    tensors, errors, ran = starting_tensors(), [], state.ran
    for move, a, b in program:
        try:
            tensors.append(move(tensors[~a % len(tensors)], tensors[~b % len(tensors)]))
        except (RuntimeError, IndexError, TypeError) as error:
            errors.append(repr(error))
    return described(tensors, {}), errors, state.ran - ran


@settings(max_examples=600)
@given(PROGRAMS)
def test_random_programs_leave_the_same_tensors_views_and_graphs(program):
    with tl.eager():
        expected = run(program)
    with quickly():
        assert run(program) == expected


def after_a_write_to_the_base(a, b):
    view = (base := a * 1)[0]
    base.mul_(a)
    view.tolist()  # which brings its array up to date, but not its history
    return view.exp(), base[1].mul_(a[0]), view[1]


def after_the_base_has_turned(a, b):
    view = (base := a.detach().clone())[0]
    base.t_()
    return view.exp(), view


def after_writes_in_pieces(a, b):
    h = a * 1
    for t in range(1, 4):
        h[t] = h[t - 1] * a[t]
    return h


@pytest.mark.parametrize(
    "move", [after_a_write_to_the_base, after_the_base_has_turned, after_writes_in_pieces]
)
def test_a_view_that_needs_care_is_left_to_python(move):
    with tl.eager():
        expected = run([(move, 6, 6)])
    with quickly():
        assert run([(move, 6, 6)]) == expected
    assert not expected[1]


def step(weight):
    (weight[1].view(2, 2).t().exp() * weight[0, 0] + 1).sum().backward()


def test_the_usual_operations_need_none_of_that_python():
    weight = tl.ones(4, 4, requires_grad=True)
    with (
        quickly(),
        mock.patch.object(tensor, "wrap", side_effect=AssertionError),
        mock.patch.object(tensor, "alias", side_effect=AssertionError),
        mock.patch.object(backward.Sweep, "_pass_on", side_effect=AssertionError),
    ):
        step(weight)
    np.testing.assert_allclose(weight.grad[:2, 0].numpy(), [4 * np.e, np.e], rtol=1e-6)


def test_nothing_leaks_even_if_numpy_raises():
    def turn():
        step(weight)
        with pytest.raises(RuntimeError, match="do not broadcast"):
            weight + weight[0, :3]

    weight = tl.ones(4, 4, requires_grad=True)
    with quickly():
        for _ in range(200):
            turn()
        gc.collect()
        blocks, count = sys.getallocatedblocks(), sys.getrefcount(weight._node)
        for _ in range(3000):
            turn()
        gc.collect()
    assert sys.getallocatedblocks() < blocks + 1000
    after = sys.getrefcount(weight._node)
    assert after == count


def test_a_long_run_of_eager_operations_switches_them_on_but_not_inside_tl_eager():
    if not quick.THREADS_TAKE_TURNS:
        pytest.skip("the steps need the GIL")
    x = tl.ones(3)
    for _ in range(1000):
        x = x.tanh()
    assert state.quick is None
    for _ in range(250_000):
        x = x.tanh()
    assert state.quick is not None
    with tl.eager():
        assert state.quick is None
    assert state.quick is not None
