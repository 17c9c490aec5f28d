"""Random programs. A move takes two tensors of any shapes and three numbers, and gives a tensor."""

import math

from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like.core.primitives.elementwise import flush
from tinygrad_like.core.primitives.trellis import flow
from tinygrad_like.core.tensor import apply
from tinygrad_like.nn.functional.recurrence import packing_of, recurrent_layers
from tinygrad_like.nn.functional.recurrent import KINDS

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 65)  # round the widths of vectors
SPECIAL = "gammaln digamma erfc erfcx erfinv ndtri log_ndtr i0e"


def fitted(x, *shape):
    """The elements of x, repeated or cut to fill a shape."""
    count = math.prod(shape)
    return x.flatten().repeat(-(-count // x.numel()))[:count].reshape(shape)


def partner(x, y, n):
    """y, in a shape that broadcasts against x."""
    if y.shape == x.shape:
        return y
    return fitted(y, *[1 if n >> axis & 1 else size for axis, size in enumerate(x.shape)])


def size(n):
    return SIZES[n % len(SIZES)]


def whole(x):
    return (x.detach().nan_to_num(0, 0, 0).clamp(-1e3, 1e3) * 7.3).long()


def index(x, y, axis, *shape):
    return whole(fitted(y, *shape)) % x.shape[axis]


def image(x, channels, n):
    return fitted(x, 1 + n % 3, channels, 5 + n % 4, 5 + n % 7)


def recurrent(x, y, a, b, c):
    mode, hidden, count, length = [*KINDS][a % 4], size(b), size(c), 2 + a // 4 % 3
    x, y, rows = x.nan_to_num().tanh(), y.nan_to_num().tanh(), KINDS[mode][1] * hidden
    data, packing = fitted(x, length, count, 2), None
    if a // 12 % 2:
        counts = [max(1, count - t * (1 + b % 5)) for t in range(length)]
        data = fitted(x, sum(counts), 2)
        packing = packing_of(mode, data, tl.tensor(counts))
    first = (fitted(y, 2, count, hidden),) * (1 + (mode == "LSTM"))
    biases = [fitted(x, rows) if c % 3 else None] * 2
    weights = [fitted(y, rows, 2), fitted(x, rows, hidden) / hidden, *biases]
    results = recurrent_layers(mode, data, packing, first, [weights] * 2, 2, 0.0)
    return tl.cat([each.flatten(0, -2)[:, :hidden] for each in results]) + results[0].mean()


def spd(x):
    square = fitted(x, 3, 3).nan_to_num(0, 0, 0).tanh()
    return square @ square.T + tl.eye(3, dtype=x.dtype)


def factors(a):
    """Of the factors that are unique only up to signs or turns, what does not depend on those."""
    yield from tl.linalg.qr(a[:, :2], "complete").Q.square().sum(1)
    yield from (
        tl.linalg.eigvalsh(a),
        tl.linalg.cholesky_ex(a).L,
        tl.linalg.pinv(a),
        tl.linalg.lstsq(a, a * a).solution,
        a.matrix_exp(),
    )
    yield tl.linalg.lu_solve(*tl.linalg.lu_factor(a), a * a)


def special(p):
    yield from (getattr(tl.special, name)(p) for name in SPECIAL.split())
    yield from (p.igamma(p), p.igammac(p) * 2, tl.special.zeta(2, p))


def unary(function):
    return lambda x, y, a, b, c: function(x)


def binary(function):
    return lambda x, y, a, b, c: function(x, partner(x, y, a))


def on_integers(function):
    return lambda x, y, a, b, c: x + function(whole(x), whole(partner(x, y, a)))


def along(function):
    return lambda x, y, a, b, c: function(x, a % x.ndim, bool(b % 2))


def convolution(x, y, a, b, c):
    groups, inputs, outputs = 1 + a % 3, 1 + b % 3, size(c)
    weight = fitted(y, groups * outputs, inputs, 1 + a % 3, 1 + c % 3)
    layout = {"stride": (1 + b % 2, 1 + c % 3), "padding": (a % 2, b % 3), "dilation": 1 + c % 2}
    return F.conv2d(image(x, groups * inputs, a), weight, groups=groups, **layout)


def transposed_convolution(x, y, a, b, c):
    weight = fitted(y, 1 + a % 4, size(b), 2 + c % 3, 3)
    return F.conv_transpose2d(image(x, 1 + a % 4, b), weight, stride=1 + c % 3, padding=a % 2)


def sliced(x, y, a, b, c):
    axis = a % x.ndim
    key = [slice(None)] * axis + [slice(b % x.shape[axis], None, 1 + c % 3)]
    return x[tuple(key)]


def written(x, y, a, b, c):
    out = x.clone()
    for view in (sliced(out, y, a, b, c), sliced(out, y, b, c, a)):
        view.add_(partner(view, y, a).clone())
    return out


def written_at_index(x, y, a, b, c):
    out = x.clone()
    out[index(x, y, 0, size(a))] = fitted(y, size(a), *x.shape[1:])
    return out


def recurrence(x, y, a, b, c):
    inputs, weight = fitted(x, size(a), 4, size(b)), fitted(y, size(b), size(b))
    states = [inputs[:, 0]]
    for t in range(1, 4):
        states.append((F.linear(states[-1], weight) + inputs[:, t]).tanh())
    return tl.stack(states, c % 3)


def cut(x, axis, start, length):
    """Some run of elements along an axis. Cuts with one `length` have one shape."""
    axis %= x.ndim
    length = 1 + length % -(-x.shape[axis] // 2)
    return x.narrow(axis, start % (x.shape[axis] - length + 1), length)


def two_cuts(function):
    return lambda x, y, a, b, c: function(cut(x, a, b, c), cut(x, a, b // 7, c), a % x.ndim)


def halved(x, y, a, b, c):
    """As a tree of products is made: the halves meet, and an odd element is carried along."""
    axis, half = a % x.ndim, x.shape[a % x.ndim] // 2
    low, high, odd = x.split([half, half, x.shape[axis] % 2], axis)
    return tl.cat([low * high, odd], axis)


def written_through_views(x, y, a, b, c):
    out = x.clone()
    turned = out.transpose(a % x.ndim, b % x.ndim)
    cut(turned, a, b, c).copy_(cut(turned, a, c, c).sin())
    earlier = out * 2
    cut(out, b, c, a).mul_(cut(x, b, a, a))
    out.select(c % x.ndim, -1).fill_(0.5)
    return out + earlier


def written_into_itself(x, y, a, b, c):
    out = x.clone()
    for shift in (1, 2):
        out[tl.arange(len(x)).roll(shift)] = out
    return out


def mirrored(x, y, a, b, c):
    rows = cut(x, a, b, c % 5).unbind(a % x.ndim)
    return tl.stack([p * q for p, q in zip(rows, rows[::-1], strict=True)], b % x.ndim)


# Slices and joins give many small loops of one size, which is where the planner fuses most.
PIECES = {
    "cuts added": two_cuts(lambda p, q, axis: p + q),
    "cuts multiplied": two_cuts(lambda p, q, axis: p * q),
    "cuts joined": two_cuts(lambda p, q, axis: tl.cat([p.tanh(), q, p * q], axis)),
    "cuts stacked": two_cuts(lambda p, q, axis: tl.stack([p, q.sin()], axis).flatten(0, 1)),
    "halved": halved,
    "prod": along(lambda x, axis, keep: x.tanh().prod(axis, keep)),
    "roll": lambda x, y, a, b, c: x.roll(b, a % x.ndim) * x,
    "mirrored": mirrored,
    "written through views": written_through_views,
    "written into itself": written_into_itself,
}

MOVES = {
    **PIECES,
    **{
        name: unary(getattr(tl, name))
        for name in (
            *("neg", "abs", "sign", "relu", "sin", "cos", "atan", "tanh", "sigmoid", "erf"),
            *(
                "square",
                "sqrt",
                "log",
                "log2",
                "log10",
                "log1p",
                "asin",
                "acos",
                "reciprocal",
                "clone",
            ),
        )
    },
    **{
        name: unary(lambda x, name=name: getattr(tl, name)(x.clamp(-1.3, 1.3)))
        for name in ("exp", "expm1", "sinh", "cosh", "tan")
    },
    **{
        name: unary(lambda x, name=name: getattr(tl, name)(x * 2.37 + 0.123))
        for name in ("floor", "ceil", "round")
    },
    **{name: binary(getattr(tl, name)) for name in ("add", "sub", "mul", "div", "atan2")},
    "maximum": binary(lambda x, y: tl.maximum(x, y + 0.011)),
    "minimum": binary(lambda x, y: tl.minimum(x, y + 0.011)),
    "remainder": binary(lambda x, y: (x + 0.017) % y + (x + 0.017) // y),
    "pow": binary(lambda x, y: (x.abs() + 0.5) ** y.clamp(-2, 2)),
    "small pow": lambda x, y, a, b, c: (x.abs() + 0.5) ** (a % 13 / 2 - 3),
    "where": binary(lambda x, y: tl.where((x < 0.1) & (y >= -0.3) | ~(x != 0), x, y * 2)),
    "masked_fill": binary(lambda x, y: x.masked_fill((y > 0.5) ^ (x == 0), -math.inf)),
    "flush": unary(lambda x: apply(flush, x)),
    "cast": unary(lambda x: x + whole(x).int().to(tl.uint8).to(x.dtype) * (x > 0.1)),
    "integers": on_integers(lambda i, j: (i // (j | 1) + i % 5 - (i & j)).abs() * i.sign()),
    "shifts": on_integers(lambda i, j: (i << 2) ^ (j >> 1)),
    "gelu": unary(lambda x: F.gelu(x, approximate="tanh")),
    "dropout": unary(lambda x: F.dropout(x, 0.3)),
    "draw": unary(lambda x: x * tl.multinomial(whole(fitted(x, 2, 5)).abs() + 1.0, 3, True).sum()),
    "counts": unary(lambda x: x + tl.distributions.Poisson(whole(x).abs().type_as(x)).sample()),
    "gamma": unary(lambda x: tl.distributions.Gamma(x.nan_to_num().sigmoid() + 1, 2).rsample()),
    "randn": unary(lambda x: x + tl.randn_like(x)),
    **{name: along(getattr(tl, name)) for name in ("sum", "mean", "amax", "amin", "logsumexp")},
    "total": unary(lambda x: x.sum()),
    "norm": along(lambda x, axis, keep: x.norm(dim=axis, keepdim=keep)),
    "max": along(lambda x, axis, keep: x.max(axis, keep).values),
    "argmin": along(lambda x, axis, keep: x + whole(x).argmin(axis, True)),
    "any": along(lambda x, axis, keep: x * (x > 0.6).any(axis, True)),
    "softmax": along(lambda x, axis, keep: x.softmax(axis)),
    "log_softmax": along(lambda x, axis, keep: x.log_softmax(axis)),
    "cumsum": along(lambda x, axis, keep: x.cumsum(axis)),
    "sort": along(lambda x, axis, keep: x + whole(x).sort(axis, keep).indices),
    "topk": along(
        lambda x, axis, keep: (
            x + whole(x).topk(min(2, x.shape[axis]), axis, keep)[1].sum(axis, True)
        )
    ),
    "bucketize": unary(lambda x: x + tl.bucketize(whole(x), tl.arange(-3, 4))),
    "var_mean": unary(lambda x: sum(tl.var_mean(x, -1, keepdim=True, correction=0)) + x),
    "std": unary(lambda x: tl.cat([x, x + 1], -1).std(-1, keepdim=True) + x),
    "trunc_divide": unary(lambda x: tl.div(x.detach().sign() * 7, 2, rounding_mode="trunc") + x),
    "layer_norm": unary(lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1)),
    "reshape": lambda x, y, a, b, c: fitted(x, *[size(n) for n in (a, b, c)][: 1 + a % 3]),
    "transpose": lambda x, y, a, b, c: x.transpose(a % x.ndim, b % x.ndim),
    "flatten": unary(tl.flatten),
    "flip": along(lambda x, axis, keep: x.flip(axis)),
    "expand": lambda x, y, a, b, c: x.unsqueeze(-1).expand(*x.shape, 1 + a % 4),
    "slice": sliced,
    "as_strided": lambda x, y, a, b, c: (
        fitted(x, 40).clone().as_strided((1 + a % 4, 1 + b % 5), (c % 7, a % 3), b % 9)
    ),
    "view as integers": unary(lambda x: x + whole(x).contiguous().view(tl.int16)[..., ::4]),
    "pad": lambda x, y, a, b, c: F.pad(x, (a % 3, b % 3)),
    "cat": lambda x, y, a, b, c: tl.cat([x, fitted(y, *x.shape), x], a % x.ndim),
    "write": written,
    "write at index": written_at_index,
    "index": lambda x, y, a, b, c: x.index_select(a % x.ndim, index(x, y, a % x.ndim, size(b))),
    "gather": lambda x, y, a, b, c: x.gather(a % x.ndim, index(x, y, a % x.ndim, *x.shape)),
    "matmul": lambda x, y, a, b, c: x @ fitted(y, x.shape[-1], size(a)),
    "batched": lambda x, y, a, b, c: (
        fitted(x, 1 + a % 3, size(b), size(a)).mT @ fitted(y, 2, 1, size(c), size(b)).mT
    ),
    "linear": lambda x, y, a, b, c: F.linear(
        x, fitted(y, size(a), x.shape[-1]), fitted(x, size(a))
    ),
    "recurrence": recurrence,
    "convolution": convolution,
    "transposed convolution": transposed_convolution,
    "max_pool": lambda x, y, a, b, c: F.max_pool2d(
        image(x, size(a), b), 2 + c % 2, 1 + a % 3, b % 2
    ),
    "avg_pool": lambda x, y, a, b, c: F.avg_pool2d(image(x, size(a), b), 2 + c % 2, 1 + a % 3),
    "cross_entropy": lambda x, y, a, b, c: F.cross_entropy(
        fitted(x, size(a), size(b)), whole(fitted(y, size(a))) % size(b)
    ),
    "scatter_reduce": lambda x, y, a, b, c: fitted(x, size(a), size(b)).scatter_reduce(
        0,
        whole(fitted(x + 1, size(c), size(b))) % size(a),
        fitted(y, size(c), size(b)).to(x.dtype),
        ["amax", "amin"][c % 2],
        include_self=bool(b % 2),
    ),
    "nll": lambda x, y, a, b, c: F.nll_loss(
        fitted(x, size(a), size(b)), whole(fitted(y, size(a))) % size(b), ignore_index=c % 3 - 1
    ).nan_to_num(),
    "binary_cross_entropy": binary(
        lambda x, y: F.binary_cross_entropy(*[z.nan_to_num().tanh().sigmoid() for z in (x, x + y)])
    ),
    "ctc": lambda x, y, a, b, c: F.ctc_loss(
        fitted(x, 5 + a % 4, 2, 3).nan_to_num().tanh(),
        whole(fitted(y, 2, 2)) % 2 + 1,
        [5, 4],
        [2, b % 3],
        reduction="none",
    ),
    "recurrent": recurrent,
    "flow": lambda x, y, a, b, c: apply(
        flow,
        fitted(x, 4, size(a), 2).nan_to_num().tanh(),
        fitted(y, 3, 1 + b % 3, size(a), 2).nan_to_num().tanh(),
        backwards=bool(c % 2),
    ),
    "solve": lambda x, y, a, b, c: tl.linalg.solve(spd(x), tl.linalg.cholesky(spd(y))),
    "det": unary(lambda x: tl.det(spd(x)) + sum(tl.slogdet(spd(x)))),
    "factors": unary(lambda x: x + sum(each.sum() for each in factors(spd(x)))),
    "special": unary(lambda x: sum(special(x.nan_to_num().tanh() * 0.4 + 0.5))),
    "svd": unary(lambda x: x + tl.linalg.svdvals(spd(x).detach()).sum()),
}

numbers = st.integers(0, 209)
moves = st.tuples(st.sampled_from(sorted(MOVES)), *[numbers] * 5)
pieces = st.tuples(st.sampled_from([*PIECES, "mul", "transpose", "write", "sum"]), *[numbers] * 5)
shapes = st.lists(st.sampled_from(SIZES), min_size=1, max_size=3)


def function_of(steps, returned=(-3, -2, -1)):
    """A function of some leaves, which gives the `returned` values and the leaves' gradients."""

    def function(*leaves):
        pool = list(leaves)
        for name, first, second, a, b, c in steps:
            x, y = pool[-1 - first % 3 % len(pool)], pool[second % len(pool)]
            result = MOVES[name](x, y, a, b, c)
            result = result.flatten()[:4000] if result.numel() > 4000 or result.ndim > 4 else result
            pool.append(result if result.ndim else result[None])
        outputs = [pool[len(leaves) + i] for i in sorted({n % len(steps) for n in returned})]
        loss = sum((x.tanh() * (1 + i)).sum() for i, x in enumerate([*outputs, leaves[0]]))
        return [*outputs, *tl.autograd.grad(loss, leaves, allow_unused=True)]

    return function
