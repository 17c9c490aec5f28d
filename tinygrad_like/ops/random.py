"""Random tensors. Each function takes `generator=`, and factories the options of `creation.py`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..core.deferral import start_afresh
from ..core.devices import get_default_device
from ..core.dtypes import (
    FLOATS,
    HALVES,
    Array,
    DType,
    Shape,
    bool_,
    dtype_of,
    float64,
    int64,
    working_type,
)
from ..core.primitives.noise import noise
from ..core.primitives.scan import choose
from ..core.tensor import Tensor, apply, wrap
from ..standin.subclasses import overridable
from . import broadcast_tensors
from ._calls import operation, require, require_floats, sizes_of
from ._promotion import NumpyType
from .creation import like, made, shape_of
from .generator import Fork, Generator
from .inplace import assign
from .limits import finfo, iinfo

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed",
    "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm", "seed", "set_rng_state",
]  # fmt: skip

MANY = 4096  # draws

default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which decides every draw that is given no other.

    It also forgets which loops are hot, so that one seed gives the same bits every time.
    """
    start_afresh()
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back in a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)


def fork_rng(
    devices: Any = None, enabled: bool = True, device_type: str = "cuda"
) -> AbstractContextManager[None]:
    """After the `with` block, the default generator is as it was before. There are no `devices`."""
    return Fork(default_generator) if enabled else nullcontext()


def _key(stream: np.random.Generator) -> Array:
    return stream.bit_generator.random_raw(1).view(np.int32)


def uniform_noise(shape: Shape) -> Tensor:
    """float32 in [0, 1), for dropout. Only a key is drawn, so machine code can make the rest."""
    return apply(noise, wrap(default_generator._draw(_key)), shape=tuple(shape))


def _uniform(shape: Shape, dtype: NumpyType, stream: np.random.Generator) -> Array:
    return np.asarray(stream.random(shape, dtype))


def _exponential(shape: Shape, dtype: NumpyType, stream: np.random.Generator) -> Array:
    return np.asarray(stream.standard_exponential(shape, dtype))


def _normal(shape: Shape, dtype: NumpyType, stream: np.random.Generator) -> Array:
    """NumPy draws one at a time, which for many float32 takes four times as long as `_pairs`."""
    if dtype != np.float32 or math.prod(shape) < MANY:
        return np.asarray(stream.standard_normal(shape, dtype))
    draws = np.empty(shape, dtype)
    for start in range(0, draws.size, 8 * MANY):  # so that the steps stay in the cache
        piece = draws.reshape(-1)[start : start + 8 * MANY]
        piece[...] = _pairs((len(piece) + 1) // 2, stream)[: len(piece)]
    return draws


def _pairs(count: int, stream: np.random.Generator) -> Array:
    """Box and Muller's: for u and v uniform, √(-2 log u) times the cosine and the sine of 2πv."""
    bits = stream.bit_generator.random_raw(count).view(np.uint32) >> 1
    u, v = bits.view(np.int32).astype(np.float32).reshape(2, count)
    radius, angle = np.sqrt(-2 * np.log((u + 1) * 2.0**-31)), v * (math.tau * 2.0**-31)
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])


def _floats(name: str, method: Any, shape: Shape, generator: Any = None, **options: Any) -> Tensor:
    """A draw by one of the three methods above."""

    def make(dtype: NumpyType) -> Array:
        if dtype.kind not in FLOATS:
            raise RuntimeError(f"{name}: got {dtype}, needs a floating-point dtype")
        draw = functools.partial(method, shape, working_type(dtype))
        source = generator or default_generator
        if dtype in HALVES:
            return source._draw(lambda stream: _as_half(draw(stream), dtype, method is _uniform))
        return source._draw(draw)

    return made(name, make, None, shape, **options)


def _as_half(draws: Array, dtype: NumpyType, is_uniform: bool) -> Array:
    """Uniform draws are rounded down to even steps, so that none becomes 1."""
    if is_uniform:
        step = finfo(dtype_of(dtype)).eps / 2
        draws = np.floor(draws / step) * step
    return np.asarray(draws, dtype)


def _working(x: Tensor) -> DType:
    return dtype_of(working_type(x._dtype))


def rand(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Uniform in [0, 1)."""
    return _floats("rand", _uniform, shape_of("rand", sizes, size), **options)


def randn(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Standard normal."""
    return _floats("randn", _normal, shape_of("randn", sizes, size), **options)


@overridable
def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand`, with the shape and dtype of `input`."""
    options = like(input, options)
    return rand(input._shape, **options)


@overridable
def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn`, with the shape and dtype of `input`."""
    options = like(input, options)
    return randn(input._shape, **options)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Integers in [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    shape, low, high = sizes_of("randint", (size,)), operator.index(low), operator.index(high)

    def make(dtype: NumpyType) -> Array:
        if not low < high or (np.array([low, high - 1]).astype(dtype) != [low, high - 1]).any():
            raise RuntimeError(f"randint: got [{low}, {high}), needs a range that {dtype} can hold")
        source = generator or default_generator
        return source._draw(lambda stream: np.asarray(stream.integers(low, high, shape), dtype))

    return made("randint", make, int64, shape, **options)


@overridable
def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint`, with the shape and dtype of `input`."""
    options = like(input, options)
    return randint(low, high, input._shape, **options)


def randperm(n: int, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """0 to n - 1, in random order."""
    (count,), source = sizes_of("randperm", (n,)), generator or default_generator

    def make(dtype: NumpyType) -> Array:
        return source._draw(lambda stream: stream.permutation(count).astype(dtype))

    return made("randperm", make, int64, (count,), **options)


@operation
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Normal draws, one for each element of `mean` and `std`, or of `size` if both are numbers."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: needs a size with two numbers, or else a tensor")
    if isinstance(std, Tensor):
        require(std >= 0, "normal: needs every std to be at least 0")
    elif not std >= 0:
        raise RuntimeError(f"normal: got std {std}, needs at least 0")
    if not tensors and options.get("device") is None:
        options["device"] = get_default_device()
    tracked = options.pop("requires_grad", False)
    draws = (
        randn_like(broadcast_tensors(*tensors)[0], **options) if tensors else randn(size, **options)
    )
    result: Tensor = draws * std + mean
    return result.detach().requires_grad_(tracked)


@operation
def bernoulli(input: Tensor, p: Any = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in each element (or with probability `p`), and otherwise 0."""
    chance = input if p is None else p if isinstance(p, Tensor) else wrap(np.array(float(p)))
    require_floats("bernoulli", chance)
    require((chance >= 0) & (chance <= 1), "bernoulli: needs probabilities between 0 and 1")
    draws = rand_like(input, dtype=_working(chance), generator=generator)
    return (draws < chance).to(input.dtype)


@operation
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices drawn in proportion to the weights: (n,) or (rows, n) gives (..., num_samples)."""
    require_floats("multinomial", input)
    if input.ndim not in (1, 2) or num_samples < 1 or input._shape[-1] < 1:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} from weights {input._shape}")
    if replacement or num_samples == 1:
        weights = input.detach()  # first, so that deferred work goes on during the draw
        draws = rand(*input._shape[:-1], num_samples, dtype=float64, generator=generator)
        return apply(choose, weights, draws)
    weights = input.detach().double()
    require((weights >= 0) & (weights < math.inf), "multinomial: a weight is inf, nan or below 0")
    require(
        (weights > 0).sum(-1) >= num_samples,
        f"multinomial: needs {num_samples} weights above 0 in a row",
    )
    # Each index waits for an exponential time at the rate of its weight; the first to come win.
    waits = _floats("multinomial", _exponential, input._shape, generator, dtype=float64)
    return (waits.log() - weights.log()).topk(num_samples, largest=False).indices


@operation
def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with uniform draws from [a, b)."""
    if not a <= b:
        raise RuntimeError(f"uniform_: got [{a}, {b}), needs a <= b")
    draws = rand_like(input, dtype=_working(input), generator=generator).mul_(b - a).add_(a)
    below = np.nextafter(
        input.dtype.numpy.type(b), input.dtype.numpy.type(a)
    )  # rounding can reach b
    return assign("uniform_", input, draws.clamp_(max=float(below)))


@operation
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal draws."""
    options = like(input, {"dtype": _working(input), "generator": generator})
    return assign("normal_", input, normal(mean, std, input._shape, **options))


@operation
def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise 0."""
    return assign("bernoulli_", input, bernoulli(input, p, generator=generator))


@operation
def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with exponential draws of the rate `lambd`, all above 0."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: got the rate {lambd}, needs one above 0")
    options = like(input, {"dtype": _working(input)})
    draws = _floats("exponential_", _exponential, input._shape, generator, **options)
    # Samplers divide by these, and one float32 draw in millions is exactly 0.
    return assign("exponential_", input, draws.clamp(min=finfo(draws.dtype).eps / 2) / lambd)


@operation
def random_(
    input: Tensor,
    low: int | None = None,
    to: int | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with integers from [low, to), or [0, low), or up to the most that is held exactly."""
    if low is None and to is None:
        if input.dtype.is_floating_point:
            to = int(2 / finfo(input.dtype).eps)
        else:
            to = 2 if input.dtype is bool_ else iinfo(input.dtype).max + 1
    return assign("random_", input, randint_like(input, low or 0, to, generator=generator))
