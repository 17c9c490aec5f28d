"""Machine code that programs share."""

from unittest import mock

import tinygrad_like as tl
from tests.compiler.support import assert_same, planned_for, state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.machine import AVX2
from tinygrad_like.compiler.runtime import image, libraries


def test_another_number_of_rows_needs_no_new_code():
    def function(x):
        return (x * 0.4375).exp() + x[0]

    compiled, x = tl.compile(function, fullgraph=True), tl.randn(9, 100)
    compiled(tl.randn(7, 100))
    with mock.patch.object(libraries, "object_code", side_effect=AssertionError):
        assert_same(compiled(x), function(x))


def test_code_that_is_compiled_in_haste_gives_the_same_bits(monkeypatch):
    def trained(share):
        monkeypatch.setattr(image, "NEGLIGIBLE", share)
        monkeypatch.setattr(libraries, "_holders", {})
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(21, 37), nn.GELU(), nn.LayerNorm(37), nn.Softmax(1))
        step = tl.compile(training_step(model, tl.optim.Adam(model.parameters())), fullgraph=True)
        with planned_for(AVX2):
            for _ in range(3):
                step(tl.randn(19, 21))
        names = step._entries[0].replay.program.image.functions
        assert {name.split("_")[0] for name in names} == {"hasty" if share > 0 else "tuned"}
        return [each.detach().numpy().tobytes() for each in state_of(model)]

    assert trained(-1) == trained(2)


def test_nothing_is_compiled_in_haste_that_the_process_has_tuned(monkeypatch):
    def function(x):
        return (x * 0.5625).tanh() + x[0]

    monkeypatch.setattr(image, "NEGLIGIBLE", -1)
    tl.compile(function, fullgraph=True)(tl.randn(7, 100))
    monkeypatch.setattr(image, "NEGLIGIBLE", 2)
    x = tl.randn(9, 100)
    with mock.patch.object(libraries, "object_code", side_effect=AssertionError):
        assert_same(tl.compile(function, fullgraph=True)(x), function(x))
