"""Starting values for weights. Each function fills its tensor in place, and returns it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..core.dtypes import dtype_of, working_type
from ..core.grad_mode import GradMode
from ..core.tensor import Tensor, wrap

if TYPE_CHECKING:
    from ..ops.random import Generator

T = TypeVar("T", bound=Tensor)

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = {
    **dict.fromkeys(_LINEAR, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": 2**0.5,
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for what the activation takes away."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        names = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: got {nonlinearity!r}, needs one of {names}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """For a weight (out, in, *kernel): the inputs of one output, and the outputs of one input."""
    if tensor.ndim < 2:
        raise ValueError(f"init: got a weight {tuple(tensor.shape)}, needs 2 or more dimensions")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


@GradMode(False)
def constant_(tensor: T, val: float) -> T:
    """Every element is `val`."""
    tensor.fill_(val)
    return tensor


def zeros_(tensor: T) -> T:
    """Every element is 0."""
    return constant_(tensor, 0)


def ones_(tensor: T) -> T:
    """Every element is 1."""
    return constant_(tensor, 1)


@GradMode(False)
def eye_(tensor: T) -> T:
    """A matrix with ones on the diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: got shape {tuple(tensor.shape)}, needs a matrix")
    tensor.zero_().fill_diagonal_(1)
    return tensor


@GradMode(False)
def dirac_(tensor: T, groups: int = 1) -> T:
    """Filters (out, in, ...) that pass on as many channels of each group as they can, unchanged."""
    if not 3 <= tensor.ndim <= 5 or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: got {tuple(tensor.shape)}, needs filters in {groups} groups")
    centres = tensor.zero_()[(..., *[size // 2 for size in tensor.shape[2:]])]
    for group in centres.chunk(groups):
        group.fill_diagonal_(1)
    return tensor


@GradMode(False)
def sparse_(tensor: T, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> T:
    """A normal matrix, with the share `sparsity` of each column set to 0."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: got shape {tuple(tensor.shape)}, needs a matrix")
    ranks = tensor.detach().float().clone().uniform_(generator=generator).argsort(0)
    tensor.normal_(0, std, generator=generator)
    tensor.masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)
    return tensor


@GradMode(False)
def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> T:
    """Uniform in [a, b)."""
    tensor.uniform_(a, b, generator=generator)
    return tensor


@GradMode(False)
def normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> T:
    """Normal, with this mean and standard deviation."""
    tensor.normal_(mean, std, generator=generator)
    return tensor


@GradMode(False)
def trunc_normal_(
    tensor: T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> T:
    """Normal, given that the value is in [a, b]: a uniform draw through the inverse of the CDF."""
    if not (a <= b and std > 0):
        raise ValueError(f"trunc_normal_: got a={a}, b={b}, std={std}, needs a <= b and std > 0")
    low, high = (a - mean) / std, (b - mean) / std
    if low > 0:  # only the lower tail of the CDF keeps its digits, so draw the mirror image
        low, high, std = -high, -low, -std
    edges = [math.erfc(-z / math.sqrt(2)) / 2 for z in (low, high)]
    chance = tensor.double().clone().uniform_(*edges, generator=generator)
    tensor.copy_((mean + std * _normal_quantile(chance.clamp(1e-300, 1 - 1e-16))).clamp(a, b))
    return tensor


def _normal_quantile(p: Tensor) -> Tensor:
    """The z below which a standard normal falls with probability p, to within 4.5e-4.

    This is formula 26.2.23 of Abramowitz and Stegun's Handbook of Mathematical Functions.
    """
    t = (-2 * p.minimum(1 - p).log()).sqrt()
    numerator = 2.515517 + t * (0.802853 + t * 0.010328)
    denominator = 1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    return (t - numerator / denominator) * (p - 0.5).sign()


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Glorot's: uniform, with standard deviation gain·√(2 / (fan_in + fan_out))."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Glorot's: normal, with standard deviation gain·√(2 / (fan_in + fan_out))."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"init: got mode {mode!r}, needs 'fan_in' or 'fan_out'")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode.lower()], 1))


def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """He's: uniform, with standard deviation gain / √fan. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """He's: normal, with standard deviation gain / √fan. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@GradMode(False)
def orthogonal_(tensor: T, gain: float = 1, generator: Generator | None = None) -> T:
    """Random orthonormal rows (or columns, if they are fewer), times `gain`."""
    fan_in, _ = _calculate_fan_in_and_fan_out(tensor)
    if tensor.is_meta:
        return tensor
    dtype = dtype_of(working_type(tensor._dtype))
    draw = (
        tensor.new_empty(tensor.shape[0], fan_in, dtype=dtype).normal_(generator=generator).numpy()
    )
    wide = draw.shape[0] < draw.shape[1]
    q, r = np.linalg.qr(draw.T if wide else draw)
    q *= gain * np.sign(np.diagonal(r))  # QR's own choice of signs would bias the draw
    tensor.copy_(wrap((q.T if wide else q).reshape(tensor.shape)))
    return tensor


# The older names, which many programs still use
constant, uniform, normal, orthogonal = constant_, uniform_, normal_, orthogonal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
