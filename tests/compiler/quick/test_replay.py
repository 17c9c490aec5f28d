"""A hot replay is machine code. `pytest --deferred` has all replays so, from their second call."""

import gc
import weakref

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, guards_as_steps
from tinygrad_like import nn
from tinygrad_like.compiler.interrupts import THREADS_TAKE_TURNS
from tinygrad_like.compiler.replay import checker
from tinygrad_like.compiler.replay.entry import Replay

pytestmark = pytest.mark.skipif(not THREADS_TAKE_TURNS, reason="steps need the GIL")


@pytest.fixture
def slow_runs(monkeypatch):
    """Those that Python has made."""
    runs, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda *args: runs.append(run(*args)))
    with guards_as_steps():
        yield runs


def training(wrap, width=4):
    tl.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1), nn.Linear(width, 3))
    optimizer = tl.optim.Adam(model.parameters(), 1e-3)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(scores := model(x), y)
        loss.backward()
        optimizer.step()
        return {"loss": loss, "guesses": scores.argmax(1)}

    return model, wrap(step), tl.randn(5, width), tl.randint(3, (5,))


@pytest.mark.parametrize("width", [4, 128])
def test_what_was_handed_out_keeps_its_values(slow_runs, width):
    def history(wrap):
        model, step, x, y = training(wrap, width)
        found = []
        for i in range(70):
            found += step(x, y).values()
            if i % 10 == 0:  # a snapshot of the whole, of a part, and a gradient that is kept
                weight = model[0].weight.detach()
                found += [(weight.numpy(), weight.numpy()[1:])[i // 10 % 2], model[2].bias.grad]
        return [tl.tensor(x) for x in found]

    found = history(tl.compile)
    assert len(slow_runs) < 20
    assert_same(found, history(tl.eager), 1e-4)


def test_a_bad_label_changes_nothing(slow_runs):
    def losses(wrap):
        _, step, x, y = training(wrap)
        found = [step(x, y)["loss"] for _ in range(5)]
        with pytest.raises(IndexError):
            step(x, y + 3)
        return found + [step(x, y)["loss"] for _ in range(5)]

    assert_same(losses(tl.compile), losses(tl.eager))
    assert len(slow_runs) < 5


@pytest.mark.not_at_once  # or a deferred program is still running, which steps leave to Python
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.exp(), None),
        lambda x: [y := x.sin(), y[0], y],
        lambda x: x.t().cos(),
        lambda x: x.detach() * 2,
    ],
)
def test_results_have_their_aliases_layouts_and_histories(slow_runs, function):
    def described(call, seed):
        x = tl.full((2, 3), seed / 10, requires_grad=True)
        tensors = [each for each in [*call(x)] if tl.is_tensor(each)]
        if tensors[0].requires_grad:
            sum(each.sum() for each in tensors).backward()
        facts = [(each.stride(), each._view is None, each.requires_grad) for each in tensors]
        return facts, [*tensors, x if x.grad is None else x.grad]

    compiled = tl.compile(function, fullgraph=True)
    for seed in range(8):
        found, wanted = described(compiled, seed), described(function, seed)
        assert found[0] == wanted[0]
        assert_same(found[1], wanted[1])
    assert len(slow_runs) == 2


def test_operations_are_counted_and_kernels_timed(slow_runs):
    step, x = tl.compile(lambda x: x.exp() + 1), tl.ones(3)
    before = tl.report().native_operations
    for _ in range(130):
        step(x)
    assert tl.report().native_operations - before == 2 * 130
    assert len(slow_runs) == 4  # two at first, and one in 64


@pytest.mark.not_at_once
def test_a_loop_gets_steps_by_itself_and_they_keep_nothing_alive():
    model, step, x, y = training(tl.compile)
    for _ in range(checker.PATIENCE + 5):
        step(x, y)
    assert step._entries[0].replay.steps is not None
    gone = [weakref.ref(each) for each in (step(x, y)["loss"]._read(), model[0].weight._read())]
    del model, step
    gc.collect()
    assert [each() for each in gone] == [None, None]
