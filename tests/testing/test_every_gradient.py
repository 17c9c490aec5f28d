"""Drives `tl.testing` over the table, and shows that it would notice a wrong rule."""

import pytest
from hypothesis import settings

import tinygrad_like as tl
from tests.testing.table import LAYER_ROWS, NO_LAYERS, PRIMITIVE_ROWS
from tinygrad_like import nn
from tinygrad_like.autograd import GradcheckError
from tinygrad_like.core.primitive import PRIMITIVES, Joint, Variadic
from tinygrad_like.testing import check_gradients, check_module

NO_GRADIENT = {("recur", 4), *[("states", i) for i in range(4, 10)]}  # of one rule for all
RULES = [
    (name, position)
    for name, primitive in PRIMITIVES.items()
    for position, rule in enumerate(primitive.rules)
    if rule is not None and rule.__code__.co_names != ("flat",)  # zeros have no sign or scale
    if (name, position) not in NO_GRADIENT
]


def test_every_primitive_with_a_rule_has_a_row():
    assert PRIMITIVE_ROWS.keys() == {name for name, each in PRIMITIVES.items() if any(each.rules)}


def test_every_layer_has_a_row():
    classes = {
        name for name, x in vars(nn).items() if isinstance(x, type) and issubclass(x, nn.Module)
    }
    assert LAYER_ROWS.keys() == classes - NO_LAYERS


@pytest.mark.parametrize("name", PRIMITIVE_ROWS)
def test_primitive_to_second_order(name):
    examples, seed = settings().max_examples // 4, 0 if settings().derandomize else None
    assert check_gradients(*PRIMITIVE_ROWS[name], order=2, max_examples=examples, seed=seed)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYER_ROWS)
def test_layer(name, order):
    tl.manual_seed(0)
    make, *inputs = LAYER_ROWS[name]
    inputs = [tl.randn(each) if isinstance(each, tuple) else each for each in inputs]
    assert check_module(make(), *inputs, order=order)


def mutate(monkeypatch, name, position, factor):
    primitive = PRIMITIVES[name]
    rules = list(primitive.rules)
    right = rules[position]

    def wrong(*args, **params):
        result = right(*args, **params)
        if type(primitive) is Joint:
            return [g if g is None or i != position else g * factor for i, g in enumerate(result)]
        return [g * factor for g in result] if type(primitive) is Variadic else result * factor

    rules[0 if type(primitive) is Joint else position] = wrong
    monkeypatch.setattr(primitive, "rules", rules)


@pytest.mark.parametrize("factor", [-1, 1.01])
@pytest.mark.parametrize(("name", "position"), RULES)
def test_a_rule_that_is_negated_or_scaled_is_caught(name, position, factor, monkeypatch):
    mutate(monkeypatch, name, position, factor)
    with pytest.raises(GradcheckError, match=f"^the backward pass of {name}\\b"):
        check_gradients(*PRIMITIVE_ROWS[name], max_examples=200, shrink=False)
