"""Decides whether the gradient of a function is wrong, and whose fault that is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from . import patterns, report
from .differences import EPSILON
from .operations import Operation, misbehaviour
from .report import GradcheckError, Inexact, NothingToCompare
from .search import Search
from .subject import BackwardFailed, Subject
from .trial import SINGLE_RTOL, Mismatch, Settings, Trial

_TOO_COARSE = 0.2  # as a share of the slope: such an error of measurement would hide any fault


class Inquiry:
    """The check of one function."""

    def __init__(self, subject: Subject, settings: Settings, is_derivative: bool = False) -> None:
        self.is_derivative = is_derivative  # which has no history where a function is linear
        self.subject, self.settings = subject, settings
        self.finite = np.isfinite(subject.centre)
        if not self.finite.size:
            raise NothingToCompare("no output is a floating-point tensor with any elements")
        if not self.finite.any():
            raise NothingToCompare("no output is finite")
        self.recording = subject.recording(subject.any_cotangent(1))
        self.excused: GradcheckError | None = None  # an operation that others seem to make up for

    def run(self) -> Inquiry:
        """Raises GradcheckError if the gradient is wrong."""
        self._require_repeatable()
        self.subject.require_backward()
        if not (
            self.settings.brief and self.subject.slow_to_record and self._is_right_as_a_whole()
        ):
            self._record_and_check()
        if not self._search.compared and self._mismatch is None:
            raise NothingToCompare("every element is at a jump or at the edge of the domain")
        if self.subject.epsilon > EPSILON and (self.resolution or 0) > _TOO_COARSE:
            if self.subject.rounds_to_half():
                raise GradcheckError(report.IN_HALF)
            raise NothingToCompare(
                "the function computes in float32, whose rounding hides its slope"
            )
        return self

    @cached_property
    def resolution(self) -> float | None:
        """For float32: an error passes if it is below about this share of the largest slope."""
        measured = self._search.resolution
        if self.subject.epsilon > EPSILON:
            return SINGLE_RTOL + measured
        has_custom = any(each.custom for each in self.recording.operations)
        is_hidden = measured > 3e-6 and has_custom and self.subject.is_noisy()
        return self.settings.rtol + measured if is_hidden else None

    def _record_and_check(self) -> None:
        with self._blaming_failures():
            self.recording.run()
            # A function that is one operation on its inputs need not be measured twice.
            is_cleared = self.recording.is_one_operation and self._is_plainly_right()
            operations = [] if is_cleared else self.custom_operations()
            for operation in operations:
                if operation.is_the_whole:
                    operation.subject.epsilon = self.subject.epsilon
                # A little float32 deep inside may hardly show in the outputs.
                self.subject.epsilon = max(self.subject.epsilon, operation.subject.epsilon)
            for operation in operations:
                with _unless_in_half(operation.subject, operation):
                    self._check_alone(operation)
            if self._mismatch:
                with _unless_in_half(self.subject):
                    self._explain(self._mismatch)
        if not self.is_derivative:
            self.subject.require_histories(self.recording)

    @cached_property
    def _search(self) -> Search:
        return Search(self.subject, self.settings)

    @cached_property
    def _mismatch(self) -> Mismatch | None:
        """Of the whole function."""
        return self._search.run()

    def _is_plainly_right(self) -> bool:
        return not misbehaviour(self.subject, self.finite, self.settings) and not self._mismatch

    def _is_right_as_a_whole(self) -> bool:
        """Raises if it is plainly wrong: in a search, whose fault that is can wait."""
        try:
            if self._is_plainly_right():
                return True
            mismatch = self._mismatch
            lasting = mismatch and np.isfinite(mismatch.analytic) and self._nearby(mismatch)
        except BackwardFailed:
            return False
        if lasting and self._is_gross(*lasting):
            numbers = report.numbers(lasting[1], lasting[0])
            raise _error("the gradient is wrong", None, *numbers, of=lasting[1])
        return False

    def _require_repeatable(self) -> None:
        first, again = self.subject.centre, self.subject.evaluate(self.subject.point)
        if not np.allclose(first, again, 1e-12, self.settings.nondet_tol, equal_nan=True):
            raise GradcheckError(report.UNREPEATABLE)

    @contextmanager
    def _blaming_failures(self, operation: Operation | None = None) -> Iterator[None]:
        try:
            yield
        except BackwardFailed as failure:
            operation = operation or self.recording.running
            heading = operation.title if operation else "the backward pass"
            cause = failure.__cause__
            if isinstance(cause, GradcheckError):  # an adapter has put it into words
                raise _error(f"{heading} {cause}", operation) from None
            raise _error(f"{heading} raised {type(cause).__name__}: {cause}", operation) from cause

    def _details(
        self, mismatch: Mismatch, subject: Subject, relevant: np.ndarray | bool = True
    ) -> list[str]:
        judged = np.isfinite(subject.centre) & relevant
        found = patterns.diagnosis(mismatch, subject, self.settings, judged)
        return report.numbers(mismatch, subject) + found

    # One operation at a time

    def custom_operations(self) -> list[Operation]:
        return [each for each in self.recording.operations if each.custom and each.runs_alone]

    def _check_alone(self, operation: Operation) -> None:
        with self._blaming_failures(operation):
            fault = operation.misbehaviour(self.settings) if operation.custom else None
            likely = self._mismatch if not fault and operation.is_the_whole else None
            mismatch = operation.mismatch(self.settings, likely)
        if mismatch is None and not fault:
            return
        if mismatch and mismatch.treads and not operation.custom:
            return  # in float64 a built-in staircase, such as 1 % 1e-6, is a real one
        if fault or (mismatch and (likely or not operation.is_made_up_for(mismatch))):
            if self.recording.nested:
                inside = operation.subject.recording(operation.received).run()
                self._check_nested(inside.nested, operation.name)
            raise self._verdict_on(operation, fault, mismatch)
        if not self.excused:
            self.excused = self._verdict_on(operation, fault, mismatch)

    def _check_nested(self, nested: list[Operation], outer: str | None = None) -> None:
        """An operation may only be the caller of a wrong one, as a checkpoint or a solver is."""
        for inner in filter(lambda each: each.runs_alone, nested):
            with self._blaming_failures(inner):
                fault, mismatch = inner.misbehaviour(self.settings), inner.mismatch(self.settings)
            if fault or mismatch:
                inner.inside = outer
                raise self._verdict_on(inner, fault, mismatch)

    def _verdict_on(
        self, operation: Operation, fault: str | None, mismatch: Mismatch | None
    ) -> GradcheckError:
        if mismatch is None:
            details = []
        elif fault:  # what is not linear has no Jacobian to look at
            details = report.numbers(mismatch, operation.subject)
        else:
            details = self._details(mismatch, operation.subject, operation.received != 0)
        if fault == report.NEARLY_RIGHT:
            return _inexact(operation, details, mismatch)
        if fault or mismatch is None:
            return _error(f"{operation.title} {fault}", operation, *details, of=mismatch)
        numbers = report.numbers(mismatch, operation.subject)
        if not operation.custom and operation.line and operation.name in report.BY_DESIGN:
            return GradcheckError(report.of_cuts([(operation.name, operation.line)], numbers))
        is_transposed = any(patterns.TRANSPOSED in each for each in details)
        if not is_transposed and operation.holds_if_symmetric(mismatch, self.settings):
            heading = f"{operation.title} {report.SYMMETRIC_ONLY}"
            return _error(heading, operation, *numbers, report.SYMMETRIC_HINT, of=mismatch)
        if operation.custom and operation.is_slight(mismatch):
            return _inexact(operation, details, mismatch)
        return _error(f"{operation.title} is wrong", operation, *details, of=mismatch)

    # The whole is wrong, and no custom operation is

    def _explain(self, mismatch: Mismatch) -> None:
        """Returns only if the mismatch is of the harmless kind that kinks and ties cause."""
        recording, numbers = self.recording, report.numbers(mismatch, self.subject)
        if not np.isfinite(mismatch.analytic):
            source = recording.source_of_nan(mismatch.inputs[0])
            heading = f"the gradient is {mismatch.analytic} where the function has a slope"
            made = f": it comes from {source.title.rstrip(',')}" if source else ""
            line = None if source else recording.line_of_nan()
            places = report.listed("comes from", filter(None, [line]))
            raise _error(heading + made, source, *places, *numbers, report.NAN_HINT)
        # The likelier cause first: checking every built-in operation of a large model takes long.
        later = recording.trusts_built_ins or any(recording.cuts.values())
        if not later:
            self._check_built_in_operations()
        lasting = self._nearby(mismatch)
        if lasting is not None:
            self._blame_the_wiring(*lasting)
        if later and (lasting is not None or not recording.trusts_built_ins):
            self._check_built_in_operations()
        if lasting is not None and self._is_gross(*lasting):
            self._check_nested(recording.nested)
            raise self.excused or self._unexplained(*lasting)
        if lasting is None and recording.equalities and not mismatch.numeric.kinked:
            places = report.listed("compared at", recording.equalities)
            raise _error(report.SPECIAL_CASE, None, *places, *numbers, of=mismatch)

    def _unexplained(self, subject: Subject, mismatch: Mismatch) -> GradcheckError:
        details = self._details(mismatch, subject)
        for operation in filter(Operation.is_inexact, self.custom_operations()):
            return _inexact(operation, details, mismatch)
        operations = self.recording.operations
        unseen = self.recording.unseen + [
            x.name for x in operations if x.custom and not x.runs_alone
        ]
        if unseen:
            suspects = f"suspects: {', '.join(dict.fromkeys(unseen))}"
            return _error(report.UNSEEN, None, suspects, *details, of=mismatch)
        if fault := misbehaviour(self.subject, self.finite, self.settings):
            return _error(f"the backward pass {fault}", None, *details, of=mismatch)
        return _error(report.UNEXPLAINED, None, *details, of=mismatch)

    def _check_built_in_operations(self) -> None:
        for operation in self.recording.operations:
            if not operation.custom and operation.runs_alone:
                self._check_alone(operation)

    def _nearby(self, mismatch: Mismatch) -> tuple[Subject, Mismatch] | None:
        """A mismatch that is there at a point nearby too, where nothing is at a kink or tied."""
        subject, x = self.subject, self.subject.point
        shifts = np.random.default_rng(2).uniform(1e-4, 1e-3, len(x)) * subject.scale
        if subject.epsilon > EPSILON:
            shifts *= 30
        for sign in (1, -1):  # towards zero first, which is where most domains lie
            moved = subject.at(x + sign * np.where(x > 0, -shifts, shifts))
            search = Search(moved, self.settings, relevant=self.finite)
            if there := search.run():
                trial = Trial(subject, self.settings, there.output, search.movable)
                here = trial.judge(there.inputs)  # the user's own point is the one to report
                return (subject, here) if here and np.isfinite(here.analytic) else (moved, there)
            if search.judged[mismatch.output]:
                return None
        return subject, mismatch

    def _blame_the_wiring(self, subject: Subject, mismatch: Mismatch) -> None:
        """Raises if what lies between the operations is at fault: cuts, hooks or shared state."""
        numbers = report.numbers(mismatch, subject)
        for operation in self.custom_operations():
            if operation.depends_on_context():
                heading = f"{operation.title} {report.SHARED_STATE}"
                raise _error(heading, operation, *numbers, of=mismatch)
            if operation.stops_early(self.settings):
                raise _inexact(operation, numbers, mismatch)
        recording = subject.recording(subject.only(mismatch.output)).run()
        if cuts := recording.guilty_cuts(mismatch):
            raise GradcheckError(report.of_cuts(cuts, numbers), mismatch)
        if recording.hooks or recording.is_hooked:
            details = [
                *report.listed("hooked at", recording.hooks),
                *self._details(mismatch, subject),
            ]
            raise _error("a hook changes the gradient", None, *details, of=mismatch)

    @staticmethod
    def _is_gross(subject: Subject, mismatch: Mismatch) -> bool:
        """With every operation right, a tiny mismatch is rounding, and treads are floor()'s."""
        size = max(1, abs(subject.point[mismatch.inputs[0]]))
        limit = max(1e-9, 100 * subject.epsilon) * max(1, abs(subject.centre[mismatch.output]))
        return bool(mismatch.gap * size > limit and not mismatch.treads)


@contextmanager
def _unless_in_half(subject: Subject, operation: Operation | None = None) -> Iterator[None]:
    """Finite differences see the treads of such rounding, so a mismatch proves nothing."""
    try:
        yield
    except GradcheckError as error:
        if error.mismatch and subject.rounds_to_half():
            raise _error(report.IN_HALF, operation) from None
        raise


def _error(
    heading: str, operation: Operation | None, *details: str, of: Mismatch | None = None
) -> GradcheckError:
    places = report.places(operation) if operation else []
    return GradcheckError(report.message(heading, *places, *details), of)


def _inexact(operation: Operation, details: list[str], of: Mismatch | None) -> Inexact:
    heading = f"{operation.title} {report.NEARLY_RIGHT}"
    error = Inexact(str(_error(heading, operation, *details, report.INEXACT_HINT)), of)
    error.size = operation.gradient_size()
    return error
