"""A recurrence that goes another way in each pass is cut into turns, and nobody can tell."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths import episodes, turns
from tinygrad_like.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

pytestmark = pytest.mark.not_at_once
CUT = "the next turn of a recurrence"


def operations_of_turns():
    return sum(
        x.native_operations + x.eager_operations for x in tl.report().lines if x.trigger == CUT
    )


def train(lengths, forcing, width=8):
    """An encoder of packed rows, and a decoder that is sometimes fed its own guess."""
    tl.manual_seed(0)
    table, encoder = nn.Embedding(5, width), nn.GRU(width, width // 2, bidirectional=True)
    cell, head = nn.GRUCell(width, width), nn.Linear(width, 5)
    model = nn.ModuleList([table, encoder, cell, head]).double()
    optimizer, rng, seen = tl.optim.SGD(model.parameters(), 0.1), np.random.default_rng(0), []
    for step, length in enumerate(lengths):
        if step == len(lengths) - 10:
            before = tl.report()
        tokens, counts = tl.randint(5, (length, 3)), [length, *rng.integers(1, length, 2)]
        packed, _ = encoder(pack_padded_sequence(table(tokens), counts, enforce_sorted=False))
        h, token, scores = pad_packed_sequence(packed)[0][0], tokens[0], []
        for t in range(length):
            scores.append(head(h := cell(table(token), h)))
            token = tokens[t] if rng.random() < forcing else scores[-1].argmax(1)
        loss = F.cross_entropy(tl.cat(scores), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    native = tl.report().native_operations - before.native_operations
    eager = tl.report().eager_operations - before.eager_operations
    return [*seen, *nn.utils.parameters_to_vector(model.parameters()).tolist()], native, eager


@pytest.fixture
def no_step_is_small(monkeypatch):
    monkeypatch.setattr(turns, "SMALL_STEP", 0)
    monkeypatch.setattr(episodes, "SMALL_STEP", 0)


@pytest.mark.parametrize("forcing", [0.7, 1])
def test_a_decoder_of_many_lengths_goes_turn_by_turn(forcing, no_step_is_small):
    lengths, before = [*range(4, 13)] * 6, operations_of_turns()
    with deferring(native=False):
        found, _, _ = train(lengths, forcing)
    assert operations_of_turns() > before
    np.testing.assert_allclose(found, tl.eager(train)(lengths, forcing)[0], rtol=1e-8, atol=1e-10)


@pytest.mark.slow
def test_it_gets_hot_by_default():
    _, native, eager = train(np.random.default_rng(1).integers(8, 24, 60).tolist(), 0.7, width=320)
    assert native > 2 * eager


def test_a_recurrence_of_few_lengths_stays_whole(no_step_is_small):
    before = operations_of_turns()
    with deferring(native=False):
        train([5, 6, 7] * 8, 1)
    assert operations_of_turns() == before
