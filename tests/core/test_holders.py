"""Memory is written in place only if nobody else holds it, and a write reaches every view."""

import numpy as np

import tinygrad_like as tl
from tinygrad_like.core.primitives.shape import permute
from tinygrad_like.core.tensor import apply, wrap


def test_the_gradient_of_a_slice_is_not_added_to_a_sum_that_others_hold():
    x, other = (tl.ones(3, requires_grad=True) for _ in range(2))
    part = x[:1]  # older than the sum, so x has a gradient when this one comes
    seed = tl.tensor([1.0, 2.0, 3.0])
    tl.autograd.backward([part, x + other], [tl.tensor([10.0]), seed])
    assert x.grad.tolist() == [11, 2, 3]
    assert other.grad.tolist() == seed.tolist() == [1, 2, 3]


def test_memory_that_numpy_does_not_own_is_copied_before_a_write():
    memory = bytearray(4)
    x = wrap(np.frombuffer(memory, np.uint8)[:2])
    assert (x.add_(1).tolist(), memory) == ([1, 1], bytes(4))


def test_a_view_follows_a_write_after_many_others_have_come_and_gone():
    x = tl.zeros(3)
    kept = x[1:]
    for _ in range(200):
        x[0]
    x.add_(1)
    assert kept.tolist() == [1, 1]


def test_a_result_does_not_look_into_the_users_array():
    array = np.zeros((1, 2), np.float32)
    result = apply(permute, tl.from_numpy(array), axes=(1, 0))
    array += 1
    assert result.tolist() == [[0], [0]]
