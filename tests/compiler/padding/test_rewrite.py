"""A padded graph gives what the real one gives, whatever is in the added places."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Interpreted
from tinygrad_like.compiler.graph import Graph
from tinygrad_like.compiler.padding.axes import Unpaddable, structure
from tinygrad_like.compiler.padding.layouts import Layout, rounded
from tinygrad_like.compiler.padding.program import Padded
from tinygrad_like.compiler.runtime.blocks import Blocks
from tinygrad_like.compiler.runtime.program import Program
from tinygrad_like.compiler.runtime.saved import fingerprint
from tinygrad_like.core.modes import watched_by
from tinygrad_like.core.tape import Tape, evaluate

pytestmark = pytest.mark.not_at_once


class Traced:
    """`function(x, labels)` and its gradient, for x of shape (3, length, 4)."""

    def __init__(self, function, length):
        rng = np.random.default_rng(length)
        x = tl.tensor(rng.normal(size=(3, length, 4)), requires_grad=True)
        labels, tape = tl.tensor(rng.integers(0, 4, (3, length))), Tape()
        self.arrays = [x._read(), labels._read()]
        inputs = [tape.new_input(array) for array in self.arrays]
        with watched_by((tape,)):
            outputs = [y := function(x, labels)]
            if y.requires_grad:
                outputs += tl.autograd.grad(y.sin().sum(), x)
            ops = [tape.op_of(each._read()) for each in outputs]
        self.graph = Graph(inputs, ops, [ops[0]], {}, [])

    def padded(self, others):
        return Padded(self.graph, [each.graph for each in others])

    def assert_is_computed_by(self, padded):
        expected = evaluate(
            self.graph.roots, dict(zip(self.graph.inputs, self.arrays, strict=True))
        )
        with mock.patch.object(Layout, "pad", poisoned):
            results, block = padded.run(self.arrays)
        results.append(padded.kept[self.graph.kept[0]].view(block))
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, rtol=1e-9, atol=1e-9, strict=True)


def poisoned(layout, array, pad=Layout.pad):
    return pad(layout, array, np.nan if array.dtype.kind == "f" else 1 << 40)


def attention(x, labels):
    heads = x.view(3, -1, 2, 2).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads.cos(), heads.sin(), is_causal=True)


def put_first(x, labels):
    return tl.cat([x[:, :1].detach() * 0 + 2, x, x[:, -2:]], 1).softmax(1)


def written(x, key, values):
    x = x.clone()
    x[key] = values
    return x


TABLE = tl.linspace(-1, 1, 400, dtype=tl.float64).view(100, 4)
PADDABLE = {
    "mean": lambda x, _: x.mean(1),
    "variance": lambda x, _: x.var((0, 1)),
    "extremes": lambda x, _: (x - 9).amax(1) + (x + 9).amin((0, 1)),
    "integer extremes": lambda _, labels: (labels - 9).amax(1) * (labels + 9).amin(1),
    "all and any": lambda x, _: (x < 9).all(1) & ~(x > 9).any(1),
    "argmax": lambda x, _: (x - 9).argmax(1) + (x * 0 + np.inf).argmin(1),
    "max with places": lambda x, _: x.max(1).values,
    "attention": attention,
    "product along it": lambda x, _: x.flatten(0, 1).T @ x.flatten(0, 1).exp(),
    "both orders": lambda x, _: x.flatten(0, 1).sum(0) + x.transpose(0, 1).flatten(0, 1).mean(0),
    "tokens": lambda x, labels: F.cross_entropy(x.view(-1, 4), labels.view(-1), ignore_index=2),
    "next token": lambda x, y: F.cross_entropy(x[:, :-1].transpose(1, 2), y[:, 1:]),
    "ends": lambda x, _: x[:, 0] * x[:, -1],
    "steps": lambda x, _: x[:, 1::2].sum(1) * x[:, None, -3:].sum(2)[:, 0],
    "flip": lambda x, _: x.flip(1) * x,
    "join": put_first,
    "positions": lambda x, _: x * TABLE[: x.shape[1]] + tl.arange(x.shape[1])[:, None],
    "one position": lambda x, _: x * TABLE[x.shape[1]],
    "lookup": lambda x, labels: F.embedding(labels, x[0, :4]),
    "rows by number": lambda x, labels: x[tl.arange(3), labels[:, 0] + x.shape[1] - 4],
    "the length as a number": lambda x, y: x / x.shape[1] ** 0.5 * (y < x.shape[1] - 9)[..., None],
    "dropout": lambda x, _: F.dropout(x, 0.5).transpose(0, 1),
    "layer norm": lambda x, _: F.layer_norm(x, x.shape[1:]),
    "zero padding": lambda x, _: F.pad(x, (0, 0, 1, 2)).cos().sum(1),
    "running sum": lambda x, _: x.cumsum(1) + x.detach().flatten(0, 1).cumsum(0).view(x.shape),
    "sort": lambda x, y: x.sort(1).values * y.argsort(1, descending=True)[..., None],
    "the largest of pairs": lambda x, _: (x @ x.mT).max(1).values,
    "the mean of pairs": lambda x, _: (x @ x.mT).tanh().mean(),
    "a sum of products": lambda x, _: tl.einsum("bid,bjd->bij", x, x).softmax(-1) @ x,
    "twice as long": lambda x, _: F.interpolate(x.mT, scale_factor=2).exp(),
    "one window for all": lambda x, _: F.avg_pool2d(x[:, None], (x.shape[1], 1)),
    "the largest of each class": lambda x, y: x[:, :4, 0].scatter_reduce(1, y, -x[..., 1], "amax"),
    "the least at each place": lambda x, y: x[..., 0].scatter_reduce(1, y, x[..., 1] + 9, "amin"),
    "the largest": lambda x, _: x.topk(3, 1).values,
    "convolution": lambda x, _: F.conv1d(x.mT, x[:2, :3].mT, padding=2, dilation=2),
    "convolution with a stride": lambda x, _: F.conv1d(x.mT, x[:2, :3].mT, stride=16),
    "convolution of a batch": lambda x, _: F.conv2d(
        x.transpose(0, 1)[:, None], x[:2, None, :2, :2]
    ),
    "transposed convolution": lambda x, _: F.conv_transpose1d(x.mT, x[:2, :4].transpose(0, 1)),
    "pooling": lambda x, _: F.max_pool1d(x.mT, 3, 1, 1) + F.avg_pool1d(x.mT, 3, 1, 1),
    "pooling over all": lambda x, _: F.max_pool1d(x.mT, x.shape[1]),
    "a write that moves": lambda x, _: written(TABLE, x.shape[1], x.sum((0, 1))),
    "a write that stays": lambda x, _: written(x, (1, ..., slice(2)), x[0, :, 2:].exp()),
    "a write that grows": lambda x, _: written(TABLE, (slice(x.shape[1]), slice(2)), x[0, :, 2:]),
    "a write at the end": lambda x, _: written(x, (slice(None), -1), x[:, 0].exp()),
    "a write along two sizes": lambda x, _: written(x @ x.mT, np.s_[1:, -1, 1:], x[:2, 1:, 0]),
    "a write to a block": lambda x, _: written(x @ x.mT, np.s_[0, 2:, :-1], x[1, 2:] @ x[2, 1:].T),
    "a write to runs": lambda x, _: written(x.flatten(0, 1), np.s_[-x.shape[1] :], x[0].exp()),
    "one more place": lambda x, y: tl.cat([y, y.new_full((3, 1), 7)], 1),
    "a write by numbers": lambda x, y: written(x, (..., y[0, :2]), x[..., :2].exp()),
    "writes to the same places": lambda x, y: written(x, (0, y[0]), x[1]),
    "a table of writes": lambda x, y: written(TABLE, y.T * 3, x.transpose(0, 1)),
    "runs of writes": lambda x, y: written(TABLE, (y.view(-1), 1), x[..., 0].flatten()),
    "writes of one row": lambda x, y: written(TABLE, y + x.shape[1], x[0, 0]),
    "writes of a column": lambda x, y: written(TABLE, y[1], x[0, :, :1]),
    "writes of a number": lambda x, y: written(x, (slice(None), y[0] + 2), 0.5),
    "writes along rows": lambda x, y: x.scatter(2, y[..., None], x[..., :1].exp()).detach(),
}


@pytest.mark.parametrize("name", PADDABLE)
def test_lengths_that_round_alike_share_a_program(name):
    kin = [Traced(PADDABLE[name], length) for length in (7, 21, 44)]
    members = [Traced(PADDABLE[name], length) for length in (37, 41)]
    first, second = (each.padded(kin) for each in members)
    if name != "dropout":  # whose key is a constant here
        assert fingerprint(first.graph, None) == fingerprint(second.graph, None)
    program = Program(first.graph, Blocks())
    for member, padded in zip(members, (first, second), strict=True):
        member.assert_is_computed_by(padded.adopt(program))
    for each in [*kin, Traced(PADDABLE[name], 32)]:
        padded = each.padded(kin)
        each.assert_is_computed_by(padded.adopt(Interpreted(padded.graph, None)))


@pytest.mark.parametrize("options", [{"stride": 3}, {"stride": 3, "dilation": 2, "padding": 2}])
def test_a_nan_that_no_window_reaches_stays_out_of_the_gradient_of_the_filter(options):
    def function(x, _):
        last = (tl.arange(x.shape[1]) == x.shape[1] - 1)[:, None]
        image = x.detach().masked_fill(last, np.nan).mT
        return F.conv1d(image, x[:2, :3].mT, **options)

    kin = [Traced(function, length) for length in (8, 26, 44)]
    padded = kin[1].padded(kin)
    kin[1].assert_is_computed_by(padded.adopt(Program(padded.graph, Blocks())))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, _: tl.linalg.inv(x[0] @ x[0].T + tl.eye(len(x[0]))), "works on a size that"),
        (lambda x, _: F.conv1d(x.mT, x.mT), "a window whose size changes"),
        (lambda x, _: x.flatten().argmax(), "counts along several sizes"),
        (lambda x, _: x.flatten() + x.transpose(0, 1).flatten(), "different orders"),
        (lambda x, _: x.view(-1, 3, 4), "cuts through|different orders"),
    ],
)
def test_what_cannot_be_padded_says_why(function, cause):
    kin = [Traced(function, length) for length in (7, 21, 44)]
    with pytest.raises(Unpaddable, match=cause):
        kin[1].padded(kin)


def test_sizes_are_rounded_up_to_a_few_and_not_by_much():
    assert all(size <= rounded(size) < 1.5 * size for size in range(1, 5000))
    assert len({rounded(size) for size in range(17, 129)}) == 8


def along(function):
    return lambda x, axis: function(x, axis % x.ndim)


STEPS = {
    "sum": along(lambda x, axis: x.sum(axis, keepdim=True) + x),
    "reduce": along(lambda x, axis: x.mean(axis)[None]),
    "max": along(lambda x, axis: x - x.amax(axis, keepdim=True)),
    "softmax": along(lambda x, axis: x.softmax(axis)),
    "move": along(lambda x, axis: x.movedim(axis, 0)),
    "merge": along(lambda x, axis: x.flatten(axis)),
    "merge first": along(lambda x, axis: x.flatten(0, axis)),
    "there and back": lambda x, _: x.flatten().sin().view(x.shape),
    "drop first": along(lambda x, axis: tl.cat([x, x.cos()], axis).movedim(axis, 0)[1:]),
    "append": along(lambda x, axis: tl.cat([x, x.sum(axis, True)], axis)),
    "last": along(lambda x, axis: x.select(axis, -1)[..., None]),
    "every other": lambda x, _: x[..., ::2],
    "flip": along(lambda x, axis: x.flip(axis)),
    "roll": along(lambda x, axis: x.roll(1, axis)),
    "stack": along(lambda x, axis: tl.stack([x, x * x], axis)),
    "pick": along(lambda x, axis: x.index_select(axis, tl.tensor([x.shape[axis] - 1, 0, 0]))),
    "gram": lambda x, _: (x[None].mT @ x[None]).tanh() if x.shape[-1] < 50 else x,
    "count": lambda x, _: x * tl.arange(x.shape[-1]) / x.numel(),
    "repeat": lambda x, _: x.expand(2, *x.shape),
    "running sum": along(lambda x, axis: x.cumsum(axis)),
    "sort": along(lambda x, axis: x.round().sort(axis, descending=axis % 2 == 0).indices * x),
    "write": along(lambda x, axis: written(x.movedim(axis, 0), -1, x.sum(axis))),
    "write at": along(lambda x, axis: x.index_copy(axis, tl.tensor([0]), x.sum(axis, True))),
    "pool": lambda x, n: F.max_pool1d(
        x.reshape(1, -1, x.shape[-1]), 3, 1 + n % 3, 1, ceil_mode=n > 2
    ),
    "convolve": lambda x, n: F.conv1d(
        x.reshape(-1, 1, x.shape[-1]), x.flatten()[:1] * TABLE[:2, None, :3], None, 1 + n % 3, 1
    ),
}


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 5)), min_size=1, max_size=5),
    st.lists(st.integers(1, 20), min_size=3, max_size=3),
)
def test_any_chain_of_steps_is_refused_or_right(steps, lengths):
    def function(x, _):
        for name, axis in steps:
            x = STEPS[name](x, axis)
        return x

    first, *others = [Traced(function, length) for length in lengths]
    try:
        padded = first.padded([x for x in others if structure(x.graph) == structure(first.graph)])
    except Unpaddable:
        return
    first.assert_is_computed_by(padded.adopt(Interpreted(padded.graph, None)))
