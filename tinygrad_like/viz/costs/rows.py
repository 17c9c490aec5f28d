"""From the calls of a model's modules to the rows of a table."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...autograd.trees import leaves
from ...core.dtypes import Shape
from ..pictures.text import series
from ..reading.frames import identity, paths_in, window
from .restoring import is_record, is_tensor

LONGEST_TURN = 8  # in rows


@dataclass(eq=False)
class Row:
    """A module, the turns of a repeat, or the functions that a module calls itself.

    The numbers are totals: of all its calls and turns, with all that is inside.
    """

    paths: list[str]  # one for each turn
    kind: str
    shapes: list[Shape] = field(default_factory=list)  # of what its last call gave
    parameters: int = 0  # but for those that an earlier row has
    trainable: int = 0
    multiply_adds: int = 0
    kept_bytes: int = 0
    calls: int = 0  # in each turn
    times: int = 1
    is_shared: bool = False  # whether an earlier row has some of its parameters
    children: list[Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Its dotted name, or those of its turns, as in `layers.0…11`."""
        return series(self.paths)


@dataclass(eq=False)
class _Calls:
    """Those of one module by another."""

    module: Any
    own: Row = field(default_factory=lambda: Row([""], ""))  # what no submodule ran
    products: dict[str, None] = field(default_factory=dict)
    inner: dict[int, _Calls] = field(default_factory=dict)


class Tally:
    """Is told what runs."""

    def __init__(self, model: Any) -> None:
        self.paths = paths_in(model)
        self.root = _Calls(model)
        self.running: list[_Calls] = []
        self.called: set[int] = set()

    def enter(self, module: Any, _args: Any) -> None:
        calls = self.root
        if self.running:
            calls = self.running[-1].inner.setdefault(identity(module), _Calls(module))
        calls.own.calls += 1
        self.called.add(identity(module))
        self.running.append(calls)

    def leave(self, module: Any, _args: Any, output: Any) -> None:
        while identity((calls := self.running.pop()).module) != identity(module):
            pass  # it raised an error, which its caller caught
        calls.own.shapes = list(_shapes_in(output))

    def add_product(self, name: str, multiply_adds: int) -> None:
        calls = self.running[-1] if self.running else self.root
        calls.own.multiply_adds += multiply_adds
        calls.products[name] = None

    def keep(self, size: int) -> None:
        (self.running[-1] if self.running else self.root).own.kept_bytes += size


def _shapes_in(output: Any) -> Iterator[Shape]:
    for each in leaves(output):
        if is_tensor(each):
            yield tuple(each.shape)
        elif is_record(each):
            yield from _shapes_in(vars(each))


def rows_of(tally: Tally) -> Row:
    """The row of the whole model."""
    return _row(tally.root, tally, set())


def _row(calls: _Calls, tally: Tally, counted: set[int]) -> Row:
    module, own = calls.module, calls.own
    held = list(module.parameters())
    new = [parameter for parameter in held if id(parameter) not in counted]
    kind = type(module).__name__
    kind = f"{kind} {window(kind, vars(module))}".strip()
    row = Row([tally.paths[identity(module)]], kind, own.shapes, calls=own.calls)
    row.parameters, row.is_shared = sum(p.numel() for p in new), len(new) < len(held)
    row.trainable = sum(p.numel() for p in new if p.requires_grad)
    inner = [*calls.inner.values(), *map(_Calls, _not_called(module, tally) if own.calls else ())]
    if not calls.inner:  # such as attention, which uses the weights of its projection itself
        inner = []
    children = [_row(each, tally, counted) for each in inner]
    counted.update(map(id, new))
    row.multiply_adds = sum(each.multiply_adds for each in (own, *children))
    row.kept_bytes = sum(each.kept_bytes for each in (own, *children))
    own.parameters = max(0, row.parameters - sum(each.parameters for each in children))
    own.kind, own.shapes, own.calls = ", ".join(calls.products), [], 1
    has_own = children and (own.parameters or own.multiply_adds or own.kept_bytes)
    row.children = [*_folded(children), *([own] if has_own else [])]
    return row


def _not_called(module: Any, tally: Tally) -> Iterator[Any]:
    """The outermost submodules that have parameters, and of which no part has run."""
    for child in module.children():
        if identity(child) in tally.called:
            continue
        if any(identity(each) in tally.called for each in child.modules()):
            yield from _not_called(child, tally)
        elif any(True for _ in child.parameters()):
            yield child


def _looks(row: Row) -> Hashable:
    """The memory is left out: a tensor that all turns keep counts for the first."""
    inside = tuple(_looks(child) for child in row.children if any(child.paths))
    return row.kind, *row.shapes, row.parameters, row.multiply_adds, row.calls, row.times, inside


def _folded(rows: list[Row]) -> Iterator[Row]:
    """Rows that come again, singly or a few in turn, become one."""
    names = ["".join(c for c in row.paths[0] if not c.isdigit()) for row in rows]
    looks, start = list(zip(names, map(_looks, rows), strict=True)), 0
    while start < len(rows):
        choices = [(_times(looks, start, n), n) for n in range(1, LONGEST_TURN + 1)]
        times, length = max(choices, key=lambda choice: (choice[0] - 1) * choice[1])
        for first in range(start, start + length):
            row = _sum(rows[first : start + times * length : length])
            row.times = times
            yield row
        start += times * length


def _times(looks: Sequence[Hashable], start: int, length: int) -> int:
    turn = looks[start : start + length]
    starts = range(start + length, len(looks), length)
    return 1 + len([*itertools.takewhile(lambda i: looks[i : i + length] == turn, starts)])


def _sum(turns: list[Row]) -> Row:
    """The first, with the others added to it."""
    total = turns[0]
    for turn in turns[1:]:
        total.paths += filter(None, turn.paths)
        total.parameters += turn.parameters
        total.trainable += turn.trainable
        total.multiply_adds += turn.multiply_adds
        total.kept_bytes += turn.kept_bytes
    columns = itertools.zip_longest(*(turn.children for turn in turns))
    total.children = [_sum([each for each in column if each]) for column in columns]
    return total
