"""Every function of `nn.functional` beside PyTorch's: values, dtypes, gradients and errors."""

import inspect

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.nn.beside import chance, compare_functions, converted, fixed, labels, normal, outcome

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INF = np.inf


def case(name, *args, **kwargs):
    shown = [x.shape if isinstance(x, np.ndarray) else x for x in args]
    return pytest.param(
        name, args, kwargs, id=f"{name}{shown}{list(kwargs) or ''}".replace(" ", "")
    )


CORNERS = np.array([-80, -25, -6, -3, -1, -1e-4, 0, 1e-4, 1, 3, 6, 25, 80.0])
ELEMENTWISE = """relu leaky_relu hardtanh relu6 elu selu gelu silu mish logsigmoid softplus
softsign sigmoid tanh hardswish celu hardshrink softshrink tanhshrink rrelu"""
IMAGES, LINES, SCORES = normal(2, 4, 7, 6), normal(2, 4, 9), normal(5, 3)
TIES = normal(2, 3, 6, 6).round()
CLASS_WEIGHTS, IGNORED = fixed(chance(3)), np.array([0, -100, 2, 1, -100])
Q, K, V = normal(2, 4, 3, 5), normal(2, 4, 6, 5), normal(2, 4, 6, 2)
SEES = np.array([[1, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1]], bool)
STATISTICS, AFFINE = (fixed(normal(4)), fixed(chance(4))), (normal(4, seed=1), normal(4, seed=2))
SIGNS = np.array([1, -1, -1, 1, -1])
REDUCTIONS = ("mean", "sum", "none")
SDPA, BCE = "scaled_dot_product_attention", "binary_cross_entropy"
VOLUMES, PLACES = normal(2, 2, 4, 5, 3), np.array([[[0, 3], [1, 2]]])
BY_DIMS = {1: LINES, 2: IMAGES, 3: VOLUMES}
PROJECTIONS = normal(12, 4), normal(12), None, None, False, 0.0, normal(4, 4), normal(4)

# fmt: off
CASES = [
    *(case(f"{name}_", fixed(CORNERS)) for name in ("celu", "elu", "hardtanh", "leaky_relu")),
    *(case(f"{name}_", fixed(CORNERS)) for name in ("rrelu", "selu")),
    *(case(name, fixed(CORNERS), 1.0, 7.0) for name in ("threshold", "threshold_")),
    case("softmin", SCORES, 1),
    *(case(name, VOLUMES, 0.3, False) for name in ("alpha_dropout", "feature_alpha_dropout")),
    case("dropout3d", VOLUMES, 1.0),
    case("conv3d", VOLUMES, normal(3, 2, 2, 3, 2), normal(3), padding="same"),
    case("conv_transpose3d", VOLUMES[0], normal(2, 3, 2, 1, 2), normal(3), 2, (1, 0, 0), 1),
    *(case(f"{kind}_pool3d", VOLUMES, 2, 1, 1) for kind in ("avg", "max")),
    *(case(f"adaptive_{kind}_pool3d", VOLUMES, (3, None, 2)) for kind in ("avg", "max")),
    case("adaptive_max_pool2d", TIES, 4, True),
    *(case(f"lp_pool{n}d", x, p, 2, None, True) for n, x in BY_DIMS.items() for p in (2, INF)),
    case("lp_pool1d", np.zeros((1, 4)), 2, 2),
    case("max_unpool1d", normal(1, 2, 2), PLACES, 2),
    case("max_unpool2d", normal(1, 2, 2), PLACES * 5, 2, output_size=(5, 4)),
    case("max_unpool3d", normal(1, 1, 2, 2), PLACES[None] * 9, 2),
    case("fold", normal(8, 6), (3, 4), 2),
    case("channel_shuffle", IMAGES, 2),
    case("local_response_norm", LINES, 3, 0.5),
    case("upsample", IMAGES, 5),
    case("grid_sample", IMAGES, normal(2, 3, 3, 2), align_corners=True),
    case("affine_grid", normal(2, 3, 4), (2, 1, 1, 3, 2), True),
    case("embedding_bag", labels(5, 2, 3), SCORES, mode="sum", per_sample_weights=normal(2, 3)),
    case("embedding_bag", labels(5, 6), SCORES, np.array([0, 4, 6]), include_last_offset=True),
    case("pdist", SCORES, 3),
    case("triplet_margin_with_distance_loss", SCORES, normal(5, 3, seed=1), SCORES * 2, swap=True),
    *(case(f"{name}_loss", normal(5), SIGNS) for name in ("hinge_embedding", "soft_margin")),
    case("multilabel_soft_margin_loss", SCORES, chance(5, 3), CLASS_WEIGHTS),
    case("multi_margin_loss", SCORES, labels(3, 5), 2, 0.7, CLASS_WEIGHTS),
    case("multilabel_margin_loss", SCORES, labels(4, 5, 3) - 1),
    case("poisson_nll_loss", SCORES, fixed(chance(5, 3) * 4), full=True),
    case("ctc_loss", fixed(LINES.T), np.array([1, 1, 1, 1]), (9, 4, 3, 1), (2, 1, 1, 0)),
    case("multi_head_attention_forward", *[normal(5, 2, 4)] * 3, 4, 2, *PROJECTIONS),
    *(case(name, x) for name in ELEMENTWISE.split() for x in (CORNERS, normal(), normal(0, 3))),
    case("hardsigmoid", fixed(CORNERS)),  # PyTorch's slope is 1/6 in float32, whatever the dtype
    case("relu_", fixed(CORNERS)),
    *(case(name, fixed(CORNERS), inplace=True) for name in ("relu", "elu", "silu", "leaky_relu")),
    case("leaky_relu", CORNERS, -0.3),
    case("elu", CORNERS, 0.25),
    case("gelu", CORNERS, approximate="tanh"),
    case("gelu", np.array([-1e15, 1e15]), approximate="tanh"),
    case("gelu", normal(), approximate="tanh"),
    case("gelu", normal(300, 300).T, approximate="tanh"),
    case("softplus", CORNERS, 2.0, 5.0),
    case("prelu", IMAGES, chance(4)),
    case("prelu", CORNERS, chance(1)),
    case("glu", IMAGES, -3),
    *(case(name, IMAGES, dim) for name in ("softmax", "log_softmax") for dim in (-1, 1, None)),

    *(case("linear", normal(*batch, 3), normal(4, 3), normal(4))
      for batch in ((), (1,), (5,), (0,), (2, 5), (2, 0, 2))),
    case("linear", normal(5, 1), normal(4, 1)),
    case("linear", normal(5, 0), normal(4, 0), normal(4)),
    case("linear", SCORES, normal(3)),
    case("linear", SCORES, normal(4, 3), normal(5, 1)),
    case("bilinear", normal(2, 5, 3), normal(2, 5, 4), normal(6, 3, 4), normal(6)),
    *(case("embedding", labels(5, *shape), SCORES) for shape in ((), (0,), (3, 4))),
    case("embedding", labels(5, 20).astype("i4"), SCORES, -1),
    case("embedding", labels(4, 3, 4), SCORES, max_norm=1.2, scale_grad_by_freq=True),
    case("one_hot", labels(4, 3, 2)),
    case("one_hot", labels(4), 6),
    case("one_hot", labels(4, 0), 6),

    case("conv1d", LINES, normal(6, 2, 3), normal(6), 2, 2, 2, 2),
    case("conv1d", LINES[0], normal(3, 4, 4), padding="same"),
    case("conv2d", IMAGES, normal(3, 4, 3, 3), normal(3), padding=1),
    case("conv2d", IMAGES, normal(6, 2, 3, 2), None, (2, 1), (0, 3), (1, 2), 2),
    case("conv2d", IMAGES, normal(8, 1, 2, 2), normal(8), padding="same", groups=4),
    case("conv2d", IMAGES[0], normal(3, 4, 1, 1), stride=3, padding="valid"),
    case("conv2d", IMAGES[:0], normal(3, 4, 3, 3), normal(3)),
    case("conv2d", normal(16, 8, 23, 20), normal(5, 8, 5, 3), stride=(2, 1), padding=2),
    case("conv_transpose1d", LINES, normal(4, 3, 3), normal(6), 2, 1, 1, 2, 2),
    case("conv_transpose2d", IMAGES, normal(4, 3, 4, 4), normal(3), 2, 1),
    case("conv_transpose2d", IMAGES[0], normal(4, 1, 2, 3), None, (1, 3), (2, 0), (1, 2), 2, 2),

    case("unfold", IMAGES, (2, 3), 2, 1, (1, 2)),
    case("max_pool1d", LINES, 3, 2, 1, 2, True),
    case("max_pool2d", IMAGES, 2),
    case("max_pool2d", IMAGES[:0], 2),
    case("max_pool2d", TIES, 2),
    case("max_pool2d", TIES[0], 3, 1, 1, return_indices=True),
    case("max_pool2d", IMAGES, (3, 2), (2, 3), 1, (1, 2), ceil_mode=True, return_indices=True),
    case("max_pool2d", np.array([[[1, np.nan, 2, -INF], [3, 4, -INF, -INF]]]), 2),
    case("avg_pool1d", LINES, 4, 3, 1, True),
    case("avg_pool2d", IMAGES, 2),
    case("avg_pool2d", IMAGES, (IMAGES.shape[2], 1)),
    case("avg_pool2d", IMAGES, (1, IMAGES.shape[3] + 2), 1, (0, 1), False, False),
    case("avg_pool2d", IMAGES, (3, 4), 2, 1, True, False),
    case("avg_pool2d", IMAGES[0], 3, 1, 1, divisor_override=5),
    *(case(f"adaptive_{kind}_pool1d", LINES, size) for kind in ("avg", "max") for size in (1, 4)),
    *(case(f"adaptive_{kind}_pool2d", TIES, size)
      for kind in ("avg", "max") for size in (1, (4, 3), (None, 9))),

    *(case("pad", IMAGES, amounts, mode) for amounts in ((1, 2, 3, 0), (-1, 2, 0, -2))
      for mode in ("constant", "reflect", "replicate", "circular")),
    case("pad", SCORES, (1, 0), value=-INF),
    case("pad", labels(9, 2, 3), (0, 1, 1, 1), value=7),
    case("interpolate", IMAGES, scale_factor=2),
    case("interpolate", IMAGES, scale_factor=(1.7, 0.6)),
    case("interpolate", LINES, 13, mode="linear"),
    case("interpolate", IMAGES, (10, 4), mode="bilinear", align_corners=True),
    case("interpolate", IMAGES, scale_factor=1.7, mode="bilinear"),
    case("pixel_shuffle", IMAGES, 2),
    case("pixel_unshuffle", TIES, 3),

    case("layer_norm", IMAGES, (7, 6), normal(7, 6), normal(7, 6, seed=1)),
    case("layer_norm", normal(40, 32) + 30, (32,), eps=0.1),
    case("layer_norm", normal(0, 4), (4,), *AFFINE),
    case("rms_norm", IMAGES, (6,), normal(6)),
    case("group_norm", IMAGES, 2, *AFFINE),
    *(case("batch_norm", x, *STATISTICS, *AFFINE, training, 0.3)
      for x in (IMAGES, normal(5, 4)) for training in (True, False)),
    case("batch_norm", LINES, None, None, training=True),
    case("instance_norm", IMAGES, *STATISTICS, *AFFINE),
    case("normalize", SCORES),
    case("normalize", np.zeros((2, 3)), 1, -1),
    case("cosine_similarity", SCORES, normal(1, 3)),
    *(case(name, LINES, 0.7, False) for name in ("dropout", "dropout1d", "dropout2d")),
    case("dropout", LINES, 1.0),

    case(SDPA, Q, K, V),
    case(SDPA, Q, K, V, is_causal=True, scale=0.3),
    case(SDPA, Q, K, V, SEES),
    case(SDPA, Q[0], K[0], V[0], normal(3, 6)),
    case(SDPA, Q, K[:, :2], V[:, :2], enable_gqa=True),

    *(case(name, SCORES, IGNORED, weight, reduction=reduction)
      for name in ("cross_entropy", "nll_loss") for weight in (None, CLASS_WEIGHTS)
      for reduction in REDUCTIONS),
    *(case(name, *pair) for name in ("cross_entropy", "nll_loss") for pair in (
        (SCORES, labels(3, 5)), (normal(3), labels(3)), (IMAGES, labels(4, 2, 7, 6)),
        (SCORES[:0], labels(3, 0)), (SCORES, np.full(5, -100)))),
    case("nll_loss", SCORES, labels(3, 5), size_average=False),
    case("cross_entropy", SCORES, labels(3, 5), ignore_index=1),
    case("cross_entropy", SCORES, IGNORED, CLASS_WEIGHTS, label_smoothing=0.2),
    case("cross_entropy", SCORES, chance(5, 3), CLASS_WEIGHTS, label_smoothing=0.2),
    case("cross_entropy", LINES, chance(2, 4, 9), reduction="none"),
    *(case(name, normal(*shape), normal(*shape, seed=1), reduction=reduction)
      for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
      for shape, reduction in (((5, 3), "mean"), ((), "none"), ((0,), "sum"))),
    case("smooth_l1_loss", CORNERS, np.zeros(13), beta=0),
    case("huber_loss", CORNERS, np.zeros(13), delta=3.0),
    case(BCE, chance(5, 3), chance(5, 3, seed=1), CLASS_WEIGHTS),
    case(BCE, np.array([0.0, 1, 0, 1]), fixed([0.0, 1, 1, 0]), reduction="none"),
    case(f"{BCE}_with_logits", CORNERS, chance(13)),
    case(f"{BCE}_with_logits", SCORES, chance(5, 3), fixed(chance(5, 1)), pos_weight=CLASS_WEIGHTS),
    case("kl_div", SCORES, chance(5, 3), reduction="batchmean"),
    case("kl_div", SCORES, fixed(np.eye(5, 3)), reduction="none"),
    case("kl_div", SCORES, normal(5, 3, seed=1), reduction="sum", log_target=True),
    case("gaussian_nll_loss", SCORES, chance(5, 1), chance(5), full=True, eps=0.4),
    case("pairwise_distance", SCORES, chance(5, 3), 1.5),
    case("margin_ranking_loss", normal(5), chance(5), SIGNS, 0.3),
    case("cosine_embedding_loss", SCORES, chance(5, 3), SIGNS, -0.2),
    case("triplet_margin_loss", SCORES, chance(5, 3), normal(5, 3, seed=1), swap=True),
]

REFUSED = [
    case("linear", SCORES, normal(4, 2)),
    case("linear", SCORES, normal(4, 3), normal(3)),
    case("linear", labels(3, 5, 3), normal(4, 3)),
    case("embedding", np.array([5]), SCORES),
    case("embedding", np.array([-1]), SCORES),
    case("embedding", normal(2), SCORES),
    case("one_hot", np.array([4]), 4),
    case("conv2d", IMAGES, normal(3, 5, 3, 3)),
    case("conv2d", IMAGES, normal(3, 4, 8, 3)),
    case("conv2d", IMAGES, normal(3, 4, 3, 3), stride=2, padding="same"),
    case("conv2d", IMAGES, normal(3, 4, 3, 3), padding=-1),
    case("conv_transpose2d", IMAGES, normal(4, 3, 3, 3), output_padding=1),
    case("max_pool2d", IMAGES, 8),
    case("max_pool2d", IMAGES, 2, padding=2),
    case("pad", IMAGES, (6, 0, 0, 0), "reflect"),
    case("pad", SCORES, (1, 1, 1)),
    case("interpolate", IMAGES),
    case("layer_norm", IMAGES, (7,)),
    case("group_norm", IMAGES, 3),
    case("batch_norm", normal(1, 4), None, None, training=True),
    case("dropout", SCORES, 1.5),
    case("gelu", SCORES, approximate="fast"),
    case(SDPA, Q, V, V),
    case("cross_entropy", SCORES, np.array([0, 1, 2, 3, 0])),
    case("cross_entropy", SCORES, labels(3, 4)),
    case("cross_entropy", SCORES, labels(3, 5, 1)),
    case("cross_entropy", SCORES, chance(5)),
    case("nll_loss", SCORES, np.array([0, 1, 2, -1, 0])),
    case("mse_loss", SCORES, SCORES, reduction="average"),
    case("mse_loss", SCORES, normal(4, 3)),
    case(BCE, SCORES, chance(5, 3)),
    case(BCE, chance(5, 1), chance(5)),
]
# fmt: on


@pytest.mark.parametrize(("name", "args", "kwargs"), CASES)
def test_same_as_pytorch(torch, name, args, kwargs):
    for dtype in (np.float32, np.float64):
        compare_functions(torch, name, args, kwargs, dtype)


@pytest.mark.parametrize(("name", "args", "kwargs"), REFUSED)
def test_refused_with_the_error_of_pytorch(torch, name, args, kwargs):
    with pytest.raises((RuntimeError, ValueError, IndexError)) as theirs:
        outcome(torch, getattr(torch.nn.functional, name), args, kwargs, np.float32)
    args, kwargs = converted(tl, (args, kwargs), np.float32, {})
    with pytest.raises(theirs.type, match=name):
        getattr(F, name)(*args, **kwargs)


def test_every_function_has_a_case_and_a_docstring():
    tested_below = {"step", "sum_squared_error", "gumbel_softmax"}
    assert {each.values[0] for each in CASES} == set(F.__all__) - tested_below
    assert all(inspect.getdoc(getattr(F, name)) for name in F.__all__)


@pytest.mark.parametrize(("name", "args", "kwargs"), {c.values[0]: c for c in CASES}.values())
def test_an_array_in_place_of_the_input_is_a_type_error(name, args, kwargs):
    rest, kwargs = converted(tl, (args[1:], kwargs), np.float32, {})
    with pytest.raises(TypeError, match="needs a tensor"):
        getattr(F, name)(np.array(args[0]), *rest, **kwargs)


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.sum_squared_error]
)
@pytest.mark.parametrize("shapes", [[(3, 1), (3,)], [(3,), (3, 1)], [(3, 3), (3,)], [(1,), (3,)]])
def test_a_loss_does_not_broadcast_into_a_table(loss, shapes):
    with pytest.raises(RuntimeError, match="same shape"):
        loss(*map(tl.ones, shapes))


def test_labels_are_copied_from_shared_memory():
    scores, given = tl.zeros(1, 2, requires_grad=True), np.array([0], np.int64)
    loss = F.cross_entropy(scores, tl.from_numpy(given))
    given[0] = 1
    loss.backward()
    assert scores.grad.tolist() == [[-0.5, 0.5]]


def test_step():
    x = tl.tensor([-1.0, 0.5, 2.0], requires_grad=True)
    y = F.step(x, 0.5)
    y.sum().backward()
    assert (y.tolist(), y.dtype, x.grad.tolist()) == ([0, 1, 1], tl.float32, [0, 0, 0])


def test_sum_squared_error():
    y = tl.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    loss = F.sum_squared_error(y, tl.ones(2, 2))
    loss.backward()
    assert (loss.item(), y.grad.tolist()) == (7, [[0, 1], [2, 3]])


@pytest.mark.parametrize(
    ("drop", "shape"), [(F.dropout1d, (40, 50, 3)), (F.dropout2d, (40, 50, 2, 3))]
)
def test_channels_are_dropped_whole(drop, shape):
    tl.manual_seed(0)
    kept = drop(tl.ones(shape), 0.75).flatten(2)
    assert kept.amin(2).tolist() == kept.amax(2).tolist()
    assert set(kept.flatten().tolist()) == {0, 4}
    assert kept.mean().item() == pytest.approx(1, abs=0.15)


def test_gumbel_softmax_draws_from_the_softmax():
    tl.manual_seed(0)
    logits = tl.tensor([0.1, 0.3, 0.6]).log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(4000, 3), tau=0.5, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.03)
    draws[:, 0].mean().backward()
    assert logits.grad.sign().tolist() == [1, -1, -1]
