"""`einsum`, as a series of batched matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection
from typing import Any

from ..core.tensor import Tensor
from ._calls import operation, require_one_dtype
from .convert import promote_types
from .views import shaped

__all__ = ["einsum"]

Term = tuple["Tensor", list[str]]  # a tensor, and a label for each of its dimensions
_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@operation
def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products of elements over the letters that the result lacks: "ij,jk->ik" is `mm`.

    `...` stands for dimensions that broadcast. Without "->" the result has the letters that
    appear once, in alphabetical order.
    """
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    terms, output = _parse(equation, operands)
    sizes = _sizes(terms)
    terms = [_distinct(x, labels, sizes) for x, labels in terms]
    while len(terms) > 1:
        pair, *others = itertools.combinations(range(len(terms)), 2)
        if others:
            pair = min(pair, *others, key=lambda pair: _cost(terms, pair, output, sizes))
        needed = _needed(terms, pair, output)
        product = _contract(terms[pair[0]], terms[pair[1]], needed, sizes)
        terms = [product, *[term for i, term in enumerate(terms) if i not in pair]]
    x, labels = _summed(terms[0], output)
    ordered = _in_order(x, labels, [label for label in output if label in labels])
    return ordered.view([sizes[label] for label in output])


def _in_order(x: Tensor, labels: list[str], wanted: list[str]) -> Tensor:
    return x if labels == wanted else x.permute([*map(labels.index, wanted)])


def _labels(text: str, dots: int) -> list[str]:
    """The dimensions of `...` are labelled by their distance from its end."""
    before, found, after = text.partition("...")
    return [*before, *(f".{i}" for i in range(dots if found else 0, 0, -1)), *after]


def _parse(equation: str, operands: tuple[Tensor, ...]) -> tuple[list[Term], list[str]]:
    if not isinstance(equation, str):
        raise TypeError(f"einsum: got {type(equation).__name__}, needs an equation as a string")
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(map(_SUBSCRIPTS.fullmatch, [*texts, right])):
        raise RuntimeError(f"einsum: {equation!r} is no equation for {len(operands)} operands")
    terms, widest = [], 0
    for x, text in zip(operands, texts, strict=True):
        require_one_dtype("einsum", operands[0], x)
        dots = len(x._shape) - len(text.replace(".", ""))
        if dots < 0 or (dots and "..." not in text):
            raise RuntimeError(f"einsum: subscripts {text!r} do not fit shape {x._shape}")
        terms.append((x, _labels(text, dots)))
        widest = max(widest, dots)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if any(c.isalpha() and (c not in left or right.count(c) > 1) for c in right):
        raise RuntimeError(f"einsum: the result {right!r} needs distinct letters from {left!r}")
    return terms, _labels(right, widest)


def _sizes(terms: list[Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x._shape, strict=True):
            known = sizes.get(label, 1)
            if size != x._shape[labels.index(label)] or (size != known and 1 not in (size, known)):
                raise RuntimeError(f"einsum: subscript {label} has the sizes {known} and {size}")
            sizes[label] = known if size == 1 else size
    return sizes


def _distinct(x: Tensor, labels: list[str], sizes: dict[str, int]) -> Term:
    """Take the diagonal for a repeated label, and drop the dimensions that broadcast."""
    while twice := [label for label in labels if labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        x = x.diagonal(0, *axes)
        labels = [*(label for axis, label in enumerate(labels) if axis not in axes), twice[0]]
    kept = [label for label, size in zip(labels, x._shape, strict=True) if size == sizes[label]]
    return x if kept == labels else x.view([sizes[label] for label in kept]), kept


def _needed(terms: list[Term], pair: tuple[int, int], output: list[str]) -> set[str]:
    """The labels that must outlast the product of a pair."""
    return set(output).union(*[labels for i, (_, labels) in enumerate(terms) if i not in pair])


def _cost(
    terms: list[Term], pair: tuple[int, int], output: list[str], sizes: dict[str, int]
) -> int:
    """The size of a pair's product. Taking the smallest first keeps temporaries small."""
    labels = {*terms[pair[0]][1], *terms[pair[1]][1]} & _needed(terms, pair, output)
    return math.prod([sizes[label] for label in labels])


def _summed(term: Term, needed: Collection[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(axes) if axes else x, [label for label in labels if label in needed]


def _contract(first: Term, second: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    """(batch, rows, inner) @ (batch, inner, columns)."""
    a, mine = _summed(first, needed.union(second[1]))
    b, theirs = _summed(second, needed.union(mine))
    batch = [label for label in mine if label in theirs and label in needed]
    inner = [label for label in mine if label not in needed]
    rows = [label for label in mine if label not in theirs]
    columns = [label for label in theirs if label not in mine]

    def grouped(x: Tensor, labels: list[str], *groups: list[str]) -> Tensor:
        ordered = _in_order(x, labels, [label for group in groups for label in group])
        shape = tuple([math.prod([sizes[label] for label in group]) for group in groups])
        return shaped(ordered, shape if batch else shape[1:])

    a, b = grouped(a, mine, batch, rows, inner), grouped(b, theirs, batch, inner, columns)
    dtype = promote_types(a.dtype, b.dtype)  # a sum has made small integers int64
    a, b = a.to(dtype), b.to(dtype)
    labels = batch + rows + columns
    return shaped(a @ b if inner else a * b, tuple([sizes[label] for label in labels])), labels
