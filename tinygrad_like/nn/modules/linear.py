"""Dense layers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...core.dtypes import DType
from ...core.tensor import Tensor
from ...ops.creation import empty
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .activation import ReLU
from .container import Sequential
from .module import Module


class Weighted(Module):
    """A layer with a weight (out, in, *kernel) and a bias, both uniform within ±1/√fan_in."""

    def __init__(
        self, shape: Sequence[int], bias_size: int | None, device: Any, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.bias = None if bias_size is None else Parameter(self.weight.new_empty(bias_size))

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"

    def reset_parameters(self) -> None:
        """Draw the weight and bias afresh."""
        bound = 1 / math.sqrt(self._fan_in()) if self._fan_in() else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Weighted):
    """y = x·Wᵀ + b, from (..., in_features) to (..., out_features). W is (out, in)."""

    _shown = "in_features out_features"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Weighted):
    """y[o] = x₁ᵀ·W[o]·x₂ + b[o], from (..., in1) and (..., in2) to (..., out)."""

    _shown = "in1_features in2_features out_features"

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        shape = out_features, in1_features, in2_features
        super().__init__(shape, out_features if bias else None, device, dtype)
        self.out_features, self.in1_features, self.in2_features = shape
        self.reset_parameters()

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class MLP(Sequential):
    """Linear layers of the given sizes, such as `[784, 100, 10]`, with `activation()` between.

    Nothing follows the last layer. Weights are normal with standard deviation √(2 / fan_in),
    which is He's initialisation, and biases are zero.
    """

    def __init__(
        self, sizes: Sequence[int], activation: Callable[[], Module] = ReLU, bias: bool = True
    ) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise ValueError(f"MLP: got sizes {list(self.sizes)}, needs two or more, all positive")
        if isinstance(activation, Module):
            name = type(activation).__name__
            raise TypeError(
                f"MLP: got the module {name}(), needs what makes one, such as nn.{name}"
            )
        for position, (inputs, outputs) in enumerate(itertools.pairwise(self.sizes)):
            layer = Linear(inputs, outputs, bias)
            init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                init.zeros_(layer.bias)
            self.extend([activation(), layer] if position else [layer])


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input
