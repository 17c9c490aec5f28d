"""Every operation, in every dtype and on awkward shapes, gives what PyTorch gives.

A row is a function of a library and of tensors. Values, dtypes and two orders of derivatives are
compared. Where PyTorch has no answer, nothing is asked of us.
"""

import inspect
import itertools

import numpy as np
import pytest

import tinygrad_like as tl
from tests.ops.beside import REFUSALS, assert_same_results, torch, translated

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

DTYPES = ("float64", "float32", "int64", "uint8", "bool")
SHAPES = ((), (0,), (3,), (2, 0, 3), (2, 1, 3))

UNARY = [
    "abs", "acos", "asin", "atan", "atanh", "bitwise_not", "ceil", "clone", "cos", "cosh",
    "deg2rad", "erf", "exp", "exp2", "expm1", "floor", "frac", "isfinite", "isinf", "isnan", "log",
    "log10", "log1p", "log2", "logical_not", "nan_to_num", "neg", "rad2deg", "reciprocal", "relu",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min",
    "nanmean", "nansum", "norm", "prod", "std", "sum", "var", "flatten", "ravel", "squeeze", "t",
    "nonzero", "argwhere", "tril", "triu", "diag", "diag_embed", "trace", "unique", "float",
    "double", "int", "long", "bool", "contiguous", "numel",
]  # fmt: skip
BINARY = [
    "add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "fmod", "atan2", "maximum",
    "minimum", "max", "min", "logaddexp", "clamp_min", "clamp_max", "eq", "ne", "lt", "le", "gt",
    "ge", "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor",
    "type_as",
]  # fmt: skip
ALONG = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "log_softmax", "logsumexp", "max", "mean", "min", "prod", "softmax", "squeeze", "std", "sum",
    "unbind", "unsqueeze", "var", "flip",
]  # fmt: skip
OPERATORS = [
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lt", "ge", "eq",
]  # fmt: skip


def sample(shape, dtype, seed=0):
    """Numbers of both signs, with no ties among the floats."""
    values = np.random.default_rng(seed).uniform(-2, 3, shape)
    values = values if "float" in dtype else np.floor(values) % (2 if dtype == "bool" else 256)
    if dtype == "int64":
        values = values % 7 - 2
    return torch.tensor(np.asarray(values).astype(dtype), requires_grad=dtype == "float64")


def agrees(function, *tensors):
    """Compare one call, and say whether PyTorch had an answer."""
    try:
        expected = function(torch, *tensors)
    except (*REFUSALS, AttributeError):
        return False
    leaves, single = [], any(x.dtype is torch.float32 for x in tensors)
    assert_same_results(function(tl, *translated(tensors, leaves)), expected, leaves, 2, single)
    return True


def method(name, *args, **kwargs):
    """A call of a method; of an in-place one, on a copy."""

    def call(_, x, *others):
        x = x.detach() if name.startswith("logical") else x  # PyTorch's keep a stale history
        return getattr(x.clone() if name.endswith("_") else x, name)(*others, *args, **kwargs)

    return call


@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name):
    cases = itertools.product((*SHAPES, (3, 2)), DTYPES)
    assert sum(agrees(method(name), sample(*case)) for case in cases)
    if hasattr(tl.Tensor, f"{name}_"):
        assert sum(agrees(method(f"{name}_"), sample((3, 2), dtype)) for dtype in DTYPES)


@pytest.mark.parametrize("name", BINARY)
def test_two_operands_broadcast_and_promote(name):
    shapes = [((2, 1), (3,)), ((), (2,)), ((2,), ()), ((), ())]
    cases = [(a, "float64", b, "float64") for a, b in [*shapes, ((0,), (1,))]]
    cases += [(a, m, b, n) for a, b in shapes[:2] for m, n in itertools.product(DTYPES, repeat=2)]
    if name == "atan2":  # PyTorch's derivative squares a uint8 operand in uint8, which overflows
        cases = [case for case in cases if "uint8" not in case]
    calls = [(sample(a, m), sample(b, n, 1)) for a, m, b, n in cases]
    assert sum(agrees(method(name), *tensors) for tensors in calls)
    if hasattr(tl.Tensor, f"{name}_"):
        pairs = [(sample((2, 3), dtype), sample((3,), dtype, 1).detach()) for dtype in DTYPES]
        assert sum(agrees(method(f"{name}_"), *pair) for pair in pairs)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_with_numbers(name):
    forms = [
        f"__{side}{name}__" for side in ("", "r", "i") if hasattr(tl.Tensor, f"__{side}{name}__")
    ]
    cases = itertools.product(forms, (2, 0.5, True), DTYPES[1:])
    assert sum(agrees(method(form, n), sample((3,), dtype)) for form, n, dtype in cases)


@pytest.mark.parametrize("name", ALONG)
def test_along_a_dimension(name):
    dtypes = ["float64"] if "softmax" in name else ["float64", "int64"]
    cases = itertools.product(SHAPES, dtypes, (0, -1, 1))
    assert sum(agrees(method(name, dim), sample(shape, dtype)) for shape, dtype, dim in cases)
    if "keepdim" in inspect.signature(getattr(tl, name)).parameters:
        x = sample((2, 3, 4), "float64")
        assert agrees(method(name, axis=-2, keepdims=True), x)
        agrees(method(name, (0, -1)), x)


def ids(T, *values):
    return T.tensor(values)


def positive(x):
    return x @ x.mT + x.new_ones(3).diag()


# x is (2, 3, 4), m is (3, 3) and v is (3,)
EXPRESSIONS = {
    "alpha of bools": lambda T, x, m, v: ((v > 0).add(m > 0, alpha=2), (v > 0).add(True, alpha=0)),
    "alpha": lambda T, x, m, v: (m.add(v, alpha=3), T.sub(m, 2, alpha=0.5)),
    "rounding": lambda T, x, m, v: [m.div(v, rounding_mode=how) for how in ("floor", "trunc")],
    "decimals": lambda T, x, m, v: (m.round(decimals=1), (m * 40).round(decimals=-1)),
    "clamp": lambda T, x, m, v: (m.clamp(0, 1), m.clamp(max=v), m.clamp(v, v + 1), m.clip(1, 0)),
    "lerp": lambda T, x, m, v: (m.lerp(v, 0.2), m.lerp(v, 0.9), m.lerp(v, m.sin())),
    "addcmul": lambda T, x, m, v: (m.addcmul(v, m, value=2), m.addcdiv(m, v, value=-1)),
    "where": lambda T, x, m, v: (T.where(m > 0, v, 2), T.where(v > 0, 1, 0.5), T.where(m > 0)),
    "masked_fill": lambda T, x, m, v: (m.masked_fill(v > 0, 7), m.masked_fill(m < 0, v[0])),
    "masked": lambda T, x, m, v: (m.masked_select(v > 0), m.masked_scatter(m > 0, x)),
    "logit": lambda T, x, m, v: (m.sigmoid().logit(), m.logit(0.1), T.xlogy(m.relu(), v.abs())),
    "close": lambda T, x, m, v: (m.isclose(m + v * 1e-5), m.allclose(m + 1), m.equal(m * 1)),
    "spread": lambda T, x, m, v: (x.var(False), x.std(1, correction=2), T.var_mean(x, (0, 2))),
    "norm": lambda T, x, m, v: [x.norm(p, -1) for p in (0, 1, 2, 3, 0.5, -1, T.inf, -T.inf)],
    "distance": lambda T, x, m, v: (m.dist(v, 3), T.cdist(x.detach(), x.detach() + 1, 1)),
    "sort": lambda T, x, m, v: (x.sort(), x.sort(1, True), x.argsort(0), x.topk(2, 1, False)),
    "rank": lambda T, x, m, v: (x.median(), x.median(-1), x.kthvalue(2), x.quantile(0.3, 1)),
    "search": lambda T, x, m, v: (T.bucketize(x, v.sort()[0]), T.searchsorted(m.sort()[0], m * 1)),
    "count": lambda T, x, m, v: (ids(T, 3, 0, 3).bincount(), T.isin(ids(T, 1, 2), ids(T, 2))),
    "prod at zeros": lambda T, x, m, v: ((m - m.diag().diag()).prod(1), m.triu().cumprod(1)),
    "matmul": lambda T, x, m, v: (m @ x, x.mT @ m, v @ x, x.mT @ v, v @ v, x[:1].mT @ x),
    "products": lambda T, x, m, v: (m.mm(m), x.bmm(x.mT), m.mv(v), v.dot(v), v.outer(v[1:])),
    "accumulated": lambda T, x, m, v: (v.addmm(m, m, beta=2, alpha=3), m.baddbmm(x, x.mT, beta=0)),
    "tensordot": lambda T, x, m, v: (T.tensordot(m, m), T.tensordot(x, m, ([1], [0]))),
    "einsum": lambda T, x, m, v: (T.einsum("bij,ik,k->jb", x, m, v), T.einsum("...ij,ii", x, m)),
    "views": lambda T, x, m, v: (x.view(-1, 2), x.mT.reshape(8, 3), x.unflatten(2, (2, -1))),
    "axes": lambda T, x, m, v: (x.permute(2, 0, -2), x.movedim(0, -1), x.transpose(-1, 0), m.T),
    "expand": lambda T, x, m, v: (v.expand(2, -1), v.expand_as(m), T.broadcast_tensors(v, m)),
    "alike": lambda T, x, m, v: (x.view_as(x.mT), m.reshape_as(m.flatten()), T.atleast_2d(v)),
    "meshgrid": lambda T, x, m, v: [T.meshgrid(v, v[1:], indexing=how) for how in ("ij", "xy")],
    "pieces": lambda T, x, m, v: (x.split(3, -1), x.split([1, 2], 1), x.chunk(2, 1)),
    "parts": lambda T, x, m, v: (x.narrow(-1, -3, 2), x.select(1, -1), x.unfold(2, 2, 1)),
    "join": (
        lambda T, x, m, v: (T.cat([m, v[None].float()]), [T.stack([m, m.T], d) for d in (0, 1, 2)])
    ),
    "stacks": lambda T, x, m, v: (T.hstack([v, v]), T.vstack([v, m]), T.column_stack([v, m])),
    "repeat": lambda T, x, m, v: (m.repeat(2, 1, 2), m.tile(2), x.repeat_interleave(2, 1)),
    "uneven": lambda T, x, m, v: m.repeat_interleave(ids(T, 2, 0, 1), 0),
    "shift": (
        lambda T, x, m, v: (x.roll(5), x.roll((1, -1), (1, 2)), x.diff(2), ids(T, 5) << 2 >> 1)
    ),
    "diagonals": lambda T, x, m, v: (x.diagonal(1, 1, 2), v.diag(-1), x.tril(-1), x.triu(2)),
    "gather": lambda T, x, m, v: (m.gather(1, ids(T, [2, 2], [0, 1])), m.take(ids(T, 8, -1))),
    "take along": lambda T, x, m, v: m.take_along_dim(ids(T, [2, 0]), 1),
    "scatter": lambda T, x, m, v: [m.scatter(0, ids(T, [2, 0]), src) for src in (m[:1, :2] * 2, 5)],
    "scatter_add": lambda T, x, m, v: m.scatter_add(1, ids(T, [1, 1]), m[:1, :2].exp()),
    "index_select": (
        lambda T, x, m, v: (x.index_select(1, ids(T, 2, 2)), m.index_fill(1, ids(T, -1), 3))
    ),
    "index_add": (
        lambda T, x, m, v: (m.index_add(0, ids(T, 1, 1, 0), m), v.index_copy(0, ids(T, 1), v[:1]))
    ),
    "index_put": lambda T, x, m, v: [m.index_put((ids(T, 2, 0),), v, add) for add in (False, True)],
    "solve": lambda T, x, m, v: (T.linalg.solve(m, v), T.linalg.solve(m, x), T.linalg.inv(m)),
    "determinant": lambda T, x, m, v: (T.linalg.slogdet(m), T.det(m), T.logdet(positive(m))),
    "cholesky": (
        lambda T, x, m, v: [T.linalg.cholesky(positive(x), upper=up) for up in (False, True)]
    ),
    "matrix norms": (
        lambda T, x, m, v: [T.linalg.norm(x[0], p) for p in (None, "nuc", 1, -2, T.inf)]
    ),
    "svd": lambda T, x, m, v: [[f**2 for f in T.linalg.svd(a, False)] for a in (x, x.mT)],
    "new": (
        lambda T, x, m, v: (v.new_zeros(2), v.new_full((1,), 3), T.ones_like(m), v.new_tensor([1]))
    ),
    "ranges": lambda T, x, m, v: (T.arange(5, 0, -2), T.arange(0, 1, 0.3), T.linspace(-1, 2, 4)),
    "filled": (
        lambda T, x, m, v: (T.eye(2, 3), T.full([2], 7), T.logspace(0, 2, 3), T.tril_indices(3, 2))
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expression(name):
    shapes = (2, 3, 4), (3, 3), (3,)
    assert agrees(EXPRESSIONS[name], *[sample(s, "float64", i) for i, s in enumerate(shapes)])
