"""A recurrence that is long, or goes another way in each pass, is cut up, and nobody can tell."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths import episodes, paths, turns
from tinygrad_like.compiler.paths.signatures import Signature
from tinygrad_like.compiler.paths.trie import Exit
from tinygrad_like.nn.functional.recurrent import cell_step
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


def unroll(lengths):
    """Each turn takes a part of one tensor with a history, and writes a part of another."""
    tl.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(5, 4), nn.GRUCell(4, 6), nn.Linear(6, 5)]).double()
    (table, cell, head), seen = model, []
    optimizer = tl.optim.SGD(model.parameters(), 0.1)
    for length in lengths:
        tokens = tl.randint(5, (3, length))
        inputs, scores, h = table(tokens), tl.zeros(3, length, 5, dtype=tl.float64), None
        for t in range(length):
            h = cell(inputs[:, t], h)
            scores[:, t : t + 1] = head(h)[:, None]
        loss = F.cross_entropy(scores.flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return [*seen, *nn.utils.parameters_to_vector(model.parameters()).tolist()]


@pytest.fixture
def ends(monkeypatch):
    """Of the segments that are computed, in order."""
    found, finish = [], paths.Paths.finish

    def noting(self, segment, alive, why):
        found.append(segment.end)
        finish(self, segment, alive, why)

    monkeypatch.setattr(paths.Paths, "finish", noting)
    return found


def test_the_number_of_a_turn_makes_no_path_of_its_own(no_step_is_small, ends):
    lengths = [*range(10, 22)] * 5
    with deferring(native=False):
        found = unroll(lengths)
    last_turns = [end for end in ends[-20:] if end.first.piece == 0]
    assert len(last_turns) > 15 and len(set(last_turns)) == 1
    np.testing.assert_allclose(found, tl.eager(unroll)(lengths), rtol=1e-8, atol=1e-10)


def test_a_new_length_is_cut_into_turns_at_once(no_step_is_small, ends):
    """Though its inputs have other strides."""
    lengths = [*range(10, 22)] * 3 + [30, 31, 32]
    with deferring(native=False):
        found = unroll(lengths)
    assert sum(end.first.piece == 0 for end in ends[-100:]) > 80
    assert max(end.operations for end in ends[-100:] if not end.update) < 100
    np.testing.assert_allclose(found, tl.eager(unroll)(lengths), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("forcing", "most"), [(0.5, 1), (1, turns.TOGETHER)])
def test_turns_that_keep_to_one_way_run_several_at_a_time(
    monkeypatch, no_step_is_small, ends, forcing, most
):
    monkeypatch.setattr(turns, "LEAD", 30)
    lengths = [*range(20, 29)] * 7
    with deferring(native=False):
        found, _, _ = train(lengths, forcing)
    logs = [end.log() for end in ends[-50:] if end.first.piece == 0]
    calls = [[x[0].function for x in log if type(x[0]) is Signature] for log in logs]
    assert max(each.count(cell_step) for each in calls) == most
    np.testing.assert_allclose(found, tl.eager(train)(lengths, forcing)[0], rtol=1e-8, atol=1e-10)


def test_the_last_turn_does_not_share_a_path_with_what_gathers_them_all(no_step_is_small, ends):
    with deferring(native=False):
        train([*range(8, 20)] * 7, 1)
    found = {end for end in ends[-300:] if end.first.piece == 0}  # the encoder's too
    calls = [[x.signature.function for x in end.stem() if type(x) is Exit] for end in found]
    assert 0 < sum(cell_step in each for each in calls) <= 2 * turns.TOGETHER


def test_pieces_that_leave_much_to_numpy_give_way_to_the_whole(monkeypatch, ends):
    for name, value in {"LONG": 200, "PIECE": 50, "CALLS_PER_OPERATION": 1}.items():
        monkeypatch.setattr(turns, name, value)
    with deferring(native=False):
        found = unroll([20] * 28)
    is_long = [end.operations > 200 for end in ends]
    assert "0" * 100 in "".join(str(int(each)) for each in is_long) and any(is_long[-2:])
    np.testing.assert_allclose(found, tl.eager(unroll)([20] * 28), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("is_steady", [True, False])
def test_pieces_give_way_to_the_whole_once_their_length_has_lasted(monkeypatch, ends, is_steady):
    def train():
        tl.manual_seed(0)
        cell = nn.GRUCell(3, 4).double()
        optimizer = tl.optim.SGD(cell.parameters(), 0.01)
        for step in range(30):
            h = None
            for x in tl.randn(24 if is_steady or step < 8 else 24 + step % 2, 2, 3).double():
                h = cell(x, h)
            optimizer.zero_grad()
            h.square().sum().backward()
            optimizer.step()
        return cell.weight_hh.tolist()

    for name, value in {"LONG": 200, "PIECE": 50, "STEADY": 10}.items():
        monkeypatch.setattr(turns, name, value)
    with deferring(native=False):
        found = train()
    assert any(end.first.piece or end.operations < 100 for end in ends)
    assert sum(end.records and not end.backward_passes for end in ends) > 2 * 30  # the pieces
    assert all(end.backward_passes for end in ends[-3:]) == is_steady
    np.testing.assert_allclose(found, tl.eager(train)(), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_step_of_a_cell_is_one_call(ends, kind, batch):
    def run():
        state = None
        for _ in range(5):
            state = cell(x, state)
        return state[-1].tolist()

    cell, x = kind(3, 4).double(), tl.randn(*batch, 3, dtype=tl.float64)
    with deferring(native=False):
        found = [run() for _ in range(6)]
    assert sum(type(place) is Exit for place in ends[-1].stem()) <= 7
    assert ends[-1].operations >= 5 * 4
    np.testing.assert_allclose(found[-1], tl.eager(run)(), rtol=1e-10)


@pytest.mark.slow
def test_what_is_compiled_of_a_long_recurrence_does_not_grow_with_it(programs):
    def train_long(length):
        tl.manual_seed(0)
        cell = nn.LSTMCell(8, 32).double()
        optimizer = tl.optim.SGD(cell.parameters(), 0.1)
        for _ in range(12):
            state = None
            for x in tl.randn(length, 8, 8, dtype=tl.float64):
                state = cell(x, state)
            optimizer.zero_grad()
            state[0].square().sum().backward()
            optimizer.step()
        return cell.weight_hh.tolist()

    np.testing.assert_allclose(train_long(400), tl.eager(train_long)(400), rtol=1e-8, atol=1e-10)
    assert max(len(graph.ops) for graph in programs) < 4 * 400  # a turn has over 20 primitives


@pytest.mark.slow
def test_stacking_the_results_of_pieces_is_not_taken_for_an_episode():
    tl.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(30, 64), nn.LSTMCell(64, 64)])
    optimizer = tl.optim.SGD(model.parameters(), 0.1)
    for _ in range(30):
        before = tl.report()
        inputs, state, outputs = model[0](tl.randint(30, (32, 110))), None, []
        for t in range(110):
            state = model[1](inputs[:, t], state)
            outputs.append(state[0])
        optimizer.zero_grad()
        tl.stack(outputs).square().mean().backward()
        optimizer.step()
    native = tl.report().native_operations - before.native_operations
    assert native > 2 * (tl.report().eager_operations - before.eager_operations)
