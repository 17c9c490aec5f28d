"""Every primitive and every layer, with the inputs at which its gradients are checked."""

import functools

import numpy as np
from hypothesis import strategies as st

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.core.primitive import PRIMITIVES, Kind
from tinygrad_like.core.tensor import apply
from tinygrad_like.nn.functional.recurrence import _as_loop
from tinygrad_like.testing import broadcastable, indices, matmul_operands, shapes, tensors

SMALL = shapes(max_dims=2, max_side=3)
ANY = tensors(SMALL)
POSITIVE = tensors(SMALL, min_value=1e-6)
TRIPLE = broadcastable(3, shape=SMALL)
MATRIX = tensors((2, 3))
AXES = st.sampled_from([(0,), (1,), (0, 1)])
KEYS = st.sampled_from([np.s_[:, 1:, ...], np.s_[::-1, ::2, ...]])
WINDOW = {"stride": (2,), "dilation": (2,)}
POOL = {"size": (2, 2), "stride": (1, 1), "dilation": (1, 1), "border": (0, 0)}
CONV = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
IMAGE, FILTERS, FEATURES = tensors((1, 2, 2, 3)), tensors((2, 1, 2, 2)), tensors((1, 2, 2, 1))
COUNTED = st.booleans().map(lambda second: tl.tensor([[True], [second]]))
PROBABILITIES = tensors(2, min_value=0.01, max_value=0.99)
SQUARE = tensors((2, 2), min_value=-1, max_value=1)
TALL, MODERATE = tensors((3, 2), min_value=-1, max_value=1), tensors(2, min_value=0.3, max_value=8)
APART = tl.tensor([[4.0, -4.0], [9.0, 0.0], [2.0, 12.0]])  # keeps signs and pivots from jumping
MOVES = tl.tensor([[[0.0], [0.5], [-1.0]], [[-tl.inf], [0.0], [0.3]]])
MILD = {"min_value": -2, "max_value": 2}
RECURRENT = *[tensors(x, **MILD) for x in [(3, 3, 1), (1, 3), 3, (2, 1, 1)]], st.booleans()


def run(name, *args, **params):
    return apply(PRIMITIVES[name], *args, **params)


def row(name, *strategies, call=None, **params):
    """`call(op, *drawn)` applies the primitive, by default to the draws as they are."""
    op = functools.partial(run, name, **params)
    return name, (op if call is None else functools.partial(call, op), *strategies)


def reduction(name, **params):
    return row(name, MATRIX, AXES, call=lambda op, x, axes: op(x, axes=axes), **params)


def backward_steps(op, x, weight, bias, first, reverse, saved):
    """A GRU's, which have a use for every argument."""
    args = x[:, :1], weight.T, bias[:1], first.expand(2, 4, 1), tl.tensor([2, 1]), saved
    return op(*args, cell="GRU back", reverse=reverse, kept=5)


def forward_steps(_, x, weight, bias, first, reverse):
    packing, weights = [tl.tensor([2, 1])] * 2, (tl.eye(3).type_as(x), weight.T, None, bias)
    return _as_loop("GRU", x[..., 0], packing, (first[:, 0],), weights, reverse)


def regular(a):
    """Far from singular, and with singular values that differ."""
    return a + tl.diag(tl.tensor([3.0, -8.0]))


def projection(columns):
    return columns @ columns.T


def alternating(like):
    return tl.arange(like.numel()).view_as(like) % 2 == 0


def unpool(op, g, x):
    x = tl.tensor(x.tolist(), dtype=g.dtype)
    return op(g, x, run("max_pool", x, **POOL))


PRIMITIVE_ROWS = dict([
    *map(reduction, ["sum", "max", "min", "softmax", "log_softmax", "logsumexp", "norm"]),
    reduction("standardize", eps=1e-2),
    reduction("mean"),
    reduction("prod"),
    *[reduction(name, freedom=1.0) for name in ("variance", "deviation")],
    *[row(name, POSITIVE) for name in ("log2", "log10")],
    row("pow", tensors((2, 1), min_value=1e-3, max_value=9), tensors(2, min_value=-3, max_value=3)),
    row("clamp", tensors(4), tensors(4), tensors((2, 1))),
    row("where", TRIPLE, call=lambda op, like, a, b: op(alternating(like), a, b)),
    row("cast", ANY, dtype=np.dtype(np.float64)),
    row("flush", POSITIVE),
    row("reshape", MATRIX, shape=(3, 1, 2)),
    row("permute", tensors((2, 1, 3)), axes=(2, 0, 1)),
    row("broadcast", tensors((2, 1)), shape=(2, 2, 2)),
    row("slice", MATRIX, KEYS, call=lambda op, x, key: op(x, key=key)),
    row("unslice", tensors((2, 2)), KEYS, call=lambda op, x, key: op(x, key=key), shape=(2, 3)),
    row("put_slice", MATRIX, tensors(2), KEYS, call=lambda op, x, v, key: op(x, v, key=key)),
    row("concat", tensors((2, 1)), tensors((2, 2)), axis=1),
    row("strided", tensors(7), shape=(2, 3), strides=(1, 2), offset=1),
    row("windows", tensors(7), size=(2,), **WINDOW),
    row("unwindows", tensors((3, 2)), shape=(7,), **WINDOW),
    row("take", MATRIX, indices(3), axis=1),
    row("pick", MATRIX, indices(2, (2, 2)), st.integers(0, 1),
        call=lambda op, x, index, axis: op(x, index, axis=axis)),
    row("put_add", MATRIX, indices(2, 3), axis=1, size=2),
    row("put", tensors((3, 2)), tensors((3, 1)), indices(3, 3), axis=0),
    row("cumsum", MATRIX, st.integers(0, 1), call=lambda op, x, axis: op(x, axis=axis)),
    row("trellis", tensors((3, 3, 1), min_value=-4, max_value=4),
        call=lambda op, x: op(x, MOVES.type_as(x))[2:]),
    row("flow", tensors((3, 2, 1), min_value=-4, max_value=4), tensors((2, 2, 2, 1)), st.booleans(),
        call=lambda op, x, shares, backwards: op(x, shares, backwards=backwards)),
    row("recur", *RECURRENT, tensors((3, 6, 1), **MILD), call=backward_steps),
    row("states", *RECURRENT, call=forward_steps),
    row("matmul", matmul_operands(), call=lambda _, a, b: tl.matmul(a, b)),
    row("linear", tensors((2, 1, 2)), tensors((2, 2)), tensors(2)),
    row("cross_entropy", MATRIX, indices(3, (2, 1)), COUNTED),
    row("nll", MATRIX, indices(3, (2, 1)), COUNTED),
    row("binary_cross_entropy", PROBABILITIES, PROBABILITIES),
    row("conv", IMAGE, FILTERS, **CONV),
    row("conv_input_grad", FEATURES, FILTERS, size=(2, 3), **CONV),
    row("conv_weight_grad", IMAGE, FEATURES, size=(2, 2), **CONV),
    row("max_pool", MATRIX, **POOL),
    row("max_unpool", tensors((1, 2)), MATRIX.map(tl.Tensor.detach), call=unpool, **POOL),
    row("solve", SQUARE, tensors((2, 1)), call=lambda op, a, b: op(regular(a), b)),
    row("cholesky", SQUARE, call=lambda op, a: op(a @ a.T + tl.eye(2))),
    row("det", SQUARE, call=lambda op, a: op(regular(a))),
    row("log_abs_det", SQUARE, call=lambda op, a: op(regular(a))),
    row("svd", SQUARE, call=lambda op, a: op(regular(a))),
    row("substitute", SQUARE, MATRIX, st.booleans(), st.booleans(),
        call=lambda op, a, b, upper, unit: op(regular(a), b, upper=upper, unit=unit)),
    row("eigh", SQUARE, call=lambda op, a: op(regular((a + a.T) / 2)) ** 2),
    row("qr", TALL, call=lambda op, a: op(a + APART)),
    row("complement", TALL, call=lambda op, a: projection(op(tl.linalg.qr(a + APART).Q))),
    row("lu", TALL, st.booleans(), call=lambda op, a, wide: op((a + APART).transpose(0, +wide))),
    row("pinv", TALL, call=lambda op, a: op(a + APART, *[tl.tensor([[1e-9]]).type_as(a)] * 2)),
    row("matrix_exp", SQUARE),
    *[row(name, MODERATE) for name in ("lgamma", "digamma")],
    *[row(name, tensors(2, min_value=-4, max_value=4)) for name in ("erfcx", "log_ndtr")],
    *[row(name, PROBABILITIES) for name in ("erfinv", "ndtri")],
    *[row(name, MODERATE, MODERATE) for name in ("gammainc", "gammaincc")],
    row("zeta", tensors(2, min_value=1.5, max_value=5), MODERATE),
    row("log_gamma_quantile", MODERATE, PROBABILITIES),
    row("bessel", MODERATE, st.integers(0, 2), st.booleans(),
        call=lambda op, x, n, scaled: op(x, order=n, scaled=scaled)),
])  # fmt: skip

# Any other elementwise primitive gets its row from its declaration: it is checked on the first of
# these ranges in which it is finite.

DOMAINS = [(None, None), (-30, 30), (-1, None), (1e-6, None), (-1, 1), (1, None)]


def domain_of(op):
    for low, high in DOMAINS:
        points = np.linspace(-3e3 if low is None else low, high or 3e3, 100_000)[1:-1]
        if run(op.name, *[tl.tensor(points)] * len(op.rules)).isfinite().all():
            return {"min_value": low, "max_value": high}
    raise AssertionError(f"{op.name} is finite on none of the usual ranges, and needs a row")


DOMAIN_OF = {
    name: domain_of(op)
    for name, op in PRIMITIVES.items()
    if op.kind is Kind.ELEMENTWISE and op.rules and name not in PRIMITIVE_ROWS
}


def elementwise_row(name):
    count, domain = len(PRIMITIVES[name].rules), DOMAIN_OF[name]
    if count == 1:
        return row(name, tensors(SMALL, **domain))
    return row(name, broadcastable(count, shape=SMALL, **domain))


PRIMITIVE_ROWS |= dict(map(elementwise_row, DOMAIN_OF))

# A layer's row has the arguments of its constructor, and then its inputs. A shape stands for
# normal random numbers.

VECTORS, SEQUENCE, IMAGES = (2, 3), (1, 2, 4), (1, 2, 3, 2)
VOLUMES, SIGNS = (1, 2, 2, 3, 2), tl.tensor([[1.0, -1, 1], [-1, -1, 1]])
LABELS, SHARES = tl.tensor([2, 0]), tl.tensor([[0.2, 0.3, 0.5], [0.9, 0.05, 0.05]])
ACTIVATIONS = """ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid Mish PReLU
    ReLU ReLU6 SELU SiLU Sigmoid Softplus Softsign Step Tanh Dropout AlphaDropout CELU RReLU
    Hardshrink Softshrink Tanhshrink"""


def decoder_layer():
    return nn.TransformerDecoderLayer(3, 1, 2)


def layer(name, *inputs, args=()):
    return name, (lambda: getattr(nn, name)(*args() if callable(args) else args), *inputs)


def lazy(name, shape, *args):
    """The layer after its first call."""

    def make():
        module = getattr(nn, name)(*args)
        module(tl.randn(shape))
        return module

    return name, (make, shape)


def each(names, *inputs, args=()):
    return [layer(name, *inputs, args=args) for name in names.split()]


LAYER_ROWS = dict([
    *each(ACTIVATIONS, VECTORS),
    *each("Softmax LogSoftmax Softmin", VECTORS, args=[1]),
    *each("GLU Flatten Dropout1d", SEQUENCE),
    *each("Dropout2d FeatureAlphaDropout Softmax2d", IMAGES),
    layer("Dropout3d", VOLUMES),
    lazy("LazyLinear", VECTORS, 2),
    *[lazy(f"Lazy{kind}{n}d", VOLUMES[: n + 2], 1, 1) for kind in ("Conv", "ConvTranspose")
      for n in (1, 2, 3)],
    *[lazy(f"Lazy{kind}Norm{n}d", (1, 2, 3, 1, 1)[: n + 2]) for kind in ("Batch", "Instance")
      for n in (1, 2, 3)],
    layer("Threshold", VECTORS, args=[0.1, 2.0]),
    layer("EmbeddingBag", tl.tensor([1, 0, 1]), tl.tensor([0, 1]), args=[3, 2]),
    *each("Conv3d ConvTranspose3d", VOLUMES, args=[2, 1, 2, 2, (1, 1, 0)]),
    *each("AvgPool3d MaxPool3d AdaptiveAvgPool3d AdaptiveMaxPool3d", VOLUMES, args=[2]),
    layer("InstanceNorm3d", VOLUMES, args=[2]),
    *each("ZeroPad3d ReflectionPad3d ReplicationPad3d", VOLUMES, args=[1]),
    *each("CircularPad1d CircularPad2d CircularPad3d", VOLUMES, args=[1]),
    layer("ConstantPad3d", VOLUMES, args=[1, 0.5]),
    *[layer(f"LPPool{n}d", VOLUMES[: n + 2], args=[2, 2]) for n in (1, 2, 3)],
    *[layer(f"MaxUnpool{n}d", (1,) * (n + 1), LABELS[1].view([1] * (n + 1)), args=[2])
      for n in (1, 2, 3)],
    *each("Unfold ChannelShuffle", IMAGES, args=[2]),
    layer("Fold", (1, 4, 2), args=[(3, 2), 2]),
    layer("LocalResponseNorm", IMAGES, args=[2, 1.0]),
    *each("HingeEmbeddingLoss SoftMarginLoss", VECTORS, SIGNS),
    *each("MultiLabelSoftMarginLoss PoissonNLLLoss", VECTORS, SHARES),
    layer("MultiMarginLoss", VECTORS, LABELS),
    layer("MultiLabelMarginLoss", VECTORS, tl.tensor([[2, 0, -1], [1, -1, 0]])),
    layer("CTCLoss", (3, 2, 3), tl.tensor([[1, 1], [2, 0]]), tl.tensor([3, 2]), tl.tensor([2, 1])),
    layer("Unflatten", SEQUENCE, args=[2, (2, 2)]),
    layer("Linear", VECTORS, args=[3, 2]),
    layer("Bilinear", VECTORS, (2, 2), args=[3, 2, 2]),
    layer("MLP", VECTORS, args=[[3, 4, 2]]),
    layer("Embedding", tl.tensor([1, 0, 1]), args=[3, 2]),
    *each("Sequential DataParallel", VECTORS, args=lambda: [nn.Linear(3, 2)]),
    *each("Conv1d ConvTranspose1d", SEQUENCE, args=[2, 2, 2, 2, 1]),
    *each("Conv2d ConvTranspose2d", IMAGES, args=[2, 1, 3, 2, 1]),
    *each("AvgPool1d MaxPool1d AdaptiveAvgPool1d AdaptiveMaxPool1d", SEQUENCE, args=[3]),
    *each("AvgPool2d MaxPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d", IMAGES, args=[2]),
    *each("ZeroPad1d ReflectionPad1d ReplicationPad1d", SEQUENCE, args=[1]),
    *each("ZeroPad2d ReflectionPad2d ReplicationPad2d", IMAGES, args=[1]),
    *each("ConstantPad1d ConstantPad2d", IMAGES, args=[1, 0.5]),
    layer("PixelShuffle", (1, 4, 1, 2), args=[2]),
    layer("PixelUnshuffle", (1, 1, 2, 4), args=[2]),
    layer("Upsample", IMAGES, args=[None, 1.5, "bilinear"]),
    *each("LayerNorm RMSNorm", VECTORS, args=[3]),
    layer("GroupNorm", SEQUENCE, args=[1, 2]),
    *each("BatchNorm1d InstanceNorm1d", SEQUENCE, args=[2]),
    *each("BatchNorm2d SyncBatchNorm InstanceNorm2d", IMAGES, args=[2]),
    layer("BatchNorm3d", (2, 2, 1, 2, 1), args=[2]),
    layer("SyncBatchNorm", (3, 2, 2), args=[2]),
    *each("RNNCell GRUCell LSTMCell", VECTORS, args=[3, 2]),
    *each("RNN GRU LSTM", (2, 1, 2), args=[2, 2]),
    layer("MultiheadAttention", (2, 4), (3, 4), (3, 4), args=[4, 2]),
    layer("TransformerEncoderLayer", (2, 3), args=[3, 1, 2]),
    ("TransformerDecoderLayer", (decoder_layer, (2, 3), (2, 3))),
    layer("TransformerEncoder", (2, 3), args=lambda: [nn.TransformerEncoderLayer(3, 1, 2), 1]),
    layer("TransformerDecoder", *[(2, 3)] * 2, args=lambda: [decoder_layer(), 1]),
    layer("Transformer", (2, 3), (2, 3), args=[3, 1, 1, 1, 2]),
    *each("MSELoss L1Loss SmoothL1Loss HuberLoss", VECTORS, VECTORS),
    *each("CrossEntropyLoss NLLLoss", VECTORS, LABELS),
    layer("BCEWithLogitsLoss", VECTORS, SHARES),
    layer("BCELoss", SHARES.flip(0), SHARES),
    *each("CosineSimilarity PairwiseDistance", VECTORS, VECTORS),
    layer("CosineEmbeddingLoss", VECTORS, VECTORS, tl.tensor([1, -1])),
    layer("MarginRankingLoss", (2,), (2,), tl.tensor([1, -1]), args=[5.0]),
    *each("TripletMarginLoss TripletMarginWithDistanceLoss", VECTORS, VECTORS, VECTORS),
    layer("GaussianNLLLoss", VECTORS, VECTORS, SHARES),
    *each("UpsamplingBilinear2d UpsamplingNearest2d", IMAGES, args=[(4, 3)]),
    layer("KLDivLoss", VECTORS, SHARES, args=[None, None, "batchmean"]),
])  # fmt: skip

# These have no forward pass of their own.
NO_LAYERS = {
    "LazyModuleMixin",
    "Module",
    "ModuleDict",
    "ModuleList",
    "ParameterDict",
    "ParameterList",
    "RNNBase",
    "RNNCellBase",
}
