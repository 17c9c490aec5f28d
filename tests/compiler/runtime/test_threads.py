"""Compiled steps beside other threads and processes."""

import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tinygrad_like as tl
from tests.compiler.support import state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.runtime import driver, program
from tinygrad_like.compiler.runtime.threads import pool


def trained(steps=20, recompiled_at=None):
    """Bytes of a model after some steps that are large enough for threads."""
    generator = tl.Generator().manual_seed(0)
    model = nn.MLP([64, 96, 8])
    for parameter in model.parameters():
        parameter.data = tl.randn(parameter.shape, generator=generator) / 8
    eager = training_step(model, tl.optim.SGD(model.parameters(), 0.1))
    for n in range(steps):
        if n in (0, recompiled_at):
            step = tl.compile(eager, fullgraph=True)
        step(tl.randn(128, 64, generator=generator))
    assert max(kernel.threads for kernel in step.report().kernels) == tl.get_num_threads()
    return [each.detach().numpy().tobytes() for each in state_of(model)]


def test_results_repeat_bit_for_bit_whenever_the_step_was_captured():
    assert trained() == trained(recompiled_at=7)


def test_python_threads_train_at_once():
    expected = trained(100)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(trained, [100] * 3)) == [expected] * 3


def test_python_threads_share_one_compiled_function():
    weight = tl.randn(96, 96)
    function = tl.compile(lambda x: ((x @ weight).relu() @ weight).sum(0), fullgraph=True)
    inputs = list(tl.randn(4, 128, 96))
    expected = [function(x) for x in inputs]

    def agrees(n):
        return all(tl.equal(function(inputs[n]), expected[n]) for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


@pytest.mark.parametrize("count", [1, 3])
def test_the_number_of_threads_can_be_set(count):
    tl.set_num_threads(count)
    assert tl.get_num_threads() == count
    assert trained(3) == trained(3)
    with pytest.raises(RuntimeError, match="got 0"):
        tl.set_num_threads(0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep():
    trained(2)
    workers = [each for each in threading.enumerate() if "tinygrad_like worker" in each.name]

    def states():
        for worker in workers:
            with open(f"/proc/self/task/{worker.native_id}/stat") as file:
                yield file.read().rpartition(")")[2].split()[0]

    for _ in range(500):
        if set(states()) == {"S"}:
            break
        time.sleep(0.01)
    assert set(states()) == {"S"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs fork and affinity")
def test_a_forked_child_has_workers_of_its_own_and_affinity_is_respected(python):
    script = """
import os, threading, tinygrad_like as tl
allowed = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(allowed)])
assert tl.get_num_threads() == 1
os.sched_setaffinity(0, allowed)
tl.set_num_threads(2)
x = tl.randn(200, 200)
function = tl.compile(lambda x: x @ x, fullgraph=True)
expected = function(x)
if os.fork() == 0:
    right = all(tl.equal(function(x), expected) for _ in range(50))
    os._exit(0 if right and threading.active_count() == 2 else 1)
assert os.wait()[1] == 0 and tl.equal(function(x), expected)
"""
    python("-c", script)


LOCKS_WATCHED = """
import ctypes, tinygrad_like as tl
from tinygrad_like.compiler.runtime import driver, threads

driver.SPINS, driver.YIELDS = 1, 0  # every wait is a sleep
words, wakes = threads.pool().words, []
acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(int(words[driver.WAIT]))
release = ctypes.CFUNCTYPE(None, ctypes.c_int64)(int(words[driver.WAKE]))

@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def wake(lock):
    wakes.append("free" if acquire(lock, 0) else "held")
    release(lock)

words[driver.WAKE] = ctypes.cast(wake, ctypes.c_void_p).value
tl.set_num_threads(3)
x = tl.randn(96, 96)
function = tl.compile(lambda x: ((x @ x).T @ x).T @ x, fullgraph=True)
expected = function(x)
assert all(tl.equal(function(x), expected) for _ in range(5000))
print(*set(wakes))
"""


def test_only_a_lock_that_is_held_is_released(python):
    assert python("-c", LOCKS_WATCHED).stdout.split() == ["held"]


@pytest.mark.not_at_once  # it counts the calls that Python makes
def test_a_brief_step_that_comes_seldom_leaves_the_workers_alone(monkeypatch):
    expected, clock, tickets = trained(200), [0.0], []
    run, reads = program.Program.run, itertools.count()
    fake = SimpleNamespace(perf_counter=lambda: clock[0] + 1e-9 * next(reads))
    monkeypatch.setattr(program, "time", fake)

    def seldom(self, inputs):
        clock[0] += len(tickets) < 100  # a second between calls that take no time, and then none
        tickets.append(pool().words[driver.TICKET])
        return run(self, inputs)

    monkeypatch.setattr(program.Program, "run", seldom)
    assert trained(200) == expected
    assert tickets[70] == tickets[190]
    assert (tickets[195] != tickets[196]) == (tl.get_num_threads() > 1)
