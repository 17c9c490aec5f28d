"""Which sizes of a log are free, and the calls at which each of them shows first.

    source = embed(x)      x is (16, n): the first gate
    memory = encode(source)
    target = embed(y)      y is (16, m): the second
    attend(target, memory)

All other sizes have to follow from the free ones, as 16·n and m + 1 do.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.modes import state
from ...core.tensor import Tensor
from ..paths.families import MOST_FREE, SAMPLES
from ..paths.signatures import Blank
from ..paths.trie import Exit, Slot
from .lines import Crooked, Line, Sizes, at, fit, leaves, lines_in, parts_of

Column = tuple[int, ...]  # one integer, as each log has it
MOST_ANSWERS = 4096  # that a gate remembers


class Gate(NamedTuple):
    """A call whose integers and shapes, its `opening`, show more of the free sizes."""

    call: int  # its position among the calls of the chain
    opening: Any
    showing: list[tuple[int, Line]]  # for each of those sizes, the integer that gives it
    answers: dict[tuple[Any, ...], Sizes | None]  # of `sizes_of`, by the sizes before and those

    def sizes_of(self, args: Any, kwargs: dict[str, Any], known: Sizes) -> Sizes | None:
        """The free sizes so far, if these can be its arguments."""
        found = _integers((*args, *kwargs.values()), [state.grad_enabled])
        if (key := (known, *found)) not in self.answers:
            if len(self.answers) > MOST_ANSWERS:
                self.answers.clear()
            self.answers[key] = self._solved(found, known)
        return self.answers[key]

    def _solved(self, found: list[Any], known: Sizes) -> Sizes | None:
        if len(found) != len(self.opening.parts):
            return None
        for position, line in self.showing:
            known += ((found[position] - at(line, known)) // line.slopes[-1],)
        return known if found == at(self.opening, known) else None


def free_sizes(stems: Sequence[list[Any]], trusts_two: bool) -> list[Sizes]:
    """For each log. They are the dimensions, or else the integers, that change least.

    With `trusts_two`, a size need not have a third value: a route has already failed without it.
    """
    if len({tuple(map(type, stem)) for stem in stems}) > 1:
        raise Crooked("the calls differ")
    calls = [[x for x in stem if type(x) is Exit] for stem in stems]
    shapes = [[x.shapes if type(x) is Exit else x.shape for x in stem] for stem in stems]
    args = [[[x.signature.args, x.signature.values] for x in each] for each in calls]
    free: list[Column] = []
    for column in (*_changing(shapes), *_changing(args)):
        free += [column] * (_rank([*free, column]) > len(free))
    if not free or (len(free) == 1 and len(stems) > SAMPLES):
        raise Crooked("no size changes, or fewer logs will do")
    if len(free) > MOST_FREE or not (trusts_two and len(free) > 1 or _are_tested(free)):
        raise Crooked("too many sizes change for these logs to show how")
    return _in_order_of_showing(free, [*map(_openings, zip(*calls, strict=True))])


def _changing(items: list[Any]) -> list[Column]:
    """Those that change least come first, and of those the most common."""
    columns = zip(*map(leaves, items), strict=False)
    counts = Counter(x for x in columns if {*map(type, x)} == {int} and len({*x}) > 1)
    return sorted(counts, key=lambda x: (max(x) - min(x), -counts[x]))


def _rank(columns: Sequence[Column]) -> int:
    return int(np.linalg.matrix_rank(np.diff(np.array(columns, float))))


def _are_tested(free: list[Column]) -> bool:
    """Whether any one log could be foretold from the others. A short last batch cannot."""
    others = [[x[:i] + x[i + 1 :] for x in free] for i in range(len(free[0]))]
    return all(len({*x}) > 2 for x in free) and all(_rank(x) == len(free) for x in others)


def _in_order_of_showing(free: list[Column], openings: list[list[Any]]) -> list[Sizes]:
    sizes, order = list(zip(*free, strict=True)), list[int]()
    for opening in openings:
        lines = lines_in(fit(sizes, opening))
        for line in lines * len(free):  # one may show only once another is known
            new = [i for i, slope in enumerate(line.slopes) if slope and i not in order]
            order += new * (len(new) == 1)
        if len(order) == len(free):
            return [tuple([each[i] for i in order]) for each in sizes]
    raise Crooked("no call shows a size that changes")


def gates_of(sizes: Sequence[Sizes], calls: Sequence[Sequence[Exit]]) -> list[Gate]:
    """`calls` has each call as all the logs have it."""
    gates, known = list[Gate](), 0
    for position, call in enumerate(calls):
        if known == len(sizes[0]):
            break
        opening, showing = fit(sizes, _openings(call)), list[tuple[int, Line]]()
        lines = [x for x in enumerate(parts_of(opening)[1]) if type(x[1]) is Line]
        while found := next((x for x in lines if len(x[1].slopes) == known + 1), None):
            showing, known = [*showing, found], known + 1
        gates += [Gate(position, opening, showing, {})] * bool(showing)
        checks = [x.signature.checks and x.signature.checks.tests for x in call]
        used = [opening, fit(sizes, [x.shapes for x in call]), fit(sizes, checks)]
        if not gates or any(len(line.slopes) > known for line in lines_in(used)):
            raise Crooked("a call depends on a size that it does not show")
    return gates


def _openings(call: Sequence[Exit]) -> list[Any]:
    return [*map(_opening, call)]


def _opening(call: Exit) -> list[Any]:
    shapes = iter(call.operands)
    items = leaves([call.signature.args, call.signature.values])
    items = [
        next(shapes) if item is Blank.TENSOR else 0.0 if type(item) is Blank else item
        for item in items
    ]
    return _integers(items, [call.signature.grad_enabled])


def _integers(items: Iterable[Any], found: list[Any]) -> list[Any]:
    """Adds those in the items to `found`, with the sizes of tensors."""
    for item in items:
        if type(item) is int:
            found.append(item)
        elif isinstance(item, Tensor):
            found += item._shape
        elif type(item) is slice:
            _integers((item.start, item.stop, item.step), found)
        elif isinstance(item, (tuple, list)):
            _integers(item, found)
        elif type(item) is Slot:
            found += item.kind.shape
    return found
