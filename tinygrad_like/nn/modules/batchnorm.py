"""Normalisation layers that can keep running statistics of each channel."""

from __future__ import annotations

from typing import Any, ClassVar

from ...core.dtypes import DType, int64
from ...core.tensor import Tensor
from ...ops.creation import empty
from .. import functional as F
from .. import init
from .normalization import Affine


class _NormBase(Affine):
    _shown = "eps momentum affine bias track_running_stats"
    _optional_state = ("num_batches_tracked",)
    _ndims: ClassVar[tuple[int, ...]]  # how many dimensions the input may have

    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": empty(num_features, device=device, dtype=dtype),
            "running_var": empty(num_features, device=device, dtype=dtype),
            "num_batches_tracked": empty((), device=device, dtype=int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget all batches: the mean becomes 0 and the variance 1."""
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Reset the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ndims:
            needs = " or ".join(map(str, self._ndims))
            raise ValueError(
                f"{type(self).__name__}: got shape {input._shape}, needs {needs} dimensions"
            )

    def extra_repr(self) -> str:
        return f"{self.num_features}, {super().extra_repr()}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        counting = self.training and self.track_running_stats and self.running_mean is not None
        mean, variance = self.running_mean, self.running_var
        if self.training and not counting:
            mean = variance = None
        momentum: Any = self.momentum
        if momentum is None:  # a tensor, as a compiled step must not freeze the count
            momentum = 1 / (self.num_batches_tracked + 1).to(input.dtype) if counting else 0.0
        own = self.training or mean is None
        result = F.batch_norm(
            input, mean, variance, self.weight, self.bias, own, momentum, self.eps
        )
        if counting:
            self.num_batches_tracked.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d`, for (N, C) or (N, C, L)."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """(x - mean) / √(variance + eps) · weight + bias, for each channel of (N, C, H, W).

    Training uses the batch's statistics, and moves the running ones the share `momentum` of the
    way towards them (None: all batches count equally). `eval()` uses the running ones.
    """

    _ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d`, for (N, C, D, H, W)."""

    _ndims = (5,)


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        single = input.ndim == self._ndims[0]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        own = self.training or not self.track_running_stats
        batch = input.unsqueeze(0) if single else input
        result = F.instance_norm(batch, *tensors, own, self.momentum or 0.0, self.eps)
        return result.squeeze(0) if single else result


class InstanceNorm1d(_InstanceNorm):
    """`InstanceNorm2d`, for (N, C, L) or (C, L)."""

    _ndims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """(x - mean) / √(variance + eps), for each channel of each image of (N, C, H, W)."""

    _ndims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm2d`, for (N, C, D, H, W) or (C, D, H, W)."""

    _ndims = (4, 5)
