"""Reading a whole batch through a `__getitem__` of the user's that only looks examples up.

    def __getitem__(self, i):
        return self.series[i : i + self.window], self.labels[i]

It is called once, with stand-ins for `self` and for all the indices. They can do nothing but index
arithmetic and lookups, and the function has no other way out, so a call that fails leaves no trace.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from ...core.dtypes import Array
from ...core.tensor import Tensor
from .collate import fresh
from .dataset import TensorDataset

FEWEST = 8  # examples in a batch, below which they are read sooner one by one
# The instructions that reach other objects than the arguments, change one, or catch an error:
_WAY_OUT = re.compile("GLOBAL|DEREF|IMPORT|MAKE_FUNCTION|(STORE|DELETE)_ATTR|SETUP|EXC")


def looked_up(dataset: Any, indices: list[Any]) -> Any:
    """What `default_collate` would make of these examples, or None."""
    if len(indices) < FEWEST or not {int, np.int64}.issuperset(map(type, indices)):
        return None
    if not _may_look_up(type(dataset)) or sys.gettrace():  # a debugger must not meet stand-ins
        return None
    index = _Indices(list(map(int, indices)))
    try:
        if type(dataset) is Tensor:
            return _gathered(_Table(dataset)[index])
        return _gathered(type(dataset).__getitem__(_Attributes(dataset), index))
    except Exception:  # if the fault is the user's, it is raised when they are read one by one
        return None


def _may_look_up(kind: Any) -> bool:
    indexing = getattr(kind, "__getitem__", None)
    if type(indexing) is not FunctionType or kind.__getattribute__ is not object.__getattribute__:
        return False
    has_defaults = indexing.__defaults__ or indexing.__kwdefaults__  # which are a way out, too
    return kind is Tensor or (not has_defaults and _is_confined(indexing.__code__))


@functools.lru_cache(64)
def _is_confined(code: CodeType) -> bool:
    return not any(_WAY_OUT.search(each.opname) for each in dis.get_instructions(code))


class _StandIn:
    """Refuses even what every object can do, as that would answer for the wrong one."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("not a lookup")

    __bool__ = __eq__ = __hash__ = __repr__ = __iter__ = _refuse


class _Attributes(_StandIn):
    """Stands for a data set."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.tables: dict[int, _StandIn] = {}  # one for each object, as `is` cannot be refused

    def __getattribute__(self, name: str) -> Any:
        value = inspect.getattr_static(object.__getattribute__(self, "dataset"), name)
        if value is None or type(value) in (int, bool, str):
            return value
        return object.__getattribute__(self, "tables").setdefault(id(value), _stand_in(value))


def _stand_in(value: Any) -> _StandIn:
    if type(value) is Tensor or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return _Table(value)
    if type(value) is TensorDataset and {*map(type, value.tensors)} == {Tensor}:
        return _Tables(value.tensors)
    if type(value) is list:
        return _Choice(value)
    raise TypeError("not a table")


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[_Indices, Any], _Indices]:
    def method(self: _Indices, number: Any) -> _Indices:
        if type(number) is not int:
            raise TypeError("not an integer")
        return _Indices([function(each, number) for each in self._values])

    return method


class _Indices(_StandIn):
    """Stands for an integer, which is another for each example."""

    def __init__(self, values: list[int]) -> None:
        self._values = values

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __floordiv__ = _arithmetic(operator.sub), _arithmetic(operator.floordiv)
    __mod__ = _arithmetic(operator.mod)


def _places(item: Any, rows: int) -> Array:
    """The rows that `table[item]` has: (batch,) for an index, and (batch, length) for a slice."""
    if type(item) is slice and item.step is None:
        starts, stops = np.array(item.start._values), np.array(item.stop._values)
        (length,) = set((stops - starts).tolist())
        if length > 0 and starts.min() >= 0 and stops.max() <= rows:
            return np.asarray(starts[:, None] + np.arange(length))
    elif min(item._values) >= 0 and max(item._values) < rows:
        return np.array(item._values)
    raise IndexError("not whole rows")


class _Table(_StandIn):
    """Stands for a tensor or an array with a row for each example."""

    def __init__(self, rows: Tensor | Array) -> None:
        self._rows = rows

    def __getitem__(self, key: Any) -> _Field:
        first, *rest = key if type(key) is tuple else (key,)
        places = _places(first, len(self._rows))
        rows = self._rows[(slice(None), *_plain(rest))] if rest else self._rows
        return _Field(lambda: rows[places])


class _Tables(_StandIn):
    """Stands for a `TensorDataset` that the data set wraps."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, key: Any) -> tuple[_Field, ...]:
        return tuple([_Table(each)[key] for each in self._tensors])


class _Choice(_StandIn):
    """Stands for a list of the rows that belong to the data set, as in `x[self.chosen[i]]`."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __getitem__(self, index: _Indices) -> _Indices:
        rows = [self._rows[each] for each in index._values]
        if not {int, np.int64}.issuperset(map(type, rows)):
            raise TypeError("not integers")
        return _Indices(list(map(int, rows)))


class _Field(_StandIn):
    """Stands for a part of each example. It is gathered only if the call comes to its end."""

    def __init__(self, gather: Callable[[], Any]) -> None:
        self._gather = gather

    def __getitem__(self, key: Any) -> _Field:
        items = _plain(key if type(key) is tuple else (key,))
        return _Field(lambda: self._gather()[(slice(None), *items)])


def _plain(items: Any) -> Any:
    """Integers and slices mean the same behind a new first dimension."""
    if not all(type(each) in (int, slice) for each in items):
        raise TypeError("not integers and slices")
    return items


def _gathered(example: Any) -> Any:
    if type(example) is _Field:
        batch = example._gather()
        return batch.contiguous() if type(batch) is Tensor else fresh(np.ascontiguousarray(batch))
    if type(example) is dict and set(map(type, example)) == {str}:
        return {name: _gathered(field) for name, field in example.items()}
    if type(example) in (tuple, list):
        return [_gathered(field) for field in example]
    raise TypeError("not a lookup")
