"""A deferred backward pass fills `.grad` as an eager one does."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tinygrad_like.core.modes import state

pytestmark = pytest.mark.not_at_once


def test_gradients_that_share_one_buffer_are_added_into_it(mode):
    a, b = tl.ones(3, requires_grad=True), tl.ones(3, requires_grad=True)
    b.grad = whole = tl.zeros(3)
    a.grad = whole[:]
    step = mode(lambda: (a * b * 2 + a).sum().backward())
    with deferring():
        for count in range(1, 9):
            step()
            np.testing.assert_array_equal([a.grad.tolist(), whole.tolist()], 5 * count)


def adapted_loss(weights, tasks):
    """Each task takes one recorded step from the shared weights."""
    total = 0
    for x in tasks:
        loss = (x @ weights["w"] + weights["b"]).tanh().square().sum()
        slopes = tl.autograd.grad(loss, weights.values(), create_graph=True)
        w, b = (p - 0.1 * slope for p, slope in zip(weights.values(), slopes, strict=True))
        total = total + (x @ w + b).sin().sum()
    return total


def test_an_inner_loop_of_recorded_passes_is_one_program_with_the_outer_step():
    def step():
        optimizer.zero_grad()
        adapted_loss(weights, tasks).backward()
        optimizer.step()

    def train():
        for each in weights.values():
            each.data.fill_(0.1)
        for _ in range(60):
            step()
        return weights["w"].detach().clone().numpy()

    tasks = [tl.linspace(-n, 1, 6, dtype=tl.float64).view(2, 3) for n in range(6)]
    weights = {"w": tl.ones(3, 2, dtype=tl.float64), "b": tl.ones(2, dtype=tl.float64)}
    optimizer = tl.optim.SGD([each.requires_grad_() for each in weights.values()], 0.01)
    expected = tl.eager(train)()
    with deferring(native=False):
        np.testing.assert_allclose(train(), expected, rtol=1e-9)
        step()
        before, flushes = tl.report(), state.engine.paths.flushes
        step()
        assert state.engine.paths.flushes == flushes + 1
        assert tl.report().eager_operations == before.eager_operations


def test_a_loop_of_recorded_passes_that_reads_nothing_is_cut_at_each_turn():
    weight, total = tl.ones(3, 3, requires_grad=True), tl.zeros(3)
    with deferring(native=False):
        for turn in range(20):
            before = tl.report().native_operations
            x = tl.full((2, 3), turn / 20, requires_grad=True)
            total += tl.autograd.grad((x @ weight).sin().sum(), x, create_graph=True)[0][0].detach()
        assert tl.report().native_operations > before
    np.testing.assert_allclose(total.numpy(), 3 * np.cos(0.15 * np.arange(20)).sum(), rtol=1e-5)
