"""Ties, corners, infinities, overflow and dtypes."""

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

from .helpers import ERRORS, INF, check, grad_of, leaf


class TestTies:
    """Equal extremes share one unit of gradient; they never get one unit each."""

    def test_ties_split_evenly(self):
        check(grad_of(lambda x: x.max(), [7.0, 1.0, 7.0]), [0.5, 0, 0.5])
        check(grad_of(lambda x: x.min(), [2.0, 2.0, 2.0, 2.0]), [0.25] * 4)
        check(grad_of(lambda x: x.amax(dim=1), [[4.0, 4.0], [1.0, 2.0]]), [[0.5, 0.5], [0, 1]])
        check(grad_of(lambda x: tl.maximum(x, tl.ones(3)), [0.0, 1.0, 2.0]), [0, 0.5, 1])

    def test_max_along_a_dim_follows_the_index_it_returns(self):
        x = leaf([[5.0, 5.0, 1.0], [0.0, 3.0, 3.0]])
        values, indices = x.max(dim=1)
        values.sum().backward()
        assert indices.tolist() == [0, 1]
        check(x.grad, [[1, 0, 0], [0, 1, 0]])


class TestPow:
    """Powers have finite gradients at zero and negative bases wherever calculus does."""

    def test_constant_exponent(self):
        check(grad_of(lambda x: x**0, [0.0, -3.0]), [0, 0])
        check(grad_of(lambda x: x**1, [0.0, -3.0]), [1, 1])
        check(grad_of(lambda x: x**2, [0.0, -3.0]), [0, -6])
        check(grad_of(lambda x: x**3.0, [0.0, -3.0]), [0, 27])

    def test_learned_exponent(self):
        base, exponent = leaf([0.0, 2.0]), leaf([3.0, 3.0])
        (base**exponent).sum().backward()
        check(base.grad, [0, 12])
        check(exponent.grad, [0, 8 * np.log(2)])


class TestKinks:
    """Where a function has a corner, the gradient is PyTorch's finite choice."""

    def test_relu_abs_clamp(self):
        check(grad_of(F.relu, [-1.0, 0.0, 1.0]), [0, 0, 1])
        check(grad_of(lambda x: x.abs(), [-1.0, 0.0, 1.0]), [-1, 0, 1])
        check(grad_of(lambda x: x.clamp(0, 2), [-1.0, 0.0, 1.0, 2.0, 3.0]), [0, 1, 1, 1, 0])

    def test_norm_of_zero(self):
        check(grad_of(lambda x: x.norm(), [0.0, 0.0, 0.0]), [0, 0, 0])
        check(grad_of(lambda x: x.norm(dim=0), [0.0, 0.0, 0.0]), [0, 0, 0])
        check(grad_of(lambda x: x.norm(), [3.0, 0.0, -4.0]), [0.6, 0, -0.8])


class TestExtremeLogits:
    """Huge logits and -inf masks give exact values and gradients, never NaN."""

    def test_softmax_family(self):
        logits = [[1e4, 1e4, -1e4, -INF]]
        check(F.softmax(tl.tensor(logits), dim=1), [[0.5, 0.5, 0, 0]])
        check(grad_of(lambda x: F.softmax(x, dim=1)[:, 0], logits), [[0.25, -0.25, 0, 0]])
        check(grad_of(lambda x: F.log_softmax(x, dim=1)[:, 0], logits), [[0.5, -0.5, 0, 0]])
        x = leaf(logits)
        loss = F.cross_entropy(x, tl.tensor([2]))
        loss.backward()
        check(loss, 2e4 + np.log(2))
        check(x.grad, [[0.5, 0.5, -1, 0]])

    def test_sigmoid_family(self):
        logits = [-2000.0, 0.0, 2000.0]
        check(tl.sigmoid(tl.tensor(logits)), [0, 0.5, 1])
        check(grad_of(tl.sigmoid, logits), [0, 0.25, 0])
        check(grad_of(tl.tanh, logits), [0, 1, 0])
        x = leaf(logits)
        loss = F.binary_cross_entropy_with_logits(x, tl.tensor([1.0, 1.0, 0.0]), reduction="none")
        loss.sum().backward()
        check(loss, [2000, np.log(2), 2000])
        check(x.grad, [-1, -0.5, 1])


class TestFullyMaskedLogsumexp:
    """A row of -inf that the loss never uses gets zero gradient, not NaN."""

    def test_unused_row(self):
        x = leaf([[2.0, 2.0], [-INF, -INF]])
        y = tl.logsumexp(x, dim=1)
        y[0].backward()
        check(y, [2 + np.log(2), -INF])
        check(x.grad, [[0.5, 0.5], [0, 0]])


class TestSoftLabelOnMaskedLogit:
    """A class with probability 0 adds nothing to the loss, even when its logit is -inf."""

    def test_cross_entropy(self):
        x = leaf([[1.0, -INF, 1.0]])
        loss = F.cross_entropy(x, tl.tensor([[0.25, 0.0, 0.75]]))
        loss.backward()
        check(loss, np.log(2))
        check(x.grad, [[0.25, 0, -0.25]])


class TestInfiniteBinaryLogits:
    """An infinitely confident, correct prediction costs nothing."""

    def test_both_signs(self):
        x = leaf([INF, -INF, 0.0])
        loss = F.binary_cross_entropy_with_logits(x, tl.tensor([1.0, 0.0, 1.0]), reduction="none")
        loss.sum().backward()
        check(loss, [0, 0, np.log(2)])
        check(x.grad, [0, 0, -0.5])


class TestNormOverflow:
    """A norm that fits in float32 is computed even when the squares do not fit."""

    def test_norm(self):
        x = leaf([3e20, -4e20])
        length = x.norm()
        length.backward()
        assert length.dtype == tl.float32
        check(length, 5e20)
        check(x.grad, [0.6, -0.8])

    def test_clipping_keeps_the_direction(self):
        w = leaf([0.0, 0.0])
        w.grad = tl.tensor([3e20, -4e20])
        total = nn.utils.clip_grad_norm_([w], max_norm=1.0)
        check(w.grad, [0.6, -0.8])
        check(total, 5e20)


class TestDtypes:
    """Results follow PyTorch's promotion rules, not NumPy's; a gradient has its leaf's dtype."""

    def test_promotion(self):
        floats, ints = tl.tensor([1.0, 2.0]), tl.tensor([1, 2])
        assert (floats * 0.1).dtype == (floats.sum() / 3).dtype == tl.float32
        assert (ints * 0.5).dtype == (ints / ints).dtype == (ints + floats).dtype == tl.float32
        assert (ints * 2).dtype == tl.int64
        assert (floats + tl.tensor(np.ones(2))).dtype == tl.float64
        check(ints / 4, [0.25, 0.5])

    def test_gradient_dtype_in_mixed_arithmetic(self):
        single, double = leaf([1.0, 2.0]), leaf(np.array([3.0, 4.0]))
        (single * double).mean().backward()
        assert (single.grad.dtype, double.grad.dtype) == (tl.float32, tl.float64)
        check(single.grad, [1.5, 2])
        check(double.grad, [0.5, 1])


class TestNumpyOnTheLeft:
    """A NumPy value left of an operator never silently takes a tensor out of the graph."""

    def test_scalar(self):
        x = leaf([1.0, 2.0])
        y = np.float64(3) * x
        assert isinstance(y, tl.Tensor) and y.dtype == tl.float32
        y.sum().backward()
        check(x.grad, [3, 3])

    def test_array_is_refused_or_tracked(self):
        x = leaf([1.0, 2.0])
        try:
            y = np.array([3.0, 4.0], dtype=np.float32) * x
        except ERRORS:
            return
        assert isinstance(y, tl.Tensor)
        y.sum().backward()
        check(x.grad, [3, 4])
