"""`retain_grad` follows a tensor through writes. A hook stays with the old values."""

import pytest

import tinygrad_like as tl

WRITES = {
    "the view": lambda base, view: view.relu_(),
    "the base": lambda base, view: base.mul_(3),
    "another view": lambda base, view: base[0].mul_(3),
    "part of the view": lambda base, view: view[1:].mul_(3),
    "twice": lambda base, view: (view.mul_(2), base.mul_(3)),
}


def retained(library, write):
    leaf = library.tensor([[1.0, -2.0], [-3.0, 4.0]], requires_grad=True)
    base = leaf * 2
    view = base.flatten()
    base.retain_grad()
    view.retain_grad()
    write(base, view)
    ((view * library.arange(1.0, 5.0)).sum() + (base * base).sum()).backward()
    return [each.grad.tolist() for each in (leaf, view, base)]


@pytest.mark.parametrize("name", WRITES)
def test_retained_gradients_are_pytorchs(name, torch):
    assert retained(tl, WRITES[name]) == retained(torch, WRITES[name])


def test_a_written_view_does_not_retain_the_gradient_of_its_old_values():
    base = tl.ones(2, 2, requires_grad=True) * 2
    view, seen = base[0], []
    view.retain_grad()
    base.retain_grad()
    view.register_hook(lambda gradient: seen.append(gradient.tolist()))
    view.mul_(3)
    base.sum().backward()
    assert (view.grad, base.grad.tolist(), seen) == (None, [[1, 1], [1, 1]], [[3, 3]])


def test_a_retained_gradient_follows_a_change_of_shape():
    x = tl.ones(2, 1, requires_grad=True) * 2
    x.retain_grad()
    (x.t_() * tl.tensor([3.0, 4.0])).sum().backward()
    assert x.grad.tolist() == [[3, 4]]
