"""What the updates of alike weights share: their trace, and a row of numbers."""

from unittest import mock

import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.paths.sketch import Sketch
from tinygrad_like.compiler.runtime.saved import fingerprint
from tinygrad_like.core.modes import Watcher


def train(wrap=lambda step: step, kind=tl.optim.Adam):
    """Halfway, one weight gets ahead of the others."""
    tl.manual_seed(0)
    model, x = nn.MLP([4] * 6).double(), tl.randn(5, 4, dtype=tl.float64)
    model[2].weight = nn.Parameter(tl.randn(4, 4, dtype=tl.float64).T * 0.5)  # another layout
    optimizer = kind(model.parameters(), 0.01)
    step, first = wrap(training_step(model, optimizer)), next(model.parameters())
    losses = [step(x) for _ in range(8)]
    optimizer.zero_grad()
    first.grad = tl.ones_like(first)
    optimizer.step()
    return losses + [step(x) for _ in range(8)] + state_of(model)


def test_a_deferred_update_reads_one_row_until_the_steps_differ(programs):
    with deferring():
        assert_same(train(), tl.eager(train)())
    rows = [[op for op in graph.ops if op.name == "slice" and op.shape] for graph in programs]
    assert [len({op.params["key"][0] for op in each}) for each in rows if each] == [1, 10]


def test_a_replayed_update_follows_steps_that_come_to_differ():
    assert_same(train(lambda step: tl.compile(step, fullgraph=True)), tl.eager(train)())


@pytest.mark.parametrize("name", ["SGD", "Adam", "NAdam", "RAdam", "Adadelta", "RMSprop"])
def test_alike_weights_are_traced_once_to_the_same_graph(programs, name):
    def traced():
        programs.clear()
        with (
            deferring(),
            mock.patch.object(Sketch, "record", autospec=True, side_effect=Sketch.record) as record,
        ):
            assert_same(train(kind=kind), expected)
        return record.call_count, [fingerprint(graph, None) for graph in programs]

    kind = getattr(tl.optim, name)
    expected = tl.eager(train)(kind=kind)
    count, graphs = traced()
    with mock.patch.object(Sketch, "repeat", Watcher.repeat):
        plain_count, plain_graphs = traced()
    assert graphs == plain_graphs
    assert count < plain_count
