"""Counts the products of PyTorch's operations, and the memory that they keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..costs.rows import Tally
from .arrays import block_of
from .products import Products
from .recorder import uncompiled


@contextmanager
def apart(model: Any) -> Iterator[None]:
    """With gradients on, and the draws taken back."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError("summary: got a TorchScript module, needs the one that it was made from")
    if any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise ValueError("summary: the model has lazy layers with no size yet; call it once first")
    gpus = {parameter.device.index for parameter in model.parameters() if parameter.is_cuda}
    with (
        uncompiled(),
        torch.random.fork_rng(gpus),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield


class _Plain(TorchFunctionMode):  # type: ignore[misc]  # PyTorch's types are not read
    """While any such mode is on, a frozen transformer does not fuse its layers out of sight."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


@contextmanager
def metering(tally: Tally, lasting: Sequence[Any]) -> Iterator[None]:
    """The memory of `lasting` does not count."""
    counted = {block_of(tensor)[0] for tensor in lasting}

    def keep(tensor: Any) -> Any:
        block, size = block_of(tensor)
        if block not in counted:
            counted.add(block)
            tally.keep(size)
        return tensor.detach()

    saving = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with saving, _Plain(), Products(tally.add_product):
        yield
