"""Writes the steps that `stepper.py` takes.

    steps = Steps(); x = steps.arguments[0]
    steps.require_type(x, Tensor)                   # def run(x):
    steps.require_field(x, Tensor, "_view", None)   #     if type(x) is Tensor and x._view is None:
    steps.give(steps.field(x, Tensor, "_cell"))     #         return x._cell
    stepper()(steps.finished(), tensor)             #     return NotImplemented

Wherever a step takes an object, it takes a `Register`, or else a constant. Fields are read and
written where they lie in memory, so the steps before have to make sure of their owner's class.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .stepper import COUNTS_ARE_PLAIN, FIRST_OWN, FUNCTIONS, ITEMS, ROW, SIZE, TYPE, Kind

LESS, EQUAL, GREATER = 0, 2, 4  # as Python's C interface has them
FEW = 16  # objects, which are quicker to compare in pairs than to put in a set
# The fields of an array, as NumPy's C interface has them.
_NDIM, _SHAPE, _STRIDES, _DTYPE = (SIZE + 8 * i for i in (1, 2, 3, 5))
_VERSION = 48 * 8  # `tp_version_tag` of a class
_POSITIONS = {name: i for i, name in enumerate(FUNCTIONS)}


class Register(int):
    __slots__ = ()


RAW = Register(0)
Way = Callable[[], Sequence[Any]]  # writes some steps, and returns the objects that they give


@functools.cache
def _offset(owner: type, name: str) -> int:
    """Of one of the `__slots__` of a class."""
    instance: Any = object.__new__(owner)
    getattr(owner, name).__set__(instance, mark := object())
    words = (ctypes.c_uint64 * (owner.__basicsize__ // 8)).from_address(id(instance))
    return 8 * list(words).index(id(mark))


def version_of(kind: type) -> int:
    """CPython's own caches go by this, which changes with any member of a class or of its bases.

    It is 0 if the class has none, or if this Python is not as expected.
    """
    return _version(kind) if COUNTS_ARE_PLAIN and _has_versions() else 0


def _version(kind: type) -> int:
    hasattr(kind, "__init__")  # a lookup gives it one
    return ctypes.c_int.from_address(id(kind) + _VERSION).value


@functools.cache
def _has_versions() -> bool:
    base: Any = type("Base", (), {})
    versions = [_version(kind := type("Derived", (base,), {})), _version(kind)]
    base.member = None
    return 0 != versions[0] == versions[1] != _version(kind)


@functools.lru_cache(maxsize=1024)
def _shared(table: bytes) -> bytes:
    """Steps of one form have one table, or a loop of thousands would not fit in the cache."""
    return table


class Steps:
    arguments = [*map(Register, range(1, FIRST_OWN))]

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.constants: list[Any] = []
        self.known: dict[int, int] = {}  # the operand for each constant, by its id
        self.size = FIRST_OWN

    def finished(self) -> tuple[Any, ...]:
        table = array.array("i", [self.size + 1, *self.rows]).tobytes()
        return _shared(table), *self.constants

    def _add(
        self,
        kind: Kind,
        where: int,
        a: Any,
        b: Any = RAW,
        c: Any = RAW,
        raw: int = 0,
        then: int = 0,
    ) -> None:
        a = a if type(a) is Register else self._constant(a)
        b = b if type(b) is Register else self._constant(b)
        c = c if type(c) is Register else self._constant(c)
        self.rows += kind, where, a, b, c, raw, then

    def _constant(self, item: Any) -> int:
        if id(item) not in self.known:
            self.constants.append(item)
            self.known[id(item)] = -len(self.constants)
        return self.known[id(item)]

    def _fresh(self) -> Register:
        self.size += 1
        return Register(self.size - 1)

    # Getting and making objects

    def field(self, item: Any, owner: type, name: str) -> Register:
        self._add(Kind.LOAD, _offset(owner, name), item, then=(found := self._fresh()))
        return found

    def make(self, function: str, a: Any, b: Any = RAW, raw: int = 0, c: Any = RAW) -> Register:
        """What a function of Python's C interface gives. Its last argument may be `raw`."""
        self._add(Kind.MAKE, _POSITIONS[function], a, b, c, raw, made := self._fresh())
        return made

    def new(self, kind: type, /, **fields: Any) -> Register:
        """An object with these of its `__slots__` set, and no `__init__` run."""
        made = self.make("PyType_GenericAlloc", kind)
        for name, value in fields.items():
            self.set_field(made, kind, name, value)
        return made

    def attribute(self, item: Any, name: str) -> Register:
        return self.make("PyObject_GetAttr", item, name)

    def dtype_of(self, array: Any) -> Register:
        self._add(Kind.LOAD, _DTYPE, array, then=(found := self._fresh()))
        return found

    def call(self, function: Any, *args: Any) -> Register:
        if not args:
            return self.make("PyObject_CallNoArgs", function)
        return self.make("PyObject_CallObject", function, self.tuple_of(args))

    def call_with(self, function: Any, args: Sequence[Any], kwargs: Any) -> Register:
        return self.make("PyObject_Call", function, self.tuple_of(args), c=kwargs)

    def tuple_of(self, items: Sequence[Any]) -> Register:
        made = self.make("PyTuple_New", RAW, raw=len(items))
        for i, item in enumerate(items):
            self._add(Kind.STORE, ITEMS + 8 * i, made, item)
        return made

    def list_of(self, items: Sequence[Any]) -> Register:
        return self.make("PySequence_List", self.tuple_of(items))

    def items(self, sequence: Any, count: int) -> list[Register]:
        """Requires that there are so many."""
        self.require_size(sequence, count)
        return [self.make("PySequence_GetItem", sequence, raw=i) for i in range(count)]

    def tuple_items(self, item: Any, count: int) -> list[Register]:
        """`items` without calls, which also requires a plain tuple."""
        self.require_type(item, tuple)
        if not COUNTS_ARE_PLAIN:
            return self.items(item, count)
        self._add(Kind.COUNTS, SIZE, item, raw=count)
        found = [self._fresh() for _ in range(count)]
        for i, register in enumerate(found):
            self._add(Kind.LOAD, ITEMS + 8 * i, item, then=register)
        return found

    # Tests

    def require_field(self, item: Any, owner: type, name: str, wanted: Any) -> None:
        self._add(Kind.HOLDS, _offset(owner, name), item, wanted)

    def require_type(self, item: Any, kind: type) -> None:
        self._add(Kind.HOLDS, TYPE, item, kind)

    def require_type_among(self, item: Any, kinds: tuple[type, ...]) -> None:
        self._add(Kind.AMONG, 0, item, kinds, then=1)
        self.give(NotImplemented)

    def require_identical(self, a: Any, b: Any) -> None:
        self._add(Kind.SAME, 0, a, b)

    def require_distinct(self, *items: Any) -> None:
        """More than a FEW have to be hashed by their identity."""
        if len(items) > FEW:
            self.require_size(self.make("PySet_New", self.tuple_of(items)), len(items))
            return
        for a, b in itertools.combinations(items, 2):
            if type(a) is Register or type(b) is Register or a is b:
                self._add(Kind.DIFFERS, 0, a, b)

    def require_version(self, kind: type, version: int) -> None:
        self._add(Kind.COUNTS, _VERSION, kind, raw=version)

    def require_holders(self, item: Any, count: int) -> None:
        """With the registers that have it. This needs `COUNTS_ARE_PLAIN`."""
        self._add(Kind.COUNTS, 0, item, raw=count)

    def require_answer(
        self, answer: int, function: str, a: Any, b: Any = RAW, c: Any = RAW, raw: int = 0
    ) -> None:
        """Of a function of Python's C interface."""
        self._add(Kind.ASK, _POSITIONS[function], a, b, c, raw, answer)

    def require_truth(self, item: Any, wanted: bool = True) -> None:
        self.require_answer(wanted, "PyObject_IsTrue", item)

    def require_size(self, item: Any, size: int) -> None:
        self.require_answer(size, "PyObject_Size", item)

    def require_relation(self, a: Any, relation: int, b: Any) -> None:
        self.require_answer(True, "PyObject_RichCompareBool", a, b, raw=relation)

    def require_dtype(self, item: Any, dtype: np.dtype[Any]) -> None:
        """And that it is an array."""
        self.require_type(item, np.ndarray)
        self.require_relation(self.dtype_of(item), EQUAL, dtype)

    def require_layout(self, item: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        """Of an array."""
        self._add(Kind.COUNTS, _NDIM, item, raw=len(shape))
        for where, numbers in [(_SHAPE, shape), (_STRIDES, strides)] if shape else ():
            words = _shared(array.array("q", numbers).tobytes())
            self._add(Kind.MATCHES, where, item, words, raw=len(shape))

    # Changes, and the order of the steps

    def set_field(self, item: Any, owner: type, name: str, value: Any) -> None:
        self._add(Kind.STORE, _offset(owner, name), item, value)

    def do(self, function: str, a: Any, b: Any, c: Any = RAW) -> None:
        """Call a function of Python's C interface that returns only whether it failed."""
        self.require_answer(0, function, a, b, c)

    @contextlib.contextmanager
    def unless_identical(self, a: Any, b: Any) -> Iterator[None]:
        """No later step may use what those in the block give."""
        start = self._begin_leap(Kind.SKIP, a, b)
        yield
        self._end_leap(start)

    @contextlib.contextmanager
    def unless_of_type(self, item: Any, kinds: tuple[type, ...]) -> Iterator[None]:
        start = self._begin_leap(Kind.AMONG, item, kinds)
        yield
        self._end_leap(start)

    def choose(self, a: Any, b: Any, same: Way, other: Way) -> list[Register]:
        """What one way gives, by whether a is b."""
        return self._join(self._begin_leap(Kind.SKIP, a, b), same, other)

    def choose_by_type(
        self, item: Any, kinds: tuple[type, ...], among: Way, other: Way
    ) -> list[Register]:
        return self._join(self._begin_leap(Kind.AMONG, item, kinds), among, other)

    def _join(self, fork: int, leaping: Way, staying: Way) -> list[Register]:
        found = staying()
        joined = [self._fresh() for _ in found]
        self._copy(found, joined)
        with self.unless_identical(None, None):
            self._end_leap(fork)
            self._copy(leaping(), joined)
        return joined

    def _copy(self, items: Sequence[Any], registers: Sequence[Register]) -> None:
        for item, register in zip(items, registers, strict=True):
            self._add(Kind.COPY, 0, item, then=register)

    def _begin_leap(self, kind: Kind, a: Any, b: Any) -> int:
        self._add(kind, 0, a, b)
        return len(self.rows)

    def _end_leap(self, start: int) -> None:
        self.rows[start - 1] = (len(self.rows) - start) // ROW

    def hold(self, acquire: Any, release: Any) -> None:
        """A lock, from here to the end. There can be only one."""
        self.call(acquire)
        self._add(Kind.AT_END, 0, release)

    def give(self, item: Any) -> None:
        self._add(Kind.GIVE, 0, item)
