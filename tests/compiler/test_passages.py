"""Calls that are alike are watched once, and the tape is the same as if each had been."""

import itertools
import tracemalloc
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.capture import tensors
from tinygrad_like.compiler.passages import Repeating
from tinygrad_like.compiler.paths.sketch import Sketch
from tinygrad_like.compiler.runtime.saved import fingerprint
from tinygrad_like.core.modes import Watcher
from tinygrad_like.core.tape import Tape

MODELS = {
    "norms": lambda i: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4, eps=0.1 + i % 2), nn.Tanh()),
    "attention": lambda _: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
    "frozen": lambda i: nn.Sequential(
        nn.Linear(4, 4).requires_grad_(i % 3 != 1), nn.Softmax(i % 2)
    ),
}


def train(wrap, make, depth=6):
    tl.manual_seed(0)
    model = nn.Sequential(*map(make, range(depth))).double()
    step = wrap(training_step(model, tl.optim.AdamW(model.parameters(), 0.01)))
    x = tl.randn(5, 4, dtype=tl.float64)
    return [step(x) for _ in range(5)] + state_of(model)


def compiled(step):
    return tl.compile(step, fullgraph=True)


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("wrap", [compiled, lambda step: step], ids=["compiled", "deferred"])
def test_copies_give_the_graph_that_watching_gives(programs, make, wrap):
    def traced():
        programs.clear()
        with deferring():
            assert_same(train(wrap, make), expected)
        labels = [[op.label for op in graph.ops] for graph in programs]
        return [fingerprint(graph, None) for graph in programs], labels

    expected = train(tl.eager, make)
    graphs, labels = traced()
    with mock.patch.multiple(Repeating, repeat=Watcher.repeat, record_twin=Tape.record_twin):
        assert (graphs, labels) == traced()
    assert graphs


@pytest.mark.not_at_once
def test_a_further_layer_is_mostly_copied(programs):
    def counts(depth):
        with deferring(), mock.patch.object(Sketch, "record", autospec=True) as record:
            record.side_effect = Tape.record
            train(lambda step: step, MODELS["norms"], depth)
        return record.call_count, len(programs[-1].ops)

    (watched, size), (more_watched, larger) = counts(4), counts(8)
    assert 0 < more_watched - watched < (larger - size) / 4


def test_a_call_that_is_refused_after_copies_has_the_right_values():
    def refused(step):
        return tl.compile(lambda x: tl.tensor(step(x).item(), dtype=tl.float64))

    with pytest.warns(UserWarning, match="reads a tensor's values"):
        assert_same(train(refused, MODELS["norms"]), train(tl.eager, MODELS["norms"]))


def test_a_large_update_is_captured_without_holding_all_its_steps():
    def peak(count):
        weights = [nn.Parameter(tl.ones(1 << 19)) for _ in range(count)]
        optimizer = tl.optim.Adam(weights)
        for weight in weights:
            weight.grad = tl.ones_like(weight)
        tl.eager(optimizer.step)()
        tracemalloc.start()
        try:
            compiled(lambda: optimizer.step())()
            return tracemalloc.get_traced_memory()[1] / weights[0].nbytes
        finally:
            tracemalloc.stop()

    peak(1)  # which loads the compiler
    assert peak(2) < peak(1) + 3.5  # a weight and its two buffers are new


def test_operands_that_are_constant_or_the_same_are_told_apart():
    def losses(a, b):
        operands = a, b, a.T, tl.eye(3, dtype=tl.float64), tl.ones(3, 3, dtype=tl.float64)
        pairs = itertools.product(operands, repeat=2)
        total = sum([F.huber_loss(F.linear(x, y), y) * (i + 1) for i, (x, y) in enumerate(pairs)])
        return total, *tl.autograd.grad(total, [a, b])

    step = compiled(losses)
    for _ in range(3):
        a, b = (tl.randn(3, 3, dtype=tl.float64, requires_grad=True) for _ in range(2))
        assert_same(list(step(a, b)), list(tl.eager(losses)(a, b)))


def test_a_copy_keeps_its_checks():
    step = compiled(lambda x, a, b: F.cross_entropy(x, a) + 0 * F.cross_entropy(x, b).numel())
    x, good = tl.randn(2, 3), tl.tensor([0, 1])
    step(x, good, good.clone())
    with pytest.raises(IndexError):
        step(x, good, tl.tensor([0, 3]))


def test_copies_count_towards_the_longest_step(monkeypatch):
    def update():
        optimizer.step()

    monkeypatch.setattr(tensors, "LONGEST", 100)
    weights = [nn.Parameter(tl.ones(2)) for _ in range(100)]
    for weight in weights:
        weight.grad = tl.ones(2)
    optimizer = tl.optim.SGD(weights, 0.1)
    with pytest.raises(RuntimeError, match="operations"):
        compiled(update)()
