"""Activation functions. With `inplace` the result overwrites the input."""

from __future__ import annotations

import math

from ... import ops
from ...core.dtypes import DType, float32
from ...core.primitives.elementwise import where
from ...core.primitives.layers import gelu_tanh
from ...core.tensor import Tensor, apply
from ...ops._calls import in_place, operation
from ...ops.random import uniform_noise
from ._checks import check_floats, check_tensors, delivered

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return delivered("relu", ops.relu(input), input, inplace)


def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return relu(input, inplace=True)


@operation
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where x > 0, and negative_slope·x elsewhere."""
    check_floats("leaky_relu", input)
    return delivered("leaky_relu", input.where(input > 0, input * negative_slope), input, inplace)


@operation
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel of (N, C, ...)."""
    check_floats("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(f"prelu: weight has shape {weight._shape}, needs (1,) or ({channels},)")
    slope = weight.reshape([-1 if axis == 1 else 1 for axis in range(input.ndim)])
    return input.where(input > 0, input * slope)


@operation
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x, held within [min_val, max_val]. Unlike `clamp`, it has no gradient at the two ends."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    result = ops.masked_fill(input, input <= min_val, min_val).masked_fill(
        input >= max_val, max_val
    )
    return delivered("hardtanh", result, input, inplace)


@operation
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(x, 0), 6)."""
    return hardtanh(input, 0, 6, inplace)


@operation
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    check_floats("hardsigmoid", input)
    return delivered("hardsigmoid", relu6(input + 3) / 6, input, inplace)


@operation
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x·relu6(x + 3) / 6."""
    return delivered("hardswish", input * hardsigmoid(input), input, inplace)


@operation
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where x > 0, and alpha·(eˣ - 1) elsewhere."""
    check_floats("elu", input)
    below = input.clamp(max=0).expm1() * alpha  # clamped, as an overflow would spoil the gradient
    return delivered("elu", input.where(input > 0, below), input, inplace)


@operation
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the alpha and the scale that keep a layer's mean at 0 and its variance at 1."""
    return delivered("selu", elu(input, SELU_ALPHA) * SELU_SCALE, input, inplace)


@operation
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where x > 0, and alpha·(exp(x / alpha) - 1) elsewhere."""
    check_floats("celu", input)
    if alpha == 0:
        raise RuntimeError("celu: got alpha 0, needs another number")
    below = (input.clamp(max=0) / alpha).expm1() * alpha
    return delivered("celu", input.where(input > 0, below), input, inplace)


@operation
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) in training, and their mean otherwise."""
    check_floats("rrelu", input)
    if lower > upper:
        raise RuntimeError(f"rrelu: lower {lower} is above upper {upper}")
    share = uniform_noise(input._shape).to(input.dtype) if training else 0.5
    below = input * (share * (upper - lower) + lower)
    return delivered("rrelu", input.where(input > 0, below), input, inplace)


@operation
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where x > threshold, and `value` elsewhere."""
    return delivered("threshold", input.masked_fill(input <= threshold, value), input, inplace)


@operation
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where |x| ≤ lambd, and x elsewhere."""
    check_floats("hardshrink", input)
    return input.masked_fill(input.abs() <= lambd, 0)


@operation
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards 0 by `lambd`, and no further than 0."""
    check_floats("softshrink", input)
    if lambd < 0:
        raise RuntimeError(f"softshrink: got lambd {lambd}, needs 0 or more")
    return (input - input.sign() * lambd).masked_fill(input.abs() <= lambd, 0)


@operation
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return input - input.tanh()


@operation
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x·Φ(x), with Φ the normal distribution function or, if `approximate="tanh"`, a fit to it."""
    check_floats("gelu", input)
    if approximate == "tanh":
        return apply(gelu_tanh, input)
    if approximate != "none":
        raise RuntimeError(f"gelu: got approximate={approximate!r}, needs 'none' or 'tanh'")
    return input * ((input * math.sqrt(0.5)).erf() * 0.5 + 0.5)


@operation
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x·sigmoid(x)."""
    check_floats("silu", input)
    return delivered("silu", input * input.sigmoid(), input, inplace)


@operation
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x·tanh(softplus(x))."""
    return delivered("mish", input * (-logsigmoid(-input)).tanh(), input, inplace)


@operation
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    check_floats("glu", input)
    if input.ndim == 0 or input.size(dim) % 2:
        raise RuntimeError(f"glu: got shape {input._shape}, needs an even size along dim {dim}")
    half = input.size(dim) // 2
    return input.narrow(dim, 0, half) * input.narrow(dim, half, half).sigmoid()


def softplus_tail(x: Tensor, negative: Tensor) -> Tensor:
    """log(1 + exp(-|x|)), given the mask x < 0.

    `abs` has no slope at 0. Taking one side there keeps every derivative of a sum with it right.
    """
    return x.where(negative, -x).exp().log1p()


@operation
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), exact for x of any size."""
    check_floats("logsigmoid", input)
    negative = input < 0
    return input.where(negative, 0) - softplus_tail(input, negative)


@operation
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta·x)) / beta, or x itself where beta·x is above `threshold`."""
    check_floats("softplus", input)
    scaled = input * beta
    return input.where(scaled > threshold, logsigmoid(-scaled) / -beta)


@operation
def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return input / (ops.abs(input) + 1)


@operation
def step(input: Tensor, threshold: float = 0.0) -> Tensor:
    """1 where x ≥ threshold, and 0 elsewhere. Its gradient is 0."""
    check_tensors("step", input)
    jump = (input >= threshold).to(input.dtype)
    return apply(where, False, input, jump)  # never chosen, but `backward` can reach the input


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + e⁻ˣ)."""
    return ops.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return ops.tanh(input)


def _class_dim(input: Tensor, dim: int | None) -> int:
    """Without a dim, PyTorch takes that of the channels in a vector, an image or a batch."""
    return dim if dim is not None else 0 if input.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """eˣ / Σeˣ along `dim`."""
    return ops.softmax(input, _class_dim(input, dim), dtype=dtype)


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax` of -x."""
    return softmax(-input, dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """x - log Σeˣ along `dim`."""
    return ops.log_softmax(input, _class_dim(input, dim), dtype=dtype)


@operation
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """softmax((logits + Gumbel noise) / tau): a draw from the classes that has a gradient.

    With `hard` the values are one-hot, and the gradient is still that of the softmax.
    """
    check_floats("gumbel_softmax", logits)
    wide = ops.promote_types(logits.dtype, float32)  # a half would round some draws to 0 or 1
    uniform = uniform_noise(logits._shape).to(wide).clamp(min=2.0**-25)
    soft = ((logits.to(wide) - (-uniform.log()).log()) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft._shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


celu_, elu_, hardtanh_ = in_place(celu), in_place(elu), in_place(hardtanh)
leaky_relu_ = in_place(leaky_relu)
rrelu_, selu_, threshold_ = in_place(rrelu), in_place(selu), in_place(threshold)
