"""Input that NumPy would accept, and that must be refused."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

from .helpers import ERRORS, check, leaf


class TestBadInput:
    """Labels and shapes that NumPy would wrap round or broadcast are refused."""

    def test_labels_out_of_range(self):
        logits, table = tl.zeros(2, 3), nn.Embedding(3, 2)
        check(F.cross_entropy(logits, tl.tensor([0, 2])), np.log(3))
        assert table(tl.tensor([0, 2])).shape == (2, 2)
        for bad in (-1, 3):
            with pytest.raises(ERRORS):
                F.cross_entropy(logits, tl.tensor([0, bad]))
            with pytest.raises(ERRORS):
                table(tl.tensor([0, bad]))

    def test_mismatched_shapes(self):
        x = tl.zeros(3, 2, requires_grad=True)
        with pytest.raises(ERRORS):
            F.cross_entropy(x, tl.tensor([1]))
        with pytest.raises(ERRORS):
            F.binary_cross_entropy_with_logits(x, tl.ones(2))
        with pytest.raises(ERRORS):
            (x * 2).backward()
        with pytest.raises(ERRORS):
            (x * 2).backward(tl.ones(2))
        (x * 2).backward(tl.ones(3, 2))
        check(x.grad, np.full((3, 2), 2))


class TestLossShapeMismatch:
    """mse_loss refuses to broadcast (N, 1) against (N,) into an N by N table."""

    def test_column_against_vector(self):
        prediction, target = leaf([[1.0], [2.0], [3.0]]), tl.tensor([1.0, 2.0, 6.0])
        check(F.mse_loss(prediction, target.reshape(3, 1)), 3)
        with pytest.raises(ERRORS):
            F.mse_loss(prediction, target)


class TestNegativeMaxNorm:
    """A negative max_norm, which would reverse every gradient, is refused."""

    def test_clip_grad_norm(self):
        w = leaf([0.0, 0.0])
        w.grad = tl.tensor([3.0, 4.0])
        check(nn.utils.clip_grad_norm_([w], max_norm=10.0), 5)
        with pytest.raises(ERRORS):
            nn.utils.clip_grad_norm_([w], max_norm=-1.0)
        check(w.grad, [3, 4])
