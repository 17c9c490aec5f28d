"""A size that was never seen runs as machine code, and nobody can tell."""

import itertools
import math
import signal
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.padding.test_rewrite import PADDABLE, STEPS
from tests.compiler.paths.support import Trainer, deferring
from tests.compiler.paths.test_interruptions import at_call, at_line, ctrl_c, look  # noqa: F401
from tinygrad_like import nn
from tinygrad_like.compiler.stretching import ranges, route, spans
from tinygrad_like.core.modes import state

pytestmark = pytest.mark.not_at_once
WARM = [11, 7, 14, 9, 12, 8, 15, 10, 13, 6, 16, 5, 17, 18]


def outcome(turn, size):
    try:
        return [x.detach().numpy().copy() for x in turn(size)]
    except (RuntimeError, IndexError, ValueError) as error:
        return repr(error)


def compared(make_turn, sizes, native=False):
    """The sizes whose last turn took a route. Each turn gives or raises what eager code does."""
    with tl.eager():
        tl.manual_seed(0)
        turn = make_turn()
        expected = [outcome(turn, size) for size in sizes]
    tl.manual_seed(0)
    turn, was_native, at = make_turn(), {}, route.Span.at
    with deferring(native=native), mock.patch.object(route.Span, "at", autospec=True) as runs:
        runs.side_effect = at
        for size, wanted in zip(sizes, expected, strict=True):
            runs.reset_mock()
            found, was_native[size] = outcome(turn, size), runs.called
            assert type(found) is type(wanted), size
            if type(wanted) is str:
                assert found == wanted
                continue
            for ours, theirs in zip(found, wanted, strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-8, 1e-8, err_msg=str(size), strict=True)
    return {size for size, count in was_native.items() if count}


def trained(function):
    """A turn that takes `function(x, labels)` through a backward pass, for x (3, size, 4)."""

    def make_turn():
        weight = nn.Parameter(tl.linspace(1, 2, 4, dtype=tl.float64))

        def turn(size):
            x, labels = tl.randn(3, size, 4, dtype=tl.float64), tl.randint(4, (3, size))
            y = function(x * weight, labels) * weight.sum()
            weight.grad = None
            y.sin().sum().backward()
            return y, weight.grad

        return turn

    return make_turn


# Sizes or tables that no line fits.
NOT_STRETCHED = {"steps", "convolution with a stride", "pooling", "the largest of pairs"}


@pytest.mark.parametrize("name", PADDABLE)
def test_a_length_that_was_never_seen_runs_natively(name):
    new = [19, 21, 20]
    native = compared(trained(PADDABLE[name]), [*WARM, 22, *new, 4, 3, 30])
    assert (native >= set(new)) == (name not in NOT_STRETCHED)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 5)), min_size=1, max_size=4))
def test_any_chain_of_steps_is_right_at_every_size(steps):
    def function(x, _):
        for name, axis in steps:
            x = STEPS[name](x, axis)
        return x

    compared(trained(function), WARM + [*range(1, 22)])


TABLE = tl.linspace(0, 1, 80, dtype=tl.float64).view(20, 4)
TRAPS = {
    "a table that ends": lambda x, n: x + (TABLE * x[0, 0])[:n],
    "a slice that is clipped": lambda x, n: x[:, :19],
    "an index that changes sign": lambda x, n: x * x[:, n - 20, None] if n > 9 else x * x[:, :1],
    "a shift that wraps round": lambda x, n: x.roll(n, 2),
    "a shift that the probed sizes divide": lambda x, n: x.roll(720720 * 16, 1),
    "a shift that is larger than the first sizes": lambda x, n: x.roll(-12, 1),
    "a shift and no other change": lambda x, n: x[:, 0].roll(n, 1),
    "a length that must divide": lambda x, n: x.reshape(3, 2, -1, 4),
    "a half": lambda x, n: x[:, : n // 2],
    "pieces": lambda x, n: x.split(20, 1)[-1],
    "a power": lambda x, n: (x[:, 0].tanh()) ** n,
    "a diagonal": lambda x, n: (x[0, :1] * TABLE @ TABLE.T).tril(n - 10),
    "a broadcast at one size": lambda x, n: x * x[:, 3:],
    "a squeeze": lambda x, n: x[:, 1:].squeeze(),
    "a squeeze in place": lambda x, n: (x[:, 1:] * 2).squeeze_(),
    "a window that has to fit": lambda x, n: F.avg_pool1d(x.mT, 4, 1),
    "the largest few": lambda x, n: x.topk(4, 1).values,
    "an unbiased variance": lambda x, n: x[:, 1:].var(1),
    "a resizing": lambda x, n: F.interpolate(x.mT, 7, mode="linear"),
    "bins": lambda x, n: F.adaptive_avg_pool1d(x.mT, 3),
    "a width that is filled up": lambda x, n: F.pad(x, (0, 0, 0, 20 - n)),
    "a number of classes": lambda x, n: x[..., 0].gather(1, tl.tensor([[4]] * 3)),
}


@pytest.mark.parametrize("name", TRAPS)
def test_what_holds_at_the_first_sizes_is_not_taken_for_granted(name):
    compared(trained(lambda x, _: TRAPS[name](x, x.shape[1])), WARM + [*range(1, 40)] * 2)


def test_the_smallest_sizes_may_be_special_without_costing_the_others_their_span():
    window = trained(lambda x, _: F.avg_pool1d(x.mT, 5, 1).softmax(2))
    assert compared(window, [*range(60, 44, -1), 9, 20]) >= {9, 20}


def test_a_small_vector_behind_the_loss_does_not_part_the_sizes():
    def make_turn():
        layer = nn.Linear(4, 1).double()

        def turn(size):
            loss = layer(tl.randn(5, size, 4, dtype=tl.float64)).tanh().sum(0).sum()
            loss.backward()
            return [loss]

        return turn

    assert compared(make_turn, [*WARM, 19, 3]) >= {19, 3}


def test_batch_norm_follows_the_size_of_the_batch():
    def make_turn():
        model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh()).double()
        optimizer = tl.optim.SGD(model.parameters(), 0.1)

        def turn(size):
            optimizer.zero_grad()
            model(tl.randn(size, 4, dtype=tl.float64)).exp().mean().backward()
            optimizer.step()
            return model.state_dict().values()

        return turn

    assert compared(make_turn, [*WARM, *range(40)], native=True) >= set(range(20, 40))


class Writer(nn.Module):
    """A layer of attention that writes token by token, and keeps its keys in one of three ways."""

    def __init__(self, way):
        super().__init__()
        self.words, self.mix, self.way = nn.Embedding(9, 8), nn.Linear(8, 8), way
        self.head, self.places = nn.Linear(8, 9), nn.Parameter(tl.randn(50, 8))
        self.keys, self.text = tl.zeros(2, 50, 8, dtype=tl.float64), None
        self.double()

    @tl.no_grad()
    def turn(self, position):
        self.text = self.text if position else tl.zeros(2, 1, dtype=tl.int64)
        if self.way == "all again":
            keys = x = self.mix(self.words(self.text) + self.places[: position + 1])
        else:
            x = self.mix(self.words(self.text[:, -1:]) + self.places[position])
        if self.way == "joined":
            keys = self.keys = tl.cat([self.keys, x], 1) if position else x
        elif self.way == "written":
            self.keys[:, position : position + 1] = x
            keys = self.keys[:, : position + 1]
        y = F.scaled_dot_product_attention(x, keys, keys, is_causal=self.way == "all again")
        scores = self.head(F.gelu(F.layer_norm(y, [8])))[:, -1]
        self.text = tl.cat([self.text, tl.multinomial(scores.softmax(-1), 1)], 1)
        return scores, self.text


@pytest.mark.parametrize("way", ["all again", "joined", "written"])
def test_writing_token_by_token(way):
    positions = [*range(20), *range(53)]  # past the end of the table of places
    native = compared(lambda: Writer(way).turn, positions, native=True)
    assert len(native & set(range(20, 48))) > 22


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_evaluation_that_reads_nothing_is_cut_where_it_comes_round(is_frozen):
    def evaluate():
        tl.manual_seed(0)
        layers = [x for _ in range(4) for x in (nn.Linear(16, 16), nn.LayerNorm(16), nn.GELU())]
        model, total = nn.Sequential(*layers).double().requires_grad_(not is_frozen), 0
        with tl.no_grad():
            for size in WARM * 3:
                total = total + model(tl.randn(8, size, 16, dtype=tl.float64)).mean()
        return total.item()

    with tl.eager():
        expected = evaluate()
    at = mock.patch.object(route.Span, "at", autospec=True, side_effect=route.Span.at)
    with deferring(native=False), at as runs:
        assert evaluate() == pytest.approx(expected, 1e-10)
    assert runs.call_count > len(WARM)


def test_fifty_lengths_of_sentences_take_a_few_programs(monkeypatch):
    def make_turn():
        words, head = nn.Embedding(50, 16).double(), nn.Linear(16, 5).double()
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True).double()
        optimizer = tl.optim.Adam([*words.parameters(), *layer.parameters(), *head.parameters()])

        def turn(length):
            x = tl.randint(50, (4, length)) | (tl.arange(length) == 0)
            scores = head(layer(words(x), src_key_padding_mask=x == 0))
            loss = F.cross_entropy(
                scores.flatten(0, 1), (x % 5).masked_fill(x == 0, -100).flatten()
            )
            optimizer.zero_grad()
            (loss / 2).backward()
            optimizer.step()
            return scores, loss, head.weight.grad, words.weight

        return turn

    made, program = [], spans.program_for
    monkeypatch.setattr(spans, "program_for", lambda *args: made.append(0) or program(*args))
    lengths = np.random.default_rng(0).permutation(range(15, 65)).tolist()
    native = compared(make_turn, lengths, native=True)
    assert 0 < len(made) <= 4
    assert len(native) > 30


def test_a_bad_label_is_raised_at_its_line():
    def make_turn():
        layer = nn.Linear(3, 3).double()

        def turn(size):
            scores, labels = (
                layer(tl.randn(2, size, 3, dtype=tl.float64))[..., 0],
                tl.tensor([0, 8]),
            )
            loss = F.cross_entropy(scores, labels)
            loss.backward()
            return [loss]

        return turn

    assert compared(make_turn, [*range(10, 30), *range(5, 40)]) >= set(range(30, 40))


@pytest.mark.parametrize(("dtype", "bad"), [(tl.int32, -1), (tl.int32, 9), (tl.int64, -1)])
def test_a_bad_token_is_raised_at_its_line(dtype, bad):
    def make_turn():
        words = nn.Embedding(9, 4).double()

        def turn(size):
            tokens = tl.randint(9, (2, size)).to(dtype)
            tokens[1, -1] = bad if size % 7 == 0 else 8
            words(tokens).softmax(1).square().sum().backward()
            return [words.weight.grad]

        return turn

    assert compared(make_turn, [*WARM, *range(2, 40)]) >= set(range(29, 35))


def test_a_bad_token_at_the_first_gate_is_tried_once():
    def make_turn():
        words, head = nn.Embedding(9, 8).double(), nn.Linear(8, 9).double()

        @tl.no_grad()
        def turn(size):
            tokens = tl.full((2, size), 9 if size == 20 else 3)
            x = F.gelu(F.layer_norm(words(tokens), [8]))
            return [head(F.scaled_dot_product_attention(x, x, x))]

        return turn

    take = mock.patch.object(route.Route, "_take", autospec=True, side_effect=route.Route._take)
    sizes = [*WARM, 19, 21, 22, 19, 21, 20, 21]
    with take as tries:
        assert 21 in compared(make_turn, sizes)
    assert tries.call_count <= len(sizes)


def test_a_turn_that_is_looked_into_or_goes_another_way_is_right():
    def make_turn():
        layer, count = nn.Linear(3, 3).double(), iter(range(1000))

        def turn(size):
            hidden, step = layer(tl.randn(size, 3, dtype=tl.float64)).tanh(), next(count)
            seen = [hidden.detach() + hidden.sum().item()] if step % 11 == 10 else []
            loss = (hidden.exp() if step % 13 == 12 else layer(hidden).softmax(0).square()).mean()
            loss.backward()
            return [loss, layer.weight.grad, *seen, *[hidden] * (step > 60)]

        return turn

    assert len(compared(make_turn, WARM * 10)) > 5


def test_a_size_that_takes_over_gets_a_program_of_its_own(programs):
    compared(trained(lambda x, _: x.softmax(1)), WARM + [19] * 100)
    *padded, own = [graph.inputs[0].shape for graph in programs]
    assert own == (3, 19, 4) and padded and own not in padded


@pytest.mark.slow
@pytest.mark.parametrize("where", [at_line, at_call])
def test_a_debugger_or_ctrl_c_may_come_at_any_point_of_a_route(where, ctrl_c):  # noqa: F811
    def step(size):
        trainer.x, trainer.y = tl.randn(size, 4, dtype=tl.float64), tl.randint(3, (size,))
        twin = trainer.twin()
        twin.step()
        return twin

    action = (lambda: look(trainer)) if where is at_line else lambda: signal.raise_signal(2)
    with deferring(native=False), mock.patch.object(route, "MOST_STRAYS", math.inf):
        trainer, sizes, routed = Trainer(), itertools.cycle(WARM[1:]), 0
        for size in WARM * 2:
            step(size), trainer.step()
        for number in itertools.count(0, 7 if where is at_line else 1):
            step(next(sizes)), trainer.step()
            routed += state.engine.segment.end.route is not None
            before, twin = trainer.weights(), step(next(sizes))
            try:
                if not where(number, action, trainer.step):
                    break
            except KeyboardInterrupt:
                tl.set_grad_enabled(True)
                if np.array_equal(trainer.weights(), before):
                    continue
            np.testing.assert_allclose(trainer.weights(), twin.weights(), rtol=1e-9)
        assert number > 200
        assert routed > number / 8


@pytest.mark.parametrize("name", sorted(PADDABLE.keys() - NOT_STRETCHED))
def test_smaller_sizes_borrow_a_span_until_their_own_pays(name):
    def pays(self, waiting, box, sizes):
        return not self.made

    sizes = [51, 47, 54, 49, 52, 48, 55, 50, 53, 46, 56, 57, 58, 59, 60, 12, 30, 17, 23]
    with mock.patch.multiple(spans.Spans, _pays=pays), mock.patch.object(ranges, "WIDER", 0):
        native = compared(trained(PADDABLE[name]), sizes)
    assert native >= {12, 30, 17, 23}


@pytest.mark.parametrize("batches", [2, 3, 8])
def test_batches_of_changing_sizes_that_share_an_update_run_natively(batches):
    def make_turn():
        layer, count, total = nn.Linear(4, 3).double(), itertools.count(1), tl.zeros(())
        optimizer = tl.optim.Adam(layer.parameters())

        def turn(size):
            loss = layer(tl.randn(size, 4, dtype=tl.float64)).tanh().square().mean() / batches
            loss.backward()
            total.add_(loss.detach())
            if next(count) % batches == 0:
                optimizer.step()
                optimizer.zero_grad()
                return loss, total, layer.weight
            return ()

        return turn

    sizes = np.random.default_rng(0).permutation(range(9, 57)).tolist()
    assert compared(make_turn, sizes) >= set(sizes[-16:])
