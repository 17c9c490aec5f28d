"""The shape of the graph: shared nodes, depth, repeated passes and what stops recording."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tinygrad_like as tl

from .helpers import ERRORS, check, grad_of, leaf


class TestReusedNode:
    """A value used on several paths gets the sum of their gradients, passed on once."""

    def test_diamond(self):
        x = leaf(3.0)
        h = x * 2
        (h * 5 + h * h).backward()
        check(x.grad, 34)

    def test_paths_of_unequal_length(self):
        x = leaf(2.0)
        h = x + 1
        far = (h * 2 + 1) * 3
        (h * far + far * h).backward()
        check(x.grad, 78)


class TestSameOperandTwice:
    """One tensor in two slots of one operation gets gradient from both."""

    def test_arithmetic(self):
        check(grad_of(lambda x: x + x, [3.0, -2.0]), [2, 2])
        check(grad_of(lambda x: x * x, [3.0, -2.0]), [6, -4])
        check(grad_of(lambda x: x - x, [3.0, -2.0]), [0, 0])
        check(grad_of(lambda x: x / x, [3.0, -2.0]), [0, 0])

    def test_cat_and_stack(self):
        scale = tl.tensor([1.0, 2.0, 10.0, 20.0])
        check(grad_of(lambda x: tl.cat([x, x]) * scale, [5.0, 6.0]), [11, 22])
        check(grad_of(lambda x: tl.stack([x, x, x]), [5.0, 6.0]), [3, 3])


class TestRepeatedBackward:
    """Leaves add up gradients over backward calls; inner nodes start afresh each time."""

    def test_two_graphs_add_up_until_cleared(self):
        x = leaf([1.0, 2.0])
        (x * 3).sum().backward()
        (x * x).sum().backward()
        check(x.grad, [5, 7])
        x.grad = None
        (x * 4).sum().backward()
        check(x.grad, [4, 4])

    def test_same_graph_again(self):
        x = leaf(2.0)
        h = x * 3
        y = h * h + 1
        y.backward(retain_graph=True)
        y.backward()
        check(x.grad, 72)
        try:
            y.backward()  # not retained this time: refused, or right
        except ERRORS:
            return
        check(x.grad, 108)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
class TestDeepGraph:
    """A chain of 20,000 operations can be differentiated and deleted."""

    def test_backward(self):
        x = y = leaf(1.0)
        for _ in range(10_000):
            y = y * -1 + 1
        y.backward()
        check(x.grad, 1)

    def test_deletion_without_backward(self):
        y = leaf([1.0, 2.0])
        start = weakref.ref(y)
        for _ in range(20_000):
            y = y.tanh()
        del y
        gc.collect()
        assert start() is None


class TestNoGrad:
    """Leaving no_grad restores the mode it found, and only the current thread is affected."""

    def test_nesting_and_exceptions(self):
        x = leaf(1.0)

        @tl.no_grad()
        def fail():
            assert not (x * 2).requires_grad
            raise KeyError

        with tl.no_grad():
            with tl.no_grad():
                pass
            with tl.enable_grad():
                assert (x * 2).requires_grad
            assert not (x * 2).requires_grad
        with pytest.raises(KeyError):
            fail()
        assert (x * 2).requires_grad

    def test_another_thread_still_records(self):
        x, seen = leaf(1.0), []
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        with tl.no_grad():
            thread.start()
            thread.join()
        assert seen == [True]


class TestDetach:
    """detach cuts its own path and leaves the tensor it came from attached."""

    def test_detached_factor_is_a_constant(self):
        x = leaf([2.0, 3.0])
        h = x * 2
        (h.detach() * h).sum().backward()
        check(x.grad, [8, 12])

    def test_detached_tensor_can_start_a_new_graph(self):
        x = leaf([2.0, 3.0])
        cut = (x * 2).detach()
        with pytest.raises(ERRORS):
            cut.sum().backward()
        cut.requires_grad_()
        (cut * cut).sum().backward()
        check(cut.grad, [8, 12])
        assert x.grad is None


class TestSecondDerivatives:
    """With create_graph=True a gradient is itself differentiable."""

    def test_elementwise(self):
        x = leaf(0.5)
        (first,) = tl.autograd.grad(x**3 + x.tanh(), x, create_graph=True)
        (second,) = tl.autograd.grad(first, x)
        t = np.tanh(0.5)
        check(second, 3 - 2 * t * (1 - t * t))
        assert x.grad is None

    def test_penalty_on_an_input_gradient(self):
        w, x = leaf([1.0, 2.0]), leaf([3.0, 4.0])
        (slope,) = tl.autograd.grad((w @ x) ** 2, x, create_graph=True)
        slope.sum().backward()  # the sum is 2 * (w @ x) * w.sum()
        check(w.grad, [40, 46])
        check(x.grad, [6, 12])
