"""A cache that grows by `cat`, whose padded form goes from each turn to the next."""

from unittest import mock

import pytest

import tinygrad_like as tl
from tests.compiler.stretching.test_route import Writer, compared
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
