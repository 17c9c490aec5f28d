"""Checks as lines of Python, which run several times faster than a list of objects would."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

MISSING = object()


class Check(NamedTuple):
    """A statement, which fails by raising, or if `is_test` an expression that has to be true."""

    text: str
    is_test: bool
    subject: str  # what is checked, in the user's terms
    place: str = ""  # the user's line that read it
    is_ours: bool = False  # whether the library itself changes this, such as when it makes state

    @property
    def is_number(self) -> bool:
        return " or other_number(" in self.text


class OtherNumber:
    """A check of a number that fails calls this, so that one can tell whether it settles."""

    value: float | None = None

    def __call__(self, found: Any) -> bool:
        self.value = found if type(found) in (int, float) else None
        return False


def same(a: Any, b: Any) -> bool:
    """For scalars. 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) in (int, float) and a and a == b:
        return True
    return repr(a) == repr(b) and bool(a == b or a != a)


def same_array(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()


class Namespace:
    """The names that checks use."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {
            "same": same,
            "same_array": same_array,
            "MISSING": MISSING,
        }
        self.other_number = self.constants["other_number"] = OtherNumber()
        self._numbers = itertools.count()
        self._names: dict[int, str] = {}
        self._members: dict[int, tuple[type, Any]] = {}

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, str):
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{next(self._numbers)}"
            self.constants[name] = value
        return self._names[id(value)]

    def members(self, kind: type) -> str:
        """The name of a live view of a class's own members."""
        return self.constant(self._members.setdefault(id(kind), (kind, vars(kind)))[1])

    def function(self, checks: Sequence[Check], result: str) -> Callable[..., Any]:
        """`f(args, kwargs)` gives `result`, or the position of the first check that fails."""
        body = [
            f"  if not ({check.text}): return {position}" if check.is_test else f"  {check.text}"
            for position, check in enumerate(checks)
        ]
        failure = " except Exception as error: return error.__traceback__.tb_lineno - 3"
        lines = ["def guards(args, kwargs):", " try:", *body, f"  return {result}", failure]
        used = set(re.findall(r"\w+", source := "\n".join(lines)))
        scope = {name: value for name, value in self.constants.items() if name in used}
        exec(compile(source, "<guards>", "exec"), scope)
        function: Callable[..., Any] = scope.pop("guards")  # so that no cycle keeps it alive
        return function
