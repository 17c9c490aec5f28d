"""A recurrent layer's loop as one primitive, beside the same loop written out in cells."""

import tracemalloc

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import Function, GradcheckError, gradcheck
from tinygrad_like.nn.functional import recurrence
from tinygrad_like.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence

KINDS = [nn.LSTM, nn.GRU, nn.RNN, lambda *args, **kwargs: nn.RNN(*args, 1, "relu", **kwargs)]


def derivatives(kind, lengths, order):
    tl.manual_seed(0)
    layer = kind(3, 4, bidirectional=True).double()
    x, h, c = (tl.randn(shape).double().requires_grad_() for shape in [(5, 3, 3), *[(2, 3, 4)] * 2])
    given = pack_padded_sequence(x, lengths, enforce_sorted=False) if lengths else x
    output, last = layer(given, (h, c) if kind is nn.LSTM else h * c)
    found = [output.data if lengths else output, *(last if kind is nn.LSTM else [last])]
    for left in reversed(range(order)):
        loss = sum(each.sin().sum() for each in found)
        found = tl.autograd.grad(loss, [x, h, c, *layer.parameters()], create_graph=left > 0)
    return np.concatenate([each.detach().numpy().flatten() for each in found])


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("lengths", [None, [2, 5, 1]])
@pytest.mark.parametrize("kind", KINDS)
def test_it_has_the_derivatives_of_its_steps(monkeypatch, kind, lengths, order):
    found = derivatives(kind, lengths, order)
    monkeypatch.setattr(recurrence, "_as_loop", recurrence._step_by_step)
    np.testing.assert_allclose(found, derivatives(kind, lengths, order), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_vmap_gives_each_example_its_results_and_gradients(kind):
    layer, xs = kind(3, 4).double(), tl.randn(3, 5, 2, 3).double().requires_grad_()
    weights = dict(layer.named_parameters())

    def loss(weights, x):
        return tl.func.functional_call(layer, weights, x)[0].sin().sum()

    losses = tl.vmap(loss, (None, 0))(weights, xs)
    gradients = tl.vmap(tl.func.grad(loss), (None, 0))(weights, xs)["weight_hh_l0"]
    for i, (x, of_x) in enumerate(zip(xs, tl.autograd.grad(losses.sum(), xs)[0], strict=True)):
        wanted = tl.autograd.grad(alone := loss(weights, x), [layer.weight_hh_l0, x])
        tl.testing.assert_close((losses[i], gradients[i], of_x), (alone, *wanted))


class Doubling(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return 2 * g


@pytest.mark.parametrize("is_before", [False, True])
def test_a_wrong_gradient_beside_it_is_not_blamed_on_it(is_before):
    layer = nn.LSTM(2, 3).double()

    def function(x):
        return layer(Doubling.apply(x))[0] if is_before else Doubling.apply(layer(x)[0])

    with pytest.raises(GradcheckError, match="^the backward pass of Doubling"):
        gradcheck(function, tl.randn(3, 2, 2).double().requires_grad_())


@pytest.mark.parametrize("sizes", [[2, 3], [3, 1], [4, 2], [5, 0], [6, -1], [], [[3, 2]]])
def test_batch_sizes_that_do_not_fit_the_rows_are_refused(sizes):
    with pytest.raises(RuntimeError, match="GRU: got packed data .* never rise and add up"):
        nn.GRU(2, 3)(PackedSequence(tl.ones(5, 2), tl.tensor(sizes, dtype=tl.int64)))


def test_one_long_sequence_does_not_make_the_others_as_long():
    layer, packed = nn.LSTM(2, 16), pack_sequence([tl.ones(n, 2) for n in [400, *[2] * 199]])
    tracemalloc.start()
    with tl.eager():
        layer(packed)[0].data.sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * len(packed.data) * 16 * 4


def test_the_graph_does_not_keep_the_projected_input():
    layer, x = nn.LSTM(2, 16), tl.ones(200, 8, 2)
    tracemalloc.start()
    with tl.eager():
        output, _ = layer(x)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10 * output.nbytes


@pytest.mark.parametrize("name", ["weight_ih", "weight_hh", "bias_ih", "bias_hh"])
@pytest.mark.parametrize(("kind", "suffix"), [(nn.LSTM, "_l0"), (nn.GRUCell, "")])
def test_a_weight_that_has_been_replaced_has_to_fit(kind, suffix, name):
    layer = kind(2, 3)
    weight = getattr(layer, name + suffix).detach()
    for wrong, message in [(weight.double(), "float64"), (weight[:1], f"{name} has shape")]:
        setattr(layer, name + suffix, nn.Parameter(wrong))
        with pytest.raises((RuntimeError, ValueError), match=message):
            layer(tl.ones(4, 2))


def test_an_order_of_another_length_is_refused():
    with pytest.raises(RuntimeError, match=r"GRU: sorted_indices has shape \(2,\), needs \(3,\)"):
        nn.GRU(2, 3)(PackedSequence(tl.ones(5, 2), tl.tensor([3, 2]), tl.tensor([1, 0])))


@pytest.mark.parametrize("is_before", [False, True])
def test_a_cut_beside_it_is_found_where_it_is(is_before):
    layer = nn.GRU(2, 3).double()

    def function(x):
        return layer(x + x.detach())[0] if is_before else (y := layer(x)[0]) + y.detach()

    with pytest.raises(GradcheckError, match=r"cut by detach\(\)"):
        gradcheck(function, tl.randn(3, 2, 2).double().requires_grad_())
