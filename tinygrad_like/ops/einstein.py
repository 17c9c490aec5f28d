"""`einsum`, as a series of batched matrix products.

Finding those takes longer than a small product. So it is done once, from the shapes alone.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

from ..core.dtypes import Shape
from ..core.tensor import Tensor
from ._calls import operation, require_one_dtype
from .convert import promote_types
from .views import shaped

__all__ = ["einsum"]

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
Sizes = dict[str, int]  # by label


class Term(NamedTuple):
    """How to `make` a tensor from the operands, and a label for each of its dimensions."""

    make: Callable[[Sequence[Tensor]], Tensor]
    labels: list[str]

    def then(self, step: Callable[[Tensor], Tensor], labels: list[str]) -> Term:
        return Term(lambda operands: step(self.make(operands)), labels)


@operation
def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products of elements over the letters that the result lacks: "ij,jk->ik" is `mm`.

    `...` stands for dimensions that broadcast. Without "->" the result has the letters that
    appear once, in alphabetical order.
    """
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    if not isinstance(equation, str):
        raise TypeError(f"einsum: got {type(equation).__name__}, needs an equation as a string")
    result = _result(equation, *[x._shape for x in operands])
    for x in operands[1:]:
        require_one_dtype("einsum", operands[0], x)
    return result.make(operands)


@functools.lru_cache(256)
def _result(equation: str, *shapes: Shape) -> Term:
    labels, output = _parse(equation, shapes)
    sizes = _sizes(labels, shapes)
    # To sum over one element would turn small integers into int64, as it does for one operand.
    spanned = {label: n for label, n in sizes.items() if n != 1 or len(shapes) == 1}
    terms = [_operand(i, labels[i], shape, spanned) for i, shape in enumerate(shapes)]
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda pair: _cost(terms, pair, output, sizes))
        product = _contract(terms[pair[0]], terms[pair[1]], _needed(terms, pair, output), sizes)
        terms = [product, *[term for i, term in enumerate(terms) if i not in pair]]
    term = _summed(terms[0], output)
    term = _in_order(term, [label for label in output if label in term.labels])
    return term.then(methodcaller("view", tuple([sizes[label] for label in output])), output)


def _in_order(term: Term, wanted: list[str]) -> Term:
    if term.labels == wanted:
        return term
    return term.then(methodcaller("permute", tuple(map(term.labels.index, wanted))), wanted)


def _labels(text: str, dots: int) -> list[str]:
    """The dimensions of `...` are labelled by their distance from its end."""
    before, found, after = text.partition("...")
    return [*before, *(f".{i}" for i in range(dots if found else 0, 0, -1)), *after]


def _parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(shapes) or not all(map(_SUBSCRIPTS.fullmatch, [*texts, right])):
        raise RuntimeError(f"einsum: {equation!r} is no equation for {len(shapes)} operands")
    labels, widest = [], 0
    for shape, text in zip(shapes, texts, strict=True):
        dots = len(shape) - len(text.replace(".", ""))
        if dots < 0 or (dots and "..." not in text):
            raise RuntimeError(f"einsum: subscripts {text!r} do not fit shape {shape}")
        labels.append(_labels(text, dots))
        widest = max(widest, dots)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if any(c.isalpha() and (c not in left or right.count(c) > 1) for c in right):
        raise RuntimeError(f"einsum: the result {right!r} needs distinct letters from {left!r}")
    return labels, _labels(right, widest)


def _sizes(each: list[list[str]], shapes: Sequence[Shape]) -> Sizes:
    sizes: Sizes = {}
    for labels, shape in zip(each, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[labels.index(label)] or (size != known and 1 not in (size, known)):
                raise RuntimeError(f"einsum: subscript {label} has the sizes {known} and {size}")
            sizes[label] = known if size == 1 else size
    return sizes


def _operand(position: int, labels: list[str], shape: Shape, sizes: Sizes) -> Term:
    """Take the diagonal for a repeated label, and drop the dimensions that broadcast."""
    term, own = Term(itemgetter(position), labels), dict(zip(labels, shape, strict=True))
    while twice := [label for label in term.labels if term.labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(term.labels) if label == twice[0]][:2]
        others = [label for axis, label in enumerate(term.labels) if axis not in axes]
        term = term.then(methodcaller("diagonal", 0, *axes), [*others, twice[0]])
    kept = [label for label in term.labels if own[label] == sizes.get(label)]
    if kept == term.labels:
        return term
    return term.then(methodcaller("view", tuple([sizes[label] for label in kept])), kept)


def _needed(terms: list[Term], pair: tuple[int, int], output: list[str]) -> set[str]:
    """The labels that must outlast the product of a pair."""
    return set(output).union(*[term.labels for i, term in enumerate(terms) if i not in pair])


def _cost(terms: list[Term], pair: tuple[int, int], output: list[str], sizes: Sizes) -> int:
    """The size of a pair's product. Taking the smallest first keeps temporaries small."""
    labels = {*terms[pair[0]].labels, *terms[pair[1]].labels} & _needed(terms, pair, output)
    return math.prod([sizes[label] for label in labels])


def _summed(term: Term, needed: Collection[str]) -> Term:
    axes = tuple([axis for axis, label in enumerate(term.labels) if label not in needed])
    kept = [label for label in term.labels if label in needed]
    return term.then(methodcaller("sum", axes), kept) if axes else term


def _contract(first: Term, second: Term, needed: set[str], sizes: Sizes) -> Term:
    """(batch, rows, inner) @ (batch, inner, columns)."""
    first = _summed(first, needed.union(second.labels))
    second = _summed(second, needed.union(first.labels))
    mine, theirs = first.labels, second.labels
    batch = [label for label in mine if label in theirs and label in needed]
    inner = [label for label in mine if label not in needed]
    rows = [label for label in mine if label not in theirs]
    columns = [label for label in theirs if label not in mine]

    def grouped(term: Term, *groups: list[str]) -> Term:
        ordered = _in_order(term, [label for group in groups for label in group])
        shape = tuple([math.prod([sizes[label] for label in group]) for group in groups])
        return ordered.then(lambda x: shaped(x, shape if batch else shape[1:]), [])

    def multiply(operands: Sequence[Tensor]) -> Tensor:
        a, b = left.make(operands), right.make(operands)
        if a._dtype != b._dtype:  # a sum has made small integers int64
            dtype = promote_types(a.dtype, b.dtype)
            a, b = a.to(dtype), b.to(dtype)
        return shaped(a @ b if inner else a * b, shape)

    left, right = grouped(first, batch, rows, inner), grouped(second, batch, inner, columns)
    shape = tuple([sizes[label] for label in batch + rows + columns])
    return Term(multiply, batch + rows + columns)
