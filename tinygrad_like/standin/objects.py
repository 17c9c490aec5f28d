"""`torch.save` and `torch.load` for scripts that save a whole model, or their parsed arguments.

Such an object is stored in an ordinary checkpoint as the name of its class and its attributes.
Loading imports nothing and calls no constructor: it fills in a blank instance of a class that the
script has already defined, and only of a Module, a Namespace or a dataclass.

The library's own classes and functions are stored under their public names, so its files can move.
"""

from __future__ import annotations

import dataclasses
import operator
import sys
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath
from typing import Any

from .. import nn, ops
from ..core import dtypes
from ..core.devices import device
from ..saving.checkpoints import File, load_with, save_with
from ..saving.structure import versions_in, with_versions
from ..saving.unpickling import Maker, as_key, listed
from .pickled import filled

TAG = "tinygrad_like.object"  # the key that marks a dict as standing for something else

# Library objects that a model may hold as attributes, such as its activation function, each under
# its path from `tinygrad_like`.
CONSTANTS: dict[str, Any] = {
    **{name: getattr(ops, name) for name in vars(ops)["__all__"] if callable(getattr(ops, name))},
    **{f"nn.functional.{name}": getattr(nn.functional, name) for name in nn.functional.__all__},
    **{each.name: each for each in dtypes.ALL},
}
_CONSTANT_NAMES = {id(item): name for name, item in CONSTANTS.items()}
# Values that are stored as text.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {"device": device, "path": Path}


def save(
    obj: Any, f: File, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """`tl.save`, for modules, dataclasses and parsed arguments too.

    The options choose among PyTorch's file formats, which all load alike. Here the name does.
    """
    save_with(_flatten(obj, {}), f, nn.Parameter)


def load(
    f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """`tl.load`, for whole objects too."""
    found = load_with(f, map_location, _stand_in, nn.Parameter)
    try:
        return _restore(found, {}, {})
    except RecursionError:
        raise ValueError("load: the file's containers hold themselves, or go too deep") from None
    except (AttributeError, TypeError) as error:
        raise ValueError(f"load: the file holds a damaged object ({error})") from None


def _stand_in(module: str, name: str) -> Any:
    """For a name in a file of the real PyTorch."""
    if module == "torch._utils" and name.startswith("_rebuild_parameter"):
        return Maker(lambda data, requires_grad, *_: nn.Parameter(data, bool(requires_grad)))
    if module in ("pathlib", "pathlib._local") and name.endswith("Path"):
        return Maker(Path)
    if module in ("torch.nn.functional", "torch._C._nn"):
        return CONSTANTS.get(f"nn.functional.{name}")
    if module.startswith("torch.nn.modules."):
        module, name = nn.__name__, name.removeprefix("NonDynamicallyQuantizable")
    kind = _find_class(module, name)
    return Maker(lambda: object.__new__(kind), filled) if _is_plain(kind) else None


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Nothing to do: no file can run code, and other classes stay refused."""


def safe_globals(safe_globals: Iterable[Any]) -> AbstractContextManager[None]:
    """The same as a `with` block."""
    return nullcontext()


def _is_plain(kind: object) -> bool:
    """Whether this is a class whose instances are no more than their attributes."""
    if not isinstance(kind, type) or hasattr(kind, "__del__") or "__slots__" in vars(kind):
        return False
    return issubclass(kind, nn.Module | Namespace) or dataclasses.is_dataclass(kind)


def _mapped(function: Callable[[Any, Any], Any], item: Any, seen: Any) -> Any:
    """A container with `function(part, seen)` in place of each part; anything else as it is."""
    if isinstance(item, Mapping):
        found = {key: function(value, seen) for key, value in item.items()}
        if not isinstance(item, OrderedDict):
            return found
        return with_versions(OrderedDict(found), versions_in(vars(item)))
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(function(each, seen) for each in item)
    return item


def _flatten(item: Any, seen: dict[int, int]) -> Any:
    """Only what a checkpoint can hold. `seen` numbers objects, so that shared ones stay shared."""
    if id(item) in _CONSTANT_NAMES and callable(item):
        return {TAG: "constant", "name": _CONSTANT_NAMES[id(item)]}
    if isinstance(item, PurePath):
        return {TAG: "path", "text": str(item)}
    if isinstance(item, set) and not all(isinstance(each, str | int | float) for each in item):
        return {TAG: "set", "items": _flatten(list(item), seen)}
    if not _is_plain(type(item)):
        return _mapped(_flatten, item, seen)
    if id(item) in seen:
        return {TAG: "again", "number": seen[id(item)]}
    seen[id(item)] = len(seen)
    return {TAG: "instance", "class": _place(type(item)), "attributes": _flatten(vars(item), seen)}


def _place(kind: type) -> tuple[str, str]:
    """The module and the name under which `load` will find a class."""
    module, name = kind.__module__, kind.__qualname__
    if module.startswith("tinygrad_like."):
        if not issubclass(kind, nn.Module):  # a record, such as a report, has no public class
            return _place(Namespace)
        module = nn.__name__
    if _find_class(module, name) is not kind:
        raise TypeError(f"save: {name} could not be found again; save its state_dict()")
    return module, name


def _restore(item: Any, made: dict[int, Any], done: dict[int, Any]) -> Any:
    """The reverse of `_flatten`. A container is `done` once, and kept if it holds no object."""
    if id(item) not in done and isinstance(item, Mapping | list | tuple):
        done[id(item)] = _restored(item, made, done)
    return done.get(id(item), item)


def _restored(item: Any, made: dict[int, Any], done: dict[int, Any]) -> Any:
    match item:
        case {"tinygrad_like.object": "constant", "name": str(name)}:
            if (found := CONSTANTS.get(_current_name(name))) is None:
                raise ValueError(f"load: the file holds a damaged or unknown object: {name!r}")
            return found
        case {"tinygrad_like.object": "device" | "path" as kind, "text": text}:
            return _FROM_TEXT[kind](text)
        case {"tinygrad_like.object": "set", "items": items}:
            return set(map(as_key, listed(_restore(items, made, done))))
        case {"tinygrad_like.object": "again", "number": number} if number in made:
            return made[number]
        case {"tinygrad_like.object": "parameter", "data": data}:  # of 0.1.0
            return made.setdefault(len(made), nn.Parameter(data, data.requires_grad))
        case {"tinygrad_like.object": "instance", "class": (module, name), "attributes": saved}:
            kind = _find_class(*_current_place(module, name))
            if not _is_plain(kind):
                raise ValueError(
                    f"load: the file holds a {module}.{name}, and this program has defined or "
                    "imported no Module, Namespace or dataclass of that name"
                )
            instance = made.setdefault(len(made), object.__new__(kind))
            vars(instance).update(dict.copy(_restore(saved, made, done)))
            return instance
        case {"tinygrad_like.object": kind}:
            raise ValueError(f"load: the file holds a damaged or unknown object: {kind!r}")
    new = _mapped(lambda part, _: _restore(part, made, done), item, None)
    old_parts, new_parts = (x.values() if isinstance(x, Mapping) else x for x in (item, new))
    return item if all(map(operator.is_, old_parts, new_parts)) else new


def _find_class(module: str, name: str) -> Any:
    """By reading dicts alone, as `getattr` could run a module's code."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


# Version 0.1.0 stored inner paths. The attributes of its modules are still today's; a change to
# them needs a migration here, and tests/released finds it.


def _current_name(constant: str) -> str:
    if constant.startswith("functional."):
        return f"nn.{constant}"
    return constant.removeprefix("ops.")


def _current_place(module: str, name: str) -> tuple[str, str]:
    if module == "tinygrad_like.compiler.report":
        return _place(Namespace)
    return nn.__name__ if module.startswith("tinygrad_like.nn.") else module, name
