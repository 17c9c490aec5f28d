"""PyTorch's tensors, as arrays and as blocks of memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...autograd.trees import leaves
from ...core.dtypes import Array
from ..reading.statistics import Summary, summarize

_BLOCKS = WeakIdKeyDictionary()  # a number for each storage, as an address is soon used again
_SAVED = "_raw_saved_"
_new_block = itertools.count(1).__next__


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def shape_of(tensor: Any) -> tuple[int, ...]:
    return () if tensor.is_nested else tuple(tensor.shape)


def array_of(tensor: Any) -> Array | None:
    """On the CPU, in a type that NumPy is quick with. None if it has no plain values."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if not is_plain or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return None
    tensor = tensor.detach().to_dense()
    if tensor.is_complex():
        tensor = tensor.abs()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    array: Array = tensor.numpy(force=True)
    return array


def summary_of(tensor: Any) -> Summary | None:
    if (array := array_of(tensor)) is None:
        return None
    return summarize(array)._replace(stored_as=str(tensor.dtype).removeprefix("torch."))


def block_of(tensor: Any) -> tuple[int, int]:
    """A number that is the same for a tensor and its views, and the bytes of their memory."""
    if tensor.layout is not torch.strided:
        return 0, 0
    storage = tensor.untyped_storage()
    if storage not in _BLOCKS:
        _BLOCKS[storage] = _new_block()
    return _BLOCKS[storage], storage.nbytes()


def saved_by(node: Any) -> Iterator[tuple[str, Any]]:
    """The tensors that a `grad_fn` holds, by name. To unpack them might compute them anew."""
    for name in _saved_names(node.__class__):
        held = [each.data for each in leaves(getattr(node, _SAVED + name)) if each]
        yield from ((name, tensor) for tensor in tensors_in(held))


@functools.lru_cache(1024)
def _saved_names(kind: type) -> list[str]:
    return [name.removeprefix(_SAVED) for name in dir(kind) if name.startswith(_SAVED)]
