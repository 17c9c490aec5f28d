"""Reads a pickle as data: no name in it is ever imported, and nothing that it names is called.

Python's own unpickler, even with a list of names, lets a file set attributes of what it names, hand
NumPy any state, and claim any amount of memory. This one knows a few opcodes and the `MAKERS`.
"""

from __future__ import annotations

import math
import pickletools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..core.dtypes import Array
from .structure import versions_in, with_versions

LARGEST_KEY = 1000  # items in a key; hashing one that is nested or repeats could take for ever
MOST_WORK = 16  # items that makers may be given, for each byte of the pickle
_COPIED = str, bytes, bytearray, list, tuple, dict, set
_VALUES = "INT LONG FLOAT STRING UNICODE BYTES BYTEARRAY"  # in the names of opcodes that have one
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, type] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


@dataclass(frozen=True)
class Maker:
    """What a name in a pickle stands for. `fill(made, state)` gives the object with its state."""

    make: Callable[..., Any]
    fill: Callable[[Any, Any], Any] | None = None


class Unpickler:
    """`find(module, name)` gives a `Maker`, a constant or None, and `stored(id)` a storage."""

    def __init__(self, find: Callable[[str, str], Any], stored: Callable[[Any], Any]) -> None:
        self.find, self.stored = find, stored
        self.stack: list[Any] = []
        self.below: list[list[Any]] = []  # the stacks under each mark
        self.memo: dict[int, Any] = {}
        self.numbers: dict[int, int] = {}  # in the memo, by id
        self.unfilled: dict[int, tuple[Any, Maker]] = {}  # by id
        self.position = self.work = 0

    def load(self, file: IO[bytes]) -> Any:
        for opcode, argument, position in pickletools.genops(file):
            name, self.position = opcode.name, position or 0
            if name in _CONSTANTS:
                self.stack.append(_CONSTANTS[name])
            elif name.removeprefix("SHORT_").removeprefix("BIN").rstrip("1248") in _VALUES.split():
                self.stack.append(argument)
            elif not (self._build(name) or self._remember(name, argument)):
                self._call(name, argument)
        (result,) = self.stack
        return result

    def _pop(self, count: int | None = None) -> list[Any]:
        """So many items, or all since the last mark."""
        if count is None:
            items, self.stack = self.stack, self.below.pop()
            return items
        return [self.stack.pop() for _ in range(count)][::-1]

    def _build(self, name: str) -> bool:
        """Plain containers."""
        if name == "MARK":
            self.below.append(self.stack)
            self.stack = []
        elif name in _EMPTY:
            self.stack.append(_EMPTY[name]())
        elif name.startswith("TUPLE") or name == "FROZENSET":
            items = self._pop(int(name[-1]) if name[-1].isdigit() else None)
            self.stack.append(
                frozenset(map(as_key, items)) if name == "FROZENSET" else tuple(items)
            )
        elif name in ("APPEND", "APPENDS"):
            items = self._pop(1 if name == "APPEND" else None)
            list.extend(self.stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            if not isinstance(self.stack[-1], dict):
                raise TypeError("items are set in what is no dict")
            for key, value in zip(items[::2], items[1::2], strict=True):
                self.stack[-1][as_key(key)] = value
        elif name == "ADDITEMS":
            items = self._pop()
            set.update(self.stack[-1], map(as_key, items))
        else:
            return name in ("PROTO", "FRAME", "STOP")
        return True

    def _remember(self, name: str, number: Any) -> bool:
        if name.endswith("PUT") or name == "MEMOIZE":
            number = len(self.memo) if number is None else number
            self.memo[number], self.numbers[id(self.stack[-1])] = self.stack[-1], number
        elif name.endswith("GET"):
            self.stack.append(self.memo[number])
        else:
            return False
        return True

    def _call(self, name: str, argument: Any) -> None:
        """All that is not plain data."""
        if name in ("GLOBAL", "STACK_GLOBAL"):
            self.stack.append(self._named(*(argument.split(" ") if argument else self._pop(2))))
        elif name == "BINPERSID":
            self.stack.append(self.stored(self.stack.pop()))
        elif name in ("REDUCE", "NEWOBJ"):
            maker, args = self._pop(2)
            if type(maker) is not Maker:
                raise TypeError(f"a {type(maker).__name__} is called")
            self.stack.append(made := maker.make(*self._paid_for(listed(args))))
            self.unfilled[id(made)] = made, maker
        elif name == "BUILD":
            state, (blank, maker) = self.stack.pop(), self.unfilled.pop(id(self.stack.pop()))
            if maker.fill is None:
                raise TypeError(f"a {type(blank).__name__} is given a state")
            self.stack.append(maker.fill(blank, *self._paid_for([state])))
            if self.memo.get(number := self.numbers.get(id(blank), -1)) is blank:
                self.memo[number] = self.stack[-1]
        else:
            raise ValueError(f"it has the opcode {name}, which PyTorch does not write")

    def _paid_for(self, args: Any) -> Any:
        """A maker copies what it is given, and a few bytes can give it one long value again."""
        for arg in args:
            inner = arg[:8] if type(arg) is tuple else ()
            self.work += 1 + sum(len(x) for x in (arg, *inner) if isinstance(x, _COPIED))
        if self.work > MOST_WORK * self.position + (1 << 20):
            raise ValueError("it repeats its values far more than PyTorch would")
        return args

    def _named(self, module: str, name: str) -> Any:
        module = {"__builtin__": "builtins"}.get(module, module).replace(
            "numpy.core", "numpy._core"
        )
        found = MAKERS.get(f"{module}.{name}") or self.find(module, name)
        if found is None:
            raise Refused(f"{module}.{name}")
        return found


class Refused(Exception):
    """The message is a name that is not on the list."""


def as_key(item: Any) -> Any:
    parts = [item]
    for part in parts:
        if isinstance(part, tuple | frozenset):
            parts += part
        if len(parts) > LARGEST_KEY:
            raise ValueError(f"a key has over {LARGEST_KEY} parts")
    return item


def _pairs(items: Any = ()) -> list[tuple[Any, Any]]:
    pairs = items.items() if isinstance(items, Mapping) else listed(items)
    return [(as_key(key), value) for key, value in pairs]


def listed(items: Any = ()) -> Any:
    """Anything else, such as a tensor, may be far longer than the file."""
    if not isinstance(items, list | tuple):
        raise TypeError(f"a {type(items).__name__} stands for a list")
    return items


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Protocol 2 holds bytes as text."""
    if not isinstance(data, str | bytes | bytearray) or encoding not in ("latin1", "latin-1"):
        raise TypeError("bytes are damaged")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


def _dtype(code: str, *_: Any) -> np.dtype[Any]:
    if not (code[0] in "biufcSU" and code[1:].isdecimal()):
        raise ValueError(f"it has NumPy values of type {code!r}, which are not plain data")
    return np.dtype(code)


def _array(data: Any, dtype: np.dtype[Any], shape: Any, order: Any) -> Array:
    data = _bytes(data)
    if not isinstance(dtype, np.dtype) or not dtype.itemsize or len(listed(shape)) > 64:
        raise ValueError("a NumPy array has no proper dtype or shape")
    if math.prod(map(int, shape)) * dtype.itemsize != len(data):
        raise ValueError("a NumPy array does not fit its shape")
    return np.ndarray(shape, dtype, data, order=order).copy("K")


def _filled_array(_: Array, state: Any) -> Array:
    *_, shape, dtype, is_fortran, data = listed(state)
    return _array(data, dtype, shape, "F" if is_fortran else "C")


def _default_dict(factory: Maker | None = None) -> defaultdict[Any, Any]:
    kind = None if factory is None else type(factory.make())
    if kind not in (None, dict, list, set, int, float):
        raise TypeError(f"a defaultdict makes {kind}")
    return defaultdict(kind)


MAKERS = {
    "collections.OrderedDict": Maker(
        lambda x=(): OrderedDict(_pairs(x)),
        lambda made, state: with_versions(made, versions_in(state)),
    ),
    "collections.Counter": Maker(lambda x=(): Counter(dict(_pairs(x)))),
    "collections.defaultdict": Maker(_default_dict),
    "builtins.set": Maker(lambda x=(): set(map(as_key, listed(x)))),
    "builtins.frozenset": Maker(lambda x=(): frozenset(map(as_key, listed(x)))),
    "builtins.bytes": Maker(_bytes),
    "builtins.bytearray": Maker(lambda *args: bytearray(_bytes(*args))),
    "builtins.complex": Maker(lambda real, imaginary: complex(real, imaginary)),
    "builtins.dict": Maker(lambda x=(): dict(_pairs(x))),
    "builtins.list": Maker(lambda x=(): list(listed(x))),
    "builtins.int": Maker(lambda: 0),
    "builtins.long": Maker(lambda: 0),
    "builtins.float": Maker(lambda: 0.0),
    "_codecs.encode": Maker(_bytes),
    "numpy.dtype": Maker(_dtype, lambda made, state: made.newbyteorder(state[1])),
    "numpy.ndarray": Maker(lambda: np.empty(0)),
    "numpy._core.multiarray._reconstruct": Maker(lambda *_: np.empty(0), _filled_array),
    "numpy._core.multiarray.scalar": Maker(lambda dtype, data: _array(data, dtype, (), "C")[()]),
    "numpy._core.numeric._frombuffer": Maker(_array),
}
