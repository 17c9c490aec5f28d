"""Checks one recorded operation alone, at the inputs that it had."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.dtypes import Array
from ...core.source import Line
from . import report
from .differences import slopes
from .domains import DOMAINS, SYMMETRIC, is_square
from .report import GradcheckError
from .search import Search
from .subject import BackwardFailed, Subject, joined
from .trial import Mismatch, Settings, Trial

if TYPE_CHECKING:
    from .recording import Recording


class Operation(ABC):
    """One call, as a function of its arguments that depend on the inputs.

    It is `custom` if its backward pass is not the library's own. `rule` is that backward pass.
    """

    inside: str | None = None  # the operation that it is a part of

    def __init__(
        self,
        recording: Recording,
        name: str,
        line: Line | None,
        custom: bool,
        rule: Callable[..., Any] | None,
    ) -> None:
        self.recording, self.name, self.line = recording, name, line
        self.custom, self.rule = custom, rule

    @abstractmethod
    def _alone(self) -> Subject:
        """The call by itself."""

    @abstractmethod
    def _received(self) -> list[Array | None]:
        """The gradient that each output got in the recorded run."""

    @abstractmethod
    def send_back(self, gradients: list[Array]) -> Array:
        """What reaches the inputs of the whole function from these gradients of the arguments."""

    def gave(self) -> Array | None:
        """The gradient of the arguments in the recorded run, if that is known."""
        return None

    @property
    def title(self) -> str:
        return f"the backward pass of {self.name}" + (f", in {self.inside}," if self.inside else "")

    @cached_property
    def subject(self) -> Subject:
        """If the whole function stays in a domain, so does an argument that lies in it."""
        alone, used = self._alone(), self.recording.subject.domains.values()
        widest_first = [each for each in reversed(DOMAINS.values()) if each in used]
        arguments = enumerate(alone.inputs.split(alone.point))
        return alone.within(
            {i: each for i, x in arguments for each in widest_first if each.holds(x)}
        )

    @cached_property
    def received(self) -> Array:
        pairs = zip(self._received(), self.subject.outputs.shapes, strict=True)
        return joined([np.zeros(shape) if each is None else each for each, shape in pairs])

    @cached_property
    def runs_alone(self) -> bool:
        """It may not, if it closes over a value that lived only inside a transformation."""
        try:
            return bool(self.received.size)
        except Exception:  # the user's function may raise anything
            return False

    def mismatch(self, settings: Settings, likely: Mismatch | None = None) -> Mismatch | None:
        """Outputs that got no gradient, such as those that a mask drops, may be wrong freely.

        `likely` is an entry to try first.
        """
        if likely and np.isfinite(likely.analytic) and self.received[likely.output]:
            movable = np.isfinite(self.subject.point + self.subject.pull_back(self.received))
            trial = Trial(self.subject, settings, likely.output, movable)
            if found := trial.judge(likely.inputs):
                return found
        return Search(self.subject, settings, relevant=self.received != 0).run()

    @property
    def is_the_whole(self) -> bool:
        """Whether the function is this one call, with the same elements in the same order."""
        whole = self.recording.subject
        return (
            self.recording.is_one_operation
            and np.array_equal(whole.point, self.subject.point)
            and np.array_equal(whole.centre, self.subject.centre)
        )

    def misbehaviour(self, settings: Settings) -> str | None:
        return misbehaviour(self.subject, self.received != 0, settings)

    def is_slight(self, mismatch: Mismatch) -> bool:
        """Whether the error is small beside the largest derivative of the same output."""
        return mismatch.gap < 0.005 * _largest(self.subject.row(mismatch.output)[0])

    def stops_early(self, settings: Settings) -> bool:
        """Whether it errs because the gradient that it got is small, as an iteration may."""
        pull_back, factor = self.subject.pull_back, 1024 / (_largest(self.received) or 1)
        given, scaled = pull_back(self.received), pull_back(self.received * factor) / factor
        return _differ(given, scaled, _slack(settings, given))

    def is_inexact(self) -> bool:
        """Whether it has any error, however small: the rest of a function may magnify one."""
        return self.mismatch(Settings(rtol=1e-9)) is not None

    def gradient_size(self) -> float:
        return _largest(self.subject.pull_back(np.sign(self.received)), self.recording.gradient)

    def holds_if_symmetric(self, mismatch: Mismatch, settings: Settings) -> bool:
        """Whether the wrong argument is a matrix, and all is right if mirror images move as one."""
        owner = self.subject.inputs.owner(mismatch.inputs[0])
        if not (is_square(self.subject.inputs.shapes[owner]) and np.isfinite(mismatch.analytic)):
            return False
        subject = self.subject.within({owner: SYMMETRIC})
        direction = subject.moving(mismatch.inputs)
        found = slopes(subject.line(direction).only([mismatch.output]))
        given = subject.row(mismatch.output)[0] @ direction
        if max(found.low[0] - given, given - found.high[0]) > mismatch.gap * direction.max() / 4:
            return False  # which is quicker to see than that all is right
        search = Search(subject, settings, relevant=self.received != 0)
        return search.run() is None and search.compared and bool(search.gradient.any())

    def depends_on_context(self) -> bool:
        """Whether the same gradient gave another result inside the whole function than alone."""
        gave = self.gave()
        if gave is None or self.subject.domains:
            return False
        slack = 100 * self.subject.epsilon * _largest(gave)
        return _differ(gave, self.subject.pull_back(self.received), slack)

    def is_made_up_for(self, mismatch: Mismatch) -> bool:
        """Whether the whole function is right although this operation alone is not.

        So it is with a rule that holds only for symmetric matrices and gets no others, or with
        two that are written to cancel. It must be right where the error would show the most.
        """
        recording = self.recording
        if not np.isfinite(mismatch.analytic):
            return bool(np.isfinite(recording.gradient).all())
        error = np.zeros(self.subject.inputs.size)
        error[mismatch.inputs[0]] = mismatch.analytic - mismatch.numeric.value.mean()
        errors = self.subject.inputs.split(error * self.received[mismatch.output])
        effect = abs(self.send_back(errors))
        if not effect.any():
            return True
        shares = effect / (effect + abs(recording.gradient) + 1e-300)
        return any(self._doubt(i) < effect[i] / 100 for i in np.argsort(-shares)[:4] if effect[i])

    def _doubt(self, position: int) -> float:
        """How far one element of the whole function's gradient may be from the truth."""
        recording, whole = self.recording, self.recording.subject
        line = whole.line(whole.moving([position]))
        found = slopes(line)
        used = recording.cotangent != 0
        weights = recording.cotangent[used] / line.length
        gap = abs(recording.gradient[position] - weights @ found.value.mean(0)[used])
        return float(gap + abs(weights) @ (found.high - found.low)[used])


def misbehaviour(subject: Subject, relevant: Array, settings: Settings) -> str | None:
    """What shows without finite differences: a backward pass must be a fixed linear map."""
    u = np.random.default_rng(0).uniform(-1, 1, len(relevant)) * relevant
    with subject.linearised() as pull:
        once = pull(u)
        try:
            again = pull(u)
        except BackwardFailed as failure:
            cause = f"{type(failure.__cause__).__name__}: {failure.__cause__}"
            error = GradcheckError(f"cannot run a second time (is not reentrant): {cause}")
            raise BackwardFailed from error
    if _differ(once, again, settings.nondet_tol):
        return "gives another result when it runs a second time (is not reentrant)"
    slack = _slack(settings, once)
    if _differ(once, scaled := subject.pull_back(-1024 * u) / -1024, slack):
        fault = "is not proportional to the gradient that it gets: does it multiply by it?"
        return report.NEARLY_RIGHT if _are_near(once, scaled) else fault
    if len(subject.outputs.parts) > 1:
        first = u * (np.arange(len(u)) < subject.outputs.parts[0].stop)
        parts = subject.pull_back(first), subject.pull_back(u - first)
        slack += max(1e-9, 100 * subject.epsilon) * (1 + _largest(*parts))
        if _differ(once, total := parts[0] + parts[1], slack):
            fault = "does not add up the gradients of its outputs"
            return report.NEARLY_RIGHT if _are_near(once, total) else fault
    return None


def _largest(*arrays: Array) -> float:
    return max(float(abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)


def _slack(settings: Settings, gradient: Array) -> float:
    return settings.nondet_tol + settings.atol + settings.rtol * _largest(gradient)


def _are_near(a: Array, b: Array) -> bool:
    """As two results of an iteration are, which stopped at different steps."""
    return _largest(a - b) < 0.1 * _largest(b)


def _differ(a: Array, b: Array, atol: float) -> bool:
    """Non-finite elements are left to the search."""
    return _largest(a - b) > atol + 1e-6 * _largest(a, b) + 1e-290
