"""A route may take views of a view that was taken before its turn."""

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.stretching.test_route import WARM, compared
from tinygrad_like import nn

pytestmark = pytest.mark.not_at_once
# Each gives (3, size, 4) from a whole of (3, size + 2, 4), and says whether a route can have it.
VIEWS = {
    "reshaped": (lambda whole: whole[:, 2:].clone().view(3, -1, 4), True),
    "turned": (lambda whole: whole[:, 2:].transpose(0, 1).contiguous().transpose(0, 1), True),
    "further on": (lambda whole: whole.flatten()[24:].view(3, -1, 4), True),
    "with gaps": (lambda whole: whole[:, 2:], False),
    "repeated": (lambda whole: whole[:1, 2:].expand(3, -1, 4), False),
}


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_what_is_left_of_them_still_looks_into_its_memory(name, native):
    take, is_stretched = VIEWS[name]

    def make_turn():
        weight = nn.Parameter(tl.linspace(1, 2, 4, dtype=tl.float64))

        def turn(size):
            with tl.eager():
                x = take(tl.randn(3, size + 2, 4, dtype=tl.float64) * weight)
            scaled = F.gelu(F.layer_norm(x * weight, [4])).log_softmax(1).std(0)
            turned, rows = x.transpose(1, 2), x.reshape(-1, 4)
            y = (scaled @ turned).softmax(-1) + (rows * weight).mean()
            y.tolist()
            with tl.eager():
                x[0, 1].mul_(2)
                loss = y.sin().sum() + turned.sin().sum() + rows.cos().sum()
                return y, turned, rows, *(tl.autograd.grad(loss, weight) if size == 19 else ())

        return turn

    assert (19 in compared(make_turn, [*WARM, 22, 19], native)) == is_stretched


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("has_history", [False, True])
def test_a_copy_that_puts_one_in_order_stays_a_copy(name, has_history):
    def make_turn():
        weight = nn.Parameter(tl.linspace(1, 2, 4, dtype=tl.float64))

        def turn(size):
            with tl.eager(), tl.set_grad_enabled(has_history):
                x = VIEWS[name][0](whole := tl.randn(3, size + 2, 4, dtype=tl.float64) * weight)
            y = F.gelu(F.layer_norm(x * weight, [4])).log_softmax(1).std(0)
            rest = x.contiguous()[1:]
            (y := y + rest.mean()).tolist()
            with tl.eager(), tl.no_grad():
                return y, rest.clone(), rest.add_(1), whole

        return turn

    compared(make_turn, [*WARM, 22, 19])
