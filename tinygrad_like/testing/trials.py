"""Checks each draw of a search once, and keeps count of how they went."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..autograd import GradcheckError
from ..autograd.trees import leaves, tensors_in
from ..core.tensor import Tensor
from .gradcheck.api import subject_of
from .gradcheck.report import NothingToCompare
from .spelling import spell

_PATIENCE = 100  # discarded draws, with none checked, after which a search is given up
_FULLY_SPELLED = (Tensor, np.ndarray, np.number, int, float, str, slice)
_ADVICE = (
    "Narrow the inputs with a strategy for each argument, such as "
    "tl.testing.tensors(shape=(2, 3), min_value=0.1, max_value=10)."
)


class Failure(Exception):
    """Carries a failed check through Hypothesis, with its inputs and the round that drew them."""

    def __init__(self, error: GradcheckError, inputs: list[Any], round: int) -> None:
        self.error, self.inputs, self.round = error, inputs, round


class GivenUp(Exception):
    """Ends a search in which no draw suits the function."""


class _Trial(NamedTuple):
    args: list[Any]  # kept, so that no other object gets one of their ids
    round: int
    error: GradcheckError | None


class Trials:
    """Runs `check(fn, args)`. If `forgiving`, `fn` may refuse a draw by raising."""

    def __init__(self, fn: Callable[..., Any], check: Callable[..., Any], forgiving: bool) -> None:
        self.fn, self.check, self.forgiving = fn, check, forgiving
        self.known: dict[int, _Trial] = {}
        self.passed = 0
        self.least_plainness = 0.0  # a fainter failure counts as a pass
        self.discarded: Counter[str] = Counter()

    def run(self, args: list[Any], round: int, limit: float) -> bool:
        """Raises Failure, or says if the draw counts: it is not discarded, nor an earlier round's.

        One of more than `limit` elements is not checked and does not fail. It counts as it did
        before, so that a round that is run again goes the same way.
        """
        if len(self.known) == self.discarded.total() >= _PATIENCE:
            raise GivenUp
        key, wanted = _fingerprint(args), size_of(args) <= limit
        if wanted and key not in self.known:
            self.known[key] = _Trial(args, round, self._error(args))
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

    def _error(self, args: list[Any]) -> GradcheckError | None:
        try:
            self._require_finite(args)
            self.check(self.fn, tuple(args))
        except NothingToCompare as nothing:
            self.discarded[nothing.args[0]] += 1
            return NothingToCompare(*nothing.args)  # without the frames, and the graphs in them
        except GradcheckError as error:
            return error
        self.passed += 1
        return None

    def _require_finite(self, args: list[Any]) -> None:
        try:
            subject, _ = subject_of(self.fn, tuple(args))
        except Exception as error:  # a function may refuse a draw in any way
            if not self.forgiving or isinstance(error, NothingToCompare | NotImplementedError):
                raise
            raise NothingToCompare(f"the function raised {type(error).__name__}: {error}") from None
        if not np.isfinite(subject.centre).all():
            raise NothingToCompare("the function is not finite")

    def require_enough(self, wanted: int) -> None:
        """A small space may have fewer examples than were wanted, which is no fault."""
        discarded = self.discarded.total()
        if self.passed < min(10, wanted) and discarded >= self.passed:
            reasons = [reason for reason, _ in self.discarded.most_common(1)]
            raise GradcheckError(
                f"too few draws could be checked: {self.passed} of {self.passed + discarded}"
                f"{''.join(f', mostly because {reason}' for reason in reasons)}. {_ADVICE}"
            )


def plainness(error: GradcheckError) -> float:
    """Up to 1, for two numbers that differ in their first digits and are not both tiny."""
    mismatch = error.mismatch
    if mismatch is None or not np.isfinite(mismatch.analytic):
        return 1.0
    return min(1.0, mismatch.gap / (0.005 * max(1, abs(mismatch.analytic))))


def size_of(args: list[Any]) -> int:
    """The elements of all the tensors."""
    return sum(x.numel() for x in tensors_in(args))


def _fingerprint(args: list[Any]) -> int:
    """Objects that are spelled alike, such as two modules, may differ, so they go by identity."""
    others = [id(x) for x in leaves(args) if not isinstance(x, _FULLY_SPELLED)]
    return hash((spell(args), *others))
