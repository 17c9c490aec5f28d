"""float16 and bfloat16, and the short integers."""

import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.nn import functional as F

halves = pytest.mark.parametrize("half", [tl.float16, tl.bfloat16], ids=str)
ROUNDED_ONCE = [
    lambda x: x * 0.1,
    lambda x: x.exp(),
    lambda x: x @ x.T,
    lambda x: (x * 4096).mean(),
    lambda x: x.var(1),
    lambda x: x[:2].prod(0),
    lambda x: x.cumsum(1),
    lambda x: F.gelu(x),
    lambda x: F.layer_norm(x, (64,), x[0].detach(), x[1].detach()),
    lambda x: F.interpolate(x[None, None], scale_factor=1.7, mode="bilinear"),
    lambda x: F.avg_pool1d(x.view(1, -1), 301, 7, 20, count_include_pad=False),
    lambda x: x * tl.tensor(0.1),
    lambda x: F.cross_entropy(x, tl.arange(16), label_smoothing=0.1),
    lambda x: F.scaled_dot_product_attention(x[None], x[None].detach(), x[None].detach()),
]


@halves
@pytest.mark.parametrize("function", ROUNDED_ONCE)
def test_a_result_is_that_of_float32_rounded_once(function, half):
    x = (tl.rand(16, 64) + 0.5).to(half).requires_grad_()
    wide = x.detach().float().requires_grad_()
    y, exact = function(x), function(wide)
    assert y.dtype is half and y.equal(exact.to(half))
    seed = tl.rand_like(y)
    y.backward(seed), exact.backward(seed.float())
    assert x.grad.dtype is half
    step = tl.finfo(half).eps * wide.grad.abs().max().item()
    tl.testing.assert_close(x.grad.float(), wide.grad, rtol=0, atol=2 * step)


@halves
def test_each_operation_of_the_user_rounds(half):
    class Twice(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.add(4096).sub(4096)

    x = tl.ones(2, dtype=half)
    assert x.add(4096).sub(4096).tolist() == Twice.apply(x).tolist() == [0, 0]
    assert x.add_(4096).sub_(4096).tolist() == [0, 0]


@halves
@pytest.mark.parametrize(
    "spread",
    [lambda x: x.expand(5000), lambda x: x[tl.zeros(5000).long()], lambda x: x.repeat(5000)],
)
def test_gradients_add_up_in_float32(spread, half):
    x = tl.ones(1, dtype=half, requires_grad=True)
    spread(x).backward(tl.ones(5000, dtype=half))
    assert x.grad.item() == tl.tensor(5000.0).to(half).item()


@halves
def test_adding_in_place_at_one_index_adds_up_in_float32(half):
    x = tl.zeros(1, dtype=half).index_add_(0, tl.zeros(4096).long(), tl.ones(4096, dtype=half))
    assert x.item() == 4096


@halves
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("layer", [nn.BatchNorm1d, nn.LayerNorm, lambda n: nn.GroupNorm(2, n)])
def test_a_norm_may_keep_float32_weights(layer, training, half):
    x, mixed, single = tl.randn(9, 4).to(half), layer(4).train(training), layer(4).train(training)
    y = mixed(x)
    assert y.dtype is half and y.equal(single(x.float()).to(half))
    tl.testing.assert_close(mixed.state_dict(), single.state_dict())
    assert tl.autograd.grad(y.sum(), mixed.bias)[0].tolist() == [9] * 4


@halves
def test_gradcheck_widens_halves_and_finds_a_wrong_rule(half):
    class Square(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0] * 2.01

    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)).to(half)
    x = tl.randn(2, 3).to(half).requires_grad_()
    assert tl.autograd.gradcheck(lambda x: model(x).float().to(half).sin(), x)
    with pytest.raises(tl.autograd.GradcheckError, match="Square"):
        tl.autograd.gradcheck(lambda x: Square.apply(model(x)), x)
    assert x.dtype is model[0].weight.dtype is half


@halves
def test_a_run_is_watched_and_drawn(half):
    model, x = nn.Linear(3, 2).to(half), tl.randn(4, 3).to(half)
    optimizer = tl.optim.LBFGS(model.parameters())

    def loss():
        optimizer.zero_grad()
        (value := model(x).square().mean()).backward()
        return value

    with tl.watch(model):
        optimizer.step(loss)
    assert loss() < 1e-3
    picture = str(tl.draw((model(x) * 2).sum()))
    assert half.name in picture and ">cast<" not in picture and "mul" in picture


@halves
def test_a_number_is_compared_as_the_tensor_would_hold_it(half):
    x = tl.tensor(0.1, dtype=half)
    assert x == 0.1 and not x < 0.1 and not x > 0.1


def test_promotion_and_limits_are_those_of_pytorch():
    torch = pytest.importorskip("torch")
    names = [name for name, each in vars(tl).items() if isinstance(each, tl.dtype)]
    for name in names:
        ours, theirs = getattr(tl, name), getattr(torch, name)
        facts = ["itemsize", "is_floating_point", "is_complex"] + ["is_signed"] * (name[0] != "q")
        if "float4" not in name and (ours.is_floating_point or ours.is_complex):
            for fact in ("eps", "min", "max", "tiny", "bits", "resolution"):
                expected = pytest.approx(getattr(torch.finfo(theirs), fact), rel=1e-15, abs=0)
                if (name, fact) == ("float8_e5m2fnuz", "eps"):  # PyTorch gives half of the step
                    expected = ml_dtypes.finfo(ml_dtypes.float8_e5m2fnuz).eps
                assert getattr(tl.finfo(ours), fact) == expected, (name, fact)
        elif "int" in name and "x" not in name:
            assert (tl.iinfo(ours).min, tl.iinfo(ours).max) == (
                torch.iinfo(theirs).min,
                torch.iinfo(theirs).max,
            )
        assert all(getattr(ours, x) == getattr(theirs, x) for x in facts), name
        assert pickle.loads(pickle.dumps(ours)) is ours
    real = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    kinds = [(name, shape) for name in real for shape in ((), (1,))]
    for pair in ((a, b) for a in kinds for b in kinds):
        got, expected = (
            lib.mul(*[lib.ones(shape, dtype=getattr(lib, name)) for name, shape in pair])
            for lib in (tl, torch)
        )
        assert got.type() == expected.type(), pair


@halves
def test_as_the_default_dtype(half):
    tl.set_default_dtype(half)
    try:
        model = nn.TransformerEncoderLayer(8, 2, 16)
        results = model(tl.randn(3, 8)), tl.tensor([0.5]), tl.arange(3) / 2, tl.linspace(0, 1, 3)
        assert repr(results[1]) == "tensor([0.5000])"
    finally:
        tl.set_default_dtype(tl.float32)
    assert {x.dtype for x in (*results, *model.parameters())} == {half}
    assert repr(results[1]) == f"tensor([0.5000], dtype={half})"


@halves
def test_draws_stay_in_range_and_are_fair(half):
    x = tl.empty(200_000, dtype=half)
    for draws in (tl.rand_like(x), x.clone().uniform_()):
        assert draws.dtype is half and draws.max() < 1 and abs(draws.mean() - 0.5) < 0.01
    assert abs(x.normal_(3, 2).std() - 2) < 0.03
    assert 100 < x.fill_(0.001).bernoulli().sum() < 300
    assert x.random_().max() <= 2 / tl.finfo(half).eps
    assert tl.empty(9999, dtype=tl.int8).random_().max() == 127


@halves
@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_an_optimizer_steps_in_float32(optimizer, half):
    start, gradient = tl.randn(50).to(half), tl.randn(50).to(half) * 1e-3
    weights = [nn.Parameter(start.to(dtype, copy=True)) for dtype in (half, tl.float32)]
    for w in weights:
        w.grad = gradient.to(w.dtype)
        getattr(tl.optim, optimizer)([w], lr=0.1).step()
    assert weights[0].equal(weights[1].to(half))


@halves
def test_vmap_and_second_derivatives(half):
    x = tl.randn(4, 5).to(half)
    assert tl.vmap(lambda row: row.softmax(0) * 3)(x).equal(x.softmax(1) * 3)
    second = tl.vmap(tl.func.grad(tl.func.grad(tl.sin)))(x[0])
    tl.testing.assert_close(second, -x[0].sin())


def test_numpy_and_pickles_bring_halves_into_a_new_process():
    data = pickle.dumps([tl.full((9000,), 100.0, dtype=half) for half in (tl.half, tl.bfloat16)])
    script = """if True:
        import pickle, sys, tinygrad_like as tl
        tl.finfo(tl.bfloat16)
        assert "ml_dtypes" not in sys.modules
        print([x.mean().item() for x in pickle.loads(sys.stdin.buffer.read())])
    """
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.stdout.strip() == b"[100.0, 100.0]", done.stderr
    for dtype in (tl.half, tl.bfloat16, tl.int8, tl.int16):
        array = np.arange(3).astype(dtype.numpy)
        assert tl.tensor(array).dtype is tl.from_numpy(array).dtype is dtype
        assert tl.tensor([array, array]).numpy().dtype == array.dtype
