"""A recurrence whose sizes change has a few programs for its turns, and for the passes back."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.paths.test_turns import no_step_is_small  # noqa: F401
from tests.compiler.stretching.test_retraced import traces  # noqa: F401
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn
from tinygrad_like.compiler.paths import drafts, episodes
from tinygrad_like.compiler.stretching import backward, forks, route
from tinygrad_like.compiler.stretching.lines import Crooked
from tinygrad_like.core.modes import state

pytestmark = [pytest.mark.not_at_once, pytest.mark.usefixtures("no_step_is_small")]
WIDTH, WORDS = 6, 7
WARM = [11, 7, 14, 9, 12, 8, 16, 10, 13, 6, 16, 5, 9, 12, 7, 14, 10, 8, 13, 11, 16, 6]
NEW = [15]


class Translator(nn.Module):
    """It reads a source of `size` words, and takes a number of turns that depends on that too."""

    def __init__(self, between=lambda scores, t, kept: None):
        super().__init__()
        self.words, self.encoder = (
            nn.Embedding(WORDS, WIDTH),
            nn.GRU(WIDTH, WIDTH, batch_first=True),
        )
        self.ask, self.cell = nn.Linear(WIDTH, WIDTH), nn.GRUCell(2 * WIDTH, WIDTH)
        self.head, self.between = nn.Linear(WIDTH, WORDS), between
        self.double()

    def forward(self, size):
        turns = 5 + size * 3 % 7
        source, target = tl.randint(WORDS, (3, size)), tl.randint(WORDS, (turns + 1, 3))
        memory, h = self.encoder(self.words(source))
        h, loss, self.seen = h[0], 0, []
        kept = tl.zeros(turns, 3, WORDS, dtype=tl.float64)
        for t in range(turns):
            weights = (self.ask(h).unsqueeze(1) @ memory.transpose(1, 2)).softmax(-1)
            both = tl.cat([self.words(target[t]), (weights @ memory).squeeze(1)], 1)
            scores = self.head(h := self.cell(F.dropout(both, 0.2), h))
            loss = loss + F.cross_entropy(scores, target[t + 1]) + scores.max(1).values.mean()
            self.seen.append((weights, h, h.exp()))  # the last of which no loss needs
            self.between(scores, t, kept)
        return loss + kept.sin().sum()


def plain(model, loss):
    loss.backward()
    return [x.grad for x in model.parameters()]


def of_some_weights(model, loss):
    return tl.autograd.grad(loss, [model.ask.weight, model.cell.bias_hh])


def twice_over(model, loss):
    loss.backward(retain_graph=True)
    return plain(model, 2 * loss)


def after_a_change_of_weights(model, loss):
    float(loss)
    with tl.no_grad():
        model.ask.weight.mul_(1.01)
    return plain(model, loss)


def training(use=plain, last_use=None, **options):
    """A size below 0 stands for `last_use`, in place of `use`."""

    def make_turn():
        model = Translator(**options)
        optimizer = tl.optim.SGD(model.parameters(), 0.02)

        def turn(size):
            optimizer.zero_grad()
            loss = model(abs(size))
            found = [x.clone() for x in (use if size > 0 else last_use)(model, loss)]
            optimizer.step()
            return [loss, *found]

        return turn

    return make_turn


@pytest.fixture
def passes():
    """The sizes of those that machine code has run."""
    found, note = [], route.Route.note_pass

    def noting(self, sizes, each):
        found.append(sizes)
        note(self, sizes, each)

    with mock.patch.object(route.Route, "note_pass", noting):
        yield found


BETWEEN = {
    "nothing": lambda scores, t, kept: None,
    "a read": lambda scores, t, kept: scores.tolist(),
    "a write": lambda scores, t, kept: kept.__setitem__(t, scores),
}


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("between", BETWEEN)
def test_a_new_length_takes_the_programs_that_are_there(between, native, passes):
    make_turn, counts = training(between=BETWEEN[between]), []

    def counting():
        turn = make_turn()
        return lambda size: counts.append(made.call_count) or turn(size)

    with mock.patch.object(backward, "program_for", side_effect=drafts.program_for) as made:
        compared(counting, WARM + NEW, native)
    assert passes.count((15,)) >= 6
    assert 0 < counts[-1] == made.call_count


@pytest.mark.parametrize("use", [of_some_weights, twice_over, after_a_change_of_weights])
def test_other_plain_passes_need_no_trace_either(use, passes, traces):  # noqa: F811
    compared(training(use), WARM + NEW)
    assert (15,) in passes and traces.call_count < 4


def again(model, loss):
    loss.backward()
    return plain(model, loss)


def from_what_was_left_out(model, loss):
    loss.backward()
    _, h, beside = model.seen[-1]
    return tl.autograd.grad(beside.sum(), h)


def through_what_is_freed(model, loss):
    loss.backward()
    return plain(model, model.seen[3][2].sum())


def of_a_state(model, loss):
    return tl.autograd.grad(loss, [model.seen[3][1], model.seen[3][0]])


def with_a_hook(model, loss):
    model.seen[3][1].register_hook(lambda gradient: -gradient)
    return plain(model, loss)


def second_derivatives(model, loss):
    [slope] = tl.autograd.grad(loss, model.ask.weight, create_graph=True)
    return plain(model, slope.square().sum())


def what_is_left_of_the_graph(model, loss):
    loss.backward()
    nodes, found = [loss._history(), model.seen[3][2]._history()], []
    for node in nodes:
        found.append([hash(node.name), len(node.parents), sum(node.shape)])
        nodes += [x for x in node.parents if x is not None and x not in nodes]
    return [tl.tensor(found)]


RARE = [again, from_what_was_left_out, through_what_is_freed, of_a_state, with_a_hook]


@pytest.mark.parametrize("use", [*RARE, second_derivatives, what_is_left_of_the_graph])
def test_any_other_use_finds_what_eager_code_does(use, passes, traces):  # noqa: F811
    compared(training(last_use=use), [*WARM, -15, 9])
    assert passes and traces.called


def test_a_pass_that_fits_no_line_is_left_to_numpy(passes):
    with mock.patch.object(backward, "_traced", side_effect=Crooked) as traced:
        compared(training(), WARM + NEW)
    assert traced.called and not passes


def test_a_batch_that_shrinks_as_its_sentences_end(passes):
    def make_turn():
        cell, rng = nn.LSTMCell(3, WIDTH).double(), np.random.default_rng(0)

        def turn(longest):
            lengths = np.sort([longest, *rng.integers(1, longest, 11)])
            x, scores = tl.randn(12, longest, 3).double(), tl.zeros(12, longest, WIDTH).double()
            h = c = x.new_zeros(12, WIDTH)
            for t in range(longest):
                alive = int((lengths > t).sum())
                h, c = cell(x[:alive, t], (h[:alive], c[:alive]))
                scores[:alive, t] = F.gelu(F.layer_norm(h, [WIDTH])).softmax(1) * c
            return tl.autograd.grad(scores.sin().sum(), [*cell.parameters()])

        return turn

    compared(make_turn, WARM, native=True)
    assert len({*passes}) > 8


def test_a_size_that_has_been_computed_twice_for_long_gets_a_path_of_its_own(passes):
    with mock.patch.object(route, "OWN_PATH", 0), mock.patch.object(route, "PRIMITIVE", 0):
        compared(training(), [*WARM, 15, 15, 15, 15])
    assert 0 < passes.count((15,)) <= 9


def test_a_loss_that_is_kept_holds_neither_weights_nor_states(passes):
    with deferring(native=False):
        model, losses = Translator(), []
        for size in WARM:
            losses.append(model(size))
            losses[-1].backward()
        arrays = [weakref.ref(h._read()) for _, h, _ in model.seen]
        address = model.ask.weight._read().ctypes.data
        gc.disable()
        try:
            del model.seen
            assert not any(each() is not None for each in arrays)
        finally:
            gc.enable()
        with tl.eager(), tl.no_grad():
            model.ask.weight.mul_(2)
        assert model.ask.weight._read().ctypes.data == address
    assert passes


@pytest.mark.parametrize("native", [False, True])
def test_turns_that_branch_midway_share_a_route_up_to_there(native):
    def make_turn():
        model, rng = Translator(), np.random.default_rng(0)
        sometimes = lambda _, inputs: (inputs[0].sin(),) if rng.random() < 0.1 else None  # noqa: E731
        model.head.register_forward_pre_hook(sometimes)
        return lambda size: [x.clone() for x in plain(model, model(size))]

    left, note = [], route.Route._note_stray
    with mock.patch.object(route.Route, "_note_stray", lambda *x: left.append(x) or note(*x)):
        compared(make_turn, WARM * 3, native)
    assert forks.BRANCHING <= len(left) < 3 * forks.BRANCHING


def test_guesses_between_the_turns_do_not_make_them_an_episode(passes, monkeypatch):
    monkeypatch.setattr(episodes, "SMALL_STEP", 1e-4)
    monkeypatch.setattr(episodes, "GATHERED", 5)
    with deferring(native=False), mock.patch.object(episodes, "_sit_out") as sit_out:
        model = Translator(lambda scores, t, kept: scores.argmax(1).tolist())
        for size in WARM * 4:
            loss = model(size)
            (loss + tl.stack([h for _, h, _ in model.seen][: size % 4 + 5]).sum()).backward()
        assert state.engine.paths.episodes.usual > 1e-4
    assert passes and not sit_out.called


def test_results_that_are_kept_beside_the_loss_do_not_keep_each_steps_weights(passes):
    with deferring(native=False):
        kept, weights = [], []
        model = Translator(lambda scores, t, _: kept.append(scores.exp()) or scores.tolist())
        optimizer = tl.optim.SGD(model.parameters(), 0.02)
        for size in WARM * 2:
            weights.append(weakref.ref(model.ask.weight._read()))
            plain(model, model(size))
            optimizer.step()
        assert len({id(x) for each in weights if (x := each()) is not None}) < len(WARM) / 3
    assert passes
