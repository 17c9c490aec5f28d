"""A shortcut takes the call that it was made for, and no other."""

import gc
import sys
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths.deferrer import Deferrer
from tinygrad_like.compiler.paths.segment import Segment

pytestmark = pytest.mark.not_at_once


def table():
    return tl.linspace(-1, 1, 9).view(3, 3).clone()


def hooked():
    (x := table().requires_grad_()).register_hook(lambda g: g * 3)
    return x


def call(w, x=None, y=None, by=0.0, dim=0, part=slice(0, 2), **options):  # noqa: B008
    x, y = table() if x is None else x, table().exp() if y is None else y
    out = tl.cat([w * 2, x, y], dim).sum(dim, **options or {"keepdim": True})[..., part]
    return 1 / (F.leaky_relu(-out.abs() - 1, by))


OTHERS = {
    "another shape": lambda w: call(w, table()[:2].clone()),
    "other strides": lambda w: call(w, table().T * 1),
    "a view": lambda w: call(w, table().T),
    "another dtype": lambda w: call(w, table().double()),
    "one tensor twice": lambda w: call(w, x := table(), x),
    "one memory twice": lambda w: call(w, x := table(), x.detach()),
    "the weight's memory": lambda w: call(w, w.detach()),
    "memory of NumPy's": lambda w: call(w, tl.from_numpy(np.ones((3, 3), "f4"))),
    "a leaf": lambda w: call(w, table().requires_grad_()),
    "a leaf with a hook": lambda w: call(w, hooked()),
    "a zero of the other sign": lambda w: call(w, by=-0.0),
    "another integer": lambda w: call(w, dim=1),
    "another slice": lambda w: call(w, part=slice(0, 3, 2)),
    "another value of a keyword": lambda w: call(w, keepdim=False),
    "another keyword": lambda w: call(w, dtype=tl.float64),
    "gradients off": lambda w: tl.no_grad()(call)(w),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_call_that_differs_gives_what_eager_code_does(name):
    w = nn.Parameter(table().cos())
    wanted = tl.eager(OTHERS[name])(w)
    with deferring(native=False):
        for _ in range(12):
            call(w).tolist()
        with mock.patch.object(Deferrer, "_defer", None):  # so all of it has shortcuts
            call(w).tolist()
        found = OTHERS[name](w)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert (found.tolist(), found.requires_grad) == (wanted.tolist(), wanted.requires_grad)


@pytest.mark.parametrize(
    "idle", [lambda y: y.to("cpu"), lambda y: y.contiguous(), lambda y: y.flatten(1).type_as(y)]
)
def test_a_call_that_does_nothing_has_a_shortcut_for_that_tensor_alone(idle):
    w = nn.Parameter(table())
    with deferring(native=False):
        for step in range(21):
            with mock.patch.object(Deferrer, "_defer", Deferrer._defer if step < 20 else None):
                y, z = w * np.sqrt(2), (w * np.float32(2)).T[None]
                assert idle(y) is y
                y[:, [2, -3]].tolist()
        y, z = w * np.sqrt(2), (w * np.float32(2)).T[None]
        assert idle(z).tolist() == tl.eager(lambda: idle((w * 2).T[None]).tolist())()
        assert z.contiguous() is not z


@pytest.mark.parametrize("order", "CF")
def test_numpys_memory_is_copied_by_a_shortcut_and_may_then_be_refilled(order):
    w, buffer = nn.Parameter(table()), np.zeros((3, 3), "f4", order)
    given = tl.from_numpy(buffer)
    with deferring(native=False):
        for step in range(20):
            with mock.patch.object(Segment, "enter", Segment.enter if step < 15 else None):
                buffer[...] = values = np.arange(9).reshape(3, 3) + step
                y = w * given
                buffer[...] = -1
                assert y.tolist() == (table().numpy() * values.astype("f4")).tolist()
        for other in tl.from_numpy(buffer.T), given.clone(), given[:], given.requires_grad_():
            y = w * other
            other.detach().add_(1)
            assert y.tolist() == (table() * (other - 1)).tolist()


def test_an_update_of_hundreds_of_tensors_has_a_shortcut():
    def train(steps):
        weights = [nn.Parameter(tl.full((2,), i / 300)) for i in range(300)]
        optimizer = tl.optim.Adam(weights, 0.1)
        for step in range(steps):
            with mock.patch.object(Deferrer, "_defer", Deferrer._defer if step < 11 else None):
                optimizer.zero_grad()
                tl.stack(weights).sin().sum().backward()
                optimizer.step()
        return tl.stack(weights).detach()

    wanted = tl.eager(train)(12)
    with deferring(native=False):
        tl.testing.assert_close(train(12), wanted)


def test_a_hot_loop_leaks_no_object_and_no_reference(hot):
    def counts():
        hot.steps(500)
        gc.collect()
        held = hot.x, hot.y, *hot.model.parameters()
        return sys.getallocatedblocks(), [sys.getrefcount(x._cell) for x in held]

    (blocks, references), (later_blocks, later_references) = counts(), counts()
    assert later_blocks < blocks + 250
    assert later_references == references
