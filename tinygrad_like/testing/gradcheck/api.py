"""`gradcheck` and `gradgradcheck`, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .check import Check
from .differences import FIRST_STEP

__tracebackhide__ = True  # pytest shows the user's line and the report, and not these frames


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
    vjp: Callable[..., Any] | None = None,
    grad: Callable[..., Any] | bool | None = None,
    within: Mapping[str, str] | None = None,
) -> bool:
    """Compare the gradient of `func(*inputs)` with finite differences, and return True.

    The inputs are this library's, PyTorch's or JAX's, and that library computes the gradient.
    Checked are those that require one (in JAX, all floats), and the parameters if `func` is a
    Module. A NumPy function comes with its backward pass `vjp(g, *inputs)`, or if it is scalar
    with `grad(*inputs)`. `within={"a": "symmetric"}` moves the input `a` only within the symmetric
    matrices, and so do "positive_definite" and "simplex".

    A failure raises GradcheckError, which names the operation, its line, the element and both
    numbers; with `raise_exception=False` it returns False. Everything is computed in float64,
    with random draws held, and all tensors and generators are left as they were. What only runs in
    float32 is checked in that, and passes with a PrecisionWarning.

    Each finite difference estimates its own error, and a gradient may be off by that plus
    `atol + rtol·|gradient|`. `eps` is the first step tried, as a share of the element. With
    `fast_mode`, small inputs too are moved only along random directions. `nondet_tol` is how far
    two runs may differ. Outputs that get no gradient are left without one, or get zeros if not
    `check_undefined_grad`. A gradient always has its input's dtype, so `check_grad_dtypes` holds.
    """
    check = Check(
        1,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
        check_batched_grad=check_batched_grad,
        check_batched_forward_grad=check_batched_forward_grad,
        check_forward_ad=check_forward_ad,
        check_backward_ad=check_backward_ad,
        fast_mode=fast_mode,
        masked=masked,
        vjp=vjp,
        grad=grad,
        within=within,
    )
    return check(func, inputs)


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
    within: Mapping[str, str] | None = None,
) -> bool:
    """`gradcheck` of `func`, and then of its backward pass, by the inputs and `grad_outputs`.

    `grad_outputs` has a tensor for each floating-point output, and by default is random.
    """
    check = Check(
        2,
        grad_outputs=grad_outputs,
        eps=eps,
        atol=atol,
        rtol=rtol,
        gen_non_contig_grad_outputs=gen_non_contig_grad_outputs,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
        check_batched_grad=check_batched_grad,
        check_fwd_over_rev=check_fwd_over_rev,
        check_rev_over_rev=check_rev_over_rev,
        fast_mode=fast_mode,
        masked=masked,
        within=within,
    )
    return check(func, inputs)
