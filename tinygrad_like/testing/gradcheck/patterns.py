"""Finds what the wrong entries of a Jacobian have in common, which often names the slip.

A small Jacobian is measured whole. Of a large one a few entries are, which can only show a factor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...core.dtypes import Array
from .differences import slopes
from .domains import is_square
from .subject import Subject
from .trial import SINGLE_RTOL, Mismatch, Settings

SMALL = 256  # inputs, and outputs
TRANSPOSED = "is transposed"


def diagnosis(mismatch: Mismatch, subject: Subject, settings: Settings, judged: Array) -> list[str]:
    """Details for a report. Only the outputs that are `judged` count."""
    if len(mismatch.inputs) > 1:
        return ["hint: tied elements must share one gradient between them"]
    if settings.brief or not math.isfinite(mismatch.analytic):
        return []
    jacobian = _Jacobian(mismatch, subject, settings, judged)
    if not jacobian.is_whole:
        return [f"hint: {hint}" for hint in jacobian.factor()]
    hints = [] if mismatch.numeric.kinked else [f"hint: {hint}" for hint in jacobian.hints()]
    return jacobian.count() + hints[:1]


class _Jacobian:
    """As backpropagation gives it and as it is measured. Hints are on the mismatch's argument."""

    def __init__(
        self, mismatch: Mismatch, subject: Subject, settings: Settings, judged: Array
    ) -> None:
        self.inputs, self.outputs = subject.inputs, subject.outputs
        self.argument = self.inputs.owner(mismatch.inputs[0])
        self.result = self.outputs.owner(mismatch.output)
        self.name, self.shape = self.inputs.names[self.argument], self.inputs.shapes[self.argument]
        self.is_whole = max(self.inputs.size, self.outputs.size) <= SMALL
        self.rows, self.columns = self.outputs.parts[self.result], self.inputs.parts[self.argument]
        if self.is_whole:
            rows, columns = np.arange(self.outputs.size), np.arange(self.inputs.size)
            self.given = subject.jacobian(judged)
        else:
            rows, columns, self.given = self._sample(mismatch, subject, judged)
            self.rows = self.columns = slice(None)
        self.judged = judged[rows]
        self.true, self.error = np.zeros((2, *self.given.shape))
        for i, column in enumerate(columns):
            line = subject.line(subject.moving([int(column)])).only(rows)
            found = slopes(line, settings.first_step)
            usable = found.bounded & self.judged & np.isfinite(self.given[:, i])
            self.true[:, i] = np.where(usable, found.low + found.high, 0) / 2 / line.length
            self.error[:, i] = np.where(usable, found.high - found.low, np.inf) / 2 / line.length
        self.given = np.where(np.isfinite(self.error), self.given, 0)
        rtol = settings.rtol + SINGLE_RTOL * line.is_single
        self.error += settings.atol + rtol * abs(self.true)
        self.error += 16 * line.epsilon * abs(self.true).max(1, keepdims=True)
        entry = np.ix_(rows == mismatch.output, columns == mismatch.inputs[0])
        self.wrong = abs(self.given - self.true) > self.error
        self.wrong[entry] = True
        is_sharp = mismatch.numeric.within(1e-2 if line.is_single else 1e-4).all()
        has_ratio = is_sharp and mismatch.analytic and not mismatch.numeric.kinked
        self.ratio = mismatch.analytic / mismatch.numeric.value.mean() if has_ratio else None
        self.digits = 3 if line.is_single else 5

    def _sample(
        self, mismatch: Mismatch, subject: Subject, judged: Array
    ) -> tuple[Array, Array, Array]:
        """The mismatch's row and column, a few other rows, and where those are largest."""
        rng = np.random.default_rng(0)
        rows = np.union1d(rng.choice(np.flatnonzero(judged), 2), [mismatch.output])
        given = np.array([subject.pull_back(subject.only(row)) for row in rows])
        steepest = self.columns.start + abs(given[:, self.columns]).argmax(1)
        others = rng.integers(self.columns.start, self.columns.stop, 2 * (len(rows) == 1))
        columns = np.unique([mismatch.inputs[0], *steepest, *others])
        return rows, columns, given[:, columns]

    def _is(self, given: Array, columns: slice | None = None, rows: slice = slice(None)) -> bool:
        """Whether these would be the right entries."""
        block = rows, columns or self.columns
        return bool((abs(given - self.true[block]) <= self.error[block]).all())

    def count(self) -> list[str]:
        total = self.judged.sum() * self.inputs.size
        parts = zip(self.inputs.names, self.inputs.parts, strict=True)
        names = [name for name, part in parts if self.wrong[:, part].any()]
        where = f", in the gradient of {', '.join(names)}" if len(self.inputs.names) > 1 else ""
        return [f"wrong entries: {self.wrong.sum()} of {total}{where}"] if total > 1 else []

    def hints(self) -> Iterator[str]:
        """The likeliest first."""
        given = self.given[:, self.columns]
        if not given.any():
            yield f"{self.name} gets no gradient at all"
        if len(self.outputs.names) > 1 and not self.given[self.rows].any():
            yield f"the gradient of {self.outputs.names[self.result]} is ignored"
        negated = self._is(-given)
        for swap in self._mixed_up(both_ways=True):
            yield f"the sign is wrong, or {swap}" if negated else swap
        if negated:
            yield "the sign is wrong"
        yield from self._transposed()
        yield from self._mixed_up(both_ways=False)
        yield from self._broadcast()
        if self.ratio and self._is(given / self.ratio):
            yield from self.factor()
        yield from self._diagonal()
        yield from self.factor()

    def factor(self) -> Iterator[str]:
        """One that all the wrong entries share."""
        wrong, given = self.wrong[:, self.columns], self.given[:, self.columns]
        if not self.ratio:
            return
        gaps = abs(given / self.ratio - self.true[:, self.columns]) - self.error[:, self.columns]
        if (gaps <= 10.0 ** (1 - self.digits) * abs(given / self.ratio))[wrong].all():
            ratio = f"{self.ratio:.{self.digits}g}"
            if ratio == "1":
                ratio = f"{self.ratio:.{1 - math.floor(math.log10(abs(self.ratio - 1)))}g}"
            yield (
                "the sign is wrong"
                if ratio == "-1"
                else f"the gradient is off by a factor of {ratio}"
            )

    def _mixed_up(self, both_ways: bool) -> Iterator[str]:
        given = self.given[:, self.columns]
        for name, part in zip(self.inputs.names, self.inputs.parts, strict=True):
            theirs = self.given[:, part]
            if part == self.columns or theirs.shape != given.shape or not self._is(given, part):
                continue
            if self._is(theirs):
                yield f"the gradients of {self.name} and {name} are swapped"
            elif not both_ways:
                yield f"{self.name} gets the gradient that belongs to {name}"

    def _transposed(self) -> Iterator[str]:
        given, block = self.given[:, self.columns], self.given[self.rows, self.columns]
        if any(self._is(given[:, order]) for order in _transpositions(self.shape)):
            yield f"the gradient of {self.name} {TRANSPOSED}"
        if is_square(block.shape) and self._is(block.T, rows=self.rows):
            yield f"the Jacobian {TRANSPOSED}: backward computes J·g, and needs Jᵀ·g"
        for order in _transpositions(self.outputs.shapes[self.result]):
            if self._is(block[order], rows=self.rows):
                yield f"the incoming gradient {TRANSPOSED}"

    def _broadcast(self) -> Iterator[str]:
        whole = self.outputs.shapes[self.result]
        shape = (1,) * (len(whole) - len(self.shape)) + self.shape
        if len(shape) != len(whole):
            return
        pairs = list(zip(shape, whole, strict=True))
        spread = [n if side == 1 else 1 for side, n in pairs]
        count = math.prod(spread)
        if count == 1 or any(side not in (1, n) for side, n in pairs):
            return
        start = f"{self.name} is broadcast from {self.shape} to {whole}, and its gradient"
        given, wrong = self.given[self.rows, self.columns], self.wrong[self.rows, self.columns]
        copies = np.broadcast_to(np.arange(count).reshape(spread), whole).ravel()
        if not np.isin(copies[wrong.any(1)], copies[given.any(1)]).any():
            yield f"{start} comes from only some of the copies: a sum is missing"
        if any(self._is(given * n, rows=self.rows) for n in {count, *spread} - {1}):
            yield f"{start} is the mean over the copies, where it needs their sum"

    def _diagonal(self) -> Iterator[str]:
        block = self.rows, self.columns
        given, wrong = self.given[block], self.wrong[block]
        if is_square(given.shape) and len(given) > 1:
            off = ~np.eye(len(given), dtype=bool)
            if wrong[off].any() and given.any() and not given[off].any():
                yield (
                    "the terms off the diagonal of the Jacobian are missing: each output depends "
                    f"on several elements of {self.name}, and backward treats it as elementwise"
                )
            if not wrong[off].any() and given[off].any():
                yield "only the diagonal of the Jacobian is wrong: a term there is missing or wrong"
            if not wrong[~off].any():
                yield "the diagonal of the Jacobian is right: a term off it is missing or wrong"
        if is_square(self.shape) and self.shape[-1] > 1:
            on = np.broadcast_to(np.eye(self.shape[-1], dtype=bool), self.shape).ravel()
            for where, wanted in (("on", on), ("off", ~on)):
                if (wrong.any(0) == wanted).all():
                    yield f"only the elements {where} the diagonal of {self.name} are wrong"


def _transpositions(shape: tuple[int, ...]) -> list[Array]:
    """The orders of the elements that swap the last two axes, and that undo this."""
    if len(shape) < 2:
        return []
    order = np.arange(math.prod(shape)).reshape(shape).mT.ravel()
    return [order, np.argsort(order)]
