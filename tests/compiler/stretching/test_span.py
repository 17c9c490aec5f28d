"""A step whose sizes keep changing stays whole when it needs a value midway."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tests.compiler.paths.test_glimpses import (
    chances,
    count_and_test,
    distributions,
    read,
    read_the_parts,
    read_views,
)
from tests.compiler.stretching.test_gates import drawn
from tests.compiler.stretching.test_route import compared
from tinygrad_like import nn
from tinygrad_like.compiler.stretching import spans
from tinygrad_like.core.modes import state

pytestmark = pytest.mark.not_at_once
SIZES = np.random.default_rng(0).permutation(range(9, 60)).tolist()


def asking(criterion, normalises=False):
    """A turn that gives what the criterion has read, too."""

    def make_turn():
        middle = nn.BatchNorm1d(6) if normalises else nn.Dropout(0.2)
        model = nn.Sequential(nn.Linear(4, 6), middle, nn.Tanh(), nn.Linear(6, 3)).double()
        optimizer = tl.optim.SGD(model.parameters(), 0.1, momentum=0.5)

        def turn(size):
            optimizer.zero_grad()
            scores, seen = model(tl.randn(size, 4, dtype=tl.float64)), []
            loss = criterion(scores, tl.randint(3, (size,)), seen)
            loss.backward()
            optimizer.step()
            return scores, loss, tl.tensor(seen, dtype=tl.float64), *model.state_dict().values()

        return turn

    return make_turn


@pytest.mark.parametrize("normalises", [False, True])
@pytest.mark.parametrize("criterion", [read, read_the_parts, read_views, count_and_test, chances])
def test_a_size_that_was_never_seen_is_asked_and_runs_natively(criterion, normalises):
    assert compared(asking(criterion, normalises), [*SIZES, 2, 1, 70]) >= set(SIZES[-10:])


def test_the_checks_of_distributions_are_right_at_every_size():
    compared(asking(distributions), SIZES)


def test_what_was_read_is_what_the_tensor_holds_afterwards():
    tl.manual_seed(0)
    layer = nn.Linear(33, 3)
    with deferring(native=True):
        for size in SIZES:
            scores = layer(tl.randn(size, 33))
            loss = scores.tanh().square().mean()
            before = loss.item(), scores.max().item()
            loss.backward()
            assert (loss.item(), scores.detach().numpy().max()) == before
        assert state.engine.segment.end.route is not None


def test_a_usual_size_that_has_machine_code_holds_what_was_read_on_trial():
    tl.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Linear(256, 2))
    optimizer = tl.optim.SGD(model.parameters(), 0.01)
    for size in [256] * 300 + [size for other in SIZES for size in (128 + other, 256)]:
        loss = (model(tl.randn(size, 64)) - tl.randn(size, 2)).square().mean()
        before = loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert loss.item() == before


def test_a_bad_chance_is_raised_at_its_line():
    assert tl.ones(1).half().to("meta").is_meta  # which makes no difference to other tensors

    def criterion(scores, y, seen):
        too_large = 1.5 if len(y) % 9 == 0 else 1.0
        return F.binary_cross_entropy(scores.softmax(1).sum(1) * 0.9 * too_large, y.double() / 2)

    assert len(compared(asking(criterion), SIZES) & set(SIZES[-10:])) > 5


@pytest.mark.parametrize("change", ["holds more", "asks no more", "asks another", "has a number"])
def test_a_turn_that_changes_its_questions_is_right(change):
    def make_turn():
        count = iter(range(1000))

        def criterion(scores, y, seen):
            is_late = next(count) > 35
            squares = scores.square() * (len(y) / 7 if is_late and change == "has a number" else 2)
            loss = F.cross_entropy(squares, y)
            if not (is_late and change == "holds more"):
                del squares
            if not (is_late and change == "asks no more"):
                seen.append((loss * 2 if is_late and change == "asks another" else loss).item())
            return loss

        return asking(criterion)()

    compared(make_turn, SIZES * 2)


def test_a_question_may_come_before_a_second_size_shows():
    def make_turn():
        layer = nn.Linear(4, 4).double()

        def turn(sizes):
            x, y = [tl.randn(size, 4, dtype=tl.float64) for size in sizes]
            level = layer(x).tanh().mean()
            first, layer.weight.grad = level.item(), None
            loss = (layer(y) * level).sin().sum()
            second = loss.item()
            loss.backward()
            return tl.tensor([first, second], dtype=tl.float64), layer.weight.grad

        return turn

    sizes = drawn(50, 10, 30)
    assert len(compared(make_turn, sizes, native=True) & set(sizes[-10:])) > 7


def test_bags_of_any_total_size_share_a_program_and_raise_for_bad_offsets(monkeypatch):
    def make_turn():
        bags = nn.EmbeddingBag(9, 4).double()

        def turn(size):
            last = {23: 24, 24: 1}.get(size, size - 2)
            means, bags.weight.grad = bags(tl.randint(9, (size,)), tl.tensor([0, 2, 2, last])), None
            means.square().sum().backward()
            return means, bags.weight.grad

        return turn

    made, program = [], spans.program_for
    monkeypatch.setattr(spans, "program_for", lambda *args: made.append(0) or program(*args))
    sizes = [*range(40, 8, -1)]
    assert compared(make_turn, sizes, native=True) >= set(range(9, 22))
    assert len(made) == 1
