"""The cache of captures, and what a compiled function tells its user."""

import contextlib
import warnings

import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, training_step
from tinygrad_like import nn
from tinygrad_like.compiler import function, ration


def test_a_step_that_keeps_missing_goes_eager_with_one_warning_and_a_bounded_cache(monkeypatch):
    monkeypatch.setattr(ration, "CAPTURES", 5)
    monkeypatch.setattr(function, "MOST_ENTRIES", 3)
    monkeypatch.setattr(ration, "FEW_SHAPES", 100)
    compiled = tl.compile(lambda x: x.sum())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled(tl.ones(n)).item() for n in range(1, 30)] == list(range(1, 30))
    (warning,) = caught
    assert "of argument 0 keeps changing" in str(warning.message)
    assert len(compiled._entries) == 3


def test_a_step_is_compiled_again_once_it_settles(monkeypatch):
    monkeypatch.setattr(ration, "CAPTURES", 2)
    compiled = tl.compile(lambda x: x.sum())
    with pytest.warns(UserWarning, match="keeps changing"):
        for n in [1, 2, 3, *[4] * ration.MISSES]:
            compiled(tl.ones(n))
    assert compiled._entries[0].guards((tl.ones(4),), {})[0]


@pytest.fixture
def captures(monkeypatch):
    made, capture = [], function.Capture
    monkeypatch.setattr(function, "Capture", lambda x: made.append(capture(x)) or made[-1])
    return made


@pytest.mark.not_at_once
@pytest.mark.parametrize("steady", [0, 20])
@pytest.mark.parametrize("kind", [float, int])
def test_a_number_that_keeps_changing_becomes_an_input(captures, programs, kind, steady):
    w = tl.ones(3, requires_grad=True)
    compiled = tl.compile(lambda by: (w * by).sum())
    numbers = [kind(n) for n in [0] * steady + list(range(40))]
    with deferring():
        assert [compiled(n).item() for n in numbers] == [3 * n for n in numbers]
        before = tl.report()
        assert compiled(kind(77)).item() == 231
        assert tl.report().eager_operations == before.eager_operations
    assert (len(captures), len(programs)) == (1 + bool(steady), 1)
    assert "argument 0 as an input" in str(compiled.report())


def test_a_number_that_settles_or_alternates_is_captured(captures):
    compiled = tl.compile(lambda x, by: x * by)
    for by in [1.0, 2.0, 3.0, *[4.0] * 3]:
        assert compiled(tl.ones(()), by).item() == by
    assert len(captures) == 2
    for by in [5.0, 6.0] * 100:
        assert compiled(tl.ones(()), by).item() == by
    assert len(captures) == 4


@pytest.mark.parametrize("changes", [False, True])
def test_a_step_that_cannot_be_replayed_is_captured_twice_at_most(captures, changes):
    compiled = tl.compile(lambda x: x.sum().item())
    sizes = [1 + n * changes for n in range(100)]
    with pytest.warns(UserWarning, match="item"):
        assert [compiled(tl.ones(n)) for n in sizes] == sizes
    assert len(captures) == 1 + changes
    assert compiled._entries[0].calls < 20


def test_switching_to_training_inside_the_step_is_no_obstacle():
    model = nn.Dropout(1.0)
    step = tl.compile(lambda x: model.train()(x), fullgraph=True)
    for _ in range(2):
        model.eval()
        assert [step(tl.ones(1)).item() for _ in range(3)] == [0, 0, 0]
        assert model.training


def test_without_llvmlite_it_warns_once_and_runs_eagerly(python):
    script = """
import sys
sys.modules["llvmlite"] = None
import tinygrad_like as tl
double = tl.compile(lambda x: x * 2)
print([double(tl.ones(())).item() for _ in range(3)])
"""
    done = python("-W", "always", "-c", script)
    assert done.stdout == "[2.0, 2.0, 2.0]\n"
    assert done.stderr.count("pip install llvmlite") == 1


def test_a_step_runs_eagerly_while_anomalies_are_watched_for():
    root = tl.compile(lambda x: x.sqrt())
    assert root(-tl.ones(1)).isnan()
    with tl.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="sqrt"):
        root(-tl.ones(1))


def test_explain_names_kernels_operations_and_causes(capsys):
    model = nn.MLP([6, 9, 4])
    sort = lambda model, x: model(x).sort().values[:, 0].sum()  # noqa: E731
    step = tl.compile(training_step(model, tl.optim.SGD(model.parameters(), 0.1), sort))
    for rows in (5, 5, 7):
        step(tl.ones(rows, 6))
    step.explain()
    text = capsys.readouterr().out
    for words in ("product", "linear, relu", "optimizer_step", "numpy", "sort", "argument 0"):
        assert words in text
    assert sum(kernel.share for kernel in step.report().kernels) == pytest.approx(1)
    assert "optimizer_step" in tl.draw(step).source


def test_arguments_of_compile():
    assert_same(tl.compile(mode="max-autotune")(tl.neg)(tl.ones(2)), -tl.ones(2))
    assert tl.compile(tl.neg, disable=True) is tl.neg
    with pytest.raises(TypeError, match="backend"):
        tl.compile(tl.neg, backend="inductor")
    with pytest.raises(TypeError, match="needs a function"):
        tl.compile(3)


@pytest.mark.not_at_once
def test_many_lengths_are_deferred_and_one_that_keeps_coming_is_captured():
    layer = tl.nn.Linear(3, 3)
    step = tl.compile(lambda x: layer(x).softmax(0).detach())
    for length in [*range(2, 52), *[40] * 20]:
        x = tl.randn(length, 3)
        tl.testing.assert_close(step(x), layer(x).softmax(0).detach())
        assert len(step._entries) <= 4 or length == 40
    assert len(step._entries) == 5
    assert "shapes of its arguments keep changing" in str(step.report())


@pytest.mark.not_at_once
def test_shapes_that_change_deep_in_an_argument_are_deferred_too():
    layer = tl.nn.Linear(3, 3)
    step = tl.compile(lambda caches: layer(caches[0]["keys"][1]).sum(0).detach())
    for length in range(2, 30):
        x = tl.randn(length, 3)
        tl.testing.assert_close(step([{"keys": (None, x)}]), layer(x).sum(0).detach())
    assert len(step._entries) == 4
    assert "shapes of its arguments keep changing" in str(step.report())


@pytest.mark.parametrize("is_argument", [False, True])
def test_no_notes_are_taken_of_a_first_call_that_makes_an_optimizers_state(is_argument, captures):
    model = nn.Linear(3, 1)
    optimizer = tl.optim.Adam(model.parameters())
    step = training_step(model, optimizer)
    compiled = tl.compile(lambda x, *_: step(x))
    args = tl.ones(2, 3), *[optimizer] * is_argument
    for _ in range(3):
        compiled(*args)
    assert [capture.length > 0 for capture in captures] == [False, True]
    assert optimizer.state[model.weight]["step"] == 3 and compiled.report().kernels


def test_an_optimizer_that_never_steps_puts_off_one_call_only():
    model = nn.Linear(3, 1)
    optimizer = tl.optim.Adam(model.parameters())
    compiled = tl.compile(lambda x: optimizer.zero_grad() or model(x).sum().backward())
    for _ in range(2):
        compiled(tl.ones(2, 3))
        assert model.bias.grad.item() == 2
    assert compiled.report().kernels


@pytest.mark.not_at_once
@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("kind", [tl.optim.SGD, tl.optim.Adam])
@pytest.mark.parametrize("is_eager", [False, True])
def test_a_first_call_that_is_a_whole_run_of_training_is_deferred(kind, is_eager):
    def run(wrap):
        tl.manual_seed(0)
        model, x = nn.MLP([64, 256, 256, 1]).double(), tl.randn(128, 64).double()
        optimizer = kind(model.parameters(), 0.01)

        def loop():
            losses = []
            for _ in range(400):
                optimizer.zero_grad()
                loss = model(x).square().mean()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            return losses

        def train():
            with tl.eager() if is_eager else contextlib.nullcontext():
                return loop()

        before = tl.report().native_operations
        return wrap(train if is_eager else loop)(), tl.report().native_operations - before

    (losses, native), (expected, _) = run(tl.compile), run(tl.eager)
    assert losses[:100] == pytest.approx(expected[:100], abs=1e-9)
    assert native == 0 if is_eager else native > 2000


@pytest.mark.filterwarnings("ignore:compile")
def test_anomaly_detection_that_a_step_switches_on_stays_on():
    with tl.autograd.set_detect_anomaly(False):
        tl.compile(lambda: tl.autograd.set_detect_anomaly(True))()
        assert tl.is_anomaly_enabled()
