"""`vmap`, beside a loop."""

import itertools

import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.autograd import Function, grad
from tinygrad_like.nn import functional as F
from tinygrad_like.testing import assert_close


class Halved(Function):
    """The identity, with half the gradient."""

    @staticmethod
    def forward(ctx, x, y):
        return x * y, x + 1

    @staticmethod
    def backward(ctx, g, h):
        return (g + h) / 2, g


def written(x, y):
    out = tl.zeros(2, 3, dtype=x.dtype)
    view = out.T
    out[0] = y
    out[:, 1:].add_(x[:, :2]).mul_(y[0])
    return view


def scattered(x, y):
    out = x.clone()
    out[:, y.argsort()[:2]] = y[1:]
    out[x.argmax(0)[0]] = 7.0
    return out


def under_no_grad(x, y):
    with tl.no_grad():
        z = x * y
    return z * x


# Each takes x (2, 3) and y (3,).
FUNCTIONS = {
    "broadcasting": lambda x, y: tl.where(x > y, x * y[0], y.clamp(x.min(), 1)) + y.sum(),
    "reductions": lambda x, y: x.sum(0) * y.mean() + x.amax((0, 1)) + x.logsumexp(0) + x.std(),
    "shapes": lambda x, y: tl.cat([x.T.reshape(-1), y.expand(2, 3).flip(1).flatten(), tl.ones(1)]),
    "products": lambda x, y: x @ y + (y @ x.T) * y.dot(y) + tl.einsum("ij,j->i", x, y),
    "orders": lambda x, y: x.sort(1).values.cumsum(0) * y.topk(1).values + x.max(0).values,
    "indices": lambda x, y: x[:, y.argsort()] + y[x.argmin(1)].sum() + x[[1, 1]],
    "gather": lambda x, y: x.gather(1, y.argsort()[None]).scatter_add(1, x.argsort()[:1], y[None]),
    "writes": written,
    "writes by index": scattered,
    "layers": lambda x, y: (
        F.layer_norm(F.gelu(F.linear(y, x)), (2,)) + F.pad(y, (1, -2)).softmax(0)
    ),
    "losses": lambda x, y: F.cross_entropy(x, y[1:].argsort()) + F.mse_loss(x[0], y),
    "convolution": lambda x, y: F.conv1d(x, y[1:].view(2, 1, 1), padding=1, groups=2),
    "pooling": lambda x, y: F.max_pool1d(x.round() + x * 0 + y[0], 2, 1) + F.avg_pool1d(x, 2, 1),
    "no rule": lambda x, y: tl.linalg.solve(x @ x.T + tl.eye(2), y[:2]),
    "cuts": lambda x, y: x * y.detach() + (x * y).detach() + under_no_grad(x, y),
    "a Function": lambda x, y: sum(Halved.apply(x, y)),
    "a gradient inside": lambda x, y: tl.func.grad(lambda x: (x @ y).tanh().sum())(x),
    "a constant": lambda x, y: y * 1,
}


@pytest.mark.parametrize("in_dims", [(0, 0), (2, None), (None, -1)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_a_loop(name, in_dims):
    tl.manual_seed(0)
    func, args, columns = FUNCTIONS[name], [], []
    for shape, dim in zip([(2, 3), (3,)], in_dims, strict=True):
        x = tl.randn(shape) if dim is None else tl.randn(4, *shape).movedim(0, dim)
        args.append(x.double().requires_grad_())
        columns.append([args[-1]] * 4 if dim is None else args[-1].unbind(dim))
    looped = tl.stack(list(map(func, *columns)), -1)
    mapped = tl.vmap(func, in_dims, out_dims=-1)(*args)
    assert_close(mapped, looped)
    u = tl.randn_like(looped)
    assert_close(*[grad(y, args, u, materialize_grads=True) for y in (mapped, looped)])
    with tl.no_grad():
        assert_close(tl.vmap(func, in_dims, -1, chunk_size=3)(*args), looped)


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (
            lambda: [
                nn.Conv2d(1, 2, 3),
                nn.MaxPool2d(2),
                nn.Conv2d(2, 2, 1),
                nn.BatchNorm2d(2).eval(),
            ],
            tl.arange(144.0).sin().view(4, 1, 6, 6),
        ),
        (
            lambda: [
                nn.Embedding(5, 4),
                nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True),
            ],
            tl.arange(8).view(4, 2) % 3,
        ),
    ],
)
def test_a_gradient_for_each_sample(make, x):
    tl.manual_seed(0)
    model, labels = nn.Sequential(*make(), nn.Flatten(), nn.Linear(8, 3)), tl.tensor([0, 2, 1, 0])

    def loss(parameters, x, label):
        return F.cross_entropy(tl.func.functional_call(model, parameters, x[None]), label[None])

    parameters = dict(model.named_parameters())
    gradients = tl.vmap(tl.func.grad(loss), (None, 0, 0))(parameters, x, labels)
    for i in range(4):
        expected = grad(loss({}, x[i], labels[i]), parameters.values())
        assert_close([each[i] for each in gradients.values()], expected)


def test_nested_and_in_containers():
    a, b = tl.arange(2.0), tl.arange(3.0)
    outer = tl.vmap(lambda x: tl.vmap(lambda y: x * y + x)(b))(a)
    assert_close(outer, tl.outer(a, b + 1))
    func = tl.vmap(
        lambda d, k=1: {"sum": d["x"] + d["y"] * k, "y": d["y"]},
        ({"x": 0, "y": None},),
        {"sum": 1, "y": None},
    )
    assert_close(func({"x": a, "y": b}, k=2), {"sum": a + 2 * b[:, None], "y": b})


def test_the_function_runs_once():
    calls = itertools.count(1)
    assert tl.vmap(lambda x: x * next(calls))(tl.ones(100)).tolist() == [1] * 100


def test_an_empty_batch():
    assert tl.vmap(nn.Linear(3, 2))(tl.zeros(0, 3)).shape == (0, 2)


def test_randomness():
    x = tl.ones(4, 50)
    same, different = (tl.vmap(F.dropout, randomness=each)(x) for each in ("same", "different"))
    assert len({*map(tuple, same.tolist())}) == 1
    assert len({*map(tuple, different.tolist())}) == 4


def test_a_bad_index_in_a_later_example_raises():
    with pytest.raises(IndexError):
        tl.vmap(nn.Embedding(3, 2))(tl.tensor([0, 3]))


@pytest.mark.parametrize(
    ("func", "words"),
    [
        (lambda x: x * x.sum().item(), r"item\(\) needs the values"),
        (lambda x: x if x.sum() > 0 else -x, "needs the values"),
        (lambda x: x[x > 0], "mask needs the values"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: tl.tensor(x.numpy()), "numpy"),
        (F.dropout, "random numbers"),
        (lambda x: x.add_(1), "writes to an argument"),
        (nn.BatchNorm1d(2), "from outside"),
        (lambda x, w=nn.Parameter(tl.ones(1)): (x * w).sum().backward(), "changes .grad"),  # noqa: B008
    ],
)
def test_refuses_what_a_tape_would_freeze(func, words):
    x = tl.ones(3, 2, 2)
    with pytest.raises(RuntimeError, match=f"(?s)vmap: .*{words}.*test_vmap.py"):
        tl.vmap(func)(x)
    assert (x == 1).all()


def test_values_that_are_the_same_for_all_may_be_read():
    scale = tl.tensor(2.0)
    assert tl.vmap(lambda x: x * scale.item())(tl.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: tl.vmap(tl.add)(x, x[:2]), r"sizes \[2, 3\]"),
        (lambda x: tl.vmap(tl.add)(x, 2), "cannot map over int"),
        (lambda x: tl.vmap(tl.sin, 1)(x), "dimension 1"),
        (lambda x: tl.vmap(tl.sin, (0, 0))(x), "in_dims"),
        (lambda x: tl.vmap(tl.sin, None)(x), "sizes"),
        (lambda x: tl.vmap(tl.sin, 0, None)(x), "out_dims is None"),
        (lambda x: tl.vmap(lambda x: 1)(x), "returned int"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words):
        call(tl.ones(3))
