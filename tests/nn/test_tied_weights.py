"""Loading a state dict into a model whose weights share memory."""

import math

import pytest

import tinygrad_like as tl
from tinygrad_like import nn

TIES = {
    "one parameter": lambda weight: weight,
    "one memory": nn.Parameter,
    "transposed": lambda weight: nn.Parameter(weight.T),
    "a row": lambda weight: nn.Parameter(weight[1]),
}


def tied(tie="one parameter"):
    model = nn.Module()
    model.a = nn.Parameter(tl.randn(2, 3))
    model.b = TIES[tie](model.a)
    return model


def separate(model):
    return {key: value.clone() for key, value in model.state_dict().items()}


@pytest.mark.parametrize("keys", ["ab", "a", "b"])
@pytest.mark.parametrize("tie", ["one parameter", "one memory"])
def test_assigning_keeps_a_tie(tie, keys):
    model, state = tied(tie), separate(tied(tie))
    model.load_state_dict({key: state[key] for key in keys}, strict=False, assign=True)
    assert (model.a is model.b) == (tie == "one parameter")
    assert model.a.equal(state["a"])
    model.a.data.zero_()
    assert not model.b.any()


def test_assigning_keeps_buffers_tied_and_ties_nothing_new():
    model, value = nn.Module(), tl.ones(2)
    for name, buffer in zip("abc", [tl.zeros(2)] * 2 + [tl.zeros(2)], strict=True):
        model.register_buffer(name, buffer)
    model.load_state_dict(dict.fromkeys("abc", value), assign=True)
    assert model.a is model.b is not model.c


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("tie", TIES)
def test_different_values_are_refused_and_equal_ones_load(tie, assign):
    model, source = tied(tie), tied(tie)
    source.a.data[1, 0] = math.nan
    before, state = separate(model), separate(source)
    with pytest.raises(RuntimeError, match='"a" and "b" are tied'):
        model.load_state_dict({**state, "b": state["b"] + 1}, strict=False, assign=assign)
    assert model.a.equal(before["a"])
    model.load_state_dict(state, assign=assign)
    assert model.b.allclose(source.b, equal_nan=True)


def test_separate_parts_of_one_vector_are_not_tied():
    model, flat = nn.Module(), tl.zeros(4)
    model.a, model.b = nn.Parameter(flat[:2]), nn.Parameter(flat[2:])
    model.load_state_dict({"a": tl.ones(2), "b": tl.full((2,), 2.0)})
    assert flat.tolist() == [1, 1, 2, 2]
