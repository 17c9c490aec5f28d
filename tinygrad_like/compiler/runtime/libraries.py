"""The machine code of a process. A function is compiled only if no living library has it."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from .. import cache
from ..codegen.jit import Engine, object_code
from ..codegen.memory import Source
from .jobs import started

MOST_BUILDERS = 8  # threads; each has some milliseconds of setting up to do
WORTH_A_BUILDER = 8000  # characters of text


class Function(NamedTuple):
    source: Source
    hasty: bool

    @classmethod
    def of(cls, source: Source, is_negligible: bool) -> Function:
        """Tuned code gives the same bits, so where the process has it, none is made in haste."""
        return cls(source, is_negligible and cls(source, hasty=False).name not in _holders)

    @property
    def name(self) -> str:
        return f"{'hasty' if self.hasty else 'tuned'}_{self.source.digest}"


class Library:
    """Functions that were compiled together. They are freed together too."""

    def __init__(self, names: list[str], objects: list[bytes]) -> None:
        self.names, self.objects, self.engine = names, objects, Engine(objects)
        self.key = cache.key_of(" ".join(names).encode())
        self.addresses = {name: self.engine.address_of(name) for name in names}
        _libraries[self.key] = self
        _holders.update(dict.fromkeys(names, self))
        recent.append(self)

    def save(self) -> None:
        if not cache.touch(self.key):
            cache.write(self.key, [" ".join(self.names).encode(), *self.objects])


_libraries: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()  # by key
_holders: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()  # by function
recent: deque[Library] = deque(maxlen=32)  # these outlive their programs, for later ones to use


def saved_library(key: str) -> Library | None:
    if (library := _libraries.get(key)) is None and (parts := cache.read(key)):
        library = Library(parts[0].decode().split(), parts[1:])
    return library


def libraries_for(functions: Iterable[Function], threads: int) -> list[Library]:
    """Libraries that have all of these between them."""
    found = {function: _holders.get(function.name) for function in functions}
    libraries = [library for library in dict.fromkeys(found.values()) if library is not None]
    if missing := [function for function, library in found.items() if library is None]:
        libraries.append(Library([x.name for x in missing], _objects(missing, threads)))
    return libraries


def work_of(source: Source) -> int:
    """Of compiling it, in characters of text."""
    return len(source.text) + 1000


def module_text(functions: Iterable[Function]) -> str:
    texts, declarations = [], set[str]()
    for function in functions:
        texts.append(function.source.text.replace("@kernel(", f"@{function.name}(", 1))
        declarations |= function.source.declarations
    return "\n".join([*texts, *sorted(declarations)])


def _objects(functions: list[Function], threads: int) -> list[bytes]:
    """They are dealt out to threads. A function's code does not depend on its company."""

    def build(share: list[Function]) -> list[bytes]:
        groups = {hasty: [x for x in share if x.hasty == hasty] for hasty in (False, True)}
        return [object_code(module_text(group), hasty) for hasty, group in groups.items() if group]

    def work(function: Function) -> float:
        return work_of(function.source) / (3 if function.hasty else 1)

    count = min(threads, MOST_BUILDERS, len(functions), sum(map(work, functions)) / WORTH_A_BUILDER)
    shares: list[list[Function]] = [[] for _ in range(max(1, int(count)))]
    loads = [0.0] * len(shares)
    for function in sorted(functions, key=work, reverse=True):
        least = loads.index(min(loads))
        shares[least].append(function)
        loads[least] += work(function)
    others = [started(build, share) for share in shares[1:]]
    return [*build(shares[0]), *[code for other in others for code in other()]]
