"""Machine code for halves and short integers gives what NumPy gives."""

import copy

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn

pytest.importorskip("llvmlite")
halves = pytest.mark.parametrize("half", [tl.float16, tl.bfloat16], ids=str)


def compiled(function, *args):
    step = tl.compile(function, fullgraph=True)
    return [step(*args) for _ in range(3)][-1]


def assert_same_bits(got, expected):
    assert got.dtype is expected.dtype and got.isnan().equal(expected.isnan())
    bits = [x[~x.isnan()].view(tl.uint8) for x in (got, expected)]
    assert bits[0].equal(bits[1])


@halves
def test_every_half_is_widened_and_every_tie_rounded_as_in_numpy(half):
    every = tl.arange(-(2**15), 2**15, dtype=tl.int16).view(half).clone()
    assert_same_bits(compiled(lambda x: x.float(), every), every.float())
    with np.errstate(all="ignore"):
        wide = every.double().numpy()
        ties = np.append((wide[1:] + wide[:-1]) / 2, [65520, -65520]).astype(np.float32)
    others = np.random.default_rng(0).integers(0, 2**32, 10**5, np.uint32).view(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = tl.tensor(np.concatenate([ties, *near, others, every.float().numpy()]))
    assert_same_bits(compiled(lambda x: x.to(half), x), x.to(half))


MOVES = [
    lambda x: tl.cat([x.T, x.T.flip(0)]).contiguous(),
    lambda x: nn.functional.pad(x, (1, 2), value=3),
    lambda x: x[tl.tensor([1, 1, 0])].tril(),
    lambda x: x.masked_fill(x > 2, 7) * 3 - x,
    lambda x: x.index_put((tl.tensor([2, 0]),), x[:2]),
    lambda x: x.scatter_reduce(0, x[:9].abs().long() % 3, -x, "amax"),
    lambda x: x.scatter_reduce(1, x.abs().long() % 5, x, "amin", include_self=False),
    lambda x: (x // 3 + x % 5).abs().clamp(1, 9),
    lambda x: x.max(1).values + x.argmin(1) + x.sum(1),
    lambda x: x.sort(1).values[:, :3] + x.topk(3).values,
    lambda x: x.double() + x.long() + x.bool() + (x.double() * 1.001).to(x.dtype),
    lambda x: x.view(tl.uint8) + 1,
    lambda x: x.as_strided((3, 4), (2, 5), 1) * 2,
]


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.int8, tl.int16], ids=str)
def test_moves_and_arithmetic(dtype):
    x = tl.randint(-100, 100, (19, 37)).to(dtype)
    results = compiled(lambda x: [move(x) for move in MOVES], x)
    for move, got in zip(MOVES, results, strict=True):
        assert_same_bits(got, move(x))


@pytest.mark.slow
@halves
def test_lengths_that_change(half):
    tl.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0).to(half)
    with tl.no_grad():
        for turn in range(300):
            x = tl.randn(3 + turn * 7 % 23, 16).to(half)
            tl.testing.assert_close(
                layer(x), tl.eager(layer)(x), rtol=0, atol=8 * tl.finfo(half).eps
            )


@halves
@pytest.mark.parametrize("wrapper", [lambda f: f, tl.compile], ids=["deferred", "compiled"])
def test_training_follows_eager_code(half, wrapper):
    tl.manual_seed(0)
    layers = nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 9)
    start, tokens = nn.Sequential(*layers).to(half), tl.arange(9).repeat(2)

    def losses(wrapper):
        model = copy.deepcopy(start)
        optimizer = tl.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

        def step(scale):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(tokens) * scale, tokens)
            loss.backward()
            optimizer.step()
            return loss

        step = wrapper(step)
        return [step(1 + i % 7 / 1000).item() for i in range(40)]

    expected = tl.eager(losses)(lambda f: f)
    assert expected[-1] < expected[0] / 4
    assert losses(wrapper) == pytest.approx(expected, rel=4 * tl.finfo(half).eps)
