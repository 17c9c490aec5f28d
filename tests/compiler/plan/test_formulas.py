"""Formulas are apart from what they read, so that alike operations share them."""

import numpy as np
import pytest

from tinygrad_like.compiler.machine import AVX2
from tinygrad_like.compiler.plan import formulas
from tinygrad_like.compiler.plan.expressions import FLOAT32, allocate, from_array
from tinygrad_like.compiler.plan.loops import Assign, Loop
from tinygrad_like.compiler.plan.statements import Statements


@pytest.fixture
def apply():
    return Statements(AVX2).apply


def arrays(count, shape=(4, 4)):
    return [allocate(shape, FLOAT32) for _ in range(count)]


def test_other_buffers_shapes_and_views_have_the_same_formula(apply):
    first, second = (apply("add", *arrays(2, shape)) for shape in ((4, 4), (3, 5)))
    view = second.permute((1, 0)).slice((slice(1, 3),))
    assert first.expr.formula is second.expr.formula is view.expr.formula


def test_a_read_that_comes_twice_is_loaded_once(apply):
    x, y = arrays(2)
    assert len(apply("mul", apply("add", x, y), x).expr.reads) == 2
    both = apply("add", x, x.permute((1, 0)))
    assert len(both.expr.reads) == 2
    diagonal = both.slice((2, 2)).expr
    assert len(diagonal.reads) == 1
    assert diagonal.formula.root.args == (0, 0)


def test_a_read_that_stays_on_one_constant_becomes_a_number(apply):
    line = from_array(np.arange(4, dtype=np.float32)).broadcast((4, 4))
    column = apply("add", line, *arrays(1)).slice((slice(None), 3)).expr
    assert len(column.reads) == 1
    assert column.args[0].number == 3


def test_the_two_zeros_are_different_numbers(apply):
    (x,) = arrays(1)
    assert apply("add", apply("mul", x, 0.0), apply("mul", x, -0.0)).cost == 3


def test_a_cost_does_not_depend_on_what_is_remembered(apply):
    x, y = arrays(2)
    first = apply("add", x, y)
    for function in (formulas._formula, formulas.applied):
        function.cache_clear()
    second = apply("add", x, y)
    assert first.expr.formula is not second.expr.formula
    assert apply("mul", first, second).cost == 2


def test_a_store_that_is_dropped_takes_its_reads_along(apply):
    x, y, t, z = arrays(4)
    first = Loop.of((4, 4), [Assign(t.access, apply("neg", x).expr)])
    both = first.followed_by(Loop.of((4, 4), [Assign(z.access, apply("add", t, y).expr)]))
    assert (both.reads, both.writes) == ([x.access, y.access], [t.access, z.access])
    assert both.only([0]).reads == [x.access]
    assert both.only([0]).formula.terms == first.formula.terms
