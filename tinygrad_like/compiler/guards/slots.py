"""Shallow checks of the values that a step reads from outside.

A slot is a place that a value comes from: a global, a cell, an attribute or an item. Reading one
checks a number by equality, an object by identity, and a container or a tensor by its type. What
is inside is checked only as it is read in turn, so `config["rate"]` does not depend on
`config["epoch"]`.
"""

from __future__ import annotations

import types
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...core.tensor import Tensor
from ..verdict import Verdict
from .kinds import SEQUENCES, described, is_compiled_class, is_data, is_scalar
from .script import MISSING, Check, Namespace

MOST_ITEMS = 10_000  # of one container
MOST_CHECKS = 200_000
FEW_KEYS = 8  # up to so many, asking for each is quicker than going through a dict

UNKNOWN = object()  # what a value is if only running code can tell


class Reached(NamedTuple):
    """A value from outside the step. Any other was made by the step, and needs no check."""

    value: Any
    name: str  # of its variable in the checks
    subject: str


class TensorSlot(NamedTuple):
    """Stands for the checks of a tensor, which depend on what the step goes on to do to it."""

    reached: Reached
    place: str
    is_ours: bool


class Slots:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.names = verdict, Namespace()
        self.checks: list[Check | TensorSlot] = []
        self.reached: dict[int, Reached] = {}
        self.scalars: list[Reached] = []  # those that are checked by equality
        self.replaceable: list[tuple[Reached, Any]] = []  # containers, each with its type's check
        self.compares_identity = False
        self.place, self.for_library = "", False
        self._done: set[Any] = set()

    def first_time(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def add(self, text: str, subject: str, is_test: bool = True, *, once: bool = False) -> None:
        """`once` is for what a first call may well change, and later calls do not."""
        if len(self.checks) > MOST_CHECKS:
            self.verdict.refuse(f"it reads more than {MOST_CHECKS:,} Python values")
        is_ours = once or self.for_library or subject.endswith(".training")
        self.checks.append(Check(text, is_test, subject, self.place, is_ours))

    def read(self, source: str, value: Any, subject: str) -> Any:
        """Check that the expression `source` still gives `value`, or something as good."""
        if not self.first_time(source):
            return value
        if id(value) in self.reached or _is_known_by_identity(value):
            self.expect(f"({source})", value, subject)  # which needs no variable
        else:
            name = self.names.variable()
            self.add(f"{name} = {source}", subject, is_test=False)
            self.expect(name, value, subject)
        return value

    def pinned(self, value: Any, subject: str = "") -> Any:
        """Reach a value whose slot never changes, such as a builtin."""
        if not (id(value) in self.reached or is_scalar(value) or isinstance(value, Tensor)):
            name = self.names.constant(value)
            self.reached[id(value)] = Reached(value, name, subject or described(value))
        return value

    def expect(self, name: str, value: Any, subject: str) -> None:
        constant = self.names.constant
        if value is None or value is MISSING or type(value) is bool:
            self.add(f"{name} is {constant(value)}", subject)
        elif is_scalar(value):
            self.scalars.append(Reached(value, name, subject))
            if type(value) is str:
                self.add(f"type({name}) is str and {name} == {value!r}", subject)
            else:
                test = f"{name} is {constant(value)} or same({name}, {constant(value)})"
                self.add(f"{test} or other_number({name})", subject)
        elif id(value) in self.reached:
            self.add(f"{name} is {self.reached[id(value)].name}", subject)
        elif isinstance(value, Tensor):
            self.reached[id(value)] = reached = Reached(value, name, subject)
            self.checks.append(TensorSlot(reached, self.place, self.for_library))
            self.found_tensor(reached)
        elif is_data(value):
            self.reached[id(value)] = Reached(value, name, subject)
            self.add(f"type({name}) is {constant(type(value))}", subject)
            self.replaceable.append((self.reached[id(value)], self.checks[-1]))
        else:
            self.add(f"{name} is {constant(self.pinned(value, subject))}", subject)
            if not is_compiled_class(type(value)):  # its `__class__` can be assigned to
                self.add(f"type({constant(value)}) is {constant(type(value))}", subject)

    def identities(self) -> Iterator[str]:
        """Tests that values which are checked by equality are one object only if they were."""
        groups: dict[Any, list[Reached]] = defaultdict(list)
        for each, _ in self.replaceable:
            if type(each.value) is not types.MethodType:  # which Python makes anew at each reading
                groups[type(each.value)].append(each)
        variables = {each.name for each, _ in self.replaceable}
        for each in self.reached.values():
            if type(each.value) in groups and each.name not in variables:
                groups[type(each.value)].append(each)
        for each in self.scalars if self.compares_identity else ():
            groups[repr(each.value)].append(each)
        for group in groups.values():
            firsts: dict[int, str] = {}
            for value, name, _ in group:
                if firsts.setdefault(id(value), name) != name:
                    yield f"{name} is {firsts[id(value)]}"
            if len(firsts) > 1:
                yield f"len({{{', '.join(f'id({x})' for x in firsts.values())}}}) == {len(firsts)}"

    def found_tensor(self, reached: Reached) -> None:
        raise NotImplementedError

    def entry(self, mapping: Any, key: str, subject: str, source: str | None = None) -> Any:
        """One name in a namespace, or MISSING."""
        source, value = source or self.names.constant(mapping), mapping.get(key, MISSING)
        if value is not MISSING:
            return self.read(f"{source}[{key!r}]", value, subject)
        if self.first_time(f"{source}[{key!r}]"):
            self.add(f"{key!r} not in {source}", subject)
        return MISSING

    def item(self, owner: Any, key: Any) -> Any:
        """`owner[key]`, for a constant key of a plain container."""
        if type(owner) is dict:
            found = not isinstance(key, slice) and key in owner
        else:
            is_indexed = type(owner) in (list, tuple) and type(key) is int
            found = is_indexed and -len(owner) <= key < len(owner)
        if not found:
            return UNKNOWN
        if reached := self.reached.get(id(owner)):
            source = f"{reached.name}[{self.names.constant(key)}]"
            self.read(source, owner[key], f"{reached.subject}[{key!r}]")
        return owner[key]

    def items(self, reached: Reached, ignore: tuple[str, ...] = ()) -> list[Any]:
        """Read all the keys and items of a container, and return them."""
        container, name, subject = reached
        if len(container) > MOST_ITEMS:
            self.verdict.refuse(f"it uses {subject}, which has over {MOST_ITEMS:,} items")
            return []
        if not isinstance(container, dict):
            base = next(kind for kind in SEQUENCES if isinstance(container, kind))
            if type(container) is not base:  # a subclass may have its own way to iterate
                name = f"{self.names.constant(base)}.__iter__({name})"
            return self._unpack(name, enumerate(base.__iter__(container)), subject)
        plain = OrderedDict if isinstance(container, OrderedDict) else dict
        pairs, found = list(plain.items(container)), []
        keys, values = tuple(key for key, _ in pairs), f"{name}.values()"
        if type(container) not in (plain, defaultdict):
            kind = self.names.constant(plain)
            name, values = f"{kind}.keys({name})", f"{kind}.values({name})"
        if not all(type(key) is str for key in keys):
            found = self._unpack(name, enumerate(keys), f"list({subject})")
        elif self.for_library and type(container) is dict and 0 < len(keys) <= FEW_KEYS:
            self.add(f"len({name}) == {len(keys)}", subject)  # the library ignores their order
            values = "".join(f"{name}[{key!r}], " for key in keys)
        else:
            self.add(f"tuple({name}) == {self.names.constant(keys)}", subject)
        return found + self._unpack(values, pairs, subject, ignore)

    def _unpack(
        self, source: str, pairs: Iterable[Any], subject: str, ignore: tuple[str, ...] = ()
    ) -> list[Any]:
        named = [(self.names.variable(), key, item) for key, item in pairs]
        self.add(f"[{', '.join(name for name, _, _ in named)}] = {source}", subject, is_test=False)
        for name, key, item in named:
            own = f"{subject}[{key!r}]" if is_scalar(key) else f"{subject}[...]"
            if type(key) is str and key in ignore and is_scalar(item):
                self.add(name if item else f"not {name}", own)
            elif self.for_library and isinstance(item, list | dict):
                self.add(f"{name} is {self.names.constant(self.pinned(item, own))}", own)
            else:
                self.expect(name, item, own)
        return [item for _, _, item in named]

    def consult(self, container: Any, ignore: tuple[str, ...]) -> None:
        """The library holds on to what it consults, so inner containers must stay the same too."""
        if self.first_time("consult", id(container)):
            self.for_library = True
            reached = Reached(container, self.names.constant(container), "the optimizer")
            self.items(reached, ignore)
            self.for_library = False


def _is_known_by_identity(value: Any) -> bool:
    if value is None or type(value) is bool:
        return True
    return not (is_scalar(value) or isinstance(value, Tensor) or is_data(value))
