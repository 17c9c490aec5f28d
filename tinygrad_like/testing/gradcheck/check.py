"""One check, to first or second order, and its verdict."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...autograd.trees import leaves
from ...core.modes import watched_by
from ...core.source import user_line
from . import libraries, report, work
from .blame import Inquiry
from .differences import FIRST_STEP
from .domains import DOMAINS
from .libraries.numpy import NumpySubject
from .naming import Input
from .operations import Operation
from .report import GradcheckError, Inexact, NothingToCompare, PrecisionWarning
from .search import looks_right
from .subject import BackwardFailed, Generators, Subject
from .trial import Settings

__tracebackhide__ = True  # pytest shows the user's line and the report, and not these frames

# PyTorch's other options, each with the one value that can be served.
_MODES = {
    "check_backward_ad": True,
    "check_rev_over_rev": True,
    "check_batched_grad": False,
    "check_batched_forward_grad": False,
    "check_forward_ad": False,
    "check_fwd_over_rev": False,
    "gen_non_contig_grad_outputs": False,
    "masked": False,
}


class Check:
    """The options are those of `gradcheck` and `gradgradcheck`."""

    def __init__(
        self,
        order: int,
        *,
        eps: float = FIRST_STEP,
        atol: float = 0.0,
        rtol: float = 1e-5,
        nondet_tol: float = 0.0,
        fast_mode: bool = False,
        check_undefined_grad: bool = True,
        check_grad_dtypes: bool = False,
        raise_exception: bool = True,
        grad_outputs: Any = None,
        vjp: Callable[..., Any] | None = None,
        grad: Callable[..., Any] | bool | None = None,
        within: Mapping[str, str] | None = None,
        **modes: bool | None,
    ) -> None:
        if order not in (1, 2):
            raise ValueError(f"got order {order}, needs 1 or 2")
        self.order, self.name = order, "gradcheck" if order == 1 else "gradgradcheck"
        for mode, value in modes.items():
            if mode not in _MODES:
                raise TypeError(f"{self.name} got an unexpected keyword argument {mode!r}")
            if bool(value) != _MODES[mode]:
                why = " is not supported" if value else ", and has no other mode"
                raise NotImplementedError(f"{self.name}: {'got ' * (not value)}{mode}={value}{why}")
        if not 0 < eps < 1 or min(atol, rtol, nondet_tol) < 0:
            raise ValueError(f"{self.name}: needs eps between 0 and 1, and tolerances of 0 or more")
        self.is_by_hand = vjp is not None or grad is not None
        if self.is_by_hand:
            NumpySubject.require_one_rule(vjp, grad, order)
        self.settings = Settings(eps, atol, rtol, nondet_tol, fast_mode)
        self.zeros_for_unused, self.raises = not check_undefined_grad, raise_exception
        self.grad_outputs, self.vjp, self.grad = grad_outputs, vjp, grad
        self.within = dict(within or {})

    def __call__(self, func: Callable[..., Any], inputs: Any) -> bool:
        return self.verdict(lambda: self.run(self.subject(func, inputs)))

    def verdict(self, run: Callable[[], float | None]) -> bool:
        """`run` raises GradcheckError, or returns the resolution that it passed with."""
        try:
            with work.counted(), undisturbed():
                resolution = run()
        except GradcheckError as error:
            if not self.raises:
                return False
            # The frames of the search are of no use to the caller.
            raise error.with_traceback(None) from error.__cause__
        if resolution:
            warn_of_precision(resolution)
        return True

    def subject(
        self, func: Callable[..., Any], inputs: Any, library: type[Subject] | None = None
    ) -> Subject:
        """`func(*inputs)`, by default in the library that made the inputs."""
        args = tuple(inputs) if isinstance(inputs, tuple | list | Iterator) else (inputs,)
        if self.is_by_hand:
            libraries.require_numpy(args)
            subject: Subject = NumpySubject(func, args, self.vjp, self.grad)
        else:
            library = library or libraries.of_call(func, args)
            subject = library.of(func, args, self.zeros_for_unused)
        return kept_within(subject, self.within)

    def run(self, subject: Subject, brief: bool = False) -> float | None:
        """Raises GradcheckError, or returns the resolution if the check was made in float32."""
        try:
            return self._run(subject, self.settings._replace(brief=brief))
        except Inexact as error:
            if self.raises and not brief:
                self._suggest_tolerances(error, subject)
            raise

    def looks_right(self, subject: Subject) -> bool:
        """A glance of a few calls. If it is in any doubt, `run` has to decide."""
        with suppress(BackwardFailed, GradcheckError):
            if looks_right(subject):
                return self.order == 1 or looks_right(_derivative(subject, self.grad_outputs))
        return False

    def _run(self, subject: Subject, settings: Settings) -> float | None:
        first = Inquiry(subject, settings).run()
        if self.order == 1:
            return first.resolution
        second = _second_order(first, self.grad_outputs)
        return max(first.resolution or 0, second.resolution or 0) or None

    def _suggest_tolerances(self, error: Inexact, subject: Subject) -> None:
        """Add to the error the narrowest tolerances, in powers of ten, that pass."""
        decade, settings = math.floor(math.log10(error.size or 1)), self.settings
        for power in range(-5, 0):
            atol = max(settings.atol, float(f"1e{power + decade}"))
            rtol = max(settings.rtol, float(f"1e{power}"))
            if (known := error.mismatch) and known.gap > 2 * (atol + rtol * abs(known.analytic)):
                continue
            try:
                self._run(subject, settings._replace(atol=atol, rtol=rtol))
            except GradcheckError:
                continue
            error.args = (report.message(str(error), f"passes with: atol={atol:g}, rtol={rtol:g}"),)
            return


@contextmanager
def undisturbed() -> Iterator[None]:
    """Steps out of a function's domain are no anomalies, and belong in no diagram."""
    generators = Generators()
    try:
        with np.errstate(all="ignore"), watched_by(()):
            yield
    finally:
        generators.rewind()


def warn_of_precision(resolution: float) -> None:
    warnings.warn_explicit(report.in_single(resolution), PrecisionWarning, *user_line())


def kept_within(subject: Subject, within: Mapping[str, str]) -> Subject:
    """`within` has the name of a domain for some names of inputs."""
    names, arrays = subject.inputs.names, subject.inputs.split(subject.point)
    for name, domain in within.items():
        if name not in names or domain not in DOMAINS:
            raise ValueError(
                f"within: got {name!r}: {domain!r}, needs one of the inputs {names} "
                f"and one of {list(DOMAINS)}"
            )
        if not DOMAINS[domain].holds(arrays[names.index(name)]):
            raise ValueError(f"within: {name} does not start within {domain!r}")
    return subject.within({names.index(name): DOMAINS[each] for name, each in within.items()})


def _second_order(first: Inquiry, grad_outputs: Any) -> Inquiry:
    """A custom operation that fails alone is to blame, unless it has an excuse and all is well."""
    whole = functools.cache(lambda: _of_derivative(first.subject, first.settings, grad_outputs))
    for operation in first.custom_operations():
        alone = _of_derivative(operation.subject, first.settings, None)
        if isinstance(alone, Inquiry | NothingToCompare):
            continue
        if (operation.received.all() and not first.excused) or not isinstance(whole(), Inquiry):
            raise _named(operation, alone) from alone.__cause__
    if isinstance(result := whole(), Inquiry):
        return result
    if not isinstance(result, NothingToCompare):
        result.args = (f"the second derivative is wrong: {result}",)
    raise result


def _named(operation: Operation, error: GradcheckError) -> GradcheckError:
    """The error of a backward pass that was checked alone, under the name of its operation."""
    heading, *details = str(error).splitlines()
    why = report.UNTRACKED_HINT if heading == report.UNEXPLAINED else f"because: {heading}"
    title = f"the second derivative of {operation.name} is wrong"
    text = report.message(title, *report.places(operation), why)
    lines = dict.fromkeys([*text.splitlines(), *details])  # both may give the same places
    return GradcheckError("\n".join(lines), error.mismatch)


def _of_derivative(
    subject: Subject, settings: Settings, grad_outputs: Any
) -> Inquiry | GradcheckError:
    """Check the subject's backward pass as a function in its own right."""
    try:
        return Inquiry(_derivative(subject, grad_outputs), settings, is_derivative=True).run()
    except GradcheckError as error:
        return error


def _derivative(subject: Subject, grad_outputs: Any) -> Subject:
    return subject.derivative(_cotangents(subject, grad_outputs)).within(subject.domains)


def _cotangents(subject: Subject, grad_outputs: Any) -> list[Input]:
    layout = subject.outputs
    given = layout.split(subject.any_cotangent(4))
    if grad_outputs is not None:
        given = leaves(grad_outputs)
        shapes = [tuple(x.shape) if hasattr(x, "shape") else type(x).__name__ for x in given]
        if shapes != layout.shapes:
            raise ValueError(
                f"gradgradcheck: grad_outputs has shapes {shapes}, needs {layout.shapes}"
            )
        given = [subject.to_numpy(each) for each in given]
    pairs = zip(layout.names, given, strict=True)
    return [Input(f"{name}.grad", u, "grad_outputs") for name, u in pairs]
