"""Normalisation layers that treat each item of a batch by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.dtypes import DType, Shape
from ...core.tensor import Tensor
from ...ops.creation import empty
from .. import functional as F
from .. import init
from ..functional._checks import Sizes
from ..parameter import Parameter
from .module import Module


class Affine(Module):
    """A layer that may end by scaling with a weight, at first 1, and adding a bias, at first 0."""

    def __init__(
        self, shape: Shape, weight: bool, bias: bool, device: Any, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = Parameter(empty(shape, device=device, dtype=dtype)) if weight else None
        self.bias = Parameter(empty(shape, device=device, dtype=dtype)) if weight and bias else None

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def extra_repr(self) -> str:
        settings = {**vars(self), "bias": self.bias is not None}
        return ", ".join(f"{name}={settings[name]!r}" for name in self._shown.split())


class _OverLastDims(Affine):
    def __init__(
        self, sizes: Sizes, weight: bool, bias: bool, device: Any, dtype: DType | None
    ) -> None:
        shape = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
        super().__init__(shape, weight, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, weight
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class LayerNorm(_OverLastDims):
    """(x - mean) / √(variance + eps) · weight + bias, over the last dims, `normalized_shape`."""

    _shown = "eps elementwise_affine bias"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, bias, device, dtype)
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_OverLastDims):
    """x / √(mean(x²) + eps) · weight, over the last dims. eps defaults to the dtype's."""

    _shown = "eps elementwise_affine"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, False, device, dtype)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Affine):
    """Standardises each group of channels of each item of (N, C, ...); then weight and bias."""

    _shown = "eps affine bias"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}"


class LocalResponseNorm(Module):
    """x / (k + alpha·mean(x²))^beta, with the mean over `size` channels around each."""

    _shown = "size alpha beta k"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
