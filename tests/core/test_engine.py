"""What the graph keeps, what a write copies, and how the cost grows."""

import math
import sys
import tracemalloc

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.core.node import history

MEGABYTE = 2**18  # of float32


def allocated(action):
    """The bytes that `action` leaves allocated, and the most that it had at once."""
    tracemalloc.start()
    try:
        kept = action()  # noqa: F841 (it must outlive the measurement)
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def calls(action):
    """How many functions `action` calls: a measure of work that no clock disturbs."""
    events = []
    sys.setprofile(lambda *event: events.append(None))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(events)


def chain(length, step):
    x = y = tl.ones(2, requires_grad=True)
    for _ in range(length):
        y = step(y)
    y.sum().backward()
    return x.grad.tolist()


STEPS = {
    "freed": lambda y: y * 1,
    "kept": lambda y: y + 1,
    "views": lambda y: y[:],
    "writes": lambda y: y.clone() if y.is_leaf else y.mul_(1),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_chain_needs_no_recursion_and_linear_work(name):
    assert chain(5000, STEPS[name]) == [1, 1]
    with tl.eager():
        short, long = (calls(lambda n=n: chain(n, STEPS[name])) for n in (200, 800))
    assert long < 4.1 * short


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.clamp_(-1, 1),
        lambda w: w.mul_(0.5).add_(1).sub_(w[0, 0]).div_(2),
        lambda w: w.data.zero_(),
        lambda w: w[1].copy_(w[0]),
        lambda w: w[2].add_(w[1]),
        lambda w: w.__setitem__([3, 4], w[0]),
    ],
)
@pytest.mark.not_at_once
def test_a_write_after_backward_copies_nothing(write):
    w = tl.ones(512, 512, requires_grad=True)
    loss = (w * w).sum()
    loss.backward()
    assert allocated(tl.no_grad(lambda: write(w)))[1] < 100_000


def test_a_recorded_write_to_one_row_does_not_copy_the_rest():
    start = tl.ones(512, requires_grad=True)
    first, second = tl.zeros(512, 512), tl.zeros(512, 512)

    def fill(table):
        table[0] = start
        for row in range(1, 6):
            table[row] = table[row - 1] * 2

    fill(first)  # so that Python's compiling of a deferred call's shortcut does not count
    assert first[5, 0].item() == 32
    assert allocated(lambda: fill(second))[1] < 200_000
    second.sum().backward()
    assert start.grad.unique().tolist() == [63]


@pytest.mark.not_at_once
def test_a_recurrence_on_the_rows_of_one_tensor_keeps_each_row_once():
    w, table = tl.ones(512, requires_grad=True), tl.ones(512, 512)

    def run():
        for row in range(1, 40):
            table[row] = table[row - 1] * w
        table[39].sum().backward()

    assert allocated(run)[1] < 5_000_000
    assert w.grad.unique().tolist() == [39]


def test_the_graph_keeps_only_what_derivatives_read():
    x = tl.ones(MEGABYTE, requires_grad=True)
    assert allocated(lambda: ((x + 1) * 2 - 3).view(-1, 2).sum())[0] < 100_000


def test_backward_lets_go_of_constants():
    x = tl.ones(MEGABYTE, requires_grad=True)

    def step():
        loss = tl.cat([x + tl.ones(MEGABYTE), tl.ones(MEGABYTE)]).sum()
        tl.autograd.grad(loss, x)
        return loss

    assert allocated(step)[0] < 100_000


def test_what_saved_no_values_serves_every_backward_pass():
    leaf = tl.tensor(np.ones(20), requires_grad=True)
    x = tl.cat([leaf.float() + tl.ones(20), tl.ones(30)]).view(5, 10).T
    for _ in range(3):
        (x * x).sum().backward()
    assert leaf.grad.tolist() == [12] * 20


def test_what_saved_values_does_not():
    loss = tl.ones(2, requires_grad=True).exp().sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="behind exp was freed.*retain_graph=True"):
        loss.backward()


def test_a_composite_names_all_its_nodes():
    y = tl.ones(3, requires_grad=True).var()
    assert {node.name for node in history([y.grad_fn])} == {"leaf", "var"}


def test_a_failed_operation_leaves_no_name_behind():
    x = tl.ones(3, requires_grad=True)
    with pytest.raises(IndexError):
        x.sum(4)
    assert (x * 2).grad_fn.name == "mul"


def test_hooks_and_retained_gradients():
    x, seen = tl.tensor(3.0, requires_grad=True), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g.mul_(10))
    with x.register_hook(lambda g: seen.append(g.item())):
        (y * y).backward(retain_graph=True)
    y.backward()
    assert (seen, y.grad.item(), x.grad.item()) == ([240], 130, 260)


def test_gradients_are_added_into_the_buffer_that_they_are_views_of():
    a, b, flat = tl.ones(2, 2, requires_grad=True), tl.ones(2, requires_grad=True), tl.ones(7)
    a.grad, b.grad = views = flat[1:5].view(2, 2).t(), flat[5:]
    for _ in range(2):
        (a * tl.tensor([2.0, 3.0]) + b).sum().backward()
    assert flat.tolist() == [1, 5, 5, 7, 7, 5, 5]
    assert a.grad is views[0]


def test_backward_into_chosen_inputs():
    a, b = (tl.tensor(each, requires_grad=True) for each in (2.0, 5.0))
    (a * b).backward(inputs=[a])
    assert (a.grad.item(), b.grad) == (5, None)


def test_a_scalar_can_be_written_to_inside_a_graph():
    x = tl.tensor(2.0, requires_grad=True)
    y = x * 1
    y[None][0] = x * x
    (y * y + y * 3).backward()
    assert x.grad.item() == 44


def test_overflow_is_silent_forward_and_backward(recwarn):
    x = tl.tensor([0.0, 1e30], requires_grad=True)
    y = x.log() + x * x
    y.sum().backward()
    assert (y.tolist(), x.grad[0].item(), len(recwarn)) == ([-math.inf, math.inf], math.inf, 0)


def test_from_numpy_shares_memory_but_results_do_not():
    array = np.ones(3)
    shared = tl.from_numpy(array)
    tail, results = shared[1:], [shared + 0, shared.clone(), shared.sum(0, True), tl.tensor(shared)]
    shared.mul_(2)
    array[2] = 5
    assert (array.tolist(), tail.tolist()) == ([2, 2, 5], [2, 5])
    assert [each.sum().item() for each in results] == [3] * 4


def test_a_view_that_numpy_must_copy_is_an_alias_all_the_same():
    x = tl.zeros(2, 3)
    flat = x.T.view(6)
    flat[1] = 7
    x[0, 2] = 9
    assert (x[1, 0].item(), flat.tolist()) == (7, [0, 7, 0, 0, 9, 0])
