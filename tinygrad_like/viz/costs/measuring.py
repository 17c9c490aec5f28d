"""`summary`: runs a model once, and leaves it as it was."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from ...autograd.trees import leaves
from ...core.tensor import Tensor
from ...nn import Module
from .. import pytorch
from . import meter
from .rows import Tally, rows_of
from .table import Table

_CONTAINERS = dict, list, set, collections.deque


def summary(model: Any, /, *inputs: Any, depth: int | None = None, **keywords: Any) -> Table:
    """A table by module of `model(*inputs, **keywords)`: output shape, parameters, multiply-adds
    and the memory kept for backward. Print it, or let a notebook show it.

    The model may be PyTorch's. It runs once in its present mode, and is left as it was, as is the
    random state. `depth` is how many levels of modules to list; by default as many as fit a page.
    """
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(f"summary: depth is {depth}, needs to be 0 or more")
    chosen, tally = _meter_for(model, leaves([inputs, keywords])), Tally(model)
    with chosen.apart(model), _restored(model) as lasting:
        # Copies, which the model may write to, and which are no view of a whole data set.
        copies = {id(x): x.clone() for x in (*inputs, *keywords.values()) if _is_tensor(x)}
        for module in model.modules():
            module.register_forward_pre_hook(tally.enter, prepend=True)
            module.register_forward_hook(tally.leave)
        with chosen.metering(tally, lasting):
            named = {name: copies.get(id(x), x) for name, x in keywords.items()}
            model(*(copies.get(id(x), x) for x in inputs), **named)
    return Table(rows_of(tally), depth)


def _is_tensor(thing: object) -> bool:
    return isinstance(thing, Tensor) or pytorch.is_tensor(thing)


def _meter_for(model: object, given: list[Any]) -> ModuleType:
    is_ours = isinstance(model, Module)
    if not (is_ours or pytorch.is_module(model)):
        raise TypeError(f"summary: model is of type {type(model).__name__}, needs an nn.Module")
    if any(isinstance(each, Tensor) != is_ours for each in filter(_is_tensor, given)):
        raise TypeError("summary: got a model and tensors of two libraries, needs them of one")
    if is_ours:
        return meter
    from ..pytorch import meter as their_meter

    return their_meter


@contextmanager
def _restored(model: Any) -> Iterator[list[Any]]:
    """Afterwards all is as before: the values of tensors, attributes and what they hold, hooks.

    Meanwhile the tensors, which it gives, have copies of their memory.
    """
    tensors = [*model.parameters(), *model.buffers()]
    spaces = [vars(module) for module in model.modules()]
    held = [each for space in spaces for each in space.values() if isinstance(each, _CONTAINERS)]
    contents = [(container, copy.copy(container)) for container in (*spaces, *held)]
    memories = [(tensor, tensor.data) for tensor in tensors]
    try:
        for tensor, memory in memories:
            tensor.data = memory.clone()
        yield tensors
    finally:
        for tensor, memory in memories:
            tensor.data = memory
        for container, before in contents:
            _refill(container, before)


def _refill(container: Any, contents: Any) -> None:
    if _members(container) == _members(contents):
        return
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def _members(container: Any) -> list[int]:
    return [
        *map(id, container),
        *map(id, container.values() if isinstance(container, dict) else ()),
    ]
