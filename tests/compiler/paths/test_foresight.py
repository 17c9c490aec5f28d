"""A trace takes zeros for the large results whose layout it knows."""

from unittest import mock

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.paths import foresight, plan
from tinygrad_like.compiler.runtime.saved import fingerprint
from tinygrad_like.core.primitive import PRIMITIVES


def train():
    tl.manual_seed(0)
    layers = nn.Conv2d(4, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(512, 20)).double()
    x, y = tl.randn(16, 16, 16, 4, dtype=tl.float64).permute(0, 3, 1, 2), tl.randint(20, (16,))
    optimizer = tl.optim.SGD(model.parameters(), 0.01)
    step = training_step(model, optimizer, lambda m: F.cross_entropy(m(x), y))
    return [step() for _ in range(8)] + state_of(model)


def test_the_graph_is_the_same_as_from_real_values(programs, monkeypatch):
    with deferring():
        assert_same(train(), tl.eager(train)())
    foreseen = [fingerprint(graph, None) for graph in programs]
    programs.clear()
    monkeypatch.setattr(foresight, "WORTH", np.inf)
    with deferring():
        train()
    assert foreseen
    assert foreseen == [fingerprint(graph, None) for graph in programs]


def test_a_trace_computes_no_convolution(programs):
    conv, trace = PRIMITIVES["conv"], plan.trace

    def without_convolutions(*args):
        with mock.patch.object(conv, "forward", side_effect=AssertionError):
            return trace(*args)

    with deferring(), mock.patch.object(plan, "trace", without_convolutions):
        train()
    assert any(op.name == "conv" for graph in programs for op in graph.ops)


def test_only_floats_are_foreseen_and_only_for_the_same_layout():
    x, cast = np.ones((128, 128), np.float32).T, PRIMITIVES["cast"]
    wide, whole = {"dtype": np.dtype(np.float64)}, {"dtype": np.dtype(np.int64)}
    for params in wide, whole:
        foresight.note(cast, [x], params, cast.forward(x, **params))
    assert foresight.foreseen(cast, [x], wide).strides == (8, 1024)
    assert foresight.foreseen(cast, [x], whole) is None
    assert foresight.foreseen(cast, [x[::-1]], wide) is None
