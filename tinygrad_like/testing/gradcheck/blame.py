"""Decides whether the gradient of a function is wrong, and whose fault that is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ...autograd.function import application_of
from ...core.node import Node
from ...core.primitive import Primitive
from . import report
from .cuts import guilty_cuts
from .foreign import require_histories, require_own_backward
from .operations import Operation
from .recording import Recording
from .report import GradcheckError, Inexact, NothingToCompare
from .search import Search
from .subject import BackwardFailed, Subject, random_signs
from .trial import Mismatch, Settings, Trial


class Inquiry:
    """The check of one function. `roles` says what each input is, such as "argument 1"."""

    def __init__(
        self, subject: Subject, roles: dict[str, str], settings: Settings, is_derivative: bool
    ) -> None:
        self.is_derivative = is_derivative  # which has no history where a function is linear
        self.subject, self.roles, self.settings = subject, roles, settings
        finite = np.isfinite(subject.centre)
        if not finite.any():
            what = "no output is finite" if finite.size else "no output is a floating-point tensor"
            raise NothingToCompare(what + ("" if finite.size else " with any elements"))
        cotangent = random_signs(np.random.default_rng(1), len(finite)) * finite
        self.recording = Recording(subject, cotangent)
        self.excused: GradcheckError | None = None  # an operation that others seem to make up for

    def run(self) -> None:
        """Raises GradcheckError if the gradient is wrong."""
        require_own_backward(self.subject)
        self._require_repeatable()
        with self._blaming_failures():
            self.recording.run()
            for operation in self.custom_operations():
                if not self._is_cleared_by_the_whole(operation):
                    self._check_alone(operation)
            if self._mismatch:
                self._explain(self._mismatch)
        if not self.is_derivative:
            require_histories(self.subject)
        if not self._search.compared and self._mismatch is None:
            raise NothingToCompare("every element is at a jump or at the edge of the domain")

    @cached_property
    def _search(self) -> Search:
        return Search(self.subject, self.settings)

    @cached_property
    def _mismatch(self) -> Mismatch | None:
        """Of the whole function."""
        return self._search.run()

    def _is_cleared_by_the_whole(self, operation: Operation) -> bool:
        """A function that is one operation on its inputs need not be measured twice."""
        inputs = [parent for parent in operation.node.parents if parent is not None]
        if len(self.recording.lines) > 1 or inputs != self.recording.leaves:
            return False
        return not operation.misbehaviour(self.settings) and self._mismatch is None

    def _require_repeatable(self) -> None:
        first, again = self.subject.centre, self.subject.evaluate(self.subject.point)
        if not np.allclose(first, again, 1e-12, self.settings.nondet_tol, equal_nan=True):
            raise GradcheckError(report.UNREPEATABLE)

    @contextmanager
    def _blaming_failures(self, node: Node | None = None) -> Iterator[None]:
        try:
            yield
        except BackwardFailed as failure:
            node = node or self.recording.running
            heading = "the backward pass" if node is None else self._backward_of(node)
            cause = failure.__cause__
            raise self._error(f"{heading} raised {type(cause).__name__}: {cause}", node) from cause

    def _backward_of(self, node: Node) -> str:
        application = application_of(node)
        name = application.name if application else node.op.name if node.op else node.name
        return f"the backward pass of {name}" + ("" if name == node.name else f", in {node.name},")

    def _error(
        self, heading: str, node: Node | None, *details: str, of: Mismatch | None = None
    ) -> GradcheckError:
        places = [] if node is None else report.places(node, self.recording.lines[node])
        return GradcheckError(report.message(heading, *places, *details), of)

    def _inexact(self, operation: Operation, details: list[str], of: Mismatch | None) -> Inexact:
        heading = f"{self._backward_of(operation.node)} {report.NEARLY_RIGHT}"
        error = Inexact(
            str(self._error(heading, operation.node, *details, report.INEXACT_HINT)), of
        )
        error.size = operation.gradient_size()
        return error

    # One operation at a time

    def _nodes(self) -> Iterator[Node]:
        """Those that passed on a gradient towards the inputs, oldest first."""
        recording = self.recording
        return (node for node in recording.lines if node in recording.gave)

    def custom_operations(self) -> Iterator[Operation]:
        return (Operation(node, self.recording) for node in self._nodes() if application_of(node))

    def _check_alone(self, operation: Operation) -> None:
        node, heading = operation.node, self._backward_of(operation.node)
        with self._blaming_failures(node):
            fault = operation.application and operation.misbehaviour(self.settings)
            mismatch = operation.mismatch(self.settings)
        if mismatch is None and not fault:
            return
        if mismatch and mismatch.treads and not operation.application:
            return  # in float64 a built-in staircase, such as 1 % 1e-6, is a real one
        details = report.numbers(mismatch, operation.subject, operation.roles) if mismatch else []
        error = self._error(f"{heading} {fault or 'is wrong'}", node, *details, of=mismatch)
        if mismatch and not fault:
            if operation.holds_if_symmetric(mismatch, self.settings):
                heading = f"{heading} {report.SYMMETRIC_ONLY}"
                error = self._error(heading, node, *details[:4], report.SYMMETRIC_HINT, of=mismatch)
            elif operation.application and operation.is_slight(mismatch):
                error = self._inexact(operation, details, mismatch)
        elif fault == report.NEARLY_RIGHT:
            error = self._inexact(operation, details, mismatch)
        if fault or (mismatch and not operation.is_made_up_for(mismatch)):
            raise error
        self.excused = self.excused or error

    # The whole is wrong, and no custom Function is

    def _explain(self, mismatch: Mismatch) -> None:
        """Returns only if the mismatch is of the harmless kind that kinks and ties cause."""
        details = report.numbers(mismatch, self.subject, self.roles)
        if not np.isfinite(mismatch.analytic):
            node = self._source_of_nan(mismatch)
            heading = f"the gradient is {mismatch.analytic} where the function has a slope"
            made = f": it comes from {self._backward_of(node).rstrip(',')}" if node else ""
            raise self._error(heading + made, node, *details, report.NAN_HINT)
        # The likelier cause first: checking every built-in operation of a large model takes long.
        cut = any(self.recording.cuts.values())
        if not cut:
            self._check_built_in_operations()
        lasting = self._nearby(mismatch)
        if lasting is not None:
            self._blame_the_wiring(*lasting)
        if cut:
            self._check_built_in_operations()
        if lasting is not None and self._is_gross(*lasting):
            details = report.numbers(lasting[1], lasting[0], self.roles)
            if self.excused:
                raise self.excused
            for operation in filter(Operation.is_inexact, self.custom_operations()):
                raise self._inexact(operation, details, lasting[1])
            raise GradcheckError(report.message(report.UNEXPLAINED, *details), lasting[1])
        if lasting is None and self.recording.equalities and not mismatch.numeric.kinked:
            places = report.listed("compared at", self.recording.equalities)
            raise GradcheckError(report.message(report.SPECIAL_CASE, *places, *details), mismatch)

    def _check_built_in_operations(self) -> None:
        for node in self._nodes():
            if isinstance(node.op, Primitive):
                self._check_alone(Operation(node, self.recording))

    def _nearby(self, mismatch: Mismatch) -> tuple[Subject, Mismatch] | None:
        """A mismatch that is there at a point nearby too, where nothing is at a kink or tied."""
        subject, x = self.subject, self.subject.point
        shifts = np.random.default_rng(2).uniform(1e-4, 1e-3, len(x)) * subject.scale
        for sign in (1, -1):  # towards zero first, which is where most domains lie
            moved = subject.at(x + sign * np.where(x > 0, -shifts, shifts))
            search = Search(moved, self.settings, relevant=np.isfinite(subject.centre))
            if there := search.run():
                trial = Trial(subject, self.settings, there.output, search.movable)
                here = trial.judge(there.inputs)  # the user's own point is the one to report
                return (subject, here) if here and np.isfinite(here.analytic) else (moved, there)
            if search.judged[mismatch.output]:
                return None
        return subject, mismatch

    def _blame_the_wiring(self, subject: Subject, mismatch: Mismatch) -> None:
        """Raises if what lies between the operations is at fault: cuts, hooks or shared state."""
        details = report.numbers(mismatch, subject, self.roles)
        for operation in self.custom_operations():
            if operation.depends_on_context():
                heading = f"{self._backward_of(operation.node)} {report.SHARED_STATE}"
                raise self._error(heading, operation.node, *details, of=mismatch)
            if operation.stops_early(self.settings):
                raise self._inexact(operation, details, mismatch)
        recording = Recording(subject, np.eye(1, subject.outputs.size, mismatch.output)[0]).run()
        if cuts := guilty_cuts(recording, mismatch):
            raise GradcheckError(report.of_cuts(cuts, details), mismatch)
        if recording.hooks or any(node.hooks for node in (*recording.leaves, *recording.lines)):
            places = report.listed("hooked at", recording.hooks)
            raise self._error("a hook changes the gradient", None, *places, *details, of=mismatch)

    def _source_of_nan(self, mismatch: Mismatch) -> Node | None:
        """Follow non-finite gradients from the input towards the outputs, as far as they go."""
        recording, source = self.recording, None
        target = recording.leaves[self.subject.inputs.owner(mismatch.inputs[0])]
        for node in self._nodes():
            given = zip(node.parents, recording.gave[node], strict=False)
            if any(parent is target and _is_broken(each) for parent, each in given):
                source = target = node
            elif target in node.parents and "output" in node.params:
                target = node  # one of several outputs of a Function
        return source

    @staticmethod
    def _is_gross(subject: Subject, mismatch: Mismatch) -> bool:
        """With every operation right, a tiny mismatch is rounding, and treads are floor()'s."""
        size = max(1, abs(subject.point[mismatch.inputs[0]]))
        limit = 1e-9 * max(1, abs(subject.centre[mismatch.output]))
        return bool(mismatch.gap * size > limit and not mismatch.treads)


def _is_broken(gradient: np.ndarray | None) -> bool:
    return gradient is not None and not np.isfinite(gradient).all()
