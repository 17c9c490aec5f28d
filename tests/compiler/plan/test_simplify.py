"""Rewriting a graph changes no value."""

import itertools
import math

import numpy as np

import tinygrad_like as tl
from tests.compiler.support import assert_same


def test_permutations_compose_in_order():
    def function(x):
        orders = list(itertools.permutations(range(3)))
        return [x.permute(a).permute(b) + 1 for a in orders[1:4] for b in orders[1:4]]

    x = tl.arange(27.0).reshape(3, 3, 3)
    assert_same(tl.compile(function, fullgraph=True)(x), function(x))


def test_constants_that_repeat_along_different_axes_stay_apart():
    def function(x):
        line = tl.tensor(np.arange(3, dtype="f4"))
        return x + line.expand(3, 3), x + line[:, None].expand(3, 3)

    x = tl.zeros(3, 3)
    assert_same(tl.compile(function, fullgraph=True)(x), function(x))


def test_the_gradients_of_many_lookups_are_added_up_in_one_array():
    def function(table, index):
        table = table.detach().requires_grad_()
        loss = sum((table[row] * place).sin().sum() for place, row in enumerate(index))
        return tl.autograd.grad(loss + table[index[0, :2]].sum(), table)

    args = tl.randn(500, 3), tl.randint(-5, 5, (12, 4))
    compiled = tl.compile(function, fullgraph=True)
    assert_same(compiled(*args), function(*args))
    whole = [x for x in compiled.report().kernels if math.prod(x.shape) == args[0].numel()]
    assert 0 < len(whole) < 6


def test_a_choice_between_a_tensor_and_itself_still_broadcasts():
    def function(x, mask):
        return x.where(mask, x) + 1, x[0].where(mask, x[0]) + 1

    args = tl.randn(3, 4), tl.rand(3, 4) < 0.5
    assert_same(tl.compile(function, fullgraph=True)(*args), function(*args))
