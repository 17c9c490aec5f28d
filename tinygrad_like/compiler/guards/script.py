"""Checks as lines of Python, which run several times faster than a list of objects would."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

MISSING = object()
_NAME = re.compile(r"\b([kv]\d+\w*)")  # of a constant or a variable
_ASSIGNED = re.compile(r"^ (\w+) = ", re.MULTILINE)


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
        self._code = functools.cache(_code)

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

    def folded(self, lines: Iterable[tuple[str, bool]]) -> str:
        """Statements and tests, with no strings in them, as a call that alike lines will share."""
        blanks: dict[str, str] = {}
        body = "".join(
            f" if not ({x}): raise ValueError\n" if test else f" {x}\n" for x, test in lines
        )
        made = _ASSIGNED.findall(body)
        body = _NAME.sub(lambda name: blanks.setdefault(name[0], f"v{len(blanks)}"), body)
        given = [name for name in blanks if name not in made]
        first, last = (", ".join(map(blanks.__getitem__, names)) for names in (given, made))
        function = _defined(f"def shared({first}):\n{body} return {last}")
        return f"{', '.join(made)} = {self.constant(function)}({', '.join(given)})"

    def first_failure(self, checks: Sequence[Check], args: Any, kwargs: Any) -> Check | None:
        """Runs them one by one, for when a `function` would take longer to make than to use."""
        scope = self.constants | {"args": args, "kwargs": kwargs}
        for check in checks:
            try:
                if not eval(self._code(check.text, check.is_test), scope) and check.is_test:
                    return check
            except Exception:
                return check
        return None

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


@functools.lru_cache(maxsize=1024)
def _defined(source: str) -> Any:
    scope: dict[str, Any] = {}
    exec(compile(source, "<guards>", "exec"), scope)
    return scope.pop("shared")


def _code(text: str, is_test: bool) -> CodeType:
    """Checks that differ only in their names, as those of a model's layers do, compile once."""
    parts, mode = _NAME.split(text), "eval" if is_test else "exec"
    if (form := _form(tuple(parts[::2]), mode)) is None:
        code: CodeType = compile(text, "<guards>", mode)
        return code
    code, places = form
    names = [*parts[1::2], *code.co_names]
    return code.replace(co_names=tuple([names[place] for place in places]))


@functools.lru_cache(maxsize=1024)
def _form(between: tuple[str, ...], mode: str) -> tuple[CodeType, list[int]] | None:
    """Code with blanks, and where each of its names is among the blanks and then its own names.

    None if what looked like a name is none, but a part of a string.
    """
    blanks = {f"v{i}": i for i in range(len(between) - 1)}
    text = "".join(itertools.chain(*zip(between, [*blanks, ""], strict=True)))
    code = compile(text, "<guards>", mode)
    if not blanks.keys() <= set(code.co_names):
        return None
    return code, [blanks.get(name, len(blanks) + i) for i, name in enumerate(code.co_names)]
