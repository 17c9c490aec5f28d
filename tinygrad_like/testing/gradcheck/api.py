"""`gradcheck` and `gradgradcheck`, with PyTorch's arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...autograd.functional import pull_back
from ...autograd.trees import leaves
from ...core.modes import watched_by
from ...core.tensor import Tensor, wrap
from . import report
from .blame import Inquiry
from .differences import FIRST_STEP
from .naming import named_inputs
from .report import GradcheckError, Inexact, NothingToCompare
from .sandbox import Generators
from .subject import Named, Subject, named_outputs, random_signs
from .trial import Settings


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = FIRST_STEP,
    atol: float = 0.0,
    rtol: float = 1e-5,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Compare the gradient of `func(*inputs)` with finite differences, and return True.

    Checked are the inputs that require a gradient, and the parameters if `func` is a Module.
    A failure raises GradcheckError, which names the operation, its line, the element and both
    numbers; with `raise_exception=False` it returns False. Everything is computed in float64,
    with random draws held, and all tensors and generators are left as they were.

    Each finite difference estimates its own error, and a gradient may be off by that plus
    `atol + rtol·|gradient|`. `eps` is the first step tried, as a share of the element. With
    `fast_mode`, small inputs too are moved only along random directions. `nondet_tol` is how far
    two runs may differ. Outputs that get no gradient are left without one, or get zeros if not
    `check_undefined_grad`. A gradient always has its input's dtype, so `check_grad_dtypes` holds.
    """
    _refuse(
        "gradcheck",
        check_batched_grad=check_batched_grad,
        check_batched_forward_grad=check_batched_forward_grad,
        check_forward_ad=check_forward_ad,
        masked=masked,
    )
    if not check_backward_ad:
        raise NotImplementedError("gradcheck: got check_backward_ad=False, and has no other mode")
    settings = Settings(eps, atol, rtol, nondet_tol, fast_mode, not check_undefined_grad)
    return _verdict(functools.partial(_first_order, func, inputs), settings, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = FIRST_STEP,
    atol: float = 0.0,
    rtol: float = 1e-5,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of `func`, and then of its backward pass, by the inputs and `grad_outputs`.

    `grad_outputs` has a tensor for each floating-point output, and by default is random.
    """
    _refuse(
        "gradgradcheck",
        gen_non_contig_grad_outputs=gen_non_contig_grad_outputs,
        check_batched_grad=check_batched_grad,
        check_fwd_over_rev=check_fwd_over_rev,
        masked=masked,
    )
    if not check_rev_over_rev:
        raise NotImplementedError(
            "gradgradcheck: got check_rev_over_rev=False, and has no other mode"
        )
    settings = Settings(eps, atol, rtol, nondet_tol, fast_mode, not check_undefined_grad)

    def check(settings: Settings) -> None:
        _second_order(_first_order(func, inputs, settings), grad_outputs)

    return _verdict(check, settings, raise_exception)


def _refuse(name: str, **options: bool | None) -> None:
    for option, value in options.items():
        if value:
            raise NotImplementedError(f"{name}: {option}=True is not supported")


def _verdict(check: Callable[[Settings], object], settings: Settings, raises: bool) -> bool:
    error = _attempt(check, settings)
    if error is None or not raises:
        return error is None
    if isinstance(error, Inexact):
        _suggest_tolerances(error, check, settings)
    # The frames of the search are of no use to the caller.
    raise error.with_traceback(None) from error.__cause__


def _attempt(check: Callable[[Settings], object], settings: Settings) -> GradcheckError | None:
    generators = Generators()
    try:
        with np.errstate(all="ignore"):
            check(settings)
    except GradcheckError as error:
        return error
    finally:
        generators.rewind()
    return None


def _suggest_tolerances(
    error: Inexact, check: Callable[[Settings], object], settings: Settings
) -> None:
    """Add to the error the narrowest tolerances, in powers of ten, that the check passes with."""
    decade = math.floor(math.log10(error.size or 1))
    for power in range(-5, 0):
        atol = max(settings.atol, float(f"1e{power + decade}"))
        rtol = max(settings.rtol, float(f"1e{power}"))
        if _attempt(check, settings._replace(atol=atol, rtol=rtol)) is None:
            error.args = (report.message(str(error), f"passes with: atol={atol:g}, rtol={rtol:g}"),)
            return


def _first_order(func: Callable[..., Any], inputs: Any, settings: Settings) -> Inquiry:
    if (
        not 0 < settings.first_step < 1
        or min(settings.atol, settings.rtol, settings.nondet_tol) < 0
    ):
        raise ValueError("gradcheck: needs eps between 0 and 1, and tolerances of 0 or more")
    return _inquire(*subject_of(func, inputs, settings.zeros_for_unused), settings)


def subject_of(
    func: Callable[..., Any], inputs: Any, zeros_for_unused: bool = False
) -> tuple[Subject, dict[str, str]]:
    """`func(*inputs)` ready to be checked, and the role of each of its named inputs."""
    args = tuple(inputs) if isinstance(inputs, tuple | list | Iterator) else (inputs,)
    tensors, roles = named_inputs(func, args)
    return Subject(lambda: named_outputs(func(*args)), tensors, zeros_for_unused), roles


def _inquire(
    subject: Subject, roles: dict[str, str], settings: Settings, is_derivative: bool = False
) -> Inquiry:
    with watched_by(()):  # steps out of the domain are no anomalies, and belong in no diagram
        inquiry = Inquiry(subject, roles, settings, is_derivative)
        inquiry.run()
    return inquiry


def _second_order(first: Inquiry, grad_outputs: Any) -> None:
    """A custom Function that fails alone is to blame, unless it has an excuse and all is well."""
    failure = functools.cache(
        lambda: _failure(first.subject, first.roles, first.settings, grad_outputs)
    )
    for operation in first.custom_operations():
        alone = _failure(operation.subject, operation.roles, first.settings, None)
        if alone is None or isinstance(alone, NothingToCompare):
            continue
        if (operation.received.all() and not first.excused) or failure():
            raise _named(operation.node, first, alone) from alone.__cause__
    whole = failure()
    if isinstance(whole, NothingToCompare):
        raise whole
    if whole:
        whole.args = (f"the second derivative is wrong: {whole}",)
        raise whole


def _named(node: Any, first: Inquiry, error: GradcheckError) -> GradcheckError:
    """The error of a backward pass that was checked alone, under the name of its Function."""
    heading, *details = str(error).splitlines()
    places = report.places(node, first.recording.lines[node])
    why = report.UNTRACKED_HINT if heading == report.UNEXPLAINED else f"because: {heading}"
    text = report.message(f"the second derivative of {node.op.name} is wrong", *places, why)
    return GradcheckError("\n".join([text, *details]), error.mismatch)


def _failure(
    subject: Subject, roles: dict[str, str], settings: Settings, grad_outputs: Any
) -> GradcheckError | None:
    """Check the subject's backward pass as a function in its own right."""
    cotangents = _cotangents(subject, grad_outputs)

    def backward() -> Named:
        outputs, xs = subject.call(), list(subject.tensors.values())
        ys = [outputs[name] for name in subject.outputs.names]
        gradients = pull_back(ys, xs, list(cotangents.values()), create_graph=True)
        return {f"{name}.grad": g for name, g in zip(subject.tensors, gradients, strict=True)}

    inputs = subject.tensors | {name: u for name, u in cotangents.items() if u.numel()}
    roles = roles | dict.fromkeys(cotangents, "grad_outputs")
    try:
        _inquire(Subject(backward, inputs, settings.zeros_for_unused), roles, settings, True)
    except GradcheckError as error:
        return error
    return None


def _cotangents(subject: Subject, grad_outputs: Any) -> Named:
    layout = subject.outputs
    given: Sequence[Tensor] = leaves(grad_outputs)
    if grad_outputs is None:
        random = random_signs(np.random.default_rng(4), layout.size) * np.isfinite(subject.centre)
        given = [wrap(part) for part in layout.split(random)]
    shapes = [getattr(each, "_shape", type(each).__name__) for each in given]
    if shapes != layout.shapes:
        raise ValueError(f"gradgradcheck: grad_outputs has shapes {shapes}, needs {layout.shapes}")
    return {f"{name}.grad": u.detach() for name, u in zip(layout.names, given, strict=True)}
