"""Several sizes that each go their own way share machine code, and nobody can tell."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.padding.test_rewrite import STEPS
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn

pytestmark = pytest.mark.not_at_once


def drawn(count, low, high, free=2, seed=0):
    rows = np.random.default_rng(seed).integers(low, high, (count, free)).tolist()
    return list(dict.fromkeys(map(tuple, rows)))


WARM = drawn(24, 8, 24)
NEW = [x for x in drawn(12, 10, 22, seed=1) if x not in WARM]


def on_pairs(function):
    """A turn that takes `function(x, y)` through a backward pass, for x (n, 4) and y (m, 4)."""

    def make_turn():
        weight = nn.Parameter(tl.linspace(1, 2, 4, dtype=tl.float64))

        def turn(sizes):
            x, y = [tl.randn(size, 4, dtype=tl.float64) * weight for size in sizes]
            result, weight.grad = function(x, y) * weight.sum(), None
            result.sin().sum().backward()
            return result, weight.grad

        return turn

    return make_turn


def messages(x, y):
    source, target = tl.randint(len(x), (2, len(y)))
    return tl.zeros(x.shape, dtype=x.dtype).index_add_(0, target, x[source] * y)


def pooled(x, y):
    owners = tl.randint(3, (len(x), 1)).expand_as(x)
    return y.mean(0) * x.new_zeros(3, 4).scatter_add_(0, owners, x)


def forces(x, y):
    energy = (x @ y.T).tanh().sum()
    return tl.autograd.grad(energy, x, create_graph=True)[0]


FOLLOWING = {
    "attention": lambda x, y: F.scaled_dot_product_attention(x[None], y[None], y[None]),
    "means": lambda x, y: x.mean(0) * y.var(0),
    "joined": lambda x, y: tl.cat([x, y]).softmax(0),
    "distances": lambda x, y: (x[:, None] - y).square().sum(-1).amin(1),
    "messages": messages,
    "pooled": pooled,
    "a mean of all pairs": lambda x, y: (x @ y.T).mean(),
    "forces": forces,
}


@pytest.mark.parametrize("name", FOLLOWING)
def test_a_pair_of_sizes_that_was_never_seen_runs_natively(name):
    others = [(3, 20), (20, 1), (40, 9), (9, 40), (12, 12), (0, 5)][: 6 - (name == "messages")]
    assert compared(on_pairs(FOLLOWING[name]), WARM + NEW + others) >= set(NEW)


TRAPS = {
    "the shorter": lambda x, y: x[: len(y)],
    "the rest": lambda x, y: x[len(y) - 8 :],
    "a broadcast where they are equal": lambda x, y: x * y,
    "a diagonal": lambda x, y: (x @ y.T).diagonal(),
    "a triangle from the far corner": lambda x, y: (x @ y.T).tril(len(y) - len(x)),
    "all pairs in a row": lambda x, y: (x @ y.T).flatten(),
    "a resizing": lambda x, y: F.interpolate(x.T[None], len(y)),
    "a width that is filled up": lambda x, y: F.pad(x, (0, 0, 0, len(y) - len(x))),
    "an index that one bounds and the other gives": lambda x, y: x[tl.tensor([len(y) - 8])],
    "a row that the other names": lambda x, y: x[len(y) - 8],
    "a branch": lambda x, y: x.exp() if len(x) > len(y) else x.cos(),
}


@pytest.mark.parametrize("name", TRAPS)
@pytest.mark.parametrize("more", [0, 30])
def test_what_holds_while_one_size_is_the_larger_is_not_taken_for_granted(name, more):
    first = [(n + more, m) for n, m in WARM]
    compared(on_pairs(TRAPS[name]), first + drawn(60, 1, 56, seed=2) + [(12, 12), (32, 32)])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 5)), min_size=1, max_size=3))
def test_any_chain_of_steps_is_right_at_every_pair_of_sizes(steps):
    def function(x, y):
        z = x[:, None] * y
        for name, axis in steps:
            z = STEPS[name](z, axis)
        return z

    compared(on_pairs(function), WARM + drawn(20, 1, 30, seed=3))


def test_a_translator_that_is_judged_on_some_words_runs_natively():
    def make_turn():
        words, head = nn.Embedding(9, 8).double(), nn.Linear(8, 9).double()
        layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True).double()
        optimizer = tl.optim.Adam([*words.parameters(), *layer.parameters(), *head.parameters()])

        def turn(sizes):
            source, target = [tl.randint(1, 9, (3, length)) for length in sizes[:2]]
            source[0, -2:] = 0
            hidden = layer(words(target), words(source), memory_key_padding_mask=source == 0)
            chosen = (tl.randperm(target.numel()) < sizes[2]).view_as(target)
            loss = F.cross_entropy(head(hidden)[chosen], target[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return hidden, loss, words.weight

        return turn

    sizes = drawn(40, 6, 16, free=3)
    assert len(compared(make_turn, sizes, native=True) & set(sizes[-12:])) > 9


def test_a_table_may_end_in_either_size():
    table = tl.linspace(0, 1, 100, dtype=tl.float64).view(25, 4)
    turn = on_pairs(lambda x, y: (x @ y.T) @ (table * x[0])[: len(y)])
    assert compared(turn, [*WARM, *NEW, (26, 12), (12, 26), (12, 31)]) >= {*NEW, (26, 12)}


def test_a_short_last_batch_is_no_free_size():
    def make_turn():
        layer = nn.Linear(4, 4).double()

        def turn(sizes):
            layer(tl.randn(*sizes, 4, dtype=tl.float64)).flatten(0, 1).exp().sum().backward()
            return [layer.weight.grad]

        return turn

    sizes = [(3 if length % 4 == 0 else 8, length) for length in range(40, 5, -1)]
    assert compared(make_turn, sizes) >= {(8, 9), (8, 10), (8, 11)}
