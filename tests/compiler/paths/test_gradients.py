"""A deferred backward pass fills `.grad` as an eager one does."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring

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
