"""What a tensor keeps, and what it drops, when its history changes."""

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.core.storage import Cell
from tinygrad_like.core.tensor import wrap


def test_a_given_gradient_takes_the_dtype_of_its_output():
    x = tl.ones(2, requires_grad=True)
    (x + 1).backward(tl.ones(2, dtype=tl.float64))
    assert (x.grad.dtype, x.grad.tolist()) == (tl.float32, [1, 1])


def test_a_view_keeps_its_history_if_it_is_next_used_under_no_grad():
    x = tl.ones(2, requires_grad=True)
    base = x * 2
    view = base[:1]
    base.mul_(3)
    with tl.no_grad():
        assert (view + 1).item() == 7
    view.sum().backward()
    assert x.grad.tolist() == [6, 0]


def test_a_leaf_that_is_frozen_after_the_forward_pass_gets_no_gradient():
    frozen, other = (tl.ones(1, requires_grad=True) for _ in range(2))
    loss = (frozen * other).sum()
    frozen.requires_grad = False
    loss.backward()
    assert (frozen.grad, other.grad.item()) == (None, 1)


def test_a_leaf_keeps_its_hooks_when_it_is_converted():
    x = tl.ones(1, requires_grad=True)
    x.register_hook(lambda gradient: gradient * 5)
    x.data = x.data.double()
    x.sum().backward()
    assert (x.grad.dtype, x.grad.item()) == (tl.float64, 5)


@pytest.mark.parametrize("freeze", [lambda w: w.requires_grad_(False), tl.Tensor.detach_])
def test_a_leaf_that_is_frozen_for_a_while_keeps_its_graphs_and_hooks(freeze):
    w = tl.tensor([1.0, 2.0], requires_grad=True)
    w.register_hook(lambda g: 10 * g)
    before = (w * w).sum()
    freeze(w)
    meanwhile = (w * 100).sum()
    w.requires_grad_(True)
    (before + meanwhile + w.sum()).backward()
    assert w.grad.tolist() == [30, 50]


def test_a_frozen_leaf_may_change_its_shape():
    w = tl.ones(2, requires_grad=True).requires_grad_(False)
    w.data = tl.ones(3, dtype=tl.float64)
    (2 * w.requires_grad_()).sum().backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_a_leaf_keeps_its_hooks_when_it_is_converted_while_it_is_frozen():
    w = tl.ones(1, requires_grad=True)
    w.register_hook(lambda g: 5 * g)
    w.requires_grad_(False).data = w.data.double()
    w.requires_grad_().sum().backward()
    assert (w.grad.dtype, w.grad.item()) == (tl.float64, 5)


def test_a_view_keeps_its_history_while_its_base_is_frozen():
    w = tl.ones(3, requires_grad=True)
    view = w[:2]
    w.requires_grad_(False)
    loss = (2 * view).sum()
    w.requires_grad_(True)
    (loss + view.sum()).backward()
    assert w.grad.tolist() == [3, 3, 0]


def test_a_view_has_no_history_from_before_a_write_once_its_base_is_detached():
    y = tl.ones(3, requires_grad=True) * 2
    view = y[:2]
    y.mul_(2).detach_()
    assert not view.requires_grad


def test_a_view_stays_a_constant_when_its_base_starts_to_require_a_gradient():
    x = tl.ones(2, 2)
    target = x.view(-1)
    (x.requires_grad_().flatten() * target).sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


def test_a_view_and_its_base_share_their_history_after_the_base_is_reshaped_in_place():
    w = tl.ones(3, requires_grad=True)
    y = w * 1
    view = y[:2]
    y.unsqueeze_(0).t_()
    view.mul_(2)
    y.sum().backward()
    assert w.grad.tolist() == [2, 2, 1]


def test_an_older_view_follows_a_write_that_gives_a_reshaped_base_its_first_history():
    w, y = tl.ones(3, requires_grad=True), tl.zeros(3)
    view = y[:2]
    y.unsqueeze_(0).add_(3 * w)
    view.sum().backward()
    assert w.grad.tolist() == [3, 3, 0]


def test_a_view_that_is_reshaped_in_place_still_gives_its_base_a_history():
    w, x = tl.ones(3, requires_grad=True), tl.zeros(2, 3)
    x[0].unsqueeze_(0).add_(2 * w)
    x.sum().backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_windows_are_a_view():
    w = tl.ones(5, requires_grad=True)
    x = w * tl.arange(5.0)
    pairs, overlapping = x.unfold(0, 2, 2), x.unfold(0, 3, 2)
    pairs.mul_(tl.tensor([2.0, 3.0]))
    assert x.tolist() == [0, 3, 4, 9, 4]
    assert overlapping.tolist() == [[0, 3, 4], [4, 9, 4]]
    overlapping.sum().backward()
    assert w.grad.tolist() == [0, 3, 8, 9, 4]
    with pytest.raises(RuntimeError, match="one place in memory"):
        overlapping.mul_(2)


def test_wrap_makes_the_cell_that_its_class_would():
    made, wrapped = Cell(array := np.ones(2)), wrap(array)._cell
    for name in Cell.__slots__:
        assert getattr(wrapped, name, ...) is getattr(made, name, ...)
