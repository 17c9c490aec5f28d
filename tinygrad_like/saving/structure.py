"""What a checkpoint can hold, in either format."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.devices import device
from ..core.dtypes import ALL, Array, DType
from ..core.size import Size
from ..core.tensor import Tensor, alias

DEEPEST = 200  # containers in one another; Python's stack must hold them on loading, too
_DTYPES = {each.name: each for each in ALL}
Parameters = type[Tensor] | None  # the class whose instances are to stay what they are, if any


class Encoder:
    """Splits an object into named arrays, and a structure for JSON that refers to them."""

    def __init__(self, parameters: Parameters = None) -> None:
        self.parameters = parameters
        self.numbers: dict[int, tuple[int, Tensor]] = {}  # of the parameters, by identity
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
        if isinstance(item, DType) and item in ALL:
            return {"dtype": item.name}
        if isinstance(item, device):
            return {"device": [item.type, item.index]}
        if not isinstance(item, Mapping | list | tuple | set):
            kind = f"{item.dtype} array" if type(item) is np.ndarray else type(item).__name__
            hint = "save its state_dict()" if hasattr(item, "state_dict") else "convert it"
            raise TypeError(
                f"save: {_place(path)} is of type {kind}; {hint}. A checkpoint holds dicts, lists, "
                "tuples, sets, tensors, dtypes, devices, real numbers, strings and None"
            )
        if id(item) in self.open:
            raise ValueError(f"save: {_place(path)} contains itself")
        if len(self.open) == DEEPEST:
            raise ValueError(f"save: containers are nested over {DEEPEST} deep; flatten them")
        self.open.add(id(item))
        encoded = self._container(item, path)
        self.open.remove(id(item))
        return encoded

    def _container(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, Mapping):
            pairs = [[self.encode(k, path), self.encode(v, (*path, k))] for k, v in item.items()]
            if not isinstance(item, OrderedDict):
                return {"dict": pairs}
            versions = versions_in(vars(item))
            return {"ordered_dict": pairs} | ({"versions": versions} if versions else {})
        parts = [self.encode(each, (*path, n)) for n, each in enumerate(item)]
        if isinstance(item, list):
            return parts
        if isinstance(item, Size):  # a reader that knows no "size" still gets a tuple
            return {"tuple": parts, "size": True}
        return {"tuple" if isinstance(item, tuple) else "set": parts}

    def _tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        if tensor.is_meta:
            raise ValueError(f"save: {_place(path)} is a meta tensor, which has no values")
        memory = id(tensor._cell), id(tensor._view)
        if memory not in self.first_seen:
            self.first_seen[memory] = self._store(tensor._escape("save()"), path), tensor
        elif len(path) == 1:  # other readers know nothing of ties, and need every key of a dict
            self._store(tensor._read(), path)
        encoded = {"tensor": self.first_seen[memory][0], "requires_grad": tensor.requires_grad}
        if self.parameters and isinstance(tensor, self.parameters):
            number, _ = self.numbers.setdefault(id(tensor), (len(self.numbers), tensor))
            return encoded | {"parameter": number}
        return encoded

    def _store(self, array: Array, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode()
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array)
        return name


def versions_in(attributes: Any) -> dict[str, int]:
    """From a state dict's attribute `_metadata`: the `_version` of each module, by its name."""
    metadata = attributes.get("_metadata") if isinstance(attributes, dict) else None
    return {
        name: about["version"]
        for name, about in (metadata.items() if isinstance(metadata, dict) else ())
        if type(name) is str and isinstance(about, dict) and type(about.get("version")) is int
    }


def with_versions(state: Any, versions: dict[str, int] | None) -> Any:
    if versions:
        state._metadata = {name: {"version": each} for name, each in dict.items(versions)}
    return state


def _place(path: tuple[Any, ...]) -> str:
    return "obj" + "".join(f"[{step!r}]" for step in path)


def _is_storable(array: Array) -> bool:
    known = array.dtype.kind in "biuf" and array.dtype.name != "uint64" and array.itemsize <= 8
    return known and not isinstance(array, np.ma.MaskedArray)  # the mask would be lost


class Decoder:
    """The reverse of `Encoder`. `array(name)` and `tensor(name)` are called once for a name."""

    def __init__(
        self, array: Callable[[str], Array], tensor: Callable[[str], Tensor], parameters: Parameters
    ) -> None:
        self.array, self.tensor, self.parameters = array, tensor, parameters
        self.made: dict[tuple[str, bool, int | None], Tensor] = {}  # so that ties stay tied

    def decode(self, item: Any) -> Any:
        match item:
            case list():
                return [self.decode(each) for each in item]
            case {"tuple": parts, "size": True}:
                return Size([self.decode(each) for each in parts])
            case {"tuple": parts} | {"set": parts}:
                return (tuple if "tuple" in item else set)([self.decode(each) for each in parts])
            case {"dict": pairs} | {"ordered_dict": pairs}:  # in fewer frames than saving took
                found = {self.decode(key): self.decode(value) for key, value in pairs}
                return (
                    found
                    if "dict" in item
                    else with_versions(OrderedDict(found), item.get("versions"))
                )
            case {"array": name}:
                return self.array(name)
            case {"tensor": name, "requires_grad": tracked}:
                return self._tensor(
                    name, tracked, item.get("parameter") if self.parameters else None
                )
            case {"dtype": name}:
                return _DTYPES[name]
            case {"device": [str(kind), int() | None as index]}:
                return device(kind, index)
            case dict():
                raise ValueError(f"unknown kind of item: {list(item)}")
        return item

    def _tensor(self, name: str, tracked: bool, number: int | None) -> Tensor:
        if (plain := (name, False, None)) not in self.made:
            self.made[plain] = self.tensor(name)
        if (key := (name, tracked, number)) not in self.made:
            kind = None if number is None else self.parameters
            self.made[key] = alias(self.made[plain], None, None, None, kind).requires_grad_(tracked)
        return self.made[key]
