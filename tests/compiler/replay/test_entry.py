"""A replay that fails a check leaves no trace."""

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, training_step
from tinygrad_like import nn


def test_a_bad_label_does_not_count_as_a_step():
    weights = []
    for wrap in (lambda step: step, lambda step: tl.compile(step, fullgraph=True)):
        tl.manual_seed(0)
        model, x, y = nn.Linear(3, 2), tl.randn(2, 3), tl.tensor([0, 1])
        optimizer = tl.optim.Adam(model.parameters(), 0.1)
        step = wrap(training_step(model, optimizer, lambda m, x, y: F.cross_entropy(m(x), y)))
        for _ in range(3):
            step(x, y)
        with pytest.raises(IndexError):
            step(x, y + 5)
        assert int(optimizer.state_dict()["state"][0]["step"]) == 3
        step(x, y)
        weights.append(model.weight)
    assert_same(*weights)
