"""What is worked out for a kernel is worked out once for all that are like it."""

import functools
from unittest import mock

import pytest

import tinygrad_like as tl
from tests.compiler.support import planned_for, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.machine import AVX2
from tinygrad_like.compiler.plan import formulas, repeats, schedule
from tinygrad_like.compiler.plan.expressions import FLOAT32, FLOAT64, allocate
from tinygrad_like.compiler.plan.likeness import Firsts
from tinygrad_like.compiler.plan.statements import Statements
from tinygrad_like.compiler.runtime import table


def train_layers(count):
    model = nn.MLP([16] * count)
    return training_step(model, tl.optim.Adam(model.parameters())), tl.ones(12, 16)


def train_steps(count):
    def loss(cell, x):
        return functools.reduce(lambda h, each: cell(each, h), x, None).sum()

    model = nn.GRUCell(16, 16)
    step = training_step(model, tl.optim.Adam(model.parameters()), loss)
    return step, tl.ones(count, 12, 16)


@pytest.mark.parametrize("make", [train_layers, train_steps])
@pytest.mark.parametrize(
    ("module", "name"),
    [(repeats, "matmul"), (schedule, "traffic_of"), (table, "code_of"), (formulas, "_Writer")],
)
def test_four_times_the_repeats_are_hardly_more_work(make, module, name):
    def calls(count):
        step, x = make(count)
        for function in (formulas.applied, formulas.storing, formulas.chained, formulas.of_stores):
            function.cache_clear()
        with planned_for(AVX2), mock.patch.object(module, name, wraps=getattr(module, name)) as spy:
            compiled = tl.compile(step, fullgraph=True)
            compiled(x), compiled(x)
        return spy.call_count

    assert 0 < calls(40) <= 1.25 * calls(10)


def sum_of(a, b):
    out = Statements(AVX2)
    out.copy(out.apply("add", a, b))
    return out.kernels[0]


def test_kernels_are_alike_if_only_their_buffers_and_starts_differ():
    x, y = allocate((4, 8), FLOAT32), allocate((4, 8), FLOAT32)
    firsts, first = Firsts(), sum_of(x.slice((0,)), x.slice((1,)))
    assert firsts[first] is firsts[sum_of(y.slice((2,)), y.slice((3,)))] is first
    wide, long = allocate((4, 8), FLOAT64), allocate((5, 8), FLOAT32)
    for a, b, row in (x, x, 2), (x, y, 1), (wide, wide, 1), (long, long, 1):
        other = sum_of(a.slice((0,)), b.slice((row,)))
        assert firsts[other] is other
