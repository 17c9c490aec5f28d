"""`summary`: runs a model once, and leaves it as it was."""

from __future__ import annotations

import operator
from types import ModuleType
from typing import Any

from ...autograd.trees import leaves
from ...core.tensor import Tensor
from ...nn import Module
from .. import pytorch
from . import meter
from .restoring import is_tensor, restored
from .rows import Tally, rows_of
from .table import Table


def summary(model: Any, /, *inputs: Any, depth: int | None = None, **keywords: Any) -> Table:
    """A table by module of `model(*inputs, **keywords)`: output shape, parameters, multiply-adds
    and the memory kept for backward. Print it, or let a notebook show it.

    The model may be PyTorch's. It runs once in its present mode, and is left as it was, as is the
    random state. `depth` is how many levels of modules to list; by default as many as fit a page.
    """
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(f"summary: depth is {depth}, needs to be 0 or more")
    chosen, tally = _meter_for(model, leaves([inputs, keywords])), Tally(model)
    with chosen.apart(model), restored(model, (inputs, keywords)) as (args, kwargs):
        for module in model.modules():
            module.register_forward_pre_hook(tally.enter, prepend=True)
            module.register_forward_hook(tally.leave)
        with chosen.metering(tally, [*model.parameters(), *model.buffers()]):
            model(*args, **kwargs)
    return Table(rows_of(tally), depth)


def _meter_for(model: object, given: list[Any]) -> ModuleType:
    is_ours = isinstance(model, Module)
    if not (is_ours or pytorch.is_module(model)):
        raise TypeError(f"summary: model is of type {type(model).__name__}, needs an nn.Module")
    if any(isinstance(each, Tensor) != is_ours for each in filter(is_tensor, given)):
        raise TypeError("summary: got a model and tensors of two libraries, needs them of one")
    if isinstance(model, Module):
        if any(x.is_meta for x in (*filter(is_tensor, given), *model.parameters())):
            raise NotImplementedError("summary: got meta tensors, needs ones with values")
        return meter
    from ..pytorch import meter as their_meter

    return their_meter
