"""A small step stays one program when it needs a value midway, and nobody can tell."""

import contextlib
import itertools
import signal

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Interpreted, Trainer, deferring
from tests.compiler.paths.test_interruptions import at_call, at_line, ctrl_c  # noqa: F401
from tinygrad_like import nn
from tinygrad_like.compiler.paths import glimpses
from tinygrad_like.core.deferral import start_afresh
from tinygrad_like.core.modes import state
from tinygrad_like.distributions import Categorical, Normal

pytestmark = pytest.mark.not_at_once


def read(scores, y, seen):
    seen.append((loss := F.cross_entropy(scores, y)).item())
    return loss


def read_the_parts(scores, y, seen):
    parts = [F.cross_entropy(scores, y), scores.square().mean() / (1 + len(seen))]
    seen += [float(parts[0]), float(f"{parts[1]:.17g}")]
    return sum(parts)


def read_views(scores, y, seen):
    a, b, c = losses = (scores - y[:, None]).square().mean(0)
    seen += [a.item(), b.item(), b.item()]
    losses.add_(1)
    seen.append(c.item())
    return (a + b + c) / 10


def count_and_test(scores, y, seen):
    loss = F.cross_entropy(scores, y)
    assert loss.isfinite()
    seen.append((scores.argmax(1) == y).sum().item())
    return loss


def chances(scores, y, seen):
    return F.binary_cross_entropy(scores.sigmoid(), scores.detach().flip(0).sigmoid())


def distributions(scores, y, seen):
    choice, normal = Categorical(logits=scores), Normal(scores[:, 0], scores[:, 1].exp())
    return -(choice.log_prob(y) + normal.log_prob(normal.rsample() * 0.5)).mean()


class Asking(Trainer):
    def __init__(self, criterion):
        super().__init__()
        self.criterion, self.seen = criterion, []

    def step(self):
        self.optimizer.zero_grad()
        self.scores = self.model(self.x)
        self.loss = self.criterion(self.scores, self.y, self.seen)
        self.loss.backward()
        self.optimizer.step()
        return self.loss

    def twin_with(self, criterion):
        """The loss and the weights that eager code would have after the next step."""
        twin = Asking(criterion)
        twin.model.load_state_dict(self.model.state_dict())
        return tl.eager(twin.steps)(1), twin.weights()

    def is_whole(self):
        """Whether a step is one run of machine code."""
        native, flushes = tl.report().native_operations, state.engine.paths.flushes
        self.step()
        return tl.report().native_operations > native and state.engine.paths.flushes == flushes + 1


@contextlib.contextmanager
def hot(criterion, native=False):
    with pytest.MonkeyPatch.context() as patch, deferring(native=native):
        patch.setattr(glimpses, "EVIDENCE", 0)
        trainer = Asking(criterion)
        trainer.steps(30)
        yield trainer


@pytest.mark.parametrize(
    "criterion", [read, read_the_parts, read_views, count_and_test, chances, distributions]
)
def test_by_default_a_small_step_becomes_one_program_with_the_values_of_eager_code(criterion):
    def train():
        tl.manual_seed(0)
        trainer = Asking(criterion)
        trainer.model.insert(1, nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.1)).double())
        trainer.optimizer.param_groups[0]["lr"] = 1e-3
        losses = trainer.steps(1500)
        buffers = [x.double().numpy().flatten() for x in trainer.model.buffers()]
        return trainer, np.concatenate([losses, trainer.seen, trainer.weights(), *buffers])

    expected = tl.eager(train)()[1]
    trainer, found = train()
    assert trainer.is_whole()
    start_afresh()
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


def test_small_steps_that_add_up_their_gradients_are_not_taken_for_an_agents():
    trainer = Trainer()
    for step in range(1500):
        read(trainer.model(trainer.x), trainer.y, []).backward()
        if step % 50 == 49:
            trainer.optimizer.step()
            trainer.optimizer.zero_grad()
    loss = read(trainer.model(trainer.x), trainer.y, [])
    assert loss._slot is not None


@pytest.fixture
def other_rounding(monkeypatch):
    """A glimpse's program gives slightly more than the step's."""

    def run(self, inputs, in_background=False, run=Interpreted.run):
        results, block = run(self, inputs)
        more = 0 if self.graph.writes else 1e-9
        return [np.asarray(x + more) if x.dtype.kind == "f" else x for x in results], block

    monkeypatch.setattr(Interpreted, "run", run)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x * 2,
        lambda x: (x * 2).t(),
        lambda x: x.t() * 2,
        lambda x: (x * 2)[1:, 1].expand(2, 4),
        lambda x: tl.stack([x.sum(), x.square().sum()]),
        lambda x: x.view(5, 3, 1).detach().exp(),
    ],
)
def test_a_value_that_was_read_is_found_again_in_the_tensors_that_are_held(other_rounding, make):
    def criterion(scores, y, seen):
        made = make(scores)
        seen[:] = made, (largest := made.max()), largest.item(), (made == largest).sum()
        return scores.sum() + made.sum()

    with hot(criterion) as trainer:
        loss, weights = trainer.twin_with(criterion)
        assert trainer.is_whole()
        made, largest, value, count = trainer.seen
        assert made.max().item() == largest.item() == value
        assert count > 0
        assert made.stride() == tl.eager(make)(trainer.scores).stride()
        np.testing.assert_allclose([trainer.loss.item()], loss, atol=1e-7)
        np.testing.assert_allclose(trainer.weights(), weights, atol=1e-7)


def test_what_has_passed_a_check_is_what_the_step_goes_on_with(other_rounding):
    def criterion(scores, y, seen):
        nearly = scores.view(-1) * 0 - 1e-10  # which the glimpse finds to be above 0
        return F.binary_cross_entropy(nearly + shift, tl.zeros_like(nearly))

    shift = tl.tensor(0.5, dtype=tl.float64)
    with hot(criterion) as trainer:
        shift.zero_()
        assert trainer.is_whole()
        assert trainer.loss.isfinite()


@pytest.mark.parametrize(
    ("change", "is_whole"),
    [
        (lambda weight, loss: weight.copy_(loss), False),
        (lambda weight, loss: weight.cos_(), False),
        (lambda weight, loss: weight.clamp_(0, 0.5), True),
    ],
)
def test_what_is_rounded_into_an_older_tensor_is_read_from_one_program(change, is_whole):
    def criterion(scores, y, seen):
        loss = F.cross_entropy(scores, y)
        with tl.no_grad():
            change(weight, loss)
        loss.item()
        return loss

    weight = nn.Parameter(tl.ones((), dtype=tl.float64))
    with hot(criterion) as trainer:
        assert trainer.is_whole() == is_whole


@pytest.mark.parametrize(
    ("criterion", "error"), [(chances, RuntimeError), (distributions, ValueError)]
)
def test_a_check_that_fails_raises_at_its_line_and_loses_nothing(criterion, error):
    with hot(criterion, native=True) as trainer:
        assert trainer.is_whole()
        good, weights = trainer.x, trainer.weights()
        trainer.x = good.clone()
        trainer.x[0, 0] = np.nan
        scores = trainer.model(trainer.x)
        with pytest.raises(error, match=r"from 0 to 1|not NaN"):
            criterion(scores, trainer.y, [])
        assert scores.isnan().any(1).tolist() == [True, False, False, False, False]
        np.testing.assert_array_equal(trainer.weights(), weights)
        trainer.x = good
        assert trainer.is_whole()


def test_a_glimpse_is_given_up_once_its_step_no_longer_goes_on():
    with hot(read) as trainer:
        counts = []
        for _ in range(80):
            scores = trainer.model(trainer.x)
            read(scores, trainer.y, [])
            counts.append(len(state.engine.segment.glimpsed))
            scores.tolist()
    assert (counts[0], counts[-1]) == (1, 0)


def test_a_step_of_much_arithmetic_is_not_computed_twice():
    def criterion(scores, y, seen):
        wide = scores.repeat(60, 100)
        return read((wide @ wide)[:5, :3], y, seen)

    with hot(criterion) as trainer:
        assert not trainer.is_whole()


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_debugger_may_look_at_any_line(stride):
    with hot(read) as trainer:
        for number in itertools.count(0, stride):
            trainer.steps(2)
            assert trainer.is_whole()
            loss, weights = trainer.twin_with(read)
            if not at_line(number, lambda: state.engine.segment.flush("a debugger"), trainer.step):
                break
            np.testing.assert_allclose([trainer.seen[-1], trainer.loss.item()], loss * 2)
            np.testing.assert_allclose(trainer.weights(), weights)
    assert number > 100


def test_ctrl_c_during_a_read_loses_nothing():
    with hot(read, native=True) as trainer:
        for number in itertools.count():
            trainer.steps(2)
            assert trainer.is_whole()
            expected, weights = trainer.twin_with(read)
            trainer.optimizer.zero_grad()
            loss = F.cross_entropy(trainer.model(trainer.x), trainer.y)
            with contextlib.suppress(KeyboardInterrupt):
                if not at_call(number, lambda: signal.raise_signal(signal.SIGINT), loss.item):
                    break
            loss.backward()
            trainer.optimizer.step()
            np.testing.assert_allclose([loss.item()], expected)
            np.testing.assert_allclose(trainer.weights(), weights)
    assert number > 20
