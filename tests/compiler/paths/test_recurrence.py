"""Recurrent layers at lengths that keep changing: in a padded step, or with their loop alone."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths import deferrer, lone
from tinygrad_like.nn.utils.rnn import pack_padded_sequence, pack_sequence

pytestmark = pytest.mark.not_at_once
LAYERS = pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "dropout": 0.2}),
        (nn.GRU, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
        (nn.LSTM, {"order": 2, "steps": 24, "longest": 7}),
        (nn.GRU, {"spoil": True, "bidirectional": True}),
        (nn.LSTM, {"batches": [1, 5, 5, 19]}),
    ],
)


def train(kind, is_packed, steps=60, order=1, spoil=False, longest=12, batches=(5,), **settings):
    """All that the loop lets out, and whether its last steps were native."""
    tl.manual_seed(0)
    layer, rng, seen = kind(3, 4, **settings).double(), np.random.default_rng(0), []
    for step in range(steps):
        lengths = rng.integers(1, rng.integers(3, longest), rng.choice(batches))
        x = tl.randn(max(lengths), len(lengths), 3, dtype=tl.float64)
        if spoil:
            x[0, 0] = np.nan
        x.requires_grad_()
        given = pack_padded_sequence(x, lengths, enforce_sorted=False) if is_packed else x
        output, last = layer(given)
        results = [output.data if is_packed else output, *(last if kind is nn.LSTM else [last])]
        loss = sum(each.sin().sum() for each in results)
        if order == 2:
            loss = tl.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        layer.zero_grad()
        loss.backward()
        results += [x.grad, *[w.grad for w in layer.parameters()]]
        seen += [each.detach().numpy().flatten() for each in results]
        if step == steps - 8:
            before = tl.report().native_operations
    return np.concatenate(seen), tl.report().native_operations > before


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.slow)])
@LAYERS
def test_padded_steps_give_what_eager_code_gives(kind, settings, is_packed, native):
    with deferring(native=native):
        seen, is_native = train(kind, is_packed, **settings)
    needs_loop_alone = is_packed or "order" in settings or "batches" in settings
    assert is_native or (needs_loop_alone and not native)  # which has no interpreted program
    np.testing.assert_allclose(seen, tl.eager(train)(kind, is_packed, **settings)[0], atol=1e-10)


@pytest.fixture
def nothing_is_deferred(monkeypatch):
    monkeypatch.setattr(deferrer.Deferrer, "call", lambda *_, **__: NotImplemented)


@pytest.mark.parametrize("is_packed", [False, True])
@LAYERS
def test_a_loop_alone_gives_what_eager_code_gives(
    monkeypatch, nothing_is_deferred, kind, settings, is_packed
):
    monkeypatch.setattr(lone, "STEPS", 4)
    with deferring():
        seen, is_native = train(kind, is_packed, **settings)
    assert is_native
    np.testing.assert_allclose(seen, tl.eager(train)(kind, is_packed, **settings)[0], atol=1e-10)


@pytest.mark.parametrize("size", [1, 3, 40])
def test_a_loop_alone_has_one_program_for_any_rows(nothing_is_deferred, programs, size):
    layer = nn.GRU(2, size).double().requires_grad_(False)
    with deferring():
        for lengths in [[1, 1, 1], [1, 1, 1], [2, 1, 1], [300, 200, 1, 1], [7, 7, 7]]:
            packed = pack_sequence([tl.randn(n, 2, dtype=tl.float64) for n in lengths])
            found, wanted = layer(packed)[0].data, tl.eager(layer)(packed)[0].data
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-12)
    assert len(programs) == 1


def test_a_loop_alone_stays_with_numpy_in_eager_code(nothing_is_deferred, programs):
    layer = nn.LSTM(3, 4)
    with deferring(), tl.eager():
        for _ in range(5):
            layer(tl.ones(6, 2, 3))
    assert not programs


def test_lengths_that_are_new_need_few_programs(programs):
    layer, rng = nn.LSTM(3, 4), np.random.default_rng(0)
    optimizer = tl.optim.SGD(layer.parameters(), 0.01)
    with deferring():
        for step, length in enumerate(rng.permutation(range(10, 64))):
            if step == 30:
                before = tl.report()
            optimizer.zero_grad()
            layer(tl.ones(length, 2, 3))[0].sum().backward()
            optimizer.step()
    assert len(programs) < 10
    assert tl.report().eager_operations == before.eager_operations
