"""A cache that grows by `cat` gets its new place in the memory that it has, and nobody can tell."""

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn

pytestmark = pytest.mark.not_at_once


def texts(way, width):
    """`way(turn, keys, step)` gives the next keys, and any to hold on to."""

    def make_turn():
        words, head = nn.Embedding(9, width).double(), nn.Linear(width, 3).double()

        def step(keys, token=1):
            x = words(tl.tensor([[token], [keys.shape[1] % 9]]))
            x = F.layer_norm(x, [width]).tanh()
            keys = tl.cat([keys, x], 1)
            head(F.scaled_dot_product_attention(x, keys, keys)).softmax(-1)[:, 0].multinomial(1)
            return keys

        @tl.no_grad()
        def write(length):
            keys, held = tl.randn(2, 3, width, dtype=tl.float64), []
            for turn in range(length):
                keys, *others = way(turn, keys, step)
                held += others
            return keys, *held

        return write

    return make_turn


def plainly(turn, keys, step):
    return [step(keys)]


def holding_some(turn, keys, step):
    return step(keys), *[keys] * (turn % 3 == 0)


def branching(turn, keys, step):
    """Two futures of one past, as in a search."""
    return (step(keys), step(keys, 2))[:: 1 if turn % 2 else -1] if turn % 5 < 2 else [step(keys)]


def reordering(turn, keys, step):
    return [step(keys.flip(0) if turn % 4 == 0 else keys)]


def writing_to_them(turn, keys, step):
    if turn % 4 == 0:
        keys[:, 0] = turn
    return [step(keys)]


@pytest.mark.parametrize("width", [24, 128])
@pytest.mark.parametrize("way", [plainly, holding_some, branching, reordering, writing_to_them])
def test_each_text_is_what_eager_code_gives(way, width, made):
    assert compared(texts(way, width), [40, 40, 40], native=True)
    assert any(program.graph.writes and program.calls > 10 for program in made)


def test_a_turn_does_not_write_the_older_places_again(made):
    compared(texts(plainly, 128), [40, 40, 40], native=True)
    program = max(made, key=lambda program: program.calls)
    kernels = [step.kernel for stage in program.plan.stages for step in stage.steps]
    assert [x.span(each.shape) for each in kernels for x in each.writes if x.buffer.is_state] == [
        256
    ]
