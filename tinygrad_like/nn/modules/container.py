"""Modules that hold modules or parameters, as a list or a dict would."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from ...core.tensor import Tensor
from ..parameter import Parameter
from .module import Module

L = TypeVar("L", bound="_List")


class _Container(Module):
    """Items are attributes. A list's are called "0", "1" and so on."""

    _kind: ClassVar[type] = Module

    def __init__(self) -> None:
        super().__init__()
        self._blanks: set[str] = set()  # the names under which None was stored

    def _items(self) -> Mapping[str, Any]:
        """A None keeps its place, as it would in a list."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, self._kind) or (value is None and name in self._blanks)
        }

    def _store(self, name: str, item: Any) -> None:
        self._register(type(self).__name__, name, item, self._kind)
        if item is None:
            self._blanks.add(name)

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container):
    def _name_at(self, index: int) -> str:
        names, position = list(self._items()), operator.index(index)
        if not -len(names) <= position < len(names):
            raise IndexError(f"{type(self).__name__}: no index {position} in {len(names)} items")
        return names[position]

    def _refill(self, items: list[Any]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def _sliced(self, index: slice) -> Any:
        return type(self)().extend(list(self)[index])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._sliced(index) if isinstance(index, slice) else vars(self)[self._name_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._store(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def __iadd__(self: L, items: Iterable[Any]) -> L:
        return self.extend(items)

    def __add__(self: L, items: Iterable[Any]) -> L:
        joined: L = self._sliced(slice(0))
        return joined.extend([*self, *items])

    def append(self: L, item: Any) -> L:
        """Add one at the end."""
        return self.extend([item])

    def extend(self: L, items: Iterable[Any]) -> L:
        """Add several at the end."""
        last = next(reversed(vars(self)))  # counting would make n appends cost n²
        numbers = itertools.count(int(last) + 1 if last.isdecimal() else len(self._items()))
        free = (name for name in map(str, numbers) if name not in vars(self))
        for item, name in zip(list(items), free, strict=False):
            self._store(name, item)
        return self

    def insert(self: L, index: int, item: Any) -> L:
        """Add one before `index`, and number them all afresh."""
        *items, item = self.append(item)  # which refuses what does not belong here
        items.insert(index, item)
        self._refill(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Take out and return what is at `key`, and number the rest afresh."""
        taken, items = self[key], list(self)
        del items[key]
        self._refill(items)
        return taken


class _NumberedList(_List):
    """Unlike a slice of a Sequential, these number their items from 0: a lookup needs no walk."""

    def _name_at(self, index: int) -> str:
        name = str(operator.index(index))
        return name if name in vars(self) else super()._name_at(index)


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return key in self._items()

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._store(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> Iterable[str]:
        """The names, in the order in which they were added."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The names with their items."""
        return self._items().items()

    def update(self, items: Any) -> None:
        """Add the items of a dict, or of a list of pairs."""
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> Any:
        """Take out and return one item."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Take out every item."""
        for key in self:
            del self[key]


class _OfParameters(_Container):
    _kind = Parameter

    def _store(self, name: str, item: Any) -> None:
        plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        super()._store(name, Parameter(item) if plain else item)

    def _child_reprs(self) -> list[tuple[str, str]]:
        return [
            (n, f"Parameter {p.dtype.name} {tuple(p.shape)}") for n, p in self._parameters.items()
        ]


class Sequential(_List):
    """Calls its modules in order, each on the result of the last. An OrderedDict names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            _List.extend(self, args)

    def _sliced(self, index: slice) -> Sequential:
        return Sequential(OrderedDict(list(self._items().items())[index]))

    def forward(self, input: Any) -> Any:
        for member in tuple(vars(self).values()):
            if isinstance(member, Module):
                input = member(input)
        return input


class ModuleList(_NumberedList):
    """A list of modules, whose parameters are those of the module that holds it."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _child_reprs(self) -> list[tuple[str, str]]:
        """A run of modules that look alike is shown once."""
        shown = []
        for text, run in itertools.groupby(super()._child_reprs(), key=lambda pair: pair[1]):
            first, *rest = (name for name, _ in run)
            shown.append(
                (f"{first}-{rest[-1]}", f"{len(rest) + 1} x {text}") if rest else (first, text)
            )
        return shown


class ModuleDict(_Dict):
    """A dict of modules, which are also its attributes."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


class ParameterList(_OfParameters, _NumberedList):
    """A list of parameters. A plain tensor put into it becomes one."""

    def __init__(self, values: Iterable[Tensor | None] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters. A plain tensor put into it becomes one."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def update(self, items: Any) -> None:
        """Add the items of a dict, or of a list of pairs. As in PyTorch, a plain dict is sorted."""
        super().update({key: items[key] for key in sorted(items)} if type(items) is dict else items)

    def get(self, key: str, default: Any = None) -> Any:
        """The item of this name, or else `default`."""
        return self._items().get(key, default)
