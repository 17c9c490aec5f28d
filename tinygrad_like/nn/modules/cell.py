"""Recurrent cells, which take one time step. `rnn.py` has the layers that take a sequence."""

from __future__ import annotations

import math
from typing import Any

from ...core.dtypes import DType, Shape
from ...core.tensor import Tensor
from ...ops.creation import empty
from .. import init
from ..functional._checks import called, check_floats, check_shape
from ..functional.recurrent import KINDS, WEIGHT_NAMES, State, cell_step
from ..parameter import Parameter
from .module import Module


class Recurrent(Module):
    """What cells and layers share. All their weights start uniform within ±1/√hidden_size."""

    proj_size = 0

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.mode, self.bias = mode, bias
        self.input_size, self.hidden_size = input_size, hidden_size

    def _add_weights(self, suffix: str, inputs: int, device: Any, dtype: DType | None) -> None:
        rows = KINDS[self.mode][1] * self.hidden_size
        shapes = [(rows, inputs), (rows, self.proj_size or self.hidden_size), (rows,), (rows,)]
        for name, shape in zip(WEIGHT_NAMES, shapes, strict=True):
            wanted = self.bias or name.startswith("weight")
            weight = Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None
            self.register_parameter(name + suffix, weight)
        if self.proj_size:
            projection = empty(self.proj_size, self.hidden_size, device=device, dtype=dtype)
            self.register_parameter(f"weight_hr{suffix}", Parameter(projection))

    def reset_parameters(self) -> None:
        """Draw all weights afresh."""
        bound = 1 / math.sqrt(max(self.hidden_size, 1))
        for weight in self._parameters.values():
            init.uniform_(weight, -bound, bound)

    def _start(self, input: Tensor, hx: Any, shape: Shape, weight: Tensor) -> State:
        """The state as a tuple: what the user gave, checked, or else zeros."""
        name, count = type(self).__name__, 2 if self.mode == "LSTM" else 1
        if input._shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: input has {input._shape[-1]} features, needs {self.input_size}"
            )
        shapes = ((*shape[:-1], self.proj_size), shape) if self.proj_size else (shape,) * count
        if hx is None:
            check_floats(name, weight, input)
            zeros = input.new_zeros(shape)
            return (input.new_zeros(shapes[0]), zeros) if self.proj_size else (zeros,) * count
        state = tuple(hx) if count == 2 and not isinstance(hx, Tensor) else (hx,)
        if len(state) != count:
            raise RuntimeError(f"{name}: the state needs to be a pair (h, c)")
        check_floats(name, weight, input, *state)
        for each, wanted in zip(state, shapes, strict=True):
            check_shape(name, "the hidden state", each, wanted)
        return state

    def extra_repr(self) -> str:
        usual = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
            "nonlinearity": "tanh",
        }
        own = {**usual, **vars(self)}
        shown = [f"{name}={own[name]}" for name in usual if own[name] != usual[name]]
        return ", ".join([str(self.input_size), str(self.hidden_size), *shown])


def plain_mode(name: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{name}: got nonlinearity {nonlinearity!r}, needs 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


class RNNCellBase(Recurrent):
    """`cell(x, state)` gives the next state, for x (N, input_size) or (input_size,)."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        bias: bool,
        device: Any,
        dtype: DType | None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: got shape {input._shape}, needs (N, in) or (in,)"
            )
        state = self._start(input, hx, (*input._shape[:-1], self.hidden_size), self.weight_hh)
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        state = cell_step(self.mode, input, state, weights)
        return state if self.mode == "LSTM" else state[0]


class RNNCell(RNNCellBase):
    """h′ = tanh(x·W_ihᵀ + b_ih + h·W_hhᵀ + b_hh), or relu, for x (N, in) and h (N, hidden)."""

    forward = called("rnn_cell", RNNCellBase.forward)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            plain_mode("RNNCell", nonlinearity), input_size, hidden_size, bias, device, dtype
        )
        self.nonlinearity = nonlinearity


class GRUCell(RNNCellBase):
    """`cell(x, h)` gives h′, for x (N, input_size) and h (N, hidden_size).

    With a = x·W_ihᵀ + b_ih and b = h·W_hhᵀ + b_hh, each cut in three:
    r = σ(a₁ + b₁), z = σ(a₂ + b₂), n = tanh(a₃ + r·b₃), h′ = (1 - z)·n + z·h.
    """

    forward = called("gru_cell", RNNCellBase.forward)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """`cell(x, (h, c))` gives (h′, c′), for x (N, input_size) and h and c (N, hidden_size).

    With i, f, g, o the quarters of x·W_ihᵀ + b_ih + h·W_hhᵀ + b_hh:
    c′ = σ(f)·c + σ(i)·tanh(g), h′ = σ(o)·tanh(c′).
    """

    forward = called("lstm_cell", RNNCellBase.forward)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)
