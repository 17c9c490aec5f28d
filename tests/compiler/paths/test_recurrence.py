"""Sequences whose lengths keep changing go through chunks, and nobody can tell."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.nn.functional import recurrence
from tinygrad_like.nn.utils.rnn import pack_padded_sequence, pack_sequence

pytestmark = pytest.mark.not_at_once


@pytest.fixture
def chunked(monkeypatch):
    calls, in_chunks = [], recurrence._in_chunks
    monkeypatch.setattr(recurrence, "_in_chunks", lambda *a: calls.append(0) or in_chunks(*a))
    return calls


def train(kind, is_packed, steps=24, order=1, spoil=False, **settings):
    """All that the loop lets out."""
    tl.manual_seed(0)
    layer, rng, seen = kind(3, 4, **settings).double(), np.random.default_rng(0), []
    for step in range(steps):
        lengths = rng.integers(1, 22, 5)
        x = tl.randn(max(lengths), 5, 3, dtype=tl.float64)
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
        seen += [*results, x.grad, *[w.grad for w in layer.parameters()]]
        if step == steps - 4:
            before = tl.report().native_operations
    is_native = tl.report().native_operations > before
    return np.concatenate([each.detach().numpy().flatten() for each in seen]), is_native


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "dropout": 0.2}),
        (nn.GRU, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
        (nn.LSTM, {"order": 2, "steps": 16}),
        (nn.GRU, {"spoil": True, "bidirectional": True}),
    ],
)
def test_chunks_give_what_eager_code_gives(chunked, kind, settings, is_packed):
    with deferring(native=False):
        seen, is_native = train(kind, is_packed, **settings)
    assert is_native
    assert len(chunked) > 5
    np.testing.assert_allclose(seen, tl.eager(train)(kind, is_packed, **settings)[0], atol=1e-10)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_narrower_chunks_give_the_same(monkeypatch, kind):
    monkeypatch.setattr(recurrence, "WORTH", 1)
    monkeypatch.setattr(recurrence, "NARROWER", 2)
    with deferring(native=False):
        seen, _ = train(kind, True, bidirectional=True)
    np.testing.assert_allclose(seen, tl.eager(train)(kind, True, bidirectional=True)[0], atol=1e-10)


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_longer_chunks_of_long_sequences_give_the_same(monkeypatch, is_packed):
    steps, chunk = set(), recurrence._chunk
    monkeypatch.setattr(recurrence, "LONG", 10)
    monkeypatch.setattr(recurrence, "LONG_CHUNK", 12)
    monkeypatch.setattr(recurrence, "_chunk", lambda *a: steps.add(len(a[2])) or chunk(*a))
    with deferring(native=False):
        seen, _ = train(nn.LSTM, is_packed, bidirectional=True)
    assert steps == {8, 12}
    expected, _ = tl.eager(train)(nn.LSTM, is_packed, bidirectional=True)
    np.testing.assert_allclose(seen, expected, atol=1e-10)


@pytest.mark.parametrize(("length", "count"), [(10, 0), (11, 6), (20, 6), (21, 12)])
def test_chunks_give_way_to_the_whole_once_a_length_has_lasted(monkeypatch, chunked, length, count):
    def gradients():
        return [
            tl.autograd.grad(layer(x)[0].sum(), layer.weight_hh_l0)[0].tolist() for _ in range(12)
        ]

    for name, value in {"LONG": 10, "LONGEST": 20, "STEADY": 7}.items():
        monkeypatch.setattr(recurrence, name, value)
    layer, x = nn.LSTM(3, 4).double(), tl.randn(length, 2, 3, dtype=tl.float64)
    with deferring(native=False):
        found = gradients()
    assert len(chunked) == count
    np.testing.assert_allclose(found, tl.eager(gradients)(), atol=1e-10)


def test_one_long_sequence_does_not_make_the_others_as_long(monkeypatch):
    rows, chunk = [], recurrence._chunk
    monkeypatch.setattr(recurrence, "_chunk", lambda *a: rows.append(len(a[1])) or chunk(*a))
    packed = pack_sequence([tl.ones(length, 2) for length in [400, *[5] * 63]])
    with deferring(native=False), tl.no_grad():
        nn.LSTM(2, 256, bidirectional=True)(packed)
    assert 2 * len(packed.data) <= sum(rows) < 4 * len(packed.data)


def test_a_length_that_is_new_needs_no_new_program(programs):
    layer = nn.LSTM(3, 4)
    with deferring():
        for length in range(3, 60):
            if length == 30:
                count, before = len(programs), tl.report().native_operations
            layer(tl.ones(length, 2, 3))[0].sum().backward()
    assert len(programs) == count
    assert tl.report().native_operations > before + 30 * 30 * 14


@pytest.mark.parametrize(("length", "is_chunked"), [(20, False), (300, True)])
def test_a_steady_length_is_one_program_unless_it_is_long(chunked, length, is_chunked):
    layer = nn.GRU(3, 4)
    with deferring(native=False), tl.no_grad():
        for _ in range(6):
            layer(tl.ones(length, 2, 3))
    assert bool(chunked) == is_chunked


@pytest.mark.parametrize(("others", "is_chunked"), [([9], False), ([9, 10, 11, 13], True)])
def test_a_common_length_keeps_to_chunks_only_among_many(chunked, others, is_chunked):
    layer = nn.GRU(3, 4)
    with deferring(native=False), tl.no_grad():
        for other in others * 12:
            layer(tl.ones(other, 2, 3))
            chunked.clear()
            layer(tl.ones(12, 2, 3))
    assert bool(chunked) == is_chunked
