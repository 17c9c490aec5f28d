"""Recurrent layers."""

from __future__ import annotations

import itertools
from typing import Any

from ...core.dtypes import DType
from ...core.tensor import Tensor
from ..functional._checks import called, check_shape
from ..functional.dropout import check_probability
from ..functional.recurrence import Packing, packing_of, recurrent_layers
from ..functional.recurrent import WEIGHT_NAMES, State
from ..utils.rnn import PackedSequence
from .cell import Recurrent, plain_mode


class RNNBase(Recurrent):
    """`layer(input, state=None)` gives `(output, last state)`.

    With D = 2 if `bidirectional` and 1 otherwise, the input is (T, N, input_size), the output
    (T, N, D·hidden_size), and a state (D·num_layers, N, hidden_size). `batch_first` swaps T and N
    in the input and output. N may be absent, and the input may be a `PackedSequence`. `dropout`
    acts between layers. An LSTM with `proj_size` maps each h to that size, by a further weight.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        name = type(self).__name__
        check_probability(name, dropout)
        if min(hidden_size, num_layers) < 1:
            raise ValueError(
                f"{name}: got {num_layers} layers of size {hidden_size}; both need to be at least 1"
            )
        if proj_size and not (mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: got proj_size {proj_size}, needs an LSTM of a larger size")
        self.num_layers, self.batch_first, self.proj_size = num_layers, batch_first, proj_size
        self.dropout, self.bidirectional = float(dropout), bidirectional
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * len(self._directions()) if layer else input_size
            for direction in self._directions():
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _weights(self) -> list[list[Any]]:
        places = itertools.product(range(self.num_layers), self._directions())
        names = (*WEIGHT_NAMES, "weight_hr") if self.proj_size else WEIGHT_NAMES
        return [[getattr(self, f"{name}_l{n}{way}") for name in names] for n, way in places]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights and biases of each layer and direction."""
        return [[each for each in weights if each is not None] for weights in self._weights()]

    def flatten_parameters(self) -> None:
        """Nothing: in PyTorch this arranges memory for a GPU."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        run = self._on_packed if isinstance(input, PackedSequence) else self._on_padded
        output, state = run(input, hx)
        return output, state if self.mode == "LSTM" else state[0]

    def _first_state(self, input: Tensor, hx: Any, weights: list[list[Any]], *batch: int) -> State:
        if input.dtype is not (dtype := weights[0][0].dtype):
            raise ValueError(f"{type(self).__name__}: got {input.dtype.name}, needs {dtype.name}")
        return self._start(input, hx, (len(weights), *batch, self.hidden_size), weights[0][0])

    def _on_padded(self, input: Tensor, hx: Any) -> tuple[Any, State]:
        name, swap = type(self).__name__, self.batch_first and input.ndim == 3
        if input.ndim not in (2, 3):
            raise ValueError(f"{name}: got shape {input._shape}, needs (T, N, in) or (T, in)")
        x = input.transpose(0, 1) if swap else input
        length, *batch, _ = x._shape
        if length == 0:
            raise RuntimeError(f"{name}: got shape {input._shape}, needs at least one time step")
        first = self._first_state(x, hx, weights := self._weights(), *batch)
        if batch:
            output, state = self._layers(x, None, first, weights)
            return output.transpose(0, 1) if swap else output, state
        first = tuple(each.unsqueeze(1) for each in first)
        output, state = self._layers(x.unsqueeze(1), None, first, weights)
        return output.squeeze(1), tuple(each.squeeze(1) for each in state)

    def _on_packed(self, input: PackedSequence, hx: Any) -> tuple[Any, State]:
        data, batch_sizes, order, back = input
        packing = packing_of(type(self).__name__, data, batch_sizes)
        state = self._first_state(data, hx, weights := self._weights(), len(packing[1]))
        for role, indices in {"sorted_indices": order, "unsorted_indices": back}.items():
            check_shape(type(self).__name__, role, indices, packing[1]._shape)
        data, state = self._layers(data, packing, _reordered(state, order), weights)
        return input._replace(data=data), _reordered(state, back)

    def _layers(
        self, data: Tensor, packing: Packing | None, first: State, weights: list[list[Any]]
    ) -> tuple[Tensor, State]:
        options = len(self._directions()), self.dropout if self.training else 0
        output, *last = recurrent_layers(self.mode, data, packing, first, weights, *options)
        return output, tuple(last)


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(each.index_select(1, order) for each in state)


class RNN(RNNBase):
    """`RNNCell`s over a sequence (T, N, input_size), giving (output, h). See `RNNBase`."""

    forward = called("rnn", RNNBase.forward)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            plain_mode("RNN", nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """`GRUCell`s over a sequence (T, N, input_size), giving (output, h). See `RNNBase`."""

    forward = called("gru", RNNBase.forward)

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class LSTM(RNNBase):
    """`LSTMCell`s over a sequence (T, N, input_size), giving (output, (h, c)). See `RNNBase`."""

    forward = called("lstm", RNNBase.forward)

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)
