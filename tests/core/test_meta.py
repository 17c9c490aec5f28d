"""The meta device: shapes without memory, and never a value."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn


def meta(*shape, **options):
    return tl.ones(shape, device="meta", **options)


def rotary():
    return 1.0 / 1e4 ** (tl.arange(0, 8, 2, dtype=tl.int64).to(dtype=tl.float) / 8)


def table():
    x = tl.zeros(6, 8)
    x[:, 0::2] = (tl.arange(6)[:, None] * rotary()).sin()
    return x


MADE = [
    rotary,
    table,
    lambda: tl.arange(9).expand(1, -1),
    lambda: tl.tril(tl.ones(5, 5, dtype=tl.bool)).view(1, 1, 5, 5),
    lambda: tl.linspace(0, 1, 4),
    lambda: tl.tensor(-1e4),
    lambda: tl.as_tensor(np.ones(3)),
    lambda: tl.full((2, 3), 2).t().contiguous().flatten(),
    lambda: tl.eye(3).half() @ tl.randn(3, 2, dtype=tl.half),
    lambda: tl.cat([tl.rand(2), tl.normal(0, 1, (3,))]).cumsum(0),
    lambda: tl.stack(tl.meshgrid(tl.arange(2), tl.arange(3))).permute(1, 2, 0).reshape(6, 2).sum(1),
    lambda: tl.outer(tl.randperm(3), tl.randint(5, (2,))).float().softmax(-1).max(1).indices,
    lambda: tl.zeros(5, 2)[tl.tensor([1, 2])].repeat(2, 1).norm(dim=0),
    lambda: tl.empty(4).bernoulli_().exponential_().clamp_(0, 1).new_zeros(2),
    lambda: tl.randn_like(tl.empty(2, 4)).view(tl.uint8).as_strided((2, 2), (1, 1)),
    lambda: nn.Sequential(nn.Embedding(5, 4, 0), nn.LayerNorm(4), nn.Linear(4, 2))(tl.arange(3)),
    lambda: nn.Conv2d(2, 3, 3)(tl.ones(1, 2, 5, 5)).relu(),
]


@pytest.mark.parametrize("make", MADE)
def test_what_is_made_on_the_meta_device_has_the_real_shape_and_dtype(make):
    with tl.device("meta"):
        x = make()
    real = make()
    assert x.is_meta and x.device == tl.device("meta") and not x.is_cpu and real.is_cpu
    assert (x.shape, x.dtype, x.requires_grad) == (real.shape, real.dtype, real.requires_grad)


READS = [
    lambda x: x[0].item(),
    lambda x: float(x.sum()),
    lambda x: bool(x[0] > 0),
    lambda x: x.tolist(),
    lambda x: x.numpy(),
    lambda x: np.asarray(x),
    lambda x: x.cpu(),
    lambda x: x.to("cpu"),
    lambda x: x.to(tl.ones(1)),
    lambda x: x.nonzero(),
    lambda x: tl.inverse(x.diag()),
    lambda x: tl.vmap(tl.sin)(x),
    lambda x: tl.summary(nn.ReLU(), x),
    lambda x: x.equal(x),
    lambda x: tl.tensor([x[0], x[1]]),
    lambda x: tl.tensor(x, device="cpu"),
    lambda x: tl.ones(3).copy_(x),
    lambda x: tl.ones(3).add_(x),
    lambda x: tl.ones(3, requires_grad=True).clone().mul_(x),
    lambda x: tl.ones(3).__setitem__(x.long(), 2.0),
    lambda x: tl.ones(3).__setitem__(x > 0, 2.0),
    lambda x: tl.ones(3).scatter_(0, tl.arange(3), x),
    lambda x: (x * tl.ones(3, requires_grad=True)).sum().backward(),
]


@pytest.mark.parametrize("read", READS)
def test_a_meta_tensor_never_gives_values(read):
    with pytest.raises((RuntimeError, TypeError), match="meta"):
        read(meta(3))


def test_a_huge_model_takes_no_memory_and_draws_nothing():
    before = tl.get_rng_state()
    tracemalloc.start()
    with tl.device("meta"):
        layers = nn.Linear(10**5, 10**5), nn.Embedding(10**7, 1000, 3), nn.LSTM(10**4, 10**4)
        model = nn.Sequential(*layers, nn.TransformerEncoderLayer(10**4, 8), nn.BatchNorm2d(10**8))
        weight = model.half()[0].weight
        for init in (nn.init.trunc_normal_, nn.init.orthogonal_, nn.init.eye_, nn.init.zeros_):
            init(weight)
        assert (weight.T * 2).norm(dim=0).shape == (10**5,)
        with pytest.raises(NotImplementedError, match="on the meta device it takes operands"):
            weight @ weight
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1e7 and tl.get_rng_state().equal(before)


def test_the_default_device_nests_and_leaves_real_tensors_real():
    x = tl.rand(3, 3)
    with tl.device("meta"):
        with tl.device("cpu"):
            assert tl.ones(1).is_cpu
        assert tl.get_default_device().type == "meta"
        results = x.tril(), x.bernoulli(), x.new_ones(2), tl.rand_like(x), tl.inverse(x), x.to(x)
        assert all(y.is_cpu for y in (*results, nn.Linear(2, 2, device="cpu").half().weight))
    tl.set_default_device("meta")
    try:
        assert tl.ones(1).is_meta
    finally:
        tl.set_default_device(None)
    assert tl.ones(1).is_cpu


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("assign", [True, False])
def test_a_model_is_built_on_meta_and_then_loaded(assign):
    real, x = tied(), tl.randn(4, 3)
    for model in (tied().to("meta"), copy.deepcopy(tied().to("meta"))):
        assert all(each.is_meta for each in model.state_dict().values())
        if not assign:
            with pytest.warns(UserWarning, match="assign=True"):
                model.load_state_dict(real.state_dict())
            with pytest.raises(NotImplementedError, match="to_empty"):
                model.to("cpu")
            model.to_empty(device="cpu")
        model.load_state_dict(real.state_dict(), assign=assign)
        assert model[2].weight is model[0].weight and model(x).equal(real(x))
        model(x).sum().backward()
        assert model[0].weight.grad.is_cpu


def test_skip_init_gives_real_memory_without_a_draw():
    before = tl.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 3, 2)
    assert layer.weight.is_cpu and layer.weight.requires_grad and tl.get_rng_state().equal(before)


def test_it_prints_and_pickles():
    x = pickle.loads(pickle.dumps(meta(2, 3, requires_grad=True)))
    assert repr(x) == "tensor(..., device='meta', size=(2, 3), requires_grad=True)"
    assert (x.stride(), x.data_ptr(), x.untyped_storage().nbytes()) == ((3, 1), 0, 24)


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("wrapper", [lambda f: f, tl.compile])
def test_a_hot_function_of_real_tensors_is_not_taken_for_one_of_meta_tensors(wrapper):
    function = wrapper(
        lambda x: ((x * 2).tanh().sum(0), x.to("meta"), x.new_ones(2, device="meta"))
    )
    real, hollow = nn.Parameter(tl.ones(3, 2)), nn.Parameter(meta(3, 2))
    for x in [real] * 700 + [hollow] * 20 + [real] * 3:
        y, *others = function(x)
        assert y.is_meta == x.is_meta and all(each.is_meta for each in others)
        assert x.is_meta or y[0].item() == pytest.approx(3 * np.tanh(2))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[(name, (4,)) for name in ("BatchNorm1d", "LayerNorm", "RMSNorm", "PReLU")],
        *[(name, (4, 4)) for name in ("Linear", "Embedding", "GroupNorm", "GRU", "LSTMCell")],
        *[(name, (4, 2)) for name in ("MultiheadAttention", "TransformerDecoderLayer")],
        *[(name, (4, 4, 3)) for name in ("Conv1d", "ConvTranspose2d", "Bilinear")],
    ],
)
def test_a_layer_puts_all_its_tensors_on_its_device(name, args):
    layer = getattr(nn, name)(*args, device="meta", dtype=tl.bfloat16)
    assert all(
        x.is_meta and x.dtype in (tl.bfloat16, tl.int64) for x in layer.state_dict().values()
    )


def test_type_as_follows_to_the_meta_device():
    found = tl.ones(2).type_as(meta(1, dtype=tl.float16))
    assert found.is_meta and found.dtype is tl.float16
