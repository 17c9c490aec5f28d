"""The arithmetic of an element, apart from the memory that it reads.

    relu(h + b)        0: load 0      2: add 0, 1
                       1: load 1      3: relu 2           and elsewhere, the reads [h, b]

Every layer, time step and weight that does the same arithmetic has the same formula. So each way of
making one formula from others is worked out once, and for a repeat it is a lookup.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.primitive import PRIMITIVES

Positions = tuple[int, ...]
REDUCTIONS = ("add", "maximum", "minimum")

# A step has thousands of operations, but few different formulas, shapes and strides.
remembered = functools.lru_cache(maxsize=4096)


class Term(NamedTuple):
    """A "number", a "load", or an elementwise operation on earlier terms.

    A load may have an argument too: a number of elements by which it is displaced.
    """

    name: str
    dtype: np.dtype[Any]
    args: Positions = ()
    detail: Any = None  # which of the reads a load is, or the bits of a number
    label: str = ""


class Store(NamedTuple):
    """Of the term `value` to a target, which the term `lookup` may displace.

    With a `combine` from REDUCTIONS, the positions that share a target are reduced, in its dtype,
    which may be the wider. If there is a lookup they are combined with what the target held.
    "check" sets the target if any value is true.
    """

    value: int
    lookup: int | None
    combine: str | None
    label: str

    @property
    def reduces(self) -> bool:
        return self.combine in REDUCTIONS and self.lookup is None


class Formula:
    """Terms that all differ. A loop's has `stores`, and a value's ends with its `root`."""

    def __init__(self, terms: tuple[Term, ...], stores: tuple[Store, ...]) -> None:
        self.terms, self.stores = terms, stores
        self.root = terms[stores[0].value if stores else -1]
        self.is_load = len(terms) == 1 and self.root.name == "load"
        self.is_copy = self.is_load and [(x.lookup, x.combine) for x in stores] == [(None, None)]
        self.scatters = any(x.lookup is not None for x in stores)
        self.checks = any(x.combine == "check" for x in stores)
        self.reducing = [i for i, store in enumerate(stores) if store.reduces]
        names = [term.name for term in terms if term.args and term.name != "load"]
        # Roughly the vector instructions that it takes.
        self.cost = sum([PRIMITIVES[name].cost if name in PRIMITIVES else 1 for name in names])


_formula = remembered(Formula)  # equal ones are mostly one object, which is a quick key
Part = tuple[Formula, Sequence[int]]  # with the position of each of its reads in some longer list


def bits_of(number: float) -> int | bytes:
    """As floats, 0 would equal -0, and a NaN nothing."""
    return struct.pack("d", number) if type(number) is float else int(number)


def number_of(bits: Any) -> Any:
    return struct.unpack("d", bits)[0] if isinstance(bits, bytes) else bits


@remembered
def single(name: str, dtype: np.dtype[Any], detail: Any) -> Formula:
    """A number or a load alone."""
    return _formula((Term(name, dtype, (), detail),), ())


@remembered
def applied(name: str, dtype: np.dtype[Any], detail: Any, label: str, *args: Part) -> Formula:
    """One more term, which has these as its arguments."""
    writer = _Writer()
    writer.add(Term(name, dtype, tuple([writer.part(*arg) for arg in args]), detail, label))
    return writer.formula()


@remembered
def storing(*stores: tuple[Part, Part | None, str | None, str]) -> Formula:
    """A loop's formula, from the fields of its stores, with formulas in place of terms."""
    writer = _Writer()
    return writer.formula(
        [
            Store(writer.part(*value), lookup and writer.part(*lookup), combine, label)
            for value, lookup, combine, label in stores
        ]
    )


@remembered
def relinked(formula: Formula, links: tuple[int | Term, ...]) -> Formula:
    """Each read moves to another position, or becomes a number."""

    def loaded(term: Term) -> int:
        link = links[term.detail]
        return writer.add(link if isinstance(link, Term) else term._replace(detail=link))

    writer = _Writer()
    return writer.formula(_moved(formula.stores, writer.copy(formula, loaded)))


@remembered
def chained(first: Formula, second: Formula, links: Positions) -> Formula:
    """The stores of both. A link i moves a read of the second, and ~i gives it store i's value."""

    def loaded(term: Term) -> int:
        link = links[term.detail]
        return first.stores[~link].value if link < 0 else writer.add(term._replace(detail=link))

    writer = _Writer(first.terms)
    return writer.formula([*first.stores, *_moved(second.stores, writer.copy(second, loaded))])


@remembered
def of_stores(formula: Formula, kept: Positions) -> Part:
    """What is needed for some of the stores, and which of the reads that has."""
    stores = [formula.stores[i] for i in kept]
    roots = [i for store in stores for i in (store.value, store.lookup) if i is not None]
    writer, moves, reads = _needed(formula, roots)
    return writer.formula(_moved(stores, moves)), reads


@remembered
def of_term(formula: Formula, position: int) -> Part:
    """What is needed for one of the terms, and which of the reads that has."""
    writer, _, reads = _needed(formula, [position])
    return writer.formula(), reads


@remembered
def index_reads(formula: Formula) -> Positions:
    """Those that lookups are computed from."""
    lookups = [term.args[0] for term in formula.terms if term.name == "load" and term.args]
    lookups += [store.lookup for store in formula.stores if store.lookup is not None]
    return _needed(formula, lookups)[2]


class _Writer:
    """Gathers the terms of a new formula."""

    def __init__(self, terms: Iterable[Term] = ()) -> None:
        self.terms = dict(zip(terms, itertools.count()))

    def add(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def copy(self, formula: Formula, loaded: Callable[[Term], int]) -> list[int]:
        """Returns where each term has come to be. `loaded` has to place the loads."""
        moves: list[int] = []
        for term in formula.terms:
            name, dtype, args, detail, label = term
            if args:
                term = Term(name, dtype, tuple([moves[i] for i in args]), detail, label)
            moves.append(loaded(term) if name == "load" else self.add(term))
        return moves

    def part(self, formula: Formula, reads: Sequence[int]) -> int:
        """Returns where its root has come to be."""
        if not self.terms and reads == range(len(reads)):
            self.terms = dict(zip(formula.terms, itertools.count()))
            return len(self.terms) - 1
        return self.copy(formula, lambda x: self.add(Term(*x[:3], reads[x.detail])))[-1]

    def formula(self, stores: Iterable[Store] = ()) -> Formula:
        return _formula(tuple(self.terms), tuple(stores))


def _needed(formula: Formula, roots: list[int]) -> tuple[_Writer, dict[int, int], Positions]:
    """The terms that the roots come from, where each has come to be, and the reads among them."""
    writer, moves, reads = _Writer(), dict[int, int](), dict[int, int]()
    stack = roots[::-1]
    while stack:
        name, dtype, args, detail, label = formula.terms[stack[-1]]
        if missing := [arg for arg in reversed(args) if arg not in moves]:
            stack += missing
            continue
        detail = reads.setdefault(detail, len(reads)) if name == "load" else detail
        term = Term(name, dtype, tuple([moves[arg] for arg in args]), detail, label)
        moves[stack.pop()] = writer.add(term)
    return writer, moves, tuple(reads)


def _moved(stores: Sequence[Store], moves: list[int] | dict[int, int]) -> list[Store]:
    return [
        Store(moves[value], None if lookup is None else moves[lookup], combine, label)
        for value, lookup, combine, label in stores
    ]
