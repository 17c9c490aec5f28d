"""Checks each draw of a search once, and keeps count of how they went and what they cost."""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..autograd.trees import leaves, mapped, tensors_in
from ..core.tensor import Tensor
from .gradcheck import libraries, work
from .gradcheck.check import Check, kept_within
from .gradcheck.report import GradcheckError, NothingToCompare
from .gradcheck.subject import Subject
from .spelling import spell
from .strategies import domain_of

ENOUGH = 10  # draws that must be checked, whatever they cost
_PATIENCE = 100  # discarded draws, with none checked, after which a search is given up
_THOROUGH = 1 / 3  # of the budget, during which every draw is checked in full
_ADVICE = (
    "Narrow the inputs with a strategy for each argument, such as "
    "tl.testing.tensors(shape=(2, 3), min_value=0.1, max_value=10)."
)
_LIBRARY_ADVICE = (
    " If the function is PyTorch's or JAX's, pass library='torch' or library='jax'; "
    "if it is NumPy's, pass its backward pass as vjp= or grad=."
)


class Failure(Exception):
    """Carries a failed check through Hypothesis, with its inputs and the round that drew them."""

    def __init__(self, error: GradcheckError, inputs: list[Any], round: int) -> None:
        self.error, self.inputs, self.round = error, inputs, round


class GivenUp(Exception):
    """Ends a search in which no draw suits the function, or whose budget is spent."""


class Budget:
    """So many calls from now on, and perhaps so many seconds."""

    def __init__(self, calls: float, seconds: float = math.inf) -> None:
        self.calls, self.work = calls, work.current()
        self.start, self.deadline = self.work.calls, time.monotonic() + seconds

    @property
    def share_used(self) -> float:
        return (
            1 if time.monotonic() > self.deadline else (self.work.calls - self.start) / self.calls
        )


class _Trial(NamedTuple):
    args: list[Any]  # kept, so that no other object gets one of their ids
    round: int
    error: GradcheckError | None


class Trials:
    """Checks `fn` at draws. If `forgiving`, it may refuse one by raising."""

    def __init__(
        self,
        fn: Callable[..., Any],
        check: Check,
        library: str | None,
        forgiving: bool,
        budget: Budget,
    ) -> None:
        self.fn, self.check, self.library, self.forgiving = fn, check, library, forgiving
        self.budget, self.shrinking = budget, False
        self.on_progress: Callable[[], None] = lambda: None
        self.known: dict[int, _Trial] = {}
        self.passed = 0
        self.glances = 0  # of those, the draws that passed along one direction
        self.shapes: set[Any] = set()  # of the draws that passed
        self.resolutions: list[float] = []  # of those that passed in float32
        self.least_plainness = 0.0  # a fainter failure counts as a pass
        self.discarded: Counter[str] = Counter()

    @property
    def is_spent(self) -> bool:
        return self.budget.share_used >= 1 and (self.shrinking or self.passed >= ENOUGH)

    @property
    def _is_hurried(self) -> bool:
        """Costly draws get a glance at first, so that the budget lasts for rare kinds of input."""
        return self.budget.share_used > _THOROUGH and self.passed >= ENOUGH and not self.shrinking

    def run(self, args: list[Any], round: int, limit: float) -> bool:
        """Raises Failure, or says if the draw counts: it is not discarded, nor an earlier round's.

        One of more than `limit` elements is not checked and does not fail. It counts as it did
        before, so that a round that is run again goes the same way.
        """
        if len(self.known) == self.discarded.total() >= _PATIENCE:
            raise GivenUp
        if self.is_spent and not self.shrinking:
            raise GivenUp
        key, wanted = _fingerprint(args), size_of(args) <= limit
        if wanted and key not in self.known and not self.is_spent:
            self.known[key] = _Trial(args, round, self._error(args))
            self.on_progress()
        _, first_round, error = self.known.get(key, _Trial(args, round, None))
        if isinstance(error, NothingToCompare):
            return False
        if error and wanted and plainness(error) >= self.least_plainness:
            raise Failure(error, args, round)
        return first_round >= round

    def plainest(self) -> Failure:
        """Of the failures so far, of which there must be one."""
        failures = [
            Failure(error, args, round)
            for args, round, error in self.known.values()
            if error and not isinstance(error, NothingToCompare)
        ]
        return max(failures, key=lambda failure: plainness(failure.error))

    def _error(self, drawn: list[Any]) -> GradcheckError | None:
        try:
            subject, _ = self.subject(drawn)
            is_glance = self._is_hurried and self.check.looks_right(subject)
            resolution = None if is_glance else self.check.run(subject, brief=True)
        except NothingToCompare as nothing:
            self.discarded[nothing.args[0]] += 1
            return NothingToCompare(*nothing.args)  # without the frames, and the graphs in them
        except GradcheckError as error:
            return error
        self.passed += 1
        self.glances += is_glance
        self.shapes.add(tuple(subject.inputs.shapes))
        self.resolutions += [resolution] if resolution else []
        return None

    def subject(self, drawn: list[Any]) -> tuple[Subject, list[Any]]:
        """The function at a draw, and the arguments in the library that it is checked in."""
        others = (each for each in libraries.libraries_in(drawn) if each in ("torch", "jax"))
        library = libraries.named(self.library or next(others, libraries.OWN))
        domains: dict[int, str | None] = {}

        def converted(x: Any) -> Any:
            new = x
            if isinstance(x, Tensor) and library is not libraries.named(libraries.OWN):
                new = library.from_numpy(x._read().copy(), x.requires_grad)
            domains[id(new)] = domain_of(x)
            return new

        args = [mapped(converted, x) if tensors_in(x) else x for x in drawn]
        try:
            subject = self.check.subject(self.fn, args, library)
        except Exception as error:  # a function may refuse a draw in any way
            if not self.forgiving or isinstance(error, GradcheckError | NotImplementedError):
                raise
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise NothingToCompare(f"the function raised {reason}") from None
        if not np.isfinite(subject.centre).all():
            raise NothingToCompare("the function is not finite")
        within = {x.name: domain for x in subject.given if (domain := domains.get(id(x.value)))}
        return kept_within(subject, within), args

    @property
    def resolution(self) -> float | None:
        """If most draws passed in float32. At a few, cancellation may round as coarsely."""
        is_single = len(self.resolutions) > (self.passed - self.glances) / 4
        return statistics.median(self.resolutions) if is_single else None

    def summary(self) -> str:
        """How much was tried."""
        text = f"{_count(self.passed, 'input')} of {_count(len(self.shapes), 'shape')}"
        if self.glances:
            text += f", {self.glances} of them along one direction"
        if discarded := self.discarded.total():
            text += f" ({discarded} more did not suit it)"
        return f"{text}, in {self.budget.work.calls:,.0f} calls"

    def require_enough(self, wanted: int) -> None:
        """A small space may have fewer examples than were wanted, which is no fault."""
        discarded = self.discarded.total()
        if self.passed < min(ENOUGH, wanted) and discarded >= self.passed:
            reasons = [reason for reason, _ in self.discarded.most_common(1)]
            raise GradcheckError(
                f"too few draws could be checked: {self.passed} of {self.passed + discarded}"
                f"{''.join(f', mostly because {reason}' for reason in reasons)}. {_ADVICE}"
                + _LIBRARY_ADVICE
                * (self.library is None and not self.passed)
            )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def plainness(error: GradcheckError) -> float:
    """Up to 1, for two numbers that differ in their first digits and are not both tiny."""
    mismatch = error.mismatch
    if mismatch is None or not np.isfinite(mismatch.analytic):
        return 1.0
    return min(1.0, mismatch.gap / (0.005 * max(1, abs(mismatch.analytic))))


def arrays_in(args: list[Any]) -> list[Any]:
    return [x for x in leaves(args) if libraries.library_of(x)]


def size_of(args: list[Any]) -> int:
    """The elements of all the arrays."""
    return sum(math.prod(x.shape) for x in arrays_in(args))


def _fingerprint(args: list[Any]) -> int:
    """Objects that are spelled alike, such as two modules, may differ, so they go by identity."""

    def mark(x: Any) -> Any:
        is_spelled = isinstance(x, int | float | str | slice) or libraries.library_of(x)
        return x if is_spelled else f"object {id(x)}"

    return hash(spell(mapped(mark, args)))
