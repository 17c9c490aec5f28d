"""Repeats appear once, pictures fit, and nothing that matters is folded away."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn
from tinygrad_like.viz.layout.fitting import fit
from tinygrad_like.viz.reading.nodes import read_graph

KNOWLEDGE = pytest.mark.parametrize("knowledge", ["debug", "model", "neither"])


def drawn(model, x, knowledge="debug", **options):
    with tl.debug() if knowledge == "debug" else tl.enable_grad():
        loss = model(x).square().mean()
        loss.backward(retain_graph=True)
    return tl.draw(loss, model=model if knowledge == "model" else None, **options)


def counts(picture):
    """The n of each "× n" on a cluster, module or operation."""
    boxes = [node for node in picture.nodes if node.shape.startswith("box")]
    texts = [each.text for each in picture.clusters + boxes if "× " in each.text]
    return sorted(int(text.split("× ")[1].split()[0]) for text in texts)


@KNOWLEDGE
def test_gpt(gallery, laid_out, knowledge):
    picture = laid_out(drawn(gallery.Gpt(), tl.randint(65, (12, 64)), knowledge))
    assert len(picture.nodes) <= 40
    assert counts(picture) == [4]
    assert len(picture.having("softmax")) == 1
    if knowledge != "neither":
        block = picture.inside("blocks.0…3 Block × 4 198,272 parameters each")
        layers = {node.text.split()[0] for node in block if node.shape == "box3d"}
        assert layers == {"norm1", "qkv", "mix", "norm2", "up", "down"}


@KNOWLEDGE
def test_rnn(gallery, laid_out, knowledge):
    picture = laid_out(drawn(gallery.Gated(), tl.randint(65, (4, 32)), knowledge))
    assert len(picture.nodes) <= 40
    assert counts(picture) == [32]
    assert knowledge == "neither" or picture.one("gate.weight") in picture.inside("× 32")
    assert picture.one("sub").text.startswith("sub 1 − …")
    # The state enters at a dot: from the zeros at first, and then from the turn before.
    around = [(tail, head) for tail, head, _ in picture.arrows() if "" in (tail, head)]
    assert around == [("", "cat"), ("", "mul"), ("add", ""), ("zeros", "")]
    assert [e.tail.text[:3] for e in picture.edges if vars(e).get("style") == "dashed"] == ["add"]


@pytest.mark.parametrize("knowledge", ["debug", "model"])
def test_stages_of_residual_blocks(gallery, laid_out, knowledge):
    def stage(width, blocks):
        return nn.Conv2d(width - 1, width, 1), *(gallery.Residual(width) for _ in range(blocks))

    model = nn.Sequential(*stage(2, 3), *stage(3, 4), *stage(4, 6), nn.Conv2d(4, 1, 1))
    picture = laid_out(drawn(model, tl.randn(2, 1, 4, 4), knowledge))
    assert len(picture.nodes) <= 40
    assert counts(picture) == [3, 4, 6]


class Cells(nn.Module):
    """The loss adds up inside the loop, and both states are carried."""

    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.LSTMCell(3, 12), nn.Linear(12, 3)

    def forward(self, x):
        state, loss = None, 0
        for t in range(len(x) - 1):
            state = self.cell(x[t], state)
            loss = loss + F.mse_loss(self.out(state[0]), x[t + 1])
        return loss


@KNOWLEDGE
def test_a_loop_over_a_cell(laid_out, knowledge):
    picture = laid_out(drawn(Cells(), tl.randn(21, 4, 3), knowledge))
    assert counts(picture) == [20]
    assert len(picture.having("mse_loss")) == 1


def test_shared_weights_are_told_from_separate_ones(laid_out):
    def block():
        return nn.Sequential(nn.Linear(10, 10), nn.Tanh())

    shared = laid_out(drawn(nn.Sequential(*[block()] * 9), tl.randn(4, 10)))
    separate = laid_out(drawn(nn.Sequential(*(block() for _ in range(9))), tl.randn(4, 10)))
    assert shared.inside("× 9 110 parameters, shared")
    assert separate.inside("× 9 110 parameters each")
    assert separate.one("0…8.0.weight")


def test_a_tied_weight_is_one_node_read_twice(laid_out):
    model = nn.Sequential(nn.Embedding(20, 10), nn.Linear(10, 20, bias=False))
    model[1].weight = model[0].weight
    picture = laid_out(drawn(model, tl.randint(20, (16,)), "model"))
    assert [head for tail, head, _ in picture.arrows() if tail == "0.weight"] == [
        "embedding",
        "linear",
    ]
    assert [node.text for node in picture.inside("1 Linear")] == ["linear"]


def test_turns_that_are_wired_differently_stay_apart(laid_out):
    y = tl.ones(20, requires_grad=True)
    for turn in range(16):
        a = y.sin()
        b = a.cos()
        y = b * (a if turn < 7 else b)
    assert counts(laid_out(tl.draw(y))) == [7, 9]


def test_a_loop_whose_tensors_grow(laid_out):
    y = tl.ones(1, requires_grad=True)
    for _ in range(60):
        y = tl.cat([y, y[-1:].sin()])
    assert counts(laid_out(tl.draw(y))) == [60]


def test_depth_opens_more(gallery, laid_out):
    model = nn.Sequential(*(gallery.Residual(2) for _ in range(4)))
    pictures = [laid_out(drawn(model, tl.randn(2, 2, 4, 4), depth=depth)) for depth in range(5)]
    sizes = [len(picture.nodes) for picture in pictures]
    assert sizes[0] <= sizes[1] < sizes[2] < sizes[3] < sizes[4]
    assert [counts(picture) for picture in pictures] == [[], [4], [4], [4], []]


@pytest.mark.parametrize("depth", [None, 0, 1, 2])
def test_a_nan_in_one_block_shows_at_any_depth(laid_out, depth):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(10, 10), nn.Tanh()) for _ in range(12)))
    model[7][0].weight.data[0, :2] = tl.tensor([math.inf, -math.inf])
    model[6][0].bias.data.fill_(9)
    picture = laid_out(drawn(model, tl.randn(4, 10), depth=depth))
    assert "7.0" in picture.one("first NaN").text
    assert "7.0.weight" in picture.one("first infinity").text


def test_a_repeat_shows_how_its_gradients_change(laid_out):
    y = tl.tensor(1.0, requires_grad=True)
    with tl.debug():
        for _ in range(11):
            y = y * 0.1
        y.backward()
    assert laid_out(tl.draw(y)).one("mul").text == "mul × 11 0.1 |grad| 1e-10 … 1"


def test_a_chain_far_deeper_than_the_stack(laid_out):
    y = tl.ones(3, requires_grad=True)
    for _ in range(3000):
        y = y.sin() * 2
    picture = laid_out(tl.draw(y))
    assert (len(picture.nodes), counts(picture)) == (4, [3000])


def test_what_cannot_be_folded_is_summarised_around_its_nan(laid_out):
    choose, made = random.Random(0).choice, [tl.ones(3, requires_grad=True)]
    with tl.debug():
        for turn in range(1000):
            y = choose([tl.add, tl.sub, tl.maximum])(made[-1], choose(made))
            made.append((y - 9).log() if turn == 600 else y.tanh())
    picture = laid_out(tl.draw(made[-1]))
    left_out = sum(int(n.text.split()[0].replace(",", "")) for n in picture.having("left out"))
    assert len(picture.nodes) <= 40
    assert picture.one("first NaN").text.startswith("log")
    assert f"{left_out:,} of 2,001 operations are left out" in picture.legend


class Program(nn.Module):
    """Runs operations, loops and submodules on a stack of results."""

    UNARY = {
        "tanh": tl.tanh,
        "t": tl.t,
        "scale": lambda x: x * 0.5,
        "nan": lambda x: (x * 0 - 1).log(),
    }

    def __init__(self, items, times):
        super().__init__()
        self.items, self.times = items, times
        self.layers = nn.ModuleList(self.layer(item) for item in items)

    @staticmethod
    def layer(item):
        if isinstance(item, tuple):
            return Program(*item)
        return nn.Linear(4, 4) if item == "linear" else None

    def forward(self, x):
        made = [x]
        for item, layer in list(zip(self.items, self.layers, strict=True)) * self.times:
            if isinstance(item, int):
                made.append(made[-1] + made[-item % len(made)])
            else:
                made.append((self.UNARY[item] if layer is None else layer)(made[-1]))
        return made[-1]


programs = st.recursive(
    st.sampled_from(["linear", *Program.UNARY, 1, 2, 3]),
    lambda item: st.tuples(st.lists(item, min_size=1, max_size=5), st.integers(1, 5)),
    max_leaves=10,
).filter(lambda item: isinstance(item, tuple))


@given(programs, st.none() | st.integers(0, 5), st.sampled_from(["debug", "model", "neither"]))
def test_any_program_is_shown_whole(laid_out, program, depth, knowledge):
    model, x = Program(*program), tl.ones(4, 4, requires_grad=True)
    with tl.debug() if knowledge == "debug" else tl.enable_grad():
        y = model(x)
    graph = read_graph([y], ())
    view = fit(graph, depth, ())
    box_of = {position: box for box in view.boxes for position in box.positions()}
    assert sorted(p for box in view.boxes for p in box.positions()) == [*range(len(graph.steps))]
    for position, step in enumerate(graph.steps):
        for datum in step.inputs.values():
            head = box_of[position]
            arrives = any(datum in a.data for key, a in view.arrows.items() if key[1] is head)
            assert arrives or datum in head.inside or box_of[datum.step] is head
    picture = laid_out(tl.draw(y, model=model if knowledge == "model" else None, depth=depth))
    assert len(picture.having("first NaN")) == y.isnan().any().item()
