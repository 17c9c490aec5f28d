"""Rewriting a graph changes no value."""

import itertools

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
