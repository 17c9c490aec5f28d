"""The cache of captures, and what a compiled function tells its user."""

import warnings

import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same, training_step
from tinygrad_like import nn
from tinygrad_like.compiler import function


def test_a_step_that_keeps_missing_goes_eager_with_one_warning_and_a_bounded_cache(monkeypatch):
    monkeypatch.setattr(function, "CAPTURES", 5)
    monkeypatch.setattr(function, "MOST_ENTRIES", 3)
    compiled = tl.compile(lambda x, by: x * by)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled(tl.ones(()), n).item() for n in range(30)] == list(range(30))
    (warning,) = caught
    assert "argument 1 keeps changing" in str(warning.message)
    assert len(compiled._entries) == 3


def test_a_step_is_compiled_again_once_it_settles(monkeypatch):
    monkeypatch.setattr(function, "CAPTURES", 2)
    compiled = tl.compile(lambda x, by: x * by)
    with pytest.warns(UserWarning, match="keeps changing"):
        for n in [1, 2, 3, *[4] * function.MISSES]:
            compiled(tl.ones(()), n)
    assert compiled._entries[0].guards((tl.ones(()), 4), {})[0]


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
