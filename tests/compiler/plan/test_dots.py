"""Dot products that work out a weight's elements as they go."""

import math
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.compiler.plan import lower

MACHINES = [(AVX512, False), (AVX512, True), (AVX2, True), (NEON, False)]
FORMULAS = {
    "clipped": lambda w: w.clamp(-2, 3),
    "masked": lambda w: w.where(w.flip(0) > 0, 0),
    "scaled by row": lambda w: w * w[:, :1],
    "scaled by column": lambda w: w * w[1],
    "stored as bytes": lambda w: w.to(tl.int8).float(),
}


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return tl.randint(-5, 6, shape).float()


@pytest.mark.parametrize(("machine", "finely"), MACHINES)
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_read_where_it_is_used(machine, finely, rows, name):
    def function(x, w):
        return F.linear(x.abs(), FORMULAS[name](w))

    x, w = whole_numbers(rows, 333), whole_numbers(502, 333)
    with planned_for(machine, finely), mock.patch.object(lower, "dots", wraps=lower.dots) as spy:
        compiled = tl.compile(function, fullgraph=True)
        for value in (1, math.inf, math.nan):
            x[-1, -1] = value
            assert_same(compiled(x, w), function(x, w))
    assert spy.called


@pytest.mark.parametrize("dtype", [tl.bfloat16, tl.float16])
def test_half_weights_are_not_stored_again_in_float32(dtype):
    x, w = whole_numbers(1, 512).to(dtype), whole_numbers(2048, 512).to(dtype)
    compiled = tl.compile(lambda x, w: F.linear(x, w), fullgraph=True)
    with mock.patch.object(lower, "dots", wraps=lower.dots) as spy:
        assert tl.equal(compiled(x, w), F.linear(x, w))
    assert spy.called


def test_a_weight_that_is_clipped_and_then_updated_is_read_before_it_changes():
    def step(x, w):
        y = F.linear(x, w.clamp_(-2, 3))
        w.add_(y.T.sign() * x)
        return y

    x, w = whole_numbers(1, 333), whole_numbers(502, 333)
    twin, compiled = w.clone(), tl.compile(step, fullgraph=True)
    for _ in range(3):
        assert tl.equal(compiled(x, w), step(x, twin))
    assert tl.equal(w, twin)
