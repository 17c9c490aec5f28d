"""Work on `p.data` is a model's work, though no parameter is among its operands."""

import copy

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like.compiler.paths.segment import Segment
from tinygrad_like.core.modes import state

pytestmark = pytest.mark.not_at_once


def by_copying(model, target):
    for p, q in zip(model.parameters(), target.parameters(), strict=True):
        q.data.copy_(0.1 * p.data + 0.9 * q.data)


def in_place(model, target):
    for p, q in zip(model.parameters(), target.parameters(), strict=True):
        q.data.mul_(0.9).add_(p.data, alpha=0.1)


def by_states(model, target):
    old = target.state_dict()
    target.load_state_dict({k: 0.1 * x + 0.9 * old[k] for k, x in model.state_dict().items()})


def by_assigning(model, target):
    for p, q in zip(model.parameters(), target.parameters(), strict=True):
        q.data = 0.1 * p.data + 0.9 * q.data


def train(trainer, follow, steps):
    """What the target network gives after each step, and how much NumPy did for the last."""
    target, seen = copy.deepcopy(trainer.model), []
    for _ in range(steps):
        before = tl.report().eager_operations
        trainer.step()
        follow(trainer.model, target)
        with tl.no_grad():
            seen.append(target(trainer.x).numpy())
    return seen, tl.report().eager_operations - before


@pytest.mark.parametrize("follow", [by_copying, in_place, by_states])
def test_a_target_network_follows_natively(follow):
    trainer = Trainer()
    wanted, _ = tl.eager(train)(trainer.twin(), follow, 20)
    with deferring():
        seen, eager = train(trainer, follow, 20)
    assert eager == 0
    np.testing.assert_allclose(seen, wanted, rtol=1e-10)


def test_assigning_data_is_left_to_numpy_as_each_would_end_a_segment():
    trainer = Trainer()
    wanted, _ = tl.eager(train)(trainer.twin(), by_assigning, 500)
    np.testing.assert_allclose(train(trainer, by_assigning, 500)[0], wanted, rtol=1e-8)
    assert not state.engine.paths.takes_aliases
    assert trainer.is_native()


def test_an_alias_of_a_tensor_in_the_segment_takes_a_shortcut(monkeypatch):
    trainer = Trainer()
    target = copy.deepcopy(trainer.model)
    with deferring(native=False):
        for step in range(20):
            if step == 19:
                monkeypatch.setattr(Segment, "enter", None)
            trainer.step()
            by_copying(trainer.model, target)
            with tl.no_grad():
                target(trainer.x).numpy()


def test_a_shortcut_for_an_alias_takes_no_other_memory():
    def run():
        a, b = (tl.nn.Parameter(tl.full((3,), x)) for x in (1.0, 10.0))
        sources = [a] * 10 + [b, a, b]
        return [((a * 2 + b * 3) * each.data).sum().item() for each in sources]

    with deferring(native=False):
        assert run() == [96.0] * 10 + [960.0, 96.0, 960.0]
