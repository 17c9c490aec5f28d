"""Every layer beside PyTorch's: names and shapes of the state, values, dtypes and gradients."""

import inspect

import numpy as np
import pytest

import tinygrad_like as tl
from tests.nn.beside import chance, compare_modules, converted, fixed, labels, normal, twin_modules
from tinygrad_like import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Layer:
    """`Layer("Linear", 3, 4).on(x)` is the case `nn.Linear(3, 4)(x)`."""

    def __init__(self, name, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    def make(self, library):
        args, kwargs = converted(library, (self.args, self.kwargs), np.float32, {})
        args = [each.make(library) if isinstance(each, Layer) else each for each in args]
        return getattr(library.nn, self.name)(*args, **kwargs)

    def on(self, *args, **kwargs):
        return pytest.param(self, args, kwargs, id=self.name)


PLAIN = """ReLU LeakyReLU Hardtanh ReLU6 Hardswish ELU SELU GELU SiLU Mish GLU Softplus Softsign
Sigmoid LogSigmoid Tanh Identity Flatten PReLU CELU Hardshrink Softshrink Tanhshrink Softmax2d"""
IMAGES, LINES, SCORES = normal(2, 4, 6, 8), normal(2, 4, 9), normal(5, 3)
SEQUENCE, MEMORY = normal(5, 2, 4), normal(3, 2, 4)  # (length, batch, features)
FUTURE, PADDING = ~np.tri(5, dtype=bool), np.arange(5) >= np.array([[5], [3]])
WEIGHTS = fixed(chance(3))
ENCODER = Layer("TransformerEncoderLayer", 4, 2, 6, 0.0)
DECODER = Layer("TransformerDecoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True, bias=False)
VOLUMES, PLACES, SIGNS = normal(2, 2, 4, 5, 3), np.array([[[0, 3], [1, 2]]]), fixed(np.sign(SCORES))
OF_VOLUMES = """AvgPool3d MaxPool3d AdaptiveAvgPool3d AdaptiveMaxPool3d InstanceNorm3d ZeroPad3d
ReflectionPad3d ReplicationPad3d CircularPad3d ChannelShuffle LocalResponseNorm Softmin"""

# fmt: off
CASES = [
    *(Layer(name, 2).on(VOLUMES) for name in OF_VOLUMES.split()),
    *(Layer(name, 0).on(VOLUMES) for name in ("Dropout3d", "AlphaDropout", "FeatureAlphaDropout")),
    Layer("RReLU", 0.25, 0.25).on(SCORES),
    Layer("Threshold", 0.1, 3).on(SCORES),
    Layer("ConstantPad3d", (1, 0, 2, 1, 0, 1), 0.5).on(VOLUMES),
    Layer("CircularPad1d", 2).on(LINES),
    Layer("CircularPad2d", 2).on(IMAGES),
    Layer("Conv3d", 2, 4, (2, 3, 1), padding=1, padding_mode="reflect").on(VOLUMES),
    Layer("ConvTranspose3d", 2, 4, 2, 2).on(VOLUMES, output_size=(9, 10, 7)),
    *(Layer(f"LPPool{x.ndim - 2}d", 2, 2).on(x) for x in (LINES, IMAGES, VOLUMES)),
    *(Layer(f"MaxUnpool{n}d", 2).on(normal(1, 2, 2), PLACES) for n in (1, 2)),
    Layer("MaxUnpool3d", 2).on(normal(1, 1, 2, 2), PLACES[None] * 9),
    Layer("Unfold", 2, 2, 1, 3).on(IMAGES),
    Layer("Fold", (4, 4), 2).on(LINES),
    Layer("EmbeddingBag", 5, 3, mode="max", padding_idx=1).on(labels(5, 4, 2)),
    Layer("LSTM", 4, 5, 2, bidirectional=True, proj_size=3).on(SEQUENCE),
    Layer("TripletMarginWithDistanceLoss", margin=3.0).on(SCORES, SCORES * 2, normal(5, 3, seed=1)),
    *(Layer(f"{name}Loss").on(normal(5, 3, seed=1), SIGNS)
      for name in ("HingeEmbedding", "SoftMargin", "MultiLabelSoftMargin", "PoissonNLL")),
    Layer("MultiMarginLoss", 2, weight=WEIGHTS).on(SCORES, labels(3, 5)),
    Layer("MultiLabelMarginLoss").on(SCORES, labels(4, 5, 3) - 1),
    Layer("CTCLoss", 3).on(fixed(SEQUENCE), np.array([[1, 2], [0, 0]]), (5, 4), (2, 2)),
    *(Layer(name).on(IMAGES * 3) for name in PLAIN.split()),
    Layer("Hardsigmoid").on(fixed(IMAGES * 3)),
    Layer("Sequential", Layer("Linear", 3, 4), Layer("LeakyReLU", 0.2, True)).on(SCORES),
    Layer("Sequential", Layer("Conv2d", 4, 2, 3), Layer("ReLU", True), Layer("Flatten")).on(IMAGES),
    Layer("GELU", "tanh").on(SCORES),
    Layer("Softmax", 0).on(SCORES),
    Layer("LogSoftmax", -1).on(SCORES),
    Layer("Unflatten", -1, (3, 3)).on(LINES),
    Layer("PixelShuffle", 2).on(IMAGES),
    Layer("PixelUnshuffle", 2).on(IMAGES),
    *(Layer(name, 0.0).on(LINES) for name in ("Dropout", "Dropout1d", "Dropout2d")),
    Layer("Linear", 9, 2).on(LINES),
    Layer("Linear", 3, 2, bias=False).on(SCORES[:0]),
    Layer("Bilinear", 3, 2, 4).on(SCORES, normal(5, 2)),
    Layer("Embedding", 5, 3, padding_idx=-2).on(labels(5, 4, 6)),

    Layer("Conv1d", 4, 6, 3, 2, 1, groups=2).on(LINES),
    *(Layer("Conv2d", 4, 3, (2, 3), padding=padding, dilation=(1, 2), padding_mode=mode).on(IMAGES)
      for mode in ("zeros", "reflect", "replicate", "circular") for padding in ("same", (1, 2))),
    Layer("ConvTranspose1d", 4, 2, 3, 2, 1, 1, bias=False).on(LINES),
    Layer("ConvTranspose2d", 4, 6, 3, 2, groups=2).on(IMAGES, output_size=(14, 17)),
    Layer("MaxPool1d", 2, ceil_mode=True).on(LINES),
    Layer("MaxPool2d", 3, 2, 1, 1, True).on(IMAGES),
    Layer("AvgPool1d", (3,), (2,), (1,), True, False).on(LINES),
    Layer("AvgPool2d", 3, 2, 1, divisor_override=2).on(IMAGES),
    *(Layer(f"Adaptive{kind}Pool{n}d", 4).on(x)
      for kind in ("Avg", "Max") for n, x in ((1, LINES), (2, IMAGES))),
    Layer("UpsamplingNearest2d", (3, 9)).on(IMAGES),
    Layer("UpsamplingBilinear2d", scale_factor=2).on(IMAGES),
    Layer("Upsample", scale_factor=2).on(IMAGES),
    Layer("Upsample", 5, mode="bilinear", align_corners=True).on(IMAGES),
    *(Layer(f"{kind}Pad{n}d", padding).on(x) for kind in ("Zero", "Reflection", "Replication")
      for n, padding, x in ((1, 2, LINES), (2, (1, 0, 2, 3), IMAGES))),
    Layer("ConstantPad1d", (0, 2), 3.5).on(LINES),
    Layer("ConstantPad2d", 1, -1.0).on(IMAGES),

    Layer("LayerNorm", (6, 8)).on(IMAGES),
    Layer("LayerNorm", 3, bias=False).on(SCORES),
    Layer("LayerNorm", 3, elementwise_affine=False).on(SCORES),
    Layer("RMSNorm", 9).on(LINES),
    Layer("GroupNorm", 2, 4).on(IMAGES),
    Layer("BatchNorm1d", 3, momentum=None).on(SCORES),
    Layer("BatchNorm1d", 4, affine=False).on(LINES),
    Layer("BatchNorm2d", 4).on(IMAGES),
    Layer("BatchNorm2d", 4).on(IMAGES[:0]),
    Layer("BatchNorm2d", 4, track_running_stats=False).on(IMAGES),
    Layer("BatchNorm3d", 2).on(normal(3, 2, 2, 3, 2)),
    Layer("SyncBatchNorm", 2).on(normal(3, 2, 4)),
    Layer("InstanceNorm1d", 4).on(LINES[0]),
    Layer("InstanceNorm2d", 4, affine=True, track_running_stats=True).on(IMAGES),

    Layer("RNNCell", 3, 4, nonlinearity="relu").on(SCORES, normal(5, 4)),
    Layer("GRUCell", 3, 4, bias=False).on(SCORES),
    Layer("GRUCell", 3, 4).on(normal(3), normal(4)),
    Layer("LSTMCell", 3, 4).on(SCORES, (normal(5, 4), normal(5, 4, seed=1))),
    *(case for name in ("RNN", "GRU", "LSTM") for case in (
        Layer(name, 4, 3).on(SEQUENCE),
        Layer(name, 4, 3, bias=False).on(SEQUENCE[:, 0]),
        Layer(name, 4, 3, 2, batch_first=True, bidirectional=True).on(SEQUENCE))),
    Layer("RNN", 4, 3, 1, "relu").on(SEQUENCE[:1], normal(1, 2, 3)),
    Layer("GRU", 4, 3, 2).on(SEQUENCE[:, 0], normal(2, 3)),
    Layer("GRU", 4, 3).on(SEQUENCE[:, :0]),
    Layer("LSTM", 4, 3, 2, bidirectional=True).on(SEQUENCE, (normal(4, 2, 3), chance(4, 2, 3))),

    Layer("MultiheadAttention", 4, 2).on(SEQUENCE, SEQUENCE, SEQUENCE, PADDING, attn_mask=FUTURE),
    Layer("MultiheadAttention", 4, 2, batch_first=True).on(*[SEQUENCE] * 3, need_weights=False),
    Layer("MultiheadAttention", 4, 2, bias=False).on(
        SEQUENCE, MEMORY, MEMORY, attn_mask=normal(4, 5, 3), average_attn_weights=False),
    Layer("MultiheadAttention", 4, 2, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=2).on(
        MEMORY, normal(5, 2, 3), normal(5, 2, 2), PADDING),
    Layer("MultiheadAttention", 4, 4).on(MEMORY[:, 0], SEQUENCE[:, 0], SEQUENCE[:, 1], PADDING[1]),
    ENCODER.on(SEQUENCE, FUTURE, PADDING),
    DECODER.on(SEQUENCE, MEMORY, FUTURE, tgt_is_causal=True),
    Layer("TransformerEncoder", ENCODER, 2, Layer("LayerNorm", 4)).on(SEQUENCE, mask=FUTURE),
    Layer("TransformerDecoder", DECODER, 2).on(MEMORY, SEQUENCE, memory_key_padding_mask=PADDING),
    Layer("Transformer", 4, 2, 1, 2, 6, 0.0).on(MEMORY, SEQUENCE, tgt_mask=FUTURE),
    Layer("DataParallel", Layer("Linear", 3, 2)).on(SCORES),

    Layer("MSELoss", size_average=False).on(SCORES, chance(5, 3)),
    Layer("L1Loss", reduce=False).on(SCORES, chance(5, 3)),
    Layer("SmoothL1Loss", beta=0.5).on(SCORES, chance(5, 3)),
    Layer("HuberLoss", "sum", 0.5).on(SCORES, chance(5, 3)),
    Layer("NLLLoss", WEIGHTS, ignore_index=1).on(SCORES, labels(3, 5)),
    Layer("CrossEntropyLoss", WEIGHTS, label_smoothing=0.1).on(SCORES, labels(3, 5)),
    Layer("BCELoss", WEIGHTS).on(chance(5, 3), chance(5, 3, seed=1)),
    Layer("BCEWithLogitsLoss", pos_weight=WEIGHTS).on(SCORES, chance(5, 3)),
    Layer("KLDivLoss", reduction="batchmean").on(SCORES, chance(5, 3)),
    Layer("GaussianNLLLoss").on(SCORES, chance(5, 3), 0.5),
    Layer("CosineSimilarity", 0).on(SCORES, chance(5, 3)),
    Layer("PairwiseDistance", keepdim=True).on(SCORES, chance(5, 3)),
    Layer("MarginRankingLoss", 0.5).on(normal(3), chance(3), np.array([1, -1, 1])),
    Layer("CosineEmbeddingLoss").on(SCORES[:3], chance(3, 3), np.array([1, -1, 1])),
    Layer("TripletMarginLoss", 0.5, 1).on(SCORES, chance(5, 3), normal(5, 3, seed=1)),
]

REFUSED = [
    Layer("Dropout", -0.1).on(SCORES),
    Layer("Embedding", 5, 3, padding_idx=5).on(labels(5, 2)),
    Layer("Conv2d", 4, 3, 3, groups=2).on(IMAGES),
    Layer("Conv2d", 4, 3, 3, 2, "same").on(IMAGES),
    Layer("Conv2d", 4, 3, 3, padding_mode="mirror").on(IMAGES),
    Layer("ConvTranspose2d", 4, 6, 3, 2).on(IMAGES, output_size=(15, 17)),
    Layer("GroupNorm", 3, 4).on(IMAGES),
    Layer("BatchNorm2d", 4).on(LINES),
    Layer("BatchNorm2d", 3).on(IMAGES),
    Layer("GRU", 3, 3).on(SEQUENCE),
    Layer("GRU", 4, 3).on(SEQUENCE, normal(1, 1, 3)),
    Layer("LSTM", 4, 3).on(SEQUENCE[:0]),
    Layer("LSTM", 4, 3).on(IMAGES),
    Layer("LSTM", 4, 3).on(labels(2, 5, 4)),
    Layer("RNN", 4, 3, nonlinearity="gelu").on(SEQUENCE),
    Layer("LSTMCell", 3, 4).on(SCORES, (normal(1, 4), normal(1, 4))),
    Layer("MultiheadAttention", 4, 3).on(SEQUENCE, SEQUENCE, SEQUENCE),
    Layer("MultiheadAttention", 4, 2).on(SEQUENCE, MEMORY, MEMORY, attn_mask=FUTURE),
]
# fmt: on


@pytest.mark.parametrize(("layer", "args", "kwargs"), CASES)
def test_same_as_pytorch(torch, layer, args, kwargs):
    for dtype in (np.float32, np.float64):
        tl.manual_seed(0)
        compare_modules(torch, twin_modules(torch, layer.make, dtype), args, kwargs, dtype)


@pytest.mark.parametrize(("layer", "args", "kwargs"), REFUSED)
def test_refused_with_the_error_of_pytorch(torch, layer, args, kwargs):
    def call(library):
        own_args, own_kwargs = converted(library, (args, kwargs), np.float32, {})
        layer.make(library)(*own_args, **own_kwargs)

    with pytest.raises((RuntimeError, ValueError, AssertionError)) as theirs:
        call(torch)
    with pytest.raises(theirs.type, match=r"^\w+: "):
        call(tl)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("Linear", 400, 300),
        Layer("Bilinear", 9, 4, 300),
        Layer("Conv2d", 8, 300, 3, groups=2),
        Layer("ConvTranspose2d", 8, 300, 3),
        Layer("Embedding", 100, 30),
        Layer("LSTM", 10, 100),
        Layer("GRUCell", 10, 100),
        Layer("BatchNorm1d", 3),
        Layer("MultiheadAttention", 300, 2, add_bias_kv=True, kdim=20),
        Layer("Transformer", 300, 2, 1, 1, 300),
    ],
    ids=lambda layer: layer.name,
)
def test_weights_start_as_in_pytorch(torch, layer):
    def spreads(library):
        library.manual_seed(0)
        state = layer.make(library).state_dict().values()
        return [np.sqrt((x.numpy() ** 2).mean()) for x in state]

    np.testing.assert_allclose(spreads(tl), spreads(torch), rtol=0.2)


def test_every_layer_has_a_case_and_a_docstring():
    elsewhere = """Module ModuleList ModuleDict Parameter ParameterList ParameterDict MLP Step
    Buffer RNNBase RNNCellBase UninitializedParameter UninitializedBuffer """
    elsewhere += " ".join(name for name in nn.__all__ if name.startswith("Lazy"))
    classes = {name for name in nn.__all__ if inspect.isclass(getattr(nn, name))}
    assert {each.values[0].name for each in CASES} == classes - set(elsewhere.split())
    assert all(getattr(nn, name).__doc__ for name in classes)


def test_mlp():
    tl.manual_seed(0)
    model = nn.MLP([200, 100, 50, 10], activation=nn.Step)
    assert [type(layer) for layer in model] == [nn.Linear, nn.Step] * 2 + [nn.Linear]
    assert [tuple(layer.weight.shape) for layer in model[::2]] == [(100, 200), (50, 100), (10, 50)]
    assert model[0].weight.std().item() == pytest.approx(0.1, rel=0.03)
    assert not model[0].bias.any()
    assert len(list(nn.MLP([2, 3, 4], bias=False).parameters())) == 2
    with pytest.raises(ValueError, match=r"\[784\]"):
        nn.MLP([784])
    with pytest.raises(TypeError, match="nn.Tanh"):
        nn.MLP([2, 3, 4], nn.Tanh())


def test_a_refused_batch_leaves_the_statistics_alone():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(ValueError, match="over 1 value"):
        norm(tl.ones(1, 3))
    assert (norm.num_batches_tracked.item(), norm.running_mean.tolist()) == (0, [0, 0, 0])


def test_a_query_that_may_look_nowhere_gets_zeros():
    attention, x = nn.MultiheadAttention(4, 2), tl.randn(3, 2, 4, requires_grad=True)
    output, weights = attention(x, x, x, tl.tensor([[False] * 3, [True] * 3]))
    output.sum().backward()
    assert not weights[1].any() and not output[:, 1].any() and x.grad.isfinite().all()


def test_is_causal_stands_for_the_mask():
    layer, x = nn.TransformerEncoderLayer(4, 2, 6, 0.0), tl.randn(5, 2, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    assert mask.isinf().tolist() == FUTURE.tolist()
    assert tl.equal(layer(x, is_causal=True), layer(x, mask))


def test_recurrent_dropout_acts_between_layers_in_training():
    one, two, x = nn.GRU(4, 3, dropout=0.5), nn.GRU(4, 3, 2, dropout=0.5), tl.randn(5, 2, 4)
    assert tl.equal(one(x)[0], one(x)[0])
    assert not tl.equal(two(x)[0], two(x)[0])
    assert tl.equal(two.eval()(x)[0], two(x)[0])


def test_pretrained_embedding():
    table = tl.arange(6.0).reshape(3, 2)
    assert not nn.Embedding.from_pretrained(table).weight.requires_grad
    layer = nn.Embedding.from_pretrained(table, freeze=False, padding_idx=1)
    rows = layer(tl.tensor([1, 2]))
    rows.sum().backward()
    assert rows.tolist() == [[2, 3], [4, 5]]
    assert layer.weight.grad.tolist() == [[0, 0], [0, 0], [1, 1]]
    assert not nn.Embedding(3, 2, padding_idx=1).weight[1].any()


def test_what_is_left_out_says_so():
    for use in (
        lambda: nn.parallel.data_parallel(nn.ReLU(), tl.ones(1)),
        lambda: nn.Embedding(3, 2, sparse=True),
    ):
        with pytest.raises(NotImplementedError, match="tinygrad_like"):
            use()
