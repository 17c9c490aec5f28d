"""One time step of each kind of recurrent layer.

`step(x, state, weight, bias)` gives the next state, a tuple. x is the input already multiplied by
its weight, (N, gates·H), so that a layer can do that for all time steps in one product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core.calls import composite
from ...core.primitives.layers import linear
from ...core.primitives.shape import slice_
from ...core.tensor import Tensor, apply
from ._checks import check_floats, check_shape
from .linear import linear as checked_linear

WEIGHT_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
State = tuple[Tensor, ...]
Step = Callable[[Tensor, State, Tensor, Tensor | None], State]


def _columns(x: Tensor, start: int, stop: int | None) -> Tensor:
    """Nobody writes to a gate, so it need not be a view."""
    return apply(slice_, x, key=(slice(None), slice(start, stop), ...))


def tanh_step(x: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
    return ((x + apply(linear, state[0], weight, bias)).tanh(),)


def relu_step(x: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
    return ((x + apply(linear, state[0], weight, bias)).relu(),)


def gru_step(x: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
    (h,), size = state, state[0]._shape[1]
    y = apply(linear, h, weight, bias)
    gates = (_columns(x, 0, 2 * size) + _columns(y, 0, 2 * size)).sigmoid()
    reset, update = _columns(gates, 0, size), _columns(gates, size, None)
    new = (_columns(x, 2 * size, None) + reset * _columns(y, 2 * size, None)).tanh()
    return (new + update * (h - new),)


def lstm_step(x: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
    (h, c), size = state, state[1]._shape[1]
    gates = x + apply(linear, h, weight, bias)
    i, f, g, o = (_columns(gates, n * size, (n + 1) * size) for n in range(4))
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


# For each kind: its step, and how many gates it has.
KINDS: dict[str, tuple[Step, int]] = {
    "RNN_TANH": (tanh_step, 1),
    "RNN_RELU": (relu_step, 1),
    "GRU": (gru_step, 3),
    "LSTM": (lstm_step, 4),
}


def check_weights(mode: str, x: Tensor, state: State, weights: Sequence[Any]) -> None:
    """A user may have replaced any of them. A fifth projects an LSTM's output."""
    name, fed, size = mode.split("_")[0], state[0]._shape[1], state[-1]._shape[1]
    rows = KINDS[mode][1] * size
    shapes = (rows, x._shape[-1]), (rows, fed), (rows,), (rows,), (fed, size)
    check_floats(name, x, *weights)
    for role, weight, shape in zip((*WEIGHT_NAMES, "weight_hr"), weights, shapes, strict=False):
        check_shape(name, role, weight, shape)


@composite
def cell_step(mode: str, x: Tensor, state: State, weights: Sequence[Any]) -> State:
    """For x (N, in) or (in,), with its own product. As a composite, it is deferred as one call."""
    if x.ndim == 1:
        rows = tuple([each.unsqueeze(0) for each in state])
        return tuple([each.squeeze(0) for each in cell_step(mode, x.unsqueeze(0), rows, weights)])
    check_weights(mode, x, state, weights)
    (step, _), (weight_ih, weight_hh, bias_ih, bias_hh) = KINDS[mode], weights
    return step(checked_linear(x, weight_ih, bias_ih), state, weight_hh, bias_hh)
