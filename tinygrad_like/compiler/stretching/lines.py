"""Nested arguments and shapes whose integers lie on straight lines in some free sizes, as n is.

    fit([(3,), (4,), (9,)], [(16, 4), (16, 5), (16, 10)])    is    (16, n + 1)

With one free size, two samples give a line, and the third tests it. Each other takes one more.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.size import Size

Sizes = tuple[int, ...]  # a value for each free size, or for the first few
_CONTAINERS = tuple, list, dict, Size


class Crooked(Exception):
    """Something changes, but not in step with the free sizes."""


@dataclass(frozen=True, slots=True)
class Line:
    slopes: tuple[int, ...]  # for each free size, up to the last that it depends on
    offset: int


@dataclass(slots=True)
class Made:
    """A container of `parts`, or what a function makes of them. Some part depends on a size."""

    kind: Any
    parts: list[Any]
    # The sizes that a shape was last asked for, and its value there: a log has it many times.
    last: tuple[Any, Any] | None = field(default=None, compare=False, repr=False)


_NEVER = object()
_FITTED, _HOLDERS = (Line, Made), (tuple, list, dict, slice, Made)


def at(item: Any, sizes: Any) -> Any:
    """What a fitted item is at these sizes."""
    if type(item) is Line:
        return sum(map(operator.mul, item.slopes, sizes), item.offset)
    if type(item) is not Made:
        return item
    if (last := item.last) is not None and last[0] == sizes:
        return last[1]
    value = _built(item.kind, [at(x, sizes) if type(x) in _FITTED else x for x in item.parts])
    if last is not None:
        item.last = tuple(sizes), value
    return value


def made(kind: Any, *parts: Any) -> Any:
    """A `Made`, or its value if that never changes."""
    changes = any(type(part) in _FITTED for part in parts)
    return Made(kind, list(parts)) if changes else _built(kind, list(parts))


def _built(kind: Any, parts: list[Any]) -> Any:
    return kind(parts) if kind in _CONTAINERS else kind(*parts)


def parts_of(item: Any) -> tuple[Any, Any]:
    """The type of an item, fitted or not, and what it holds. None if it is no container."""
    kind = type(item)
    if kind is Made:
        return item.kind, item.parts
    if kind is slice:
        return kind, (item.start, item.stop, item.step)
    if kind is dict:
        return kind, list(item.items())
    return kind, item if isinstance(item, tuple | list) else None


def leaves(item: Any) -> list[Any]:
    """All that is in an item and no container, in order."""
    if (parts := parts_of(item)[1]) is None:
        return [item]
    found: list[Any] = []
    for part in parts:
        found += leaves(part) if isinstance(part, _HOLDERS) else (part,)
    return found


def changed(sizes: Sizes, i: int, size: int) -> Sizes:
    return (*sizes[:i], size, *sizes[i + 1 :])


def lines_in(item: Any) -> list[Line]:
    return [x for x in leaves(item) if type(x) is Line]


def same(items: Sequence[Any]) -> Any:
    """The one value that they all have. 0.0 is not -0.0."""
    last = items[-1]
    if not all(x is last or (x == last and repr(x) == repr(last)) for x in items):
        raise Crooked(f"a {type(last).__name__} changes with the size")
    return last


def fit(sizes: Sequence[Sizes], items: Sequence[Any], other: Callable[..., Any] = same) -> Any:
    """One item for these, which belong to those sizes. `other` fits what is not an integer."""
    last = items[-1]
    if all(item is last for item in items):
        return last
    if any(type(item) is not type(last) for item in items):
        raise Crooked("the type of an argument changes with the size")
    if type(last) is int:
        return _line(tuple(sizes), tuple(items))
    if all(map(_is_shape, items)):
        return _shape(type(last).__name__, tuple(sizes), tuple(items))
    return _fit_parts(sizes, items, other)


def _is_shape(item: Any) -> bool:
    """Or a tuple of shapes, as a layout is."""
    if not isinstance(item, tuple):
        return False
    return all(type(x) is int or (type(x) is tuple and _is_shape(x)) for x in item)


@functools.lru_cache(256)
def _shape(_kind: str, sizes: tuple[Sizes, ...], items: tuple[Any, ...]) -> Any:
    if type(fitted := _fit_parts(sizes, items, same)) is Made:
        fitted.last = _NEVER, None
    return fitted


def _fit_parts(sizes: Sequence[Sizes], items: Sequence[Any], other: Callable[..., Any]) -> Any:
    kind, parts = parts_of(items[-1])
    if parts is None:
        return other(items)
    each = [parts_of(item)[1] for item in items]
    if any(len(x) != len(parts) for x in each):
        raise Crooked("a number of arguments or dimensions changes with the size")
    return made(kind, *[fit(sizes, column, other) for column in zip(*each, strict=True)])


@functools.lru_cache(256)
def _line(sizes: tuple[Sizes, ...], values: tuple[int, ...]) -> Line | int:
    steps = np.subtract(sizes, sizes[0], dtype=float)
    solved = np.linalg.lstsq(steps, [float(x - values[0]) for x in values])[0]
    slopes = tuple(map(int, np.trim_zeros(solved.round(), "b")))
    line = Line(slopes, values[0] - at(Line(slopes, 0), sizes[0]))
    if tuple([at(line, each) for each in sizes]) != values:
        raise Crooked("a size changes that does not follow from the free ones")
    return line if slopes else values[0]


def fit_floats(sizes: Sequence[Sizes], values: Sequence[float]) -> Any:
    """Floats of which some power is on a line, to rounding: a count, 1 / count, 1 / √count.

    Or a product of such, one for each free size. Along each size, the first sample has two others.
    """
    if all(x.is_integer() for x in values):
        with contextlib.suppress(Crooked):
            return made(float, _line(tuple(sizes), tuple(map(int, values))))
    if all(1e-30 < x / math.copysign(1, values[0]) < 1e30 for x in values):
        tolerance = 3e-7 if all(float(np.float32(x)) == x for x in values) else 1e-14
        samples, factors = dict(zip(sizes, values, strict=True)), []
        for i, column in enumerate(zip(*sizes, strict=True)):
            steps = sorted({*column})
            along = [samples[changed(sizes[0], i, step)] for step in steps]
            factors.append(Made(_curve(steps, along, tolerance), [Line((0,) * i + (1,), 0)]))
        fitted = Made(functools.partial(_product, values[0]), factors)
        if all(math.isclose(at(fitted, x), y, rel_tol=tolerance) for x, y in samples.items()):
            return fitted
    raise Crooked("a float changes with the size")


def _product(first: float, factor: float, *others: float) -> float:
    return math.prod([other / first for other in others], start=factor)


def _curve(sizes: Sequence[int], values: Sequence[float], tolerance: float) -> Any:
    for power in (1, -1, 2, -2, 0.5, -0.5):
        curve = functools.partial(_between, sizes, values, power)
        if math.isclose(curve(sizes[1]), values[1], rel_tol=tolerance):
            return curve
    raise Crooked("a float changes with the size")


def _between(sizes: Sequence[int], values: Sequence[float], power: float, size: int) -> float:
    (low, *_, high), (first, *_, last) = sizes, values
    total = (high - size) * abs(first) ** power + (size - low) * abs(last) ** power
    return math.copysign((total / (high - low)) ** (1 / power), first)
