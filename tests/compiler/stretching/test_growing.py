"""A cache that grows by `cat`, whose padded form goes from each turn to the next."""

from unittest import mock

import pytest

import tinygrad_like as tl
from tests.compiler.stretching.test_route import Writer, compared
from tinygrad_like import nn
from tinygrad_like.compiler.padding.layouts import Layout

pytestmark = pytest.mark.not_at_once
POSITIONS, LATER = [*range(20), *range(48)], set(range(20, 48))


def stepped(keys):
    keys.grad = tl.ones_like(keys)
    tl.optim.SGD([keys], 0.1).step()
    return keys


CHANGES = {
    "write": lambda keys: keys.mul_(0.5),
    "write to data": lambda keys: (keys.data.add_(1), keys)[1],
    "write to a view": lambda keys: (keys[:, -1].zero_(), keys)[1],
    "optimizer": stepped,
    "other order": lambda keys: keys.flip(0),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_two_turns_is_seen(name):
    def make_turn():
        def turn(position):
            if position > 20 and position % 5 == 0:
                writer.keys = CHANGES[name](writer.keys)
            return writer.turn(position)

        writer = Writer("joined")
        return turn

    assert len(compared(make_turn, POSITIONS, native=True) & LATER) > 15


def test_it_is_not_padded_again_at_each_turn():
    sizes, pad_into = set(), Layout.pad_into

    def noting(layout, padded, array):
        sizes.update(array.shape[1:2] if array.ndim == 3 else ())
        return pad_into(layout, padded, array)

    with mock.patch.object(Layout, "pad_into", noting):
        native = compared(lambda: Writer("joined").turn, POSITIONS, native=True)
    assert len(native & LATER - sizes) > 15


@pytest.fixture
def crops(monkeypatch):
    """The lengths of the caches that two threads have made, and that were then cut to size."""
    lengths, crop_into, threads = set(), Layout.crop_into, tl.get_num_threads()

    def noting(layout, array, padded):
        lengths.update(array.shape[1:2] if array.ndim == 3 else ())
        return crop_into(layout, array, padded)

    monkeypatch.setattr(Layout, "crop_into", noting)
    tl.set_num_threads(2)
    yield lengths
    tl.set_num_threads(threads)


def wide_turns(between):
    """`between(position, cache)` has the last turn's, and gives what to compare, if anything."""

    def make_turn():
        mix, caches = nn.Linear(256, 256).double(), [None]

        @tl.no_grad()
        def turn(position):
            x = mix(tl.randn(4, 1, 256, dtype=tl.float64))
            old = caches.pop()
            caches.append(tl.cat([old, x], 1) if position else x)
            y = (x @ caches[0].mT).softmax(-1) @ caches[0]
            old = between(position, old)
            return y, *([] if old is None else [old])

        return turn

    return make_turn


def test_a_cache_that_only_the_next_turn_reads_is_not_cut_to_size(crops):
    turns = wide_turns(lambda position, _: crops.clear() if position == 0 else None)
    assert len(compared(turns, POSITIONS * 2, native=True) & LATER - crops) > 15


@pytest.mark.parametrize(
    "keep",
    [
        lambda old: old,
        lambda old: old[:, 1:],
        lambda old: old.detach(),
        lambda old: old.mul_(2),
        lambda old: old.clone(),
    ],
)
@pytest.mark.parametrize("every", [1, 5])
def test_an_old_cache_that_is_still_held_has_its_values(crops, keep, every):
    def between(position, old):
        return keep(old) if position and position % every == 0 else None

    compared(wide_turns(between), POSITIONS * 2, native=True)
    assert crops
