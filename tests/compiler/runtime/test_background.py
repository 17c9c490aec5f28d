"""Machine code goes on while Python does, and only a clock can tell."""

import copy
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths.kinds import stored
from tinygrad_like.compiler.runtime import background, redo
from tinygrad_like.compiler.runtime import threads as threads_module
from tinygrad_like.core.modes import running

pytestmark = pytest.mark.not_at_once


class Loop:
    """Large enough for threads. Its `lengths` take turns."""

    def __init__(self, lengths=(128,)):
        self.generator, self.lengths, self.count = tl.Generator().manual_seed(0), lengths, 0
        self.model = nn.MLP([64, 96, 96, 8])
        for parameter in self.model.parameters():
            parameter.data = tl.randn(parameter.shape, generator=self.generator) / 8
        self.optimizer = tl.optim.Adam(self.model.parameters())
        self.weight = next(self.model.parameters())

    def step(self):
        self.count += 1
        self.x = tl.randn(
            self.lengths[self.count % len(self.lengths)], 64, generator=self.generator
        )
        self.optimizer.zero_grad()
        self.scores = self.model(self.x)
        self.loss = self.scores.square().mean()
        self.loss.backward()
        self.optimizer.step()


def overwrite(x):
    x.detach()[0] = 1
    return x


READS = {
    "nothing": lambda loop: tl.zeros(()),
    "the loss": lambda loop: loop.loss,
    "the scores": lambda loop: loop.scores,
    "a weight": lambda loop: loop.weight,
    "a gradient": lambda loop: loop.weight.grad,
    "the state": lambda loop: loop.optimizer.state[loop.weight]["exp_avg"],
    "a copy": lambda loop: next(copy.deepcopy(loop.model).parameters()),
    "a write to the batch": lambda loop: overwrite(loop.x),
    "a write to the scores": lambda loop: overwrite(loop.scores),
    "a write to a weight": lambda loop: overwrite(loop.weight),
    "a test pass": lambda loop: tl.no_grad()(loop.model)(loop.x),
}


def seen(read, lengths=(128,), steps=40):
    """The bytes that a loop lets out, and how many of its steps went on in the background."""
    with deferring():
        loop, found, count = Loop(lengths), [], 0
        for _ in range(steps):
            loop.step()
            count += len(running)
            found.append(read(loop).detach().numpy().tobytes())
        return [*found, loop.weight.detach().numpy().tobytes()], count


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("lengths", [(128,), range(150, 90, -1)], ids=["steady", "changing"])
def test_no_bit_depends_on_it(name, lengths, monkeypatch):
    found, count = seen(READS[name], lengths)
    monkeypatch.setattr(background.Run, "is_allowed", False)
    assert count > 10
    assert seen(READS[name], lengths) == (found, 0)


@pytest.fixture
def busy():
    """A loop whose last step nobody has waited for."""
    with deferring():
        loop = Loop()
        for _ in range(20):
            loop.step()
        assert running
        yield loop


def test_the_loss_does_not_wait_for_the_update(busy):
    [run] = running
    stages = len(run.advance.args[0].plan.stages)
    run.advance = advance = mock.Mock(wraps=run.advance)
    busy.loss.item()
    busy.model(busy.x)
    [(goal,)] = [call.args for call in advance.call_args_list]
    assert 0 < goal < stages


def test_a_write_to_what_it_reads_makes_no_copy(busy):
    before = id(stored(busy.x._cell))
    busy.x[0] = 1
    assert id(stored(busy.x._cell)) == before and not running


def test_a_model_that_is_dropped_frees_its_memory():
    with deferring():
        loop = Loop()
        for _ in range(20):
            loop.step()
        memory = weakref.ref(stored(loop.weight._cell))
        assert running
        del loop
        gc.collect()
        assert memory() is None and not running


def test_synchronize_waits_for_all(busy):
    busy.step()
    pending = busy.model(busy.x)
    tl.synchronize()
    assert not running and pending._slot is None


def failing_late(before_last=lambda weight: None, is_read=True):
    """Only the last backward pass meets an infinity, in a convolution that is left to NumPy."""
    tl.manual_seed(0)
    model = nn.Sequential(*[nn.Conv2d(32, 32, 3, padding=1) for _ in range(2)])
    optimizer, x = tl.optim.SGD(model.parameters(), 1e-3), tl.randn(8, 32, 16, 16)
    for step in range(12):
        if step == 11:
            before_last(model[1].weight)
        optimizer.zero_grad()
        loss = F.mse_loss(scores := model(x), x)
        loss.backward(tl.tensor(np.inf if step == 11 else 1.0))
        optimizer.step()
        early = is_read and loss.item()
    return SimpleNamespace(early=early, loss=loss, scores=scores, weight=model[1].weight)


def test_a_check_that_fails_late_leaves_the_loss_as_it_was_read(monkeypatch):
    redone = []
    monkeypatch.setattr(background, "redo", lambda *x: redone.append(x[2:]) or redo.redo(*x))
    with deferring():
        found = failing_late()
        weights = found.weight.detach().numpy()
    [(passed,)] = redone
    assert passed > 0 and found.loss.item() == found.early
    wanted = tl.eager(failing_late)()
    assert found.early == pytest.approx(wanted.early, rel=1e-5)
    np.testing.assert_array_equal(weights, wanted.weight.detach().numpy())
    monkeypatch.setattr(background.Run, "is_allowed", False)
    with deferring():
        assert tl.equal(failing_late().scores, found.scores)


def test_if_numpy_then_runs_out_of_memory_that_is_raised_once():
    noted = []
    with deferring(), mock.patch.object(redo, "evaluate", side_effect=MemoryError):
        with pytest.raises(MemoryError):
            failing_late(lambda weight: noted.extend([weight, weight.tolist()])).weight.tolist()
        weight, before = noted
        assert weight.tolist() == before and weight.grad.isnan().all()
        assert tl.ones(2, requires_grad=True).sum().backward() is None and not running


def test_that_error_is_not_lost_when_the_model_is_dropped():
    with deferring(), mock.patch.object(redo, "evaluate", side_effect=MemoryError):
        loss = failing_late(is_read=False).loss
        gc.collect()
        with pytest.raises(MemoryError):
            loss.item()


def test_another_thread_may_read_the_weights(busy):
    found = []
    reader = threading.Thread(target=lambda: found.append(busy.weight.tolist()))
    reader.start()
    reader.join()
    assert not running and found == [busy.weight.tolist()]


def test_python_threads_each_train_a_model():
    def train(_):
        loop, losses = Loop(), []
        for _ in range(300):
            loop.step()
            losses.append(loop.loss.item())
        assert tl.report().native_operations
        return losses

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(train, range(3)))
    np.testing.assert_allclose(found, [tl.eager(train)(0)] * 3, rtol=1e-2)


LOOP = """
import os, tinygrad_like as tl
from tinygrad_like.compiler.runtime import driver
from tinygrad_like.core.modes import running
{}
model = tl.nn.MLP([64, {}, 8])
optimizer, x = tl.optim.SGD(model.parameters(), 0.01), tl.randn(128, 64)

def step():
    optimizer.zero_grad()
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    return loss

def total():
    return sum(p.sum().item() for p in model.parameters())

for _ in range(2000):
    step()
    if running:
        break
assert running
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_or_the_end_of_the_program_may_come_meanwhile(python):
    script = LOOP.format("tl.set_num_threads(2)", "1024, 1024")
    script += """
child = os.fork()
before = total()
for _ in range(3):
    step()
os.write(1, f"{before} {total()}\\n".encode())  # at once, or the two may mix
step()
if child:
    assert os.wait()[1] == 0
    step()
"""
    first, second = python("-c", script).stdout.splitlines()
    assert first == second


@pytest.mark.slow
def test_no_thread_sleeps_through_its_turn(python):
    def outcome(setting):
        script = LOOP.format(f"{setting}; tl.set_num_threads(3); tl.manual_seed(0)", "96, 96")
        script += "print(sum(step().item() if i % 3 else not step().shape for i in range(20_000)))"
        return python("-c", script).stdout

    assert outcome("driver.SPINS, driver.YIELDS = 1, 0") == outcome("pass")


@pytest.mark.not_at_once
@pytest.mark.parametrize(("layers", "threads"), [(1, 1), (40, 2)])
def test_a_long_program_goes_to_a_worker_though_no_stage_is_divided(made, layers, threads):
    model = nn.Sequential(*[nn.Linear(96, 96) for _ in range(layers)])
    with deferring(), mock.patch.object(threads_module, "chosen", 2), tl.no_grad():
        for _ in range(8):
            model(tl.ones(1, 96)).tolist()
    program = made[-1]
    assert program.threads == threads and not any(x.threaded for x in program.plan.stages)
