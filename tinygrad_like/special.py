"""Special functions, element by element. Most need SciPy."""

from __future__ import annotations

import math

from .core.primitives import transcendental as prim
from .core.tensor import Tensor, apply
from .ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from .ops import igamma as gammainc
from .ops import igammac as gammaincc
from .ops import lgamma as gammaln
from .ops import mvlgamma as multigammaln
from .ops import sigmoid as expit
from .ops._calls import operation
from .ops._promotion import broadcasting, floating
from .ops.transcendental import as_tensors

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax",
    "xlog1py", "xlogy", "zeta",
]  # fmt: skip

psi = digamma


@operation
def entr(input: Tensor) -> Tensor:
    """-x·log x, which is 0 at 0, and -∞ below."""
    x = floating(input)
    return (-x * x.masked_fill(x == 0, 1).log()).masked_fill(x < 0, -math.inf)


@operation
def xlog1py(input: Tensor | float, other: Tensor | float) -> Tensor:
    """x·log(1 + y), which is 0 where x is 0 unless y is NaN."""
    x, y = as_tensors("xlog1py", input, other)
    return x * y.where((x != 0) | y.isnan() | ((y > -1) & (y < math.inf)), 0).log1p()


@operation
def erfcx(input: Tensor) -> Tensor:
    """exp(x²)·erfc(x)."""
    return apply(prim.erfcx, floating(input))


@operation
def ndtr(input: Tensor) -> Tensor:
    """The distribution function of the standard normal."""
    return erfc(floating(input) * -math.sqrt(0.5)) / 2


@operation
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, accurate in both tails."""
    return apply(prim.log_ndtr, floating(input))


@operation
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return apply(prim.ndtri, floating(input))


@operation
def i0e(input: Tensor) -> Tensor:
    """exp(-|x|)·i0(x). Its gradient at 0 is 0."""
    return apply(prim.bessel, floating(input).abs(), order=0, scaled=True)


@operation
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return apply(prim.bessel, floating(input), order=1, scaled=False)


@operation
def i1e(input: Tensor) -> Tensor:
    """exp(-|x|)·i1(x)."""
    return apply(prim.bessel, floating(input), order=1, scaled=True)


@operation
def zeta(input: Tensor | float, other: Tensor | float) -> Tensor:
    """Hurwitz's zeta function: Σ (k + other)^-input over k = 0, 1, 2..."""
    return broadcasting(prim.zeta, "zeta", *as_tensors("zeta", input, other))
