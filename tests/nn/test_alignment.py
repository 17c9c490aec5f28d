"""ctc_loss, against a sum over every alignment."""

import itertools

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring


def by_every_alignment(frames, text, blank):
    steps, classes = frames.shape
    total = 0.0
    for way in itertools.product(range(classes), repeat=steps):
        if [label for label, _ in itertools.groupby(way) if label != blank] == text:
            total += np.exp(frames[np.arange(steps), np.array(way, int)].sum())
    return -np.log(total) if total else np.inf


@pytest.mark.parametrize("seed", range(40))
def test_the_loss_is_that_of_all_alignments(seed):
    rng = np.random.default_rng(seed)
    steps, longest, blank = rng.integers(1, 6), rng.integers(0, 4), int(rng.integers(3))
    frames = rng.normal(size=(steps, 4, 3))
    texts = (blank + rng.integers(1, 3, (4, longest))) % 3
    times, sizes = rng.integers(0, steps + 1, 4), rng.integers(0, longest + 1, 4)
    found = F.ctc_loss(*map(tl.tensor, (frames, texts, times, sizes)), blank, "none")
    expected = [
        by_every_alignment(frames[: times[i], i], texts[i, : sizes[i]].tolist(), blank)
        for i in range(4)
    ]
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
def test_frames_past_the_end_do_not_count(junk):
    x = tl.randn(3, 1, 4, requires_grad=True)
    padded = tl.cat([x.detach(), tl.full((2, 1, 4), junk)]).requires_grad_()
    losses = [F.ctc_loss(each, tl.tensor([[1, 2]]), [3], [2]) for each in (x, padded)]
    sum(losses).backward()
    assert losses[0] == losses[1]
    assert padded.grad.equal(tl.cat([x.grad, tl.zeros(2, 1, 4)]))


def test_it_can_be_mapped():
    def loss(x):
        return F.ctc_loss(x, tl.tensor([[1, 2], [2, 0]]), [4, 3], [2, 1])

    x = tl.randn(3, 4, 2, 3, requires_grad=True)
    (expected,) = tl.autograd.grad(sum(map(loss, x)), x)
    tl.testing.assert_close(tl.vmap(tl.func.grad(loss))(x), expected)


def training():
    tl.manual_seed(0)
    model = tl.nn.Linear(3, 4).double()
    optimizer = tl.optim.SGD(model.parameters(), 0.1)

    def step():
        x, sizes = tl.randn(9, 2, 3).double(), tl.randint(0, 4, (2,))
        loss = F.ctc_loss(model(x).log_softmax(2), tl.randint(1, 4, (2, 3)), 9 - sizes // 2, sizes)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        return loss.item()

    return step


@pytest.mark.not_at_once
def test_a_hot_step_runs_natively_with_its_backward_pass():
    with tl.eager():
        step = training()
        expected = [step() for _ in range(30)]
    with deferring():
        step = training()
        np.testing.assert_allclose([step() for _ in range(30)], expected, rtol=1e-10)
        before = tl.report()
        step()
        after = tl.report()
    assert after.native_operations - before.native_operations > 50
