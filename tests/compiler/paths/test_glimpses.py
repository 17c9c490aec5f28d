"""A small step stays one program when it needs a value midway, and nobody can tell."""

import contextlib
import itertools

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Trainer, deferring
from tests.compiler.paths.test_interruptions import at_call, at_line
from tinygrad_like import nn
from tinygrad_like.compiler.paths import glimpses
from tinygrad_like.compiler.paths.plan import Preview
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


@pytest.mark.parametrize("criterion", [read, read_the_parts, chances, distributions])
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


def test_a_loss_keeps_the_very_value_that_was_read(monkeypatch):
    with hot(read) as trainer:
        run = Preview.run
        monkeypatch.setattr(Preview, "run", lambda *a: [x + np.full((), 1e-9) for x in run(*a)])
        assert trainer.is_whole()
        assert trainer.loss.item() == trainer.seen[-1]


@pytest.mark.parametrize(
    "choose",
    [
        lambda x: x.max(),
        lambda x: x[1, 2] * 1,
        lambda x: (x @ x.T)[1, 2] * 1,
        lambda x: (x > 0).double().sum(),
        lambda x: tl.minimum(x.sum(), x.square().sum()),
    ],
)
def test_a_number_that_could_be_sought_among_others_comes_from_the_same_program(choose):
    def criterion(scores, y, seen):
        seen.append(choose(scores).item())
        return scores.sum()

    with hot(criterion) as trainer:
        assert not trainer.is_whole()


@pytest.mark.parametrize(
    ("use", "is_whole"),
    [
        (lambda a, b: tl.stack([a, b]).min(), False),
        (lambda a, b: tl.minimum(a, b), False),
        (lambda a, b: a.clone(), False),
        (lambda a, b: a + 2 * b, True),
        (lambda a, b: a.div_(2), True),
    ],
)
def test_a_loss_that_has_been_copied_comes_from_the_same_program_as_its_copy(use, is_whole):
    def criterion(scores, y, seen):
        first = F.cross_entropy(scores, y)
        loss = use(first, scores.square().mean())
        seen.append(first.item())
        return loss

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


def expected_of(trainer):
    twin = trainer.twin()
    return twin.steps(1), twin.weights()


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_debugger_may_look_at_any_line(stride):
    with hot(read) as trainer:
        for number in itertools.count(0, stride):
            trainer.steps(2)
            assert trainer.is_whole()
            loss, weights = expected_of(trainer)
            if not at_line(number, lambda: state.engine.segment.flush("a debugger"), trainer.step):
                break
            np.testing.assert_allclose([trainer.seen[-1], trainer.loss.item()], loss * 2)
            np.testing.assert_allclose(trainer.weights(), weights)
    assert number > 100


def test_ctrl_c_during_a_read_loses_nothing():
    def interrupt():
        raise KeyboardInterrupt

    with hot(read, native=True) as trainer:
        for number in itertools.count():
            trainer.steps(2)
            assert trainer.is_whole()
            expected, weights = expected_of(trainer)
            trainer.optimizer.zero_grad()
            loss = F.cross_entropy(trainer.model(trainer.x), trainer.y)
            with contextlib.suppress(KeyboardInterrupt):
                if not at_call(number, interrupt, loss.item):
                    break
            loss.backward()
            trainer.optimizer.step()
            np.testing.assert_allclose([loss.item()], expected)
            np.testing.assert_allclose(trainer.weights(), weights)
    assert number > 20
