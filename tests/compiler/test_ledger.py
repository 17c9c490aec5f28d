"""The switches of deferral, and what `tl.report()` and `tl.explain()` tell."""

import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like.compiler import ledger

pytestmark = pytest.mark.not_at_once


@pytest.fixture(autouse=True)
def blank():
    ledger.ledger.count_eager()
    ledger.ledger.__init__()


def test_the_report_counts_by_line():
    with deferring():
        Trainer().steps(300)
    report = tl.report()
    assert report.native_operations > 20 * report.eager_operations > 0
    line = report.lines[0]
    assert (line.file.endswith("support.py"), line.trigger) == (True, "optimizer.step()")
    assert line.native_operations == report.native_operations
    assert "self.optimizer.step()" in str(report).splitlines()[1]


def test_explain_gives_the_reason_and_the_cure(capsys):
    w = tl.ones(1, requires_grad=True)
    with deferring():
        for turn in range(64):
            y = w * 2
            for bit in f"{turn:06b}":
                y = y.sin() if bit == "1" else y.cos()
            y.item()
    assert tl.explain() + "\n" == (printed := capsys.readouterr().out)
    assert "y.item()" in printed
    assert "keep changing" in printed
    assert "cure: pad batches" in printed


def test_a_hook_is_named():
    trainer = Trainer()
    trainer.model[0].weight.register_hook(lambda gradient: gradient * 2)
    with deferring():
        trainer.steps(10)
    assert any("hook" in line.reason and "hook" in line.cure for line in tl.report().lines)


def test_a_compiled_step_counts_as_native():
    step, x = tl.compile(lambda x: (x.sin() * 2).sum()), tl.ones(4)
    step(x)
    start = tl.report()
    (x.sin() * 2).sum()
    before = tl.report()
    step(x)
    count = before.eager_operations - start.eager_operations
    assert tl.report().native_operations - before.native_operations == count >= 3
    assert tl.report().eager_operations == before.eager_operations


@pytest.mark.parametrize("form", ["block", "decorator", "called decorator", "deterministic"])
def test_deferral_can_be_switched_off_and_on(form):
    with deferring():
        trainer = Trainer()
        trainer.steps(8)
        before = tl.report().native_operations
        if form == "block":
            with tl.eager():
                trainer.steps(8)
        elif form == "deterministic":
            tl.use_deterministic_algorithms(True)
            trainer.steps(8)
            assert tl.are_deterministic_algorithms_enabled()
            assert "use_deterministic_algorithms" in str(tl.report())
            tl.use_deterministic_algorithms(False)
        else:
            (tl.eager if form == "decorator" else tl.eager())(trainer.steps)(8)
        assert tl.report().native_operations == before > 0
        trainer.steps(10)
        assert trainer.is_native()


def test_without_llvmlite_all_is_eager_and_the_report_says_why(python):
    script = """if True:
        import sys
        sys.modules["llvmlite"] = None
        import tinygrad_like as tl
        w = tl.ones(1, requires_grad=True)
        for _ in range(5000):
            (w * 2).sum().backward()
        print(w.grad.item())
        tl.explain()
    """
    done = python("-W", "error", "-c", script)
    assert done.stdout.startswith("10000.0\n0 of")
    assert "pip install llvmlite" in done.stdout
