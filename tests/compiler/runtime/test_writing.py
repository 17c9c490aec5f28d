"""A large array that a program writes to starts at a cache line, if it lasts."""

import numpy as np

import tinygrad_like as tl
from tinygrad_like.compiler.runtime.writing import FEW, LARGE


def test_a_weight_is_aligned_and_an_array_that_is_new_at_each_call_is_not_moved():
    weight, step = tl.zeros(LARGE), tl.compile(lambda w, g: w.add_(g).sum() + g.mul_(2).sum())
    for _ in range(2 * FEW):
        before = (fresh := tl.ones(LARGE)).data_ptr()
        step(weight, fresh)
    assert fresh.data_ptr() == before
    assert weight._read().ctypes.data % 64 == 0
    np.testing.assert_array_equal(fresh.numpy(), 2)
    np.testing.assert_array_equal(weight.numpy(), 2 * FEW)


def test_a_weight_of_which_a_snapshot_is_taken_now_and_then_is_aligned_again():
    weight, step, snapshots = tl.zeros(LARGE), tl.compile(lambda w: w.add_(1).sum()), []
    for i in range(10 * FEW):
        snapshots += [weight.numpy()] * (i % 5 == 0)
        step(weight)
        assert weight._read().ctypes.data % 64 == 0
    assert [x[-1] for x in snapshots] == list(range(0, 10 * FEW, 5))
