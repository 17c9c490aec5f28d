"""Weights share one row of an optimizer's numbers only while their steps are equal."""

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, state_of, training_step
from tinygrad_like import nn


def train(wrap=lambda step: step):
    """Halfway, one weight gets ahead of the others."""
    tl.manual_seed(0)
    model, x = nn.MLP([4] * 6).double(), tl.randn(5, 4, dtype=tl.float64)
    optimizer = tl.optim.Adam(model.parameters(), 0.01)
    step, first = wrap(training_step(model, optimizer)), next(model.parameters())
    losses = [step(x) for _ in range(8)]
    optimizer.zero_grad()
    first.grad = tl.ones_like(first)
    optimizer.step()
    return losses + [step(x) for _ in range(8)] + state_of(model)


def test_a_deferred_update_reads_one_row_until_the_steps_differ(programs):
    with deferring():
        assert_same(train(), tl.eager(train)())
    slices = [[op for op in graph.ops if op.name == "slice"] for graph in programs]
    assert [len({op.params["key"][0] for op in each}) for each in slices if each] == [1, 10]


def test_a_replayed_update_follows_steps_that_come_to_differ():
    assert_same(train(lambda step: tl.compile(step, fullgraph=True)), tl.eager(train)())
