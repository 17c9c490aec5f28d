"""Averages of a model's weights over training: equal (SWA), or exponential (EMA)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..core.grad_mode import GradMode
from ..core.tensor import Tensor
from ..nn.modules.batchnorm import _BatchNorm
from ..nn.modules.module import Module
from ..ops.creation import tensor
from .lr_scheduler import LRScheduler
from .optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn",
    "get_swa_multi_avg_fn", "update_bn",
]  # fmt: skip

Average = Callable[[Tensor, Tensor, Any], Tensor]  # of the average, a new value, and the count
InPlaceAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """The average in which all values count equally."""
    return lambda mean, new, count: mean + (new - mean) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """mean ← decay·mean + (1 − decay)·new"""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: got decay {decay}, needs one between 0 and 1")
    return lambda mean, new, _: mean * decay + new * (1 - decay)


def _in_place(average: Average) -> InPlaceAverage:
    @GradMode(False)
    def update(means: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        for mean, new in zip(means, news, strict=True):
            mean.copy_(average(mean, new, count))

    return update


def get_swa_multi_avg_fn() -> InPlaceAverage:
    """`get_swa_avg_fn`, for lists of tensors and in place."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> InPlaceAverage:
    """`get_ema_avg_fn`, for lists of tensors and in place."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose weights are an average: by default the equal one.

    Buffers are averaged too with `use_buffers`, and are otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: InPlaceAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: needs one of avg_fn and multi_avg_fn, not both")
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @GradMode(False)
    def update_parameters(self, model: Module) -> None:
        """Take the model's present weights into the average."""
        means, news = ([*m.parameters(), *m.buffers()] for m in (self.module, model))
        count = len(means) if self.use_buffers else len([*model.parameters()])
        count = count if self.n_averaged else 0
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        if count:
            update(means[:count], news[:count], self.n_averaged)
        for mean, new in zip(means[count:], news[count:], strict=True):
            mean.copy_(new)
        self.n_averaged.add_(1)


@GradMode(False)
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Set the statistics of each batch norm to their means over the loader's batches."""
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """From the present rate to `swa_lr` in `anneal_epochs`, by half a cosine or a line."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self._require(anneal_epochs >= 0, "anneal_epochs", anneal_epochs, "at least 0")
        for group, rate in zip(
            optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True
        ):
            group["swa_lr"] = rate
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way that is still to go."""
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        share = now / before if now else 0.0
        groups = self.optimizer.param_groups
        return [each["swa_lr"] + (each["lr"] - each["swa_lr"]) * share for each in groups]
