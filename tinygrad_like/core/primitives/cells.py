"""One time step of each kind of recurrent layer, forwards and backwards: see `recurrence.py`.

Each argument is a list of *planes* (N, H). A step gives the next state first. After that, a forward
step gives what its backward step is to find among `saved`.

The state of a backward step is the gradient of y, followed by any that goes straight to the state
before. So its own y is what the later step sends back through the weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .elementwise import ne, relu, sigmoid, tanh, tanh_slope, where

Planes = Sequence[Any]


class Cell(NamedTuple):
    step: Callable[[Planes, Planes, Planes, Planes], Planes]  # of x, y, the state and `saved`
    fed: int  # planes of the state that the weight multiplies
    states: int
    results: int


def _tanh(x: Planes, y: Planes, state: Planes, _: Planes) -> Planes:
    return tanh(x[0] + y[0]), *state


def _tanh_back(g: Planes, y: Planes, _: Planes, saved: Planes) -> Planes:
    return [tanh_slope(g[0] + y[0], saved[0])]


def _relu(x: Planes, y: Planes, state: Planes, _: Planes) -> Planes:
    return relu(x[0] + y[0]), *state


def _relu_back(g: Planes, y: Planes, _: Planes, saved: Planes) -> Planes:
    return [where(ne(saved[0], 0), g[0] + y[0], 0)]


def _gru(x: Planes, y: Planes, state: Planes, _: Planes) -> Planes:
    (h,), reset, update = state, sigmoid(x[0] + y[0]), sigmoid(x[1] + y[1])
    new = tanh(x[2] + reset * y[2])
    return new + update * (h - new), h, reset, update, new, y[2]


def _gru_back(g: Planes, y: Planes, state: Planes, saved: Planes) -> Planes:
    """Its last result is the gradient of x[2], which the reset gate does not scale."""
    (_, h, reset, update, new, recalled), of_h = saved, g[0] + y[0] + state[3]
    of_new = tanh_slope(of_h * (1 - update), new)
    of_reset, of_update = _gated(of_new * recalled, reset), _gated(of_h * (h - new), update)
    return of_reset, of_update, of_new * reset, of_h * update, of_new


def _lstm(x: Planes, y: Planes, state: Planes, _: Planes) -> Planes:
    enter, keep, leave = (sigmoid(x[i] + y[i]) for i in (0, 1, 3))
    new = tanh(x[2] + y[2])
    c = keep * state[1] + enter * new
    return leave * tanh(c), c, *state, enter, keep, new, leave


def _lstm_back(g: Planes, y: Planes, state: Planes, saved: Planes) -> Planes:
    _, c, _, before, enter, keep, new, leave = saved
    of_h, squashed = g[0] + y[0], tanh(c)
    of_c = g[1] + state[4] + tanh_slope(of_h * leave, squashed)
    of_enter, of_keep = _gated(of_c * new, enter), _gated(of_c * before, keep)
    of_new, of_leave = tanh_slope(of_c * enter, new), _gated(of_h * squashed, leave)
    return of_enter, of_keep, of_new, of_leave, of_c * keep


def _gated(g: Any, gate: Any) -> Any:
    """The gradient through a sigmoid."""
    return g * (gate * (1 - gate))


CELLS = {
    "RNN_TANH": Cell(_tanh, fed=1, states=1, results=2),
    "RNN_RELU": Cell(_relu, fed=1, states=1, results=2),
    "GRU": Cell(_gru, fed=1, states=1, results=6),
    "LSTM": Cell(_lstm, fed=1, states=2, results=8),
    "RNN_TANH back": Cell(_tanh_back, fed=1, states=1, results=1),
    "RNN_RELU back": Cell(_relu_back, fed=1, states=1, results=1),
    "GRU back": Cell(_gru_back, fed=3, states=4, results=5),
    "LSTM back": Cell(_lstm_back, fed=4, states=5, results=5),
}
