"""Volumes, resizing, warping, bags and the rarer losses: beside PyTorch, in every mode."""

import itertools

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.nn.beside import compare_functions, normal
from tests.ops.modes import as_pytorch, every_mode
from tinygrad_like import nn

IMAGES, VOLUMES = (2, 2, 5, 4), (2, 2, 4, 3, 4)


def call(name, *args, **kwargs):
    """Lists stand for integer tensors."""

    def function(lib, *inputs):
        given = [lib.tensor(x) if isinstance(x, list) else x for x in args]
        return getattr(lib.nn.functional, name)(*inputs, *given, **kwargs)

    return function


def bags(mode):
    def function(lib, weight):
        index, offsets = lib.tensor([3, 0, 1, 1, 2, 0, 3]), lib.tensor([0, 2, 2, 5])
        return lib.nn.functional.embedding_bag(index, weight, offsets, mode=mode, padding_idx=2)

    return function


def transformed(lib, x, theta):
    grid = lib.nn.functional.affine_grid(theta, (2, 2, 3, 4), False)
    return lib.nn.functional.grid_sample(x, grid, "bilinear", "reflection", False)


def spelt(lib, x):
    """Through log_softmax, without which PyTorch's gradient is not that of its loss."""
    loss = call("ctc_loss", [[1, 1, 2], [2, -100, -100]], [5, 3], [3, 1])
    return loss(lib, x.log_softmax(-1))


def unpooled(lib, x):
    return lib.nn.functional.max_unpool3d(*call("max_pool3d", 2, return_indices=True)(lib, x), 2)


CALLS = {
    "conv3d": (call("conv3d", (2, 1, 1), 1, (2, 1, 2), 2), VOLUMES, (4, 1, 2, 2, 2), (4,)),
    "transposed": (call("conv_transpose3d", 2, 1, 1, 2, (2, 1, 1)), VOLUMES, (2, 2, 2, 2, 3), (4,)),
    "unpooled": (unpooled, (2, 2, 4, 2)),
    "avg_pool3d": (call("avg_pool3d", 3, 2, 1, True, False), VOLUMES),
    "adaptive": (call("adaptive_max_pool3d", (3, 2, 2), return_indices=True), VOLUMES),
    "fold": (call("fold", (4, 5), 2, 1, 1, 2), (2, 8, 9)),
    "bicubic": (call("interpolate", (7, 3), mode="bicubic"), IMAGES),
    "antialias": (call("interpolate", (2, 7), mode="bilinear", antialias=True), IMAGES),
    "transformed": (transformed, IMAGES, (2, 2, 3)),
    "mean of bags": (bags("mean"), (4, 3)),
    "max of bags": (bags("max"), (4, 3)),
    "ctc": (spelt, (5, 2, 3)),
    "labels": (call("multilabel_margin_loss", [[2, 0, -1], [1, -1, 0]]), (2, 3)),
    "local_response_norm": (call("local_response_norm", 2, 1.0), IMAGES),
}


@every_mode
@pytest.mark.parametrize("name", CALLS)
def test_in_every_mode(name, check):
    check(*CALLS[name])


SIZES = [{"size": (3, 11)}, {"size": (1, 9)}, {"scale_factor": (0.6, 1.3)}, {"scale_factor": 2}]
FILTERS = [
    {"mode": mode, "antialias": antialias, "align_corners": corners}
    for mode in ("bilinear", "bicubic")
    for antialias, corners in itertools.product([False, True], repeat=2)
] + [{"mode": "lanczos", "antialias": True}]


@pytest.mark.parametrize("how", [*FILTERS, {"mode": "area"}, {"mode": "nearest-exact"}], ids=str)
def test_resizing(torch, how):
    for size in SIZES:
        compare_functions(torch, "interpolate", [normal(2, 1, 13, 9)], size | how, np.float64)


@pytest.mark.parametrize("how", FILTERS, ids=str)
def test_bytes_are_resized_to_the_same_bytes(torch, how):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 37, 29), np.uint8)
    for size in SIZES:
        compare_functions(torch, "interpolate", [image], size | how, np.float64)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_sampling_a_grid(mode, padding, corners):
    sample = call("grid_sample", mode, padding, corners)
    as_pytorch(lambda lib, x, grid: sample(lib, x, grid * 2), (2, 2, 4, 1), (2, 3, 3, 2))
    as_pytorch(lambda lib, x, grid: sample(lib, x, grid * 2), IMAGES, (2, 3, 3, 2))
    if mode != "bicubic":
        as_pytorch(sample, VOLUMES, (2, 2, 3, 2, 3))


def test_a_point_far_outside_reads_zeros():
    grid = tl.tensor([[[[1e30, 0.0], [-3.0, 0.0]]]])
    assert F.grid_sample(tl.full((1, 1, 2, 2), tl.inf), grid).tolist() == [[[[0, 0]]]]


def test_a_text_that_is_too_long_has_no_gradient_with_zero_infinity():
    x = tl.randn(2, 1, 3, requires_grad=True)
    assert F.ctc_loss(x, tl.tensor([[1, 1]]), [2], [2]) == tl.inf
    F.ctc_loss(x, tl.tensor([[1, 1]]), [2], [2], zero_infinity=True).backward()
    assert not x.grad.any()


def test_a_maximum_of_two_windows_is_unpooled_with_its_true_gradient():
    x = tl.tensor([[0.0, 5.0, 1.0]], requires_grad=True)
    F.max_unpool1d(*F.max_pool1d(x, 2, 1, return_indices=True), 2, 1).sum().backward()
    assert x.grad.tolist() == [[0, 1, 0]]


def test_random_layers_draw_what_they_say():
    tl.manual_seed(0)
    x = tl.randn(200, 50, 2, 1, 2)
    for layer in (nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)):
        assert [layer(x).mean().item(), layer(x).std().item()] == pytest.approx([0, 1], abs=0.03)
    dropped = (nn.Dropout3d(0.3)(x) == 0).flatten(2)
    assert dropped.all(2).equal(dropped.any(2))
    assert dropped.float().mean().item() == pytest.approx(0.3, abs=0.02)
    slopes = nn.RReLU(0.2, 0.4)(-x.abs()) / -x.abs()
    assert [slopes.min().item(), slopes.max().item()] == pytest.approx([0.2, 0.4], abs=1e-3)


X, INDEX = tl.ones(1, 2, 3, 3), tl.tensor([0, 1])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: F.conv3d(X, tl.ones(1, 2, 1, 1, 1)), "conv3d: input .* has 1 channels"),
        (lambda: F.conv3d(X, tl.ones(1, 1, 3, 1, 1)), "conv3d: the padded input"),
        (lambda: F.fold(X[0], 3, 2), r"fold: .* needs \(N, C·4, 4\)"),
        (lambda: F.grid_sample(X, tl.ones(1, 2, 2, 3)), "grid_sample: got input"),
        (lambda: F.grid_sample(X, tl.ones(1, 2, 2, 2), "cubic"), "got mode 'cubic'"),
        (lambda: F.affine_grid(tl.ones(1, 3, 3), X.shape), "affine_grid: got theta"),
        (lambda: F.interpolate(X, 2, antialias=True), "antialias needs mode"),
        (lambda: F.interpolate(X.long(), 2, mode="bicubic"), "needs a floating-point"),
        (lambda: F.embedding_bag(INDEX, X[0, 0]), "with offsets"),
        (lambda: F.embedding_bag(INDEX, X[0, 0], INDEX + 1), "offsets that rise from 0"),
        (lambda: F.ctc_loss(X[0, 0], INDEX + 2, 3, 2), "labels below 3"),
        (lambda: F.ctc_loss(X[0, 0], INDEX + 1, 4, 2), "input lengths of at most 3"),
        (lambda: F.multi_margin_loss(X[0, :, 0], INDEX + 2), "labels below 3"),
        (lambda: F.max_unpool2d(X, X.long() * 99, 2), "99"),
        (lambda: nn.GRU(2, 3, proj_size=2), "needs an LSTM"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises((RuntimeError, ValueError, IndexError), match=message):
        use()


def test_halves_are_resampled_in_float32():
    x, grid = tl.randn(1, 1, 2, 900).bfloat16(), tl.rand(1, 1, 50, 2).bfloat16()
    assert F.grid_sample(x, grid).equal(F.grid_sample(x.float(), grid.float()).bfloat16())
    half, single = (F.interpolate(y, (3, 70), mode="bicubic") for y in (x, x.float()))
    assert half.equal(single.bfloat16())
