"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...autograd.context import FunctionCtx
from ...autograd.function import Function, once_differentiable
from ...core.dtypes import DType, float64
from ...core.grad_mode import GradMode
from ...core.tensor import Tensor, wrap
from ...distributed import ProcessGroup, group
from ..functional.normalization import _affine, _per_channel
from .batchnorm import _BatchNorm
from .module import Module


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm2d` for (N, C, ...), whose statistics in training are those of all ranks' batches.

    The batches may differ in size. In `eval()`, and without other ranks, it is the plain layer.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: ProcessGroup | None = None,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: got shape {input._shape}, needs (N, C, ...)")

    def forward(self, input: Tensor) -> Tensor:
        ranks = self.process_group or group.WORLD
        if not self.training or ranks is None or ranks.size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        weight, bias, _ = _per_channel(
            "SyncBatchNorm", input, self.weight, self.bias, self.running_mean
        )
        axes = (0, *range(2, input.ndim))
        count = math.prod(input._shape[axis] for axis in axes)
        if count:
            own = input.mean(axes, keepdim=True), input.var(axes, correction=0, keepdim=True)
        else:  # zeros, through which the backward pass still comes to the exchange
            own = (input.sum(axes, keepdim=True),) * 2
        mean, variance, total = JoinedMoments.apply(*own, count, ranks)
        if self.track_running_stats and self.running_mean is not None:
            self._track(mean, variance * (total / (total - 1)))
        return _affine((input - mean) * (variance + self.eps).rsqrt(), weight, bias)

    @GradMode(False)
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
        for running, new in (self.running_mean, mean), (self.running_var, variance):
            running.mul_(1 - share).add_(new.detach().flatten() * share)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: Module, process_group: ProcessGroup | None = None
    ) -> Module:
        """The module with this layer in place of each batch norm, whose tensors it takes over."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(module.num_features, *settings, process_group).train(module.training)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                setattr(result, name, getattr(module, name))
        for name, child in module._modules.items():
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class JoinedMoments(Function):
    """The mean m and variance v of all batches, from each rank's. With w its share of the count:

    m = Σ w·mᵣ        v = Σ w·(vᵣ + (mᵣ − m)²)
    """

    @staticmethod
    def forward(
        ctx: FunctionCtx, mean: Tensor, variance: Tensor, count: int, ranks: ProcessGroup
    ) -> tuple[Tensor, Tensor, int]:
        own = [x._escape("SyncBatchNorm").astype(float64.numpy) for x in (mean, variance)]
        ranks.agree(f"SyncBatchNorm({mean.numel()}) of {mean.ndim} dimensions")
        means, variances, counts = ranks.gathered(
            np.stack([*own, np.full(mean._shape, count)])
        ).swapaxes(0, 1)
        total = int(counts.sum(0).flat[0])
        if total < 2:
            raise ValueError("SyncBatchNorm: training needs over 1 value per channel, in all")
        with np.errstate(all="ignore"):
            centre = (counts * means).sum(0) / total
            spread = (counts * (variances + (means - centre) ** 2)).sum(0) / total
            ctx.ranks, ctx.share, ctx.offset = ranks, count / total, own[0] - centre
            return wrap(centre.astype(mean._dtype)), wrap(spread.astype(mean._dtype)), total

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, by_mean: Tensor, by_variance: Tensor, _: None) -> Any:
        sums = np.array([x._escape("SyncBatchNorm") for x in (by_mean, by_variance)], float)
        ctx.ranks.agree(f"the backward pass of SyncBatchNorm({by_mean.numel()})")
        ctx.ranks.combine(sums)
        with np.errstate(all="ignore"):
            sums[0] += 2 * ctx.offset * sums[1]
            return *map(wrap, (sums * ctx.share).astype(by_mean._dtype)), None, None
