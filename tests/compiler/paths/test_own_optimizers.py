"""An update that the user has written joins the program of its gradients, wherever a log begins."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like.compiler.paths.deferrer import Deferrer
from tinygrad_like.compiler.paths.paths import Paths

pytestmark = pytest.mark.not_at_once


def adam(p, m, v, step):
    g = p.grad.data
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.99).addcmul_(g, g, value=0.01)
    p.data.addcdiv_(m, v.sqrt().add_(1e-3), value=-0.01 / (1 - 0.9**step))


@tl.no_grad()
def lars(p, m, v, step):
    length = p.grad.norm()
    p -= 0.01 * tl.where(length > 0, p.norm() / length, 1.0) * p.grad


@tl.no_grad()
def averaged(p, m, v, step):
    m.lerp_(p.grad, 10 / (step + 10))  # from above a half to below it
    p.sub_(m.clamp(-1 / step, 1 / step), alpha=0.1)


def train(trainer, update, steps, each_step=lambda step: None):
    weights = list(trainer.model.parameters())
    buffers = [(tl.zeros_like(p), tl.zeros_like(p)) for p in weights]
    for step in range(1, steps + 1):
        each_step(step)
        trainer.model.zero_grad()
        loss = F.cross_entropy(trainer.model(trainer.x), trainer.y)
        loss.backward()
        for p, (m, v) in zip(weights, buffers, strict=True):
            update(p, m, v, step)
        loss.item()


@pytest.mark.parametrize("update", [adam, lars, averaged])
def test_a_step_is_one_program_and_no_call_is_looked_up(update, monkeypatch):
    slow, flushes = [], []
    look_up, finish = Deferrer._look_up, Paths.finish
    monkeypatch.setattr(Deferrer, "_look_up", lambda *x: slow.append(x[1]) or look_up(*x))
    monkeypatch.setattr(Paths, "finish", lambda *x: flushes.append(x[3]) or finish(*x))
    trainer = Trainer()
    twin = trainer.twin()
    tl.eager(train)(twin, update, 40)
    with deferring():
        train(trainer, update, 40, lambda step: (slow.clear(), flushes.clear()))
        assert ([x.function for x in slow], flushes) == ([], ["a value that is needed"])
    np.testing.assert_allclose(trainer.weights(), twin.weights(), rtol=1e-9)


@pytest.mark.parametrize("before", range(0, 150, 30))
def test_deferring_starts_wherever_in_a_step_its_time_comes(before):
    """An update of halves is the one that looks whether it has."""
    tl.manual_seed(0)
    for _ in range(before):
        tl.ones(1).exp()
    trainer = Trainer()
    trainer.model.bfloat16()
    trainer.x = trainer.x.bfloat16()
    trainer.steps(600)
    assert trainer.is_native()
