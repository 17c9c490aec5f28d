"""The usual ways to write token by token all find their route, and stay on it."""

import itertools
from unittest import mock

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Generous
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn
from tinygrad_like.compiler.padding.layouts import Layout
from tinygrad_like.compiler.paths.deferrer import Deferrer
from tinygrad_like.compiler.stretching import route

pytestmark = pytest.mark.not_at_once


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix, self.head = nn.Embedding(9, 8), nn.Linear(8, 8), nn.Linear(8, 9)
        self.places = tl.randn(50, 8, dtype=tl.float64)
        self.double()

    def scores(self, x, keys):
        return self.head(F.scaled_dot_product_attention(self.mix(x), keys, keys))[:, -1]

    def greedily(self, length):
        """Nothing is read, so a turn ends only as the next looks its tokens up."""
        text = tl.tensor([[1, 2]])
        while text.shape[1] < length:
            x = self.words(text)
            text = tl.cat([text, self.scores(x, x).argmax(-1, keepdim=True)], 1)
        return [text]

    def beyond_a_window(self, length):
        """From some size on, the model's work is the same, and only the text grows."""
        text = tl.tensor([[1, 2]])
        while text.shape[1] < length:
            x = self.words(text[:, -24:])
            text = tl.cat([text, self.scores(x, x).argmax(-1, keepdim=True)], 1)
        return [text]

    def into_a_table(self, length):
        """A turn ends at a write that cannot be deferred, as the turn has read a view."""
        text, keys = tl.ones(2, length, dtype=tl.int64), tl.zeros(2, length, 8, dtype=tl.float64)
        for i in range(1, length):
            keys[:, i - 1 : i] = x = self.words(text[:, i - 1 : i]) + self.places[i : i + 1]
            text[:, i] = self.scores(x, keys[:, :i]).argmax(-1)
        return text, keys

    def from_a_prompt(self, length):
        """The first keys lie in memory by position, and not by head."""
        keys = self.words(tl.tensor([[1, 2, 3]])).view(1, 3, 2, 4).transpose(1, 2)
        for i in range(3, length):
            x = self.words(tl.tensor([[i % 9]])).view(1, 1, 2, 4).transpose(1, 2)
            keys = tl.cat([keys, x], 2)
            y = F.dropout(F.scaled_dot_product_attention(x, keys, keys), 0.1, training=False)
            scores = self.head(y.double().flatten(1)).contiguous()
            scores.tolist()
        return scores, keys

    def with_a_cache(self, length, batch=1, window=99):
        """Each token is a view of a result that is yet to be computed."""
        token, keys = tl.ones(batch, 1, dtype=tl.int64), tl.ones(batch, 2, 8, dtype=tl.float64)
        for _ in range(length):
            x = self.words(token)
            keys = tl.cat([keys, self.mix(x)], 1)[:, -window:].clone()
            token = self.scores(x, keys).argmax(-1)[:, None]
        return token, keys

    def in_a_window(self, length):
        return self.with_a_cache(length, window=24)

    def in_batches(self, batch):
        return self.with_a_cache(20, batch)

    def translating(self, source):
        """One size changes at each turn, and the other only with the sentence."""
        memory, text = tl.randn(1, source, 8, dtype=tl.float64), [1, 2]
        for _ in range(14):
            scores = self.scores(self.words(tl.tensor([text])), memory)
            text.append(scores.argmax().item())
        return scores, tl.tensor(text)


def spied(way, sizes, owner, name):
    """The calls of a method while the last text is written."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:

        def make_turn():
            write = tl.no_grad()(getattr(Writer(), way))
            return lambda size: (spy.reset_mock(), write(size))[1]

        compared(make_turn, sizes, native=True)
    return spy.call_args_list


@pytest.mark.parametrize("way", ["greedily", "into_a_table", "from_a_prompt", "with_a_cache"])
def test_most_turns_run_natively(way):
    assert len(spied(way, [40, 40, 40], route.Route, "_run")) > 30


def test_a_size_that_changes_with_each_sentence_becomes_a_free_one():
    assert len(spied("translating", [9, 12, 7, 14, 10, 13, 11], route.Route, "_run")) > 10


def test_a_size_that_changes_with_each_batch_becomes_a_free_one():
    assert len(spied("in_batches", [4, 7, 3, 8, 5, 8, 6], route.Route, "_run")) > 15


def test_a_cache_that_stops_growing_has_a_route_up_to_there():
    answers = itertools.chain([False] * 35, itertools.repeat(True))  # once it has stopped
    with mock.patch.object(Generous, "pays", side_effect=answers):
        assert len(spied("in_a_window", [40, 40, 40, 40], route.Route, "_run")) > 15


def test_a_text_that_outgrows_its_window_has_a_route_for_each_part():
    assert len(spied("beyond_a_window", [60] * 4, route.Route, "_run")) > 45


def test_the_keys_of_a_prompt_are_not_padded_again_at_each_turn():
    assert len(spied("from_a_prompt", [40, 40, 40], Layout, "pad_into")) < 10


def test_calls_that_do_nothing_are_not_looked_up_at_each_turn():
    calls = spied("from_a_prompt", [40, 40, 40], Deferrer, "_note_idle")
    assert len(calls) < 15
