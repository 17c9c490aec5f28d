"""Clipping, parameters as a vector, and packed sequences."""

import math

import numpy as np
import pytest

import tinygrad_like as tl
from tests.nn.beside import assert_same, normal, outcome, twin_modules
from tinygrad_like import nn


def with_gradients(library, *gradients):
    parameters = [library.zeros(np.shape(g), requires_grad=True) for g in gradients]
    for p, g in zip(parameters, gradients, strict=True):
        p.grad = library.tensor(g).float()
    return [*parameters, library.zeros(1, requires_grad=True)]


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, "inf"])
@pytest.mark.parametrize("max_norm", [0, 0.5, math.inf])
def test_clipping_by_norm(torch, max_norm, norm_type):
    def clipped(library):
        parameters = with_gradients(library, normal(3, 2), normal())
        norm = library.nn.utils.clip_grad_norm_(iter(parameters), max_norm, norm_type)
        return dict(enumerate(x.numpy() for x in (norm, parameters[0].grad, parameters[1].grad)))

    assert_same(clipped(tl), clipped(torch), np.float32)


def test_clipping_edges():
    p, idle = with_gradients(tl, [3.0, -4.0])
    assert nn.utils.clip_grad_norm_(idle, 1).item() == 0
    assert nn.utils.clip_grad_norm_([p, p], 2.5).item() == 5
    nn.utils.clip_grad_value_([p, idle], 1.75)
    assert p.grad.tolist() == pytest.approx([1.5, -1.75])
    with pytest.raises(ValueError, match="-1"):
        nn.utils.clip_grad_value_(p, -1)
    p.grad[0] = math.inf
    with pytest.raises(RuntimeError, match="NaN or infinite"):
        nn.utils.clip_grad_norm_(p, 1, error_if_nonfinite=True)
    assert p.grad.tolist() == [math.inf, -1.75]


def test_parameters_as_a_vector():
    layer, vector = nn.Linear(2, 2), tl.arange(6.0)
    nn.utils.vector_to_parameters(vector, layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    (nn.utils.parameters_to_vector(layer.parameters()) @ vector).backward()
    assert layer.bias.grad.tolist() == [4, 5]
    with pytest.raises(RuntimeError, match=r"needs \(6,\)"):
        nn.utils.vector_to_parameters(vector[1:], layer.parameters())


@pytest.mark.parametrize("options", [(), (True, -1.0, "left")])
def test_pad_sequence(torch, options):
    args = ([normal(2, 3), normal(4, 3), normal(0, 3)], *options)
    ours, theirs = (
        outcome(each, each.nn.utils.rnn.pad_sequence, args, {}, float) for each in (tl, torch)
    )
    assert_same(ours, theirs, np.float64)


@pytest.mark.parametrize(("lengths", "ordered"), [([5, 3, 3, 1], True), ([2, 4, 1, 3], False)])
def test_packed_sequences_through_a_recurrent_layer(torch, lengths, ordered):
    def run(library, layer):
        def call(x, state):
            rnn = library.nn.utils.rnn
            output, last = layer(rnn.pack_padded_sequence(x, lengths, True, ordered), state)
            return *output[:2], rnn.pad_packed_sequence(output, True, 7.0, total_length=6), last

        args = normal(4, 5, 3), (normal(4, 4, 2), normal(4, 4, 2, seed=1))
        return outcome(library, call, args, {}, float, layer.named_parameters())

    layers = twin_modules(torch, lambda each: each.nn.LSTM(3, 2, 2, bidirectional=True), np.float64)
    assert_same(*map(run, (tl, torch), layers), np.float64)


def test_packing():
    packed = nn.utils.rnn.pack_sequence([tl.tensor([1]), tl.tensor([2, 3])], enforce_sorted=False)
    assert [part.tolist() for part in packed] == [[2, 1, 3], [2, 1], [1, 0], [1, 0]]
    for lengths in ([1, 2], [4, 1], [1, 0], [1]):
        with pytest.raises(RuntimeError, match="pack_padded_sequence"):
            nn.utils.rnn.pack_padded_sequence(tl.ones(3, 2), lengths)


@pytest.mark.parametrize("dtype", ["int64", "float32", "bool", "uint8"])
@pytest.mark.parametrize("options", [(), (True,), (False, 3, "left"), (True, 1.5, "left")])
def test_pad_sequence_of_data(torch, options, dtype):
    rows = [np.arange(1, 2 * n + 1).reshape(n, 2).astype(dtype) for n in (2, 0, 3)]
    ours, theirs = (
        each.nn.utils.rnn.pad_sequence([each.tensor(row) for row in rows], *options).numpy()
        for each in (tl, torch)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)
