"""A loop that records graphs and never uses them runs natively, and yet any of them can be used."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.stretching.test_route import WARM, compared
from tinygrad_like import nn
from tinygrad_like.compiler.history.past import Folded
from tinygrad_like.compiler.stretching import probes, retraced

pytestmark = pytest.mark.not_at_once
SIZES = [*WARM, *range(5, 19)]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.head = nn.Linear(4, 8), nn.Linear(8, 3)
        self.double()

    def forward(self, x, scale=1.0):
        hidden = F.dropout(self.mix(x).tanh(), 0.3)
        y = F.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True)
        return hidden, self.head(y * scale)[:, 1:]


def gradients(reader, loss, **options):
    return tl.autograd.grad(loss, [*reader.parameters()], materialize_grads=True, **options)


def after_a_step(reader, x, hidden, scores):
    with tl.no_grad():
        reader.head.weight.mul_(2)
        x.zero_()
    return gradients(reader, scores.sin().sum())


def with_a_hook(reader, x, hidden, scores):
    hidden.register_hook(lambda gradient: 3 * gradient)
    hidden.retain_grad()
    scores.sin().sum().backward()
    return hidden.grad, reader.mix.weight.grad


def twice(reader, x, hidden, scores):
    first = gradients(reader, scores.sin().sum(), create_graph=True)
    return gradients(reader, sum(each.square().sum() for each in first))


def under_another_default(reader, x, hidden, scores):
    tl.set_default_dtype(tl.float64)
    try:
        with tl.no_grad():
            found = gradients(reader, scores, grad_outputs=scores.detach())
            assert tl.get_default_dtype() is tl.float64 and not tl.is_grad_enabled()
        return found
    finally:
        tl.set_default_dtype(tl.float32)


def when_freed(reader, x, hidden, scores):
    scores.sum().backward()
    return gradients(reader, scores.sum())


USES = {
    "backward": lambda reader, x, hidden, scores: gradients(reader, scores.sum() * hidden.sum()),
    "of one result": lambda reader, x, hidden, scores: gradients(reader, hidden.sum()),
    "by another result": lambda reader, x, hidden, scores: tl.autograd.grad(scores.sum(), hidden),
    **{use.__name__: use for use in (after_a_step, with_a_hook, twice, under_another_default)},
    "when freed": when_freed,
}


@pytest.fixture
def traces():
    trace = retraced.Retraced._trace
    with mock.patch.object(retraced.Retraced, "_trace", autospec=True, side_effect=trace) as spy:
        yield spy


def turns_with(use):
    """A size of 0 stands for using the graph of the turn before the last."""

    def make_turn():
        reader, held = Reader(), []

        def turn(size):
            if not size:
                return use(reader, *held[-2])
            x = tl.randn(2, size, 4, dtype=tl.float64)
            held.append((x, *reader(x, 1 + size / 7)))
            return held[-1][1:]

        return turn

    return make_turn


def test_a_graph_that_nobody_uses_is_not_traced(traces):
    assert set(range(6, 17)) <= compared(turns_with(None), SIZES, native=True)
    assert not traces.called


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", USES)
def test_a_graph_is_there_for_whoever_asks(name, native, traces):
    compared(turns_with(USES[name]), [*SIZES, 13, 9, 0, 7], native)
    assert traces.call_count == 1


def test_a_pass_may_go_through_many_turns_that_each_take_the_last_ones_keys(traces):
    def make_turn():
        mix, keys = nn.Linear(4, 4).double(), []

        def turn(position):
            if position < 0:
                return tl.autograd.grad(keys[-1].sin().sum(), [*mix.parameters()])
            x = F.gelu(F.layer_norm(mix(tl.randn(2, 1, 4, dtype=tl.float64)), [4]))
            if position:
                x = x + F.scaled_dot_product_attention(x, keys[-1], keys[-1])
            keys[:] = [tl.cat([keys[-1], x], 1) if position else x]
            return keys

        return turn

    compared(make_turn, [*range(20), *range(30), -1], native=True)
    assert traces.call_count > 15


def test_a_diagram_shows_the_sizes_of_its_own_turn(traces):
    def drawn():
        tl.manual_seed(0)
        reader = Reader()
        for size in [*SIZES, 13]:
            scores = reader(tl.randn(2, size, 4, dtype=tl.float64))[1]
            scores.tolist()
        nodes, found = [scores._history()], []
        for node in nodes:
            found.append((node.op and node.op.name, node.shape))
            nodes += [x for x in node.parents if x is not None and x not in nodes]
        return found

    with tl.eager():
        expected = drawn()
    with deferring(native=False):
        assert drawn() == expected
    assert traces.call_count == 1


def test_a_loop_that_does_use_its_graphs_leaves_the_route(traces):
    use = USES["of one result"]
    with mock.patch.object(retraced, "FEWEST_TURNS", 0):
        compared(turns_with(use), [*SIZES, *[x for size in SIZES for x in (size, size, 0)]])
    assert 0 < traces.call_count <= retraced.MOST_LOOKS + 2


@pytest.mark.parametrize("between", [1, 6])
def test_a_loop_that_trains_takes_no_such_route(between, traces):
    def make_turn():
        reader, losses = Reader(), []

        def turn(size):
            losses.append(reader(tl.randn(2, size, 4, dtype=tl.float64))[1].sum())
            losses[-1].tolist()
            if len(losses) < between:
                return losses[-1:]
            total, losses[:] = sum(losses), []
            return gradients(reader, total)

        return turn

    compared(make_turn, SIZES * 2)
    assert traces.call_count < between


def test_a_turn_that_writes_to_its_inputs_keeps_its_graph():
    def make_turn():
        norm, held = nn.BatchNorm1d(4).double(), []

        def turn(size):
            if not size:
                return tl.autograd.grad(held[-2].sin().sum(), norm.weight)
            held.append(norm(tl.randn(size, 4, dtype=tl.float64)).exp())
            return held[-1], norm.running_mean

        return turn

    with mock.patch.object(
        probes, "_can_be_retraced", side_effect=probes._can_be_retraced
    ) as asked:
        assert not compared(make_turn, [*SIZES, 0])
    assert asked.called


@pytest.mark.parametrize("choose", [lambda x: x.max(-1), lambda x: x.topk(3)])
def test_the_graph_is_that_of_the_choices_that_were_returned(choose, traces):
    """Classes come in pairs, between which only rounding decides."""
    with deferring():
        mix, head = nn.Linear(32, 32), nn.Linear(32, 40, bias=False)
        head.weight.data[1::2] = head.weight.data[::2] * (1 + 1e-7)
        shift = tl.zeros(40, requires_grad=True)
        for size in SIZES:
            x = F.gelu(F.layer_norm(mix(tl.randn(8, size, 32)), [32]))
            best, chosen = choose(head(x) + shift)
            counts = np.bincount(chosen.flatten().tolist(), minlength=40)
        assert tl.autograd.grad(best.sum(), shift)[0].tolist() == counts.tolist()
    assert traces.called


def test_large_inputs_that_no_graph_needs_are_not_kept():
    with deferring(native=False):
        frozen, head = nn.Linear(256, 4).requires_grad_(False), nn.Linear(4, 2)
        batches, kept = [], []
        for size in SIZES:
            x = tl.randn(16, size, 256)
            batches.append(weakref.ref(x._read()))
            kept.append(head(F.gelu(F.layer_norm(frozen(x), [4])).mean(1)))
            kept[-1].tolist()
        assert not any(each() is not None for each in batches[:-2])


def test_a_view_among_the_inputs_does_not_keep_its_base(traces):
    with deferring(native=False):
        reader, wholes, kept = Reader(), [], []
        for size in SIZES:
            whole = tl.randn(2, 999, 4, dtype=tl.float64)
            wholes.append(weakref.ref(whole._read()))
            kept[:] = reader(whole[:, :size])
            kept[-1].tolist()
        del whole
        assert wholes[-1]() is None
        kept[-1].sum().backward()
    assert traces.called


def test_a_graph_may_be_unfolded_while_a_pass_looks_for_its_way(traces):
    """As another thread may do."""

    def sources(node, ask=Folded.sources):
        found = ask(node)
        node.unfold()
        return found

    with mock.patch.object(Folded, "sources", sources):
        compared(turns_with(USES["backward"]), [*SIZES, 13, 9, 0])
    assert traces.called


def test_other_threads_keep_their_default_dtype_meanwhile(traces):
    seen, trace = [], traces.side_effect

    def asking(past):
        with ThreadPoolExecutor() as pool:
            seen.append((tl.get_default_dtype(), pool.submit(tl.get_default_dtype).result()))
        return trace(past)

    traces.side_effect = asking
    compared(turns_with(under_another_default), [*SIZES, 13, 9, 0])
    assert seen == [(tl.float32, tl.float64)]


def test_the_inputs_are_let_go_with_the_results():
    with deferring(native=False):
        reader = Reader()
        for size in SIZES:
            scores = reader(tl.randn(2, size, 4, dtype=tl.float64))[1]
            scores.tolist()
        assert type(scores._node.hub.op) is retraced.Retraced
        del scores
        address = np.asarray(reader.head.weight._read()).ctypes.data
        with tl.eager(), tl.no_grad():
            reader.head.weight.mul_(2)
        assert reader.head.weight._read().ctypes.data == address
