"""Signals, debuggers, threads and forks, at any point of a hot loop."""

import contextlib
import gc
import itertools
import os
import signal
import sys
import threading
import traceback

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like.compiler.interrupts import Undisturbed, lock
from tinygrad_like.compiler.paths.deferrer import Deferrer
from tinygrad_like.core.deferral import wake

pytestmark = pytest.mark.not_at_once


@pytest.fixture(autouse=True)
def ctrl_c():
    """A process that is started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def at_line(number, action, function):
    """Call `action` before the n-th line that `function` runs. False if it has fewer."""
    count, outer = itertools.count(), sys.gettrace()

    def trace(frame, event, argument):
        if event == "line" and next(count) == number:
            action()
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(outer)
    return next(count) > number


def at_call(number, action, function):
    """As `at_line`, where CPython handles signals: as a function starts, and after one in C."""
    count = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(count) == number:
            action()

    gc.disable()  # Python ignores what is raised in a finalizer, as of an earlier turn's twin
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(count) > number


def look(trainer):
    """As a debugger does, which shows an error in place of a value that it cannot get."""
    for tensor in (trainer.scores, *trainer.model.parameters()):
        with contextlib.suppress(RuntimeError):
            repr(tensor * 2), repr(tensor.grad)


@pytest.mark.parametrize("warm", [0, 1, 2, 3, 4, 8])
@pytest.mark.parametrize("stride", [29, pytest.param(3, marks=pytest.mark.slow)])
def test_a_debugger_may_look_at_any_line(warm, stride):
    for number in itertools.count(warm, stride * (1 if warm == 8 else 7)):
        with deferring(native=False):
            trainer = Trainer()
            twin = trainer.twin()
            trainer.steps(warm)
            trainer.scores = trainer.x
            has_looked = at_line(number, lambda t=trainer: look(t), trainer.step)
            trainer.steps(2), twin.steps(warm + 3)
            np.testing.assert_allclose(trainer.weights(), twin.weights(), rtol=1e-10)
        if not has_looked:
            break
    assert number > 300


def test_a_debugger_may_look_at_every_line_of_a_hot_step(hot):
    for number in itertools.count():
        twin = hot.twin()
        has_looked = at_line(number, lambda: look(hot), hot.step)
        twin.step()
        np.testing.assert_allclose(hot.weights(), twin.weights(), rtol=1e-10)
        if not has_looked:
            break
    assert number > 300
    assert hot.is_native()


def test_ctrl_c_at_any_call_loses_no_step_and_leaves_none_half_done(hot):
    interrupted = 0
    for number in itertools.count():
        before, twin = hot.weights(), hot.twin()
        twin.step()
        try:
            if not at_call(number, lambda: signal.raise_signal(signal.SIGINT), hot.step):
                break
        except KeyboardInterrupt:
            interrupted += 1
        tl.set_grad_enabled(True)  # as in eager code, it may come as `no_grad` is being left
        found = hot.weights()
        assert np.array_equal(found, before) or np.allclose(found, twin.weights(), rtol=1e-10)
        hot.assert_goes_on_as_eager()
    assert interrupted == number > 100
    assert not lock._is_owned()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_signal_handler_finds_whole_weights(hot):
    twin, seen = hot.twin(), []
    outer = signal.signal(signal.SIGALRM, lambda *_: seen.append(hot.weights()))
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    try:
        steps = 0
        while len(seen) < 100:
            steps += len(hot.steps(10))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer)
    states = np.array([twin.weights()] + [(twin.step(), twin.weights())[1] for _ in range(steps)])
    assert all(np.abs(states - weights).max(1).min() < 1e-9 for weights in seen)
    np.testing.assert_allclose(hot.weights(), states[-1], rtol=1e-8)


CHANGES = {
    "a write": lambda x, weight, rows: x.add_(1),
    "other memory": lambda x, weight, rows: setattr(x, "data", x + 1),
    "a write to a view's base": lambda x, weight, rows: rows.add_(1),
    "a new leaf": lambda x, weight, rows: x.requires_grad_(),
    "a hook": lambda x, weight, rows: weight.register_hook(lambda g: g * 2),
}


@pytest.mark.parametrize("has_shortcuts", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_later_calls_see_what_a_handler_did_to_an_operand(name, has_shortcuts, monkeypatch):
    def turn(number):
        x, weight, rows = tl.zeros(3), tl.nn.Parameter(tl.ones(3)), tl.zeros(2, 3)
        row, made = rows[0], []
        has_changed = at_call(
            number,
            lambda: CHANGES[name](x, weight, rows),
            lambda: made.append(tl.addcmul(x, weight, row)),
        )
        (loss := (made[0] * 0 + x + weight + row).sum()).backward()
        return has_changed, loss.item(), weight.grad.tolist(), x.grad is None

    if not has_shortcuts:
        monkeypatch.setattr(Deferrer, "_add_shortcut", lambda *_: None)
    wanted = tl.eager(turn)(0)
    with deferring(native=False):
        for _ in range(12):
            turn(10**6)
        for number in itertools.count():
            if not (found := turn(number))[0]:
                break
            assert found == wanted
    assert number > 15


@pytest.fixture
def restless():
    """Threads take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_other_threads_may_read_and_evaluate_meanwhile(hot, restless):
    twin, done, errors = hot.twin(), threading.Event(), []

    def watch():
        try:
            while not done.is_set():
                with tl.no_grad():
                    assert hot.model(hot.x).isfinite().all().item()
                assert hot.scores.shape == np.shape(hot.scores.tolist())
        except Exception:
            errors.append(traceback.format_exc())

    threads = [threading.Thread(target=watch) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        losses = hot.steps(300)
    finally:
        done.set()
    for thread in threads:
        thread.join()
    assert not errors
    np.testing.assert_allclose(losses, twin.steps(300), rtol=1e-8)


def test_work_that_a_thread_leaves_pending_is_done_when_it_is_needed():
    weight, left = tl.nn.Parameter(tl.ones(3)), []

    def work():
        wake()
        with tl.no_grad():
            for _ in range(5):
                weight.mul_(2)
                left.append(weight + 1)

    with deferring(native=False):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert left[-1]._slot is not None
    assert (weight.tolist(), left[-1].tolist()) == ([32] * 3, [33] * 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_child_that_is_forked_in_the_middle_of_a_step_goes_on(hot):
    with tl.eager():
        wanted = hot.model(hot.x)
    pending = hot.model(hot.x)
    if not (child := os.fork()):
        code = 1
        try:
            tl.testing.assert_close(pending, wanted)
            hot.assert_goes_on_as_eager()
            code = 0 if hot.is_native() else 2
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    tl.testing.assert_close(pending, wanted)


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs a second signal")
def test_a_handler_that_raises_while_handlers_are_swapped_leaves_them_whole():
    def time_is_up(*_):
        raise TimeoutError

    def block():
        with Undisturbed():
            pass

    before = signal.signal(signal.SIGALRM, time_is_up), signal.getsignal(signal.SIGINT)
    try:
        for number in itertools.count():
            with contextlib.suppress(TimeoutError):
                if not at_call(number, lambda: signal.raise_signal(signal.SIGALRM), block):
                    break
            assert signal.getsignal(signal.SIGINT) is before[1]
            assert signal.getsignal(signal.SIGALRM) is time_is_up
    finally:
        signal.signal(signal.SIGALRM, before[0])
    assert number > 10


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_handler_that_raises_never_leaves_the_lock_held():
    outer = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    take_the_lock()
            assert not lock._is_owned()
    finally:
        signal.signal(signal.SIGALRM, outer)


def take_the_lock():
    with lock:
        pass


def test_a_handlers_error_is_never_taken_for_a_bad_label(hot):
    def time_is_up():
        raised.append(number)
        raise TimeoutError

    raised = []
    for number in itertools.count():
        try:
            if not at_call(number, time_is_up, lambda: F.cross_entropy(hot.model(hot.x), hot.y)):
                break
        except TimeoutError:
            raised.pop()
        hot.step()
    assert number > 20
    assert not raised


def test_a_read_at_the_limit_of_recursion_loses_nothing(hot):
    def read_when_deepest(loss):
        try:
            return read_when_deepest(loss)
        except RecursionError:
            return loss.item()

    limit, expected = sys.getrecursionlimit(), hot.model(hot.x).sum().item()
    assert read_when_deepest(hot.model(hot.x).sum()) == pytest.approx(expected)
    assert sys.getrecursionlimit() == limit


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_draw_though_a_thread_was_drawing_at_the_fork(python):
    script = """
import os, signal, threading, tinygrad_like as tl
tl.rand(1)
thread = threading.Thread(target=tl.default_generator._stream.bit_generator.lock.acquire)
thread.start(), thread.join()
if not os.fork():
    signal.alarm(20)
    print(tl.randn(3).numel(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script).stdout == "3\n"
