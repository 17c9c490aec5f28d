"""What a checkpoint can hold, in either format."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor
from .safetensors import DTYPES

DEEPEST = 200  # containers in one another; Python's stack must hold them on loading, too


class Encoder:
    """Splits an object into named arrays, and a structure for JSON that refers to them."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.first_seen: dict[tuple[int, int], tuple[str, Tensor]] = {}
        self.open: set[int] = set()

    def encode(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, np.bool_ | np.integer | np.floating):
            return float(item) if isinstance(item, np.floating) else item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, Tensor):
            return self._tensor(item, path)
        if isinstance(item, np.ndarray) and _is_storable(item):
            return {"array": self._store(item, path)}
        where = "obj" + "".join(f"[{step!r}]" for step in path)
        if not isinstance(item, Mapping | list | tuple):
            kind = f"{item.dtype} array" if type(item) is np.ndarray else type(item).__name__
            hint = "save its state_dict()" if hasattr(item, "state_dict") else "convert it"
            raise TypeError(
                f"save: {where} is of type {kind}; {hint}. A checkpoint holds dicts, lists, "
                "tuples, tensors, real numbers, strings and None"
            )
        if id(item) in self.open:
            raise ValueError(f"save: {where} contains itself")
        if len(self.open) == DEEPEST:
            raise ValueError(f"save: containers are nested over {DEEPEST} deep; flatten them")
        self.open.add(id(item))
        encoded = self._container(item, path)
        self.open.remove(id(item))
        return encoded

    def _container(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, Mapping):
            pairs = [[self.encode(k, path), self.encode(v, (*path, k))] for k, v in item.items()]
            return {"ordered_dict" if isinstance(item, OrderedDict) else "dict": pairs}
        parts = [self.encode(each, (*path, n)) for n, each in enumerate(item)]
        return {"tuple": parts} if isinstance(item, tuple) else parts

    def _tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        memory = id(tensor._cell), id(tensor._view)
        if memory not in self.first_seen:
            self.first_seen[memory] = self._store(tensor._escape("save()"), path), tensor
        elif len(path) == 1:  # other readers know nothing of ties, and need every key of a dict
            self._store(tensor._read(), path)
        return {"tensor": self.first_seen[memory][0], "requires_grad": tensor.requires_grad}

    def _store(self, array: Array, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode()
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, order="C")  # safetensors would scramble any other
        return name


def _is_storable(array: Array) -> bool:
    known = any(array.dtype.newbyteorder("<") == stored for stored, _ in DTYPES.values())
    return known and not isinstance(array, np.ma.MaskedArray)  # the mask would be lost
