"""Every arrow and mark agrees with the graph."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn
from tinygrad_like.viz.pictures.text import by_series, shape_range


def leaf(*shape):
    return tl.randn(*shape, requires_grad=True)


def debugged(compute):
    with tl.debug():
        result = compute()
        result.sum().backward()
    return result


class Ranks(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.argsort(0)


# Each is one call. By name: the kinds of its arguments, that of its result, and the function.
# A "float" has any number of rows, a "mask" and an "index" pick rows, and a "weight" is square.
CALLS = {
    "tanh": (["float"], "float", tl.tanh),
    "leaky_relu": (["float"], "float", F.leaky_relu),
    "elu": (["float"], "float", F.elu),
    "normalize": (["float"], "float", F.normalize),
    "softmax": (["float"], "float", lambda x: x.softmax(1)),
    "mul": (["float", "float"], "float", tl.mul),
    "maximum": (["float", "float"], "float", tl.maximum),
    "mse_loss": (["float", "float"], "float", lambda a, b: F.mse_loss(a, b, reduction="none")),
    "linear": (["float", "weight"], "float", F.linear),
    "gt": (["float", "float"], "mask", tl.gt),
    "where": (["mask", "float", "float"], "float", tl.where),
    "argsort": (["float"], "index", lambda x: x.argsort(0)),
    "Ranks": (["float"], "index", Ranks.apply),
    "gather": (["float", "index"], "float", lambda x, index: x.gather(0, index)),
    "nonzero": (["mask"], "end", tl.nonzero),
    "masked_select": (["float", "mask"], "end", tl.masked_select),
    "index": (["float", "mask"], "end", lambda x, mask: x[mask]),
}
uses = st.tuples(st.integers(0, 3), st.sampled_from([False, False, False, True]))
calls = st.tuples(st.sampled_from(list(CALLS)), st.lists(uses, min_size=3, max_size=3))


def run(program):
    """The tensors by name, and for each pair of a tail and a head whether each use is detached."""
    tensors = {"x": tl.randn(5, 4), "p": leaf(5, 4), "v": leaf(4, 4), "w": leaf(4, 4)}
    kinds = {"float": ["x", "p"], "weight": ["v", "w"], "mask": [], "index": [], "end": []}
    arrows = {}
    for number, (call, choices) in enumerate(program):
        wanted, kind, function = CALLS[call]
        if all(kinds[each] for each in wanted):
            args = []
            for each, (back, detach) in zip(wanted, choices, strict=False):
                tail = kinds[each][-1 - back % len(kinds[each])]
                args.append(tensors[tail].detach() if detach else tensors[tail])
                cut = detach and tensors[tail].requires_grad
                arrows.setdefault((tail, f"t{number}"), set()).add(cut)
            tensors[f"t{number}"] = function(*args)
            kinds[kind].append(f"t{number}")
    return tensors, arrows


@settings(max_examples=6 * settings().max_examples)
@given(st.lists(calls, min_size=3, max_size=10))
def test_every_arrow_and_mark_agrees_with_the_program(laid_out, program):
    tl.manual_seed(0)
    with tl.debug():
        tensors, arrows = run(program)
        made = {name: x for name, x in tensors.items() if name[0] == "t"}
        tracked = [x for x in made.values() if x.requires_grad]
        if tracked:
            tracked[-1].sum().backward()
    if not made:
        return
    picture = laid_out(tl.draw(made, names=tensors, depth=9))
    # A result hangs on the box that made it, and says which that is.
    ends = [edge for edge in picture.edges if edge.head.shape == "octagon"]
    name = {id(node): node.text.split()[0] for node in picture.nodes}
    name |= {id(edge.tail): name[id(edge.head)] for edge in ends}
    drawn = {(name[id(e.tail)], name[id(e.head)]): e for e in picture.edges if e not in ends}
    assert drawn.keys() == arrows.keys()
    for edge in ends:
        assert edge.tail.text.split()[0] == program[int(name[id(edge.head)][1:])][0]
    for (tail, head), cuts in arrows.items():
        mark = "" if cuts == {False} else " detached" if cuts == {True} else " partly detached"
        assert drawn[tail, head].text == f"{tuple(tensors[tail].shape)}{mark}"
        assert (vars(drawn[tail, head]).get("style") == "dotted") == (cuts == {True})
    read = {tail for tail, _ in arrows} & {"p", "v", "w"}
    starved = {each for each in read if tracked and tensors[each].grad is None}
    assert {name[id(node)] for node in picture.having("no gradient")} == starved


def test_a_detach_from_a_graph_that_is_not_shown(laid_out):
    maker, judge = nn.Linear(8, 20), nn.Linear(20, 1)
    y = debugged(lambda: judge(maker(tl.randn(4, 8)).detach()))
    for depth in 0, None:
        picture = laid_out(tl.draw(y, depth=depth))
        (edge,) = [edge for edge in picture.edges if "detached" in edge.text]
        assert (edge.tail.text, edge.style) == ("detach of linear", "dotted")


def test_a_detached_tensor_that_becomes_a_leaf_passes_a_gradient(laid_out):
    y = debugged(lambda: leaf(20).exp().detach().requires_grad_().sin())
    assert laid_out(tl.draw(y)).arrows()[0] == ("detach", "sin", "(20,)")


@pytest.mark.parametrize("context", [tl.debug, tl.enable_grad])
@pytest.mark.parametrize(
    "function",
    [
        *(F.leaky_relu, F.elu, F.selu, F.softplus, F.hardtanh, F.normalize, tl.norm, tl.var),
        lambda x: F.max_pool2d(x, 3, padding=1),
        lambda x: F.batch_norm(x, tl.zeros(2), tl.ones(2), training=True),
        lambda x: F.smooth_l1_loss(x, tl.zeros_like(x)),
        lambda x: (x > 0) * x,
    ],
)
def test_what_the_library_does_inside_is_no_detach(context, function):
    with context():
        y = function(leaf(2, 2, 4, 4) * 2)
    assert not re.search(r'label="[^"]*detached', tl.draw(y).source)


@pytest.mark.parametrize(
    ("pick", "path"),
    [
        (lambda x: x[tl.where(x > 0)[0]], ["gt", "where", "index"]),
        (lambda x: x[x > 0], ["gt", "index"]),
        (lambda x: x[x.argmax()], ["argmax", "index"]),
        (lambda x: x[(x > 0).long().unique()], ["unique", "index"]),
        (lambda x: x[(x > 0).long().bincount() // 2], ["bincount", "floor_divide", "index"]),
        (lambda x: x[x.softmax(0).multinomial(3)], ["softmax", "multinomial", "index"]),
        (lambda x: x.repeat_interleave((x > 0).long()), ["cast", "repeat_interleave"]),
        (lambda x: x[(leaf(40) * 2).argsort()], ["mul", "argsort", "index"]),
    ],
)
def test_computed_indices_are_no_inputs(laid_out, pick, path):
    picture = laid_out(tl.draw(debugged(lambda: pick(leaf(40)))))
    assert picture.titles("ellipse") == []
    assert set(zip(path, path[1:], strict=False)) <= {arrow[:2] for arrow in picture.arrows()}


def test_self_and_cross_attention_stay_apart(laid_out):
    model = nn.Transformer(16, 2, 2, 2, 32, batch_first=True)
    y = debugged(lambda: model(tl.randn(2, 10, 16), tl.randn(2, 7, 16)))
    for depth in None, 3, 4:
        picture = laid_out(tl.draw(y, depth=depth))
        texts = [each.text for each in picture.nodes + picture.clusters]
        assert not any("self_attn," in text for text in texts)


@pytest.mark.parametrize("second", ["other", "middle"])
def test_turns_that_are_fed_differently_stay_apart(laid_out, second):
    y, other = leaf(20).exp(), leaf(20).exp()
    middle = y
    for turn in range(16):
        fed = y if turn < 8 else {"other": other, "middle": middle}[second]
        middle = (y * fed).sin()
        y = middle.cos()
    assert sorted(c.text for c in laid_out(tl.draw(y)).clusters) == ["× 8", "× 8"]


def test_parameters_that_got_a_gradient_elsewhere_are_not_red(laid_out):
    model, kept = nn.Sequential(nn.Linear(20, 20), nn.Linear(20, 20)), []
    model[0].register_forward_hook(lambda _, __, out: kept.append(out))
    x = leaf(4, 20)
    y = debugged(lambda: model(x))
    model.zero_grad()
    assert not laid_out(tl.draw(kept[0])).having("no gradient")
    with tl.debug():
        y.sum().backward()
        tl.autograd.grad(y.sum(), x)  # a later pass, which leaves the parameters out
    assert not laid_out(tl.draw(y)).having("no gradient")


@given(st.lists(st.lists(st.integers(1, 9), min_size=2, max_size=2).map(tuple), min_size=3))
def test_a_range_of_shapes_is_their_range(shapes):
    shapes = list(dict.fromkeys(shapes))
    words = shape_range(shapes)
    numbers = [int(n) for n in re.findall(r"\d+", words)]
    if ") " in words or "), " in words:
        columns = numbers[::2], numbers[1::2]
    else:
        columns = [[int(n) for n in re.findall(r"\d+", side)] for side in words.split(",")]
    for shown, true in zip(columns, zip(*shapes, strict=True), strict=True):
        assert (min(shown), max(shown)) == (min(true), max(true))


def test_folded_shapes_and_numbers_span_all_turns(laid_out):
    x, sizes = leaf(20, 4), (9, 11, 7, 5, 6, 8, 13, 6)
    picture = laid_out(tl.draw(sum((x[:n] * n).tanh().sum() for n in sizes)))
    assert ("mul", "tanh", "(5, 4) … (13, 4)") in picture.arrows()
    assert picture.one("mul").text == "mul 5 … 13"
    assert shape_range([(), (3,), (2, 2), (5,)]) == "(), (3,), (5,), (2, 2)"


def test_a_series_of_names_has_none_that_is_not_there():
    assert by_series(["a.2", "a.0", "a.1"]) == ["a.0…2"]
    assert by_series(["0.w", "2.w", "4.w", "6.w"]) == ["0,2…6.w"]
    assert by_series(["a.0", "a.1", "a.5"]) == ["a.0", "a.1", "a.5"]


def test_nested_results(laid_out):
    result = nn.LSTM(3, 4)(tl.randn(5, 2, 3))
    assert len(laid_out(tl.draw(result)).titles("octagon")) == 3
    picture = laid_out(tl.draw({"y": result[0], "state": result[1], "weights": None}))
    assert picture.titles("octagon") == ["state[0]", "state[1]", "y"]
    with pytest.raises(TypeError, match="of type str"):
        tl.draw([result, "y"])
