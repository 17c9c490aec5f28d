"""What a tensor keeps, and what it drops, when its history changes."""

import tinygrad_like as tl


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
