"""The words in which a failed check is reported."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ...core.source import Line, quoted
from .differences import EPSILON

if TYPE_CHECKING:
    from .operations import Operation
    from .subject import Subject
    from .trial import Mismatch


class GradcheckError(RuntimeError):
    """A gradient is wrong, or could not be checked. The message says where and why."""

    def __init__(self, text: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(text)
        self.mismatch = mismatch  # whose numbers the text gives


class Inexact(GradcheckError):
    """A custom backward pass is nearly right, so that wider tolerances may accept it."""

    size = 1.0  # of the gradients, to which `atol` should be in proportion


class NothingToCompare(GradcheckError):
    """A check that compared nothing must not pass."""

    def __str__(self) -> str:
        return f"there is nothing to compare: {super().__str__()}"


class PrecisionWarning(UserWarning):
    """A check passed, but only to the precision of float32."""


UNREPEATABLE = (
    "the function gives different results for the same inputs, so it is not deterministic. The "
    "draws of tinygrad_like, PyTorch, `random` and `numpy.random` are held; does it have a "
    "generator or a counter of its own?"
)
IN_HALF = "the function rounds to 16 bits, which hides its slope, so it cannot be checked"
UNEXPLAINED = (
    "the gradient is wrong, though each recorded operation is right: a value reaches the output "
    "outside the graph"
)
UNSEEN = "the gradient is wrong, and some custom operations could not be checked alone"
SPECIAL_CASE = (
    "the gradient is wrong at a point that the function treats as a special case: the branch "
    "taken there has the right value but not the right slope"
)
SHARED_STATE = (
    "is right alone, and wrong inside the function: what it keeps from `forward` is shared "
    "between calls or changed afterwards; use ctx.save_for_backward"
)
OTHER_VALUE = "computes another value than the function itself does"
NEARLY_RIGHT = "is nearly right, but not within the tolerances"
SYMMETRIC_ONLY = "is right only for symmetric changes of a matrix, and the check moves one element"
SYMMETRIC_HINT = (
    "hint: if it is meant for symmetric matrices, give it (a + a.mT) / 2 or draw them with "
    "testing.symmetric; if not, its gradient is transposed or mirrored"
)
INEXACT_HINT = "hint: if it approximates, or iterates to a tolerance, make that tighter"
FOREIGN = (
    "because: it is an operation of another library, and only its forward pass was called",
    "hint: pass that library's arrays, or search with library='torch' or library='jax'",
)
# The operations whose gradient is, by their definition, not always the derivative.
BY_DESIGN = {
    "embedding": (
        "the row at padding_idx gets no gradient, scale_grad_by_freq divides a row's by its count, "
        "and max_norm shortens rows outside the graph"
    ),
    "gumbel_softmax": "with hard=True the values are one-hot, and the gradient is the softmax's",
    "gaussian_nll_loss": "a variance below eps is raised to eps, and still gets a gradient",
    "batch_norm": "running statistics get no gradient",
    "instance_norm": "running statistics get no gradient",
}
NAN_HINT = "hint: 0 times inf is NaN, also in a branch that where() drops; keep that branch finite"
UNTRACKED_HINT = (
    "hint: `backward` must compute with tensor operations, from saved inputs and outputs; any "
    "other value that `forward` saved has no history"
)


def message(heading: str, *details: str) -> str:
    """The details are `label: text`, and are lined up under the heading."""
    pairs = [detail.split(": ", 1) for detail in details]
    return "\n".join([heading, *[f"  {label:<20}{text}" for label, text in pairs]])


def listed(label: str, lines: Iterable[Line]) -> list[str]:
    return [f"{label}: {quoted(line)}" for line in list(dict.fromkeys(lines))[:5]]


def of_cuts(cuts: Sequence[tuple[str, Line]], details: list[str]) -> str:
    """Each cut is how it was made, and where."""
    hows, lines = list(dict.fromkeys(how for how, _ in cuts)), [line for _, line in cuts]
    reasons = [f"by design: {BY_DESIGN[how]}" for how in hows if how in BY_DESIGN]
    if len(reasons) == len(hows):
        heading = f"the gradient of {' and '.join(hows)} is not the derivative here, on purpose"
        return message(heading, *listed("called at", lines), *reasons, *details)
    heading = "the gradient is cut by " + ", and by ".join(hows)
    return message(heading, *listed("cut at", lines), *reasons, *details)


def without_history(output: str, exits: Iterable[Line], library: str) -> str:
    return message(
        f"{output} has no history, so no backward pass ran for it",
        *listed("left the graph at", exits),
        f"hint: give code outside the graph a backward pass with {library}.autograd.Function",
    )


def in_single(resolution: float) -> str:
    """The verdict on a function that passes in float32."""
    return (
        "the function computes in float32, or rounds as coarsely, so its gradient is checked only "
        f"to about {resolution:.0e} of the largest slope"
    )


def places(operation: Operation) -> list[str]:
    """Where the operation was called, and where the user wrote its backward pass."""
    called = listed("called at", filter(None, [operation.line]))
    rule = getattr(operation.rule, "func", operation.rule)  # of a `functools.partial`
    code = rule and getattr(inspect.unwrap(rule), "__code__", None)
    if not code:
        return called
    written = quoted((code.co_filename, code.co_firstlineno)).partition(": ")[0]
    return [*called, f"written at: {written}"]


def numbers(mismatch: Mismatch, subject: Subject) -> list[str]:
    """The argument, the element, and both numbers."""
    first, *others = [subject.inputs.element(i) for i in mismatch.inputs[:4]]
    value = f"{subject.point[mismatch.inputs[0]]:.9g}"
    owner = subject.inputs.owner(mismatch.inputs[0])
    role = subject.roles[subject.inputs.names[owner]]
    tied = " = ".join([first, *others, *["..."] * (len(mismatch.inputs) > 4), value])
    moved = f"the {len(mismatch.inputs)} tied elements, moved together" if others else first
    details = [
        f"{role}: {tied}",
        f"derivative: of {subject.outputs.element(mismatch.output)} by {moved}",
        f"backward gives: {mismatch.analytic + 0.0:.9g}",
        f"finite differences: {_numeric(mismatch)}",
    ]
    if domain := subject.domains.get(owner):
        details.insert(2, f"moved within: {domain.name}: {domain.how}")
    if subject.epsilon > EPSILON:
        details.append("precision: that of float32, in which the function computes")
    return details


def _numeric(mismatch: Mismatch) -> str:
    (left, right), errors = mismatch.numeric.value[:, 0], mismatch.numeric.error[:, 0]
    if mismatch.numeric.kinked:
        return f"{_rounded(left, errors[0])} to the left, {_rounded(right, errors[1])} to the right"
    best = _rounded((left, right)[errors.argmin()], errors.min())
    return f"{best} ± {errors.min():.0e}" if errors.min() else best


def _rounded(value: float, error: float) -> str:
    """With no more digits than are known."""
    if abs(value) <= error:
        return "0"
    digits = math.ceil(math.log10(abs(value) / error)) if error else 9
    return f"{value:.{min(9, max(1, digits))}g}"
