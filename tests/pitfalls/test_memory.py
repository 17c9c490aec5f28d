"""Writes, aliases, and how long arrays live."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

from .helpers import ERRORS, check, leaf


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class TestInPlaceAndViews:
    """In-place writes reach every view, and never corrupt a gradient silently."""

    def test_write_to_a_view_reaches_the_base_and_its_gradient(self):
        x = leaf([[1.0, 2.0], [3.0, 4.0]])
        base = x.clone()
        flat = base.view(4)
        base.T[1].mul_(10)
        base[0, 0] = 7.0
        flat.sum().backward()
        check(base, [[7, 20], [3, 40]])
        check(flat, [7, 20, 3, 40])
        check(x.grad, [[0, 10], [1, 10]])

    def test_overwriting_a_saved_result_is_refused_or_right(self):
        x = leaf([0.0, 1.0])
        y = x.exp()
        try:
            y.add_(5)
            y.sum().backward()
        except ERRORS:
            return
        check(x.grad, np.exp([0, 1]))


class TestWriteThroughData:
    """After a write through .data, backward raises or differentiates the forward that ran."""

    def test_scaled_leaf(self):
        x = leaf([1.0, 2.0])
        loss = (x * x).sum()
        try:
            x.data.mul_(10)
            loss.backward()
        except ERRORS:
            return
        check(x.grad, [2, 4])


class TestWriteThroughNumpy:
    """After a write to a NumPy array, backward raises or differentiates the forward that ran."""

    def test_array_given_to_from_numpy(self):
        w, batch = leaf([1.0, 1.0]), np.array([3.0, 4.0], dtype=np.float32)
        loss = (w * tl.from_numpy(batch)).sum()
        try:
            batch[:] = 99
            loss.backward()
        except ERRORS:
            return
        check(w.grad, [3, 4])

    def test_array_taken_from_numpy_method(self):
        w, batch = leaf([1.0, 1.0]), tl.tensor([3.0, 4.0])
        loss = (w * batch).sum()
        array = batch.numpy()
        try:
            array[:] = 99
            loss.backward()
        except ERRORS:
            return
        check(w.grad, [3, 4])


class TestGradientAliasing:
    """Every leaf owns its gradient: changing one changes nothing else."""

    def test_addends_and_the_upstream_gradient_stay_apart(self):
        a, b, upstream = leaf([1.0, 2.0]), leaf([3.0, 4.0]), tl.tensor([5.0, 6.0])
        (a + b).backward(upstream)
        a.grad.mul_(10)
        check(a.grad, [50, 60])
        check(b.grad, [5, 6])
        check(upstream, [5, 6])

    def test_clipping_scales_each_gradient_once(self):
        a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
        ((a + b).sum() * 3).backward()
        check(nn.utils.clip_grad_norm_([a, b], max_norm=2.0), 6)
        check(a.grad, [1, 1])
        check(b.grad, [1, 1])


@pytest.mark.usefixtures("no_cycle_collector")
class TestMemory:
    """Graphs are freed by reference counting alone, and backward lets go of activations."""

    def test_a_kept_loss_does_not_keep_its_activations(self):
        x = tl.ones(250_000, requires_grad=True)  # 1 MB, as is each activation
        losses, refs, sizes = [], [], []
        tracemalloc.start()
        try:
            for _ in range(20):
                hidden = (x * 2).tanh()
                refs.append(weakref.ref(hidden))
                losses.append((hidden * hidden).sum())
                losses[-1].backward()
                del hidden
                sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        assert all(ref() is None for ref in refs)
        assert sizes[-1] - sizes[4] < 5_000_000

    @pytest.mark.not_at_once
    def test_a_training_step_leaves_no_cycles(self):
        model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1)

        def step():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(tl.ones(2, 3)), tl.tensor([0, 1]))
            loss.backward()
            optimizer.step()
            return weakref.ref(loss)

        step()  # anything set up on first use is not counted
        gc.collect()
        assert step()() is None
        assert gc.collect() == 0
