"""The recorder, and its replay with NumPy."""

import weakref
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.core.modes import watching
from tinygrad_like.core.primitives.shape import unslice
from tinygrad_like.core.tape import Tape, evaluate, ordered


def recorded(function, x):
    """The tape, and what the argument and the result are on it."""
    tape = Tape()
    source = tape.new_input(x._read())
    with watching(tape):
        result = function(x)
    return tape, source, tape.op_of(result._read())


def test_a_replay_computes_the_same_from_other_values():
    def function(x):
        return (x * tl.arange(3.0).exp()).softmax(0)

    _, source, result = recorded(function, tl.ones(3))
    other = tl.tensor([0.5, -1.0, 2.0])
    (replayed,) = evaluate([result], {source: other.numpy()})
    np.testing.assert_allclose(replayed, function(other).numpy(), rtol=1e-6)


def test_what_no_input_reaches_is_a_constant_and_a_shortcut_is_its_twin():
    _, _, result = recorded(lambda x: (x * tl.arange(3.0).sin()).softmax(0), tl.ones(3))
    ops = ordered([result])
    assert [op.name for op in ops] == "input constant mul max sub exp sum div".split()  # noqa: SIM905
    assert ops[-1].label == "softmax"


def test_what_may_raise_is_a_check_though_nothing_uses_it():
    tape, source, _ = recorded(lambda i: (tl.ones(3)[i], i + 1)[1], tl.tensor([2]))
    assert [op.name for op in tape.checks] == ["check_index"]
    with pytest.raises(IndexError):
        evaluate(tape.checks, {source: np.array([3])})


def test_a_tape_keeps_no_array_alive():
    tape, x = Tape(), tl.ones(3)
    tape.new_input(x._read())
    with watching(tape):
        array = weakref.ref((x * 2)._read())
    assert tape.length == 1
    assert array() is None


def test_the_gradients_of_many_slices_are_added_in_place_and_replayed(monkeypatch):
    def function(x):
        x = x.requires_grad_()
        y = x.sin()
        doubled = y + y.cos()  # its rule hands one array to two sums
        loss = sum((y[i : i + 2] * i).square().sum() + doubled[i].exp() for i in range(20))
        return tl.autograd.grad(loss + y[3:].sum(), x)[0]

    x, other, forward = tl.rand(21), tl.rand(21), mock.Mock(wraps=unslice.forward)
    tape = Tape()
    source = tape.new_input(x._read())
    with watching(tape), mock.patch.object(unslice, "forward", forward):
        result = function(x)
    assert forward.call_count <= 3
    (replayed,) = evaluate([tape.op_of(result._read())], {source: other.numpy()})
    np.testing.assert_allclose(result.numpy(), function(x).numpy(), rtol=1e-5)
    np.testing.assert_allclose(replayed, function(other).numpy(), rtol=1e-5)
