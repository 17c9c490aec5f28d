"""The gamma function and the error function's kin, which need SciPy. `tl.special` has more."""

from __future__ import annotations

import math
import operator

from ..core.primitives import transcendental as prim
from ..core.tensor import Tensor, apply
from ._calls import in_place, operation
from ._promotion import broadcasting, floating, promote
from .creation import tensor

__all__ = [
    "digamma", "erfc", "erfc_", "erfinv", "i0", "igamma", "igammac", "lgamma", "mvlgamma",
    "polygamma", "sinc",
]  # fmt: skip


@operation
def lgamma(input: Tensor) -> Tensor:
    """log |Γ(x)|."""
    return apply(prim.lgamma, floating(input))


@operation
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return apply(prim.digamma, floating(input))


@operation
def polygamma(n: int, input: Tensor) -> Tensor:
    """The nth derivative of `digamma`."""
    if operator.index(n) < 0:
        raise RuntimeError(f"polygamma: got n {n}, needs 0 or more")
    if n == 0:
        return digamma(input)
    return apply(prim.zeta, n + 1.0, floating(input)) * (math.gamma(n + 1) * (1 if n % 2 else -1))


@operation
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of p dimensions, for x > (p - 1) / 2."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: got p {p}, needs at least 1")
    terms = [lgamma(input - n / 2) for n in range(p)]
    return sum(terms[1:], terms[0]) + p * (p - 1) / 4 * math.log(math.pi)


def as_tensors(name: str, *operands: Tensor | float) -> list[Tensor]:
    """Two operands as tensors of one floating-point dtype."""
    a, x = promote(name, *operands, floats=True)
    dtype = (a if isinstance(a, Tensor) else x).dtype
    return [each if isinstance(each, Tensor) else tensor(each, dtype) for each in (a, x)]


@operation
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The share of Γ(input) that its integral has reached at `other`."""
    return broadcasting(prim.gammainc, "igamma", *as_tensors("igamma", input, other))


@operation
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """1 - `igamma`, accurate where that is small."""
    return broadcasting(prim.gammaincc, "igammac", *as_tensors("igammac", input, other))


@operation
def erfc(input: Tensor) -> Tensor:
    """1 - erf(x), accurate where that is small."""
    return apply(prim.erfc, floating(input))


@operation
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return apply(prim.erfinv, floating(input))


@operation
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return apply(prim.bessel, floating(input), order=0, scaled=False)


@operation
def sinc(input: Tensor) -> Tensor:
    """sin(πx) / πx, and 1 at 0."""
    x = floating(input) * math.pi
    small = x.abs() < 0.1  # there the quotient's derivative loses its digits
    far, square = x.masked_fill(small, 1), x.where(small, 0) ** 2
    series: Tensor | float = 1.0
    for n in (10, 8, 6, 4, 2):
        series = 1 - square / (n * (n + 1)) * series
    return (far.sin() / far).where(~small, series)


erfc_ = in_place(erfc)


class TranscendentalMethods:
    """These functions as methods of Tensor: see `methods.py`."""

    lgamma, digamma, mvlgamma, igamma, igammac = lgamma, digamma, mvlgamma, igamma, igammac
    erfc, erfinv, i0, sinc = erfc, erfinv, i0, sinc
    lgamma_, digamma_, erfinv_ = in_place(lgamma), in_place(digamma), in_place(erfinv)
    erfc_ = erfc_

    def polygamma(self: Tensor, n: int) -> Tensor:  # type: ignore[misc]
        """The nth derivative of `digamma`."""
        return polygamma(n, self)
