"""A large cache, written at a place that moves and read up to there, runs as machine code."""

import math
import weakref

import numpy as np
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn
from tinygrad_like.compiler.paths import cuts
from tinygrad_like.compiler.stretching import spans
from tinygrad_like.core.primitives.elementwise import copy
from tinygrad_like.core.primitives.index import put
from tinygrad_like.core.primitives.shape import put_slice

pytestmark = pytest.mark.not_at_once
PLACES = 4200  # so that one sequence's keys alone are a large tensor


def places(t, new):
    return tl.arange(t, t + new.shape[2])


def span(t, new):
    return slice(t, t + new.shape[2])


# Each puts new (2, 2, n, 4) into keys (3, 2, PLACES, 4) from t on. An integer takes only n = 1.
WRITES = {
    "a slice": lambda keys, t, new: keys.__setitem__(np.s_[:2, :, span(t, new)], new),
    "an integer": lambda keys, t, new: keys.__setitem__(np.s_[:2, :, t], new[:, :, 0]),
    "a slice of a slice": lambda keys, t, new: keys[:2].__setitem__(np.s_[:, :, span(t, new)], new),
    "copy_": lambda keys, t, new: keys[:2, :, span(t, new)].copy_(new),
    "narrow": lambda keys, t, new: keys[:2].narrow(2, t, new.shape[2]).copy_(src=new),
    "index_copy_": lambda keys, t, new: keys[:2].index_copy_(2, places(t, new), new),
    "a tensor": lambda keys, t, new: keys.__setitem__(np.s_[:2, :, places(t, new)], new),
}


class Decoder(nn.Module):
    """Two layers of attention, whose caches hold NaN wherever they have not been written."""

    def __init__(self, write, are_views=False):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 16), nn.Linear(8, 16)]).double()
        self.places = nn.Parameter(tl.randn(60, 8, dtype=tl.float64))
        self.turns = tl.rand(60, 4, dtype=tl.float64)
        self.mask = tl.randn(60, 60, dtype=tl.float64) + tl.full((60, 60), -math.inf).triu(1)
        caches = tl.full((2, 3, 2, PLACES, 4), math.nan, dtype=tl.float64)
        self.caches = [x if are_views else x + 0 for x in caches]
        self.write, self.start = write, self.caches[0][:, :, :60]

    @tl.no_grad()
    def scores(self, t, n=1):
        x = tl.randn(2, n, 8, dtype=tl.float64) + self.places[t : t + n]
        for layer, keys in zip(self.layers, self.caches, strict=True):
            query, new = layer(x).view(2, n, 2, 2, 4).permute(2, 0, 3, 1, 4)
            self.write(keys, t, new * self.turns[t : t + n])
            past, mask = keys[:2, :, : t + n], self.mask[t : t + n, : t + n]
            y = F.scaled_dot_product_attention(query, past, past, mask)
            x = x + y.transpose(1, 2).flatten(2)
        return x.sort().values

    def turn(self, step):
        return self.scores(*step), self.start


def tokens(*ranges):
    return [(t, 1) for each in ranges for t in each]


def maker(width=4):
    """Gives new keys (2, 2, n, width), with enough work for machine code to pay."""
    layers = nn.Sequential(nn.Linear(4, width), *[nn.Softsign() for _ in range(10)]).double()
    return lambda n: layers(tl.randn(2, 2, n, 4, dtype=tl.float64))


@pytest.fixture
def kernels(monkeypatch):
    """The size of the largest kernel in each program of a route."""

    def noting(*args):
        stages = (made := program(*args)).plan.stages
        sizes.append(max(math.prod(step.kernel.shape) for x in stages for step in x.steps))
        return made

    sizes, program = [], spans.program_for
    monkeypatch.setattr(spans, "program_for", noting)
    return sizes


@pytest.mark.parametrize(
    ("name", "are_views"), [*[(name, False) for name in WRITES], ("a slice", True), ("copy_", True)]
)
def test_a_position_that_was_never_seen_runs_natively_and_in_place(name, are_views, kernels):
    steps = tokens(range(20), range(7), range(40))
    native = compared(lambda: Decoder(WRITES[name], are_views=are_views).turn, steps, native=True)
    assert native >= set(tokens(range(24, 40)))
    assert 0 < len(kernels) <= 3
    assert max(kernels) < PLACES


def test_a_turn_is_one_program_however_large_its_caches_are(monkeypatch):
    monkeypatch.setattr(cuts, "MOST_BYTES", 1 << 16)
    with deferring(native=False):
        decoder = Decoder(WRITES["a slice"])
        for t in range(30):
            before = tl.report()
            scores = decoder.scores(t)
            assert t < 25 or tl.report().native_operations == before.native_operations
            scores.tolist()
        assert tl.report().native_operations > before.native_operations


def test_large_tensors_that_are_written_to_and_dropped_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(cuts, "MOST_BYTES", 1 << 20)
    new_keys, alive, most = maker(), weakref.WeakSet(), 0
    with deferring(native=False), tl.no_grad():
        for _ in range(4):
            new, total = new_keys(1), 0
            for _ in range(20):
                alive.add(keys := tl.ones(3, 2, PLACES, 4, dtype=tl.float64))
                keys[:2, :, :1] = new
                total, most = total + keys[:2, :, :2].sum(), max(most, len(alive))
            assert total.item() == pytest.approx(20 * (new.sum().item() + 16))
    assert most <= 4


def test_each_text_has_a_prompt_of_its_own_length():
    texts = [[(0, n), *tokens(range(n, n + 20))] for n in (5, 9, 3, 12, 7, 1, 20)]
    steps = [step for text in texts for step in text]
    assert compared(lambda: Decoder(WRITES["a slice"]).turn, steps) >= set(tokens(range(32, 40)))


def test_prompts_of_many_lengths_are_written_in_place(kernels):
    prompts = [(0, n) for n in (11, 7, 14, 9, 12, 8, 15, 10, 13, 6, 16, 5, 17, 18, 4, 3)]

    def make_turn():
        new_keys, keys = maker(), tl.full((3, 2, PLACES, 4), 7.0, dtype=tl.float64)

        @tl.no_grad()
        def turn(step):
            keys[1:, :, : step[1]] = new_keys(step[1])
            return keys[1:, :, : step[1]].softmax(2), keys

        return turn

    assert compared(make_turn, prompts, native=True) >= set(prompts[-4:])
    assert max(kernels) < PLACES


@pytest.mark.parametrize("name", WRITES)
def test_a_position_beyond_the_end_raises_at_its_line(name):
    def make_turn():
        new_keys, keys = maker(400), tl.zeros(3, 2, 30, 400, dtype=tl.float64)

        @tl.no_grad()
        def turn(t):
            new = new_keys(1)
            try:
                WRITES[name](keys, t, new)
            except (IndexError, RuntimeError) as error:
                return keys, tl.tensor([*map(ord, repr(error))])
            return keys[:2, :, : t + 1].mean(2), keys

        return turn

    assert compared(make_turn, [*range(20), *range(35), *range(-3, 35)]) >= set(range(20, 28))


def test_the_end_of_a_cache_that_is_read_whole_does_not_cost_its_range_the_machine_code():
    def make_turn():
        new_keys, keys = maker(400), tl.zeros(3, 2, 30, 400, dtype=tl.float64)

        @tl.no_grad()
        def turn(t):
            keys[:2, :, t : t + 1] = new_keys(1)
            return [keys.sum(2)]

        return turn

    assert compared(make_turn, [*range(20), *range(33)]) >= set(range(20, 30))


@pytest.mark.parametrize("name", ["a slice", "copy_", "index_copy_"])
def test_the_cache_is_not_copied_while_its_loop_is_learnt_and_traced(name, monkeypatch):
    def noting(forward):
        return lambda x, *args, **params: sizes.append(x.size) or forward(x, *args, **params)

    sizes = []
    for op in put, put_slice, copy:
        monkeypatch.setattr(op, "forward", noting(op.forward))
    assert compared(lambda: Decoder(WRITES[name]).turn, tokens(range(24)), native=True)
    assert max(sizes, default=0) < PLACES


# What may be done between two calls, to keys (3, 2, PLACES, 4), a position and a new key.
DEEDS = WRITES | {
    "two axes": lambda keys, t, new: keys.__setitem__(np.s_[0, 0, t : 2 * t, :2], new[0, 0, 0, :2]),
    "a window": lambda keys, t, new: keys[:2, :, t + 3 : t + 6].nan_to_num().sum(2) * new[:, :, 0],
    "the past": lambda keys, t, new: (keys[:2, :, : t + 1].nan_to_num() * new).amax(2),
    "a view": lambda keys, t, new: keys[:2, :, t],
    "a copy": lambda keys, t, new: keys[:2, :, 3:9].clone(),
    "a number": lambda keys, t, new: keys.__setitem__(np.s_[1, :, t + 2], 0.5),
    "a sum": lambda keys, t, new: keys[:2, :, t : t + 1].add_(new),
    "a shift": lambda keys, t, new: keys[:, :, 1 : t + 2].copy_(keys[:, :, : t + 1].clone()),
    "from itself": lambda keys, t, new: keys.__setitem__(np.s_[:, :, t + 1], keys[:, :, t]),
    "a transposed view": lambda keys, t, new: keys.mT[:2, :, :, t].copy_(new[:, :, 0]),
    "a fixed place": lambda keys, t, new: keys[:2, :, 5:6].copy_(new),
    "an array": lambda keys, t, new: tl.tensor(keys[0, 0, : t + 1].tolist()),
}


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.sampled_from(list(DEEDS)), min_size=2, max_size=4))
def test_any_order_of_reads_and_writes_is_right_at_every_position(names):
    def make_turn():
        new_keys, keys = maker(), tl.full((3, 2, PLACES, 4), math.nan).double()
        older = keys[:, :, :50]

        @tl.no_grad()
        def turn(t):
            new = new_keys(1)
            found = [DEEDS[name](keys, t, new * (i + 1)) for i, name in enumerate(names)]
            return [new.sum(), *[x[..., :50, :] for x in found if x is not None], older]

        return turn

    native = compared(make_turn, [*range(18), *range(22)], native=True)
    event(f"native: {bool(native)}")


def test_a_loop_whose_only_change_is_in_a_write_that_numpy_makes():
    def make_turn():
        new_keys, keys = maker(), tl.ones(2, 2, PLACES, 4, dtype=tl.float64)

        @tl.no_grad()
        def turn(t):
            new, past = new_keys(1), keys[:, :, : t + 1]
            past *= new.tanh()
            return [keys]

        return turn

    compared(make_turn, [*range(12), *range(12), *range(12)])
