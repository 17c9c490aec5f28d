"""Whatever happens in the middle of a hot loop, a deferred world stays like an eager one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import tinygrad_like as tl
from tests.compiler.paths.support import deferring, unseen
from tests.compiler.paths.world import HABITS, OPTIMIZERS, SURPRISES, World, attempt, everything
from tinygrad_like.compiler.paths import glimpses
from tinygrad_like.ops.random import default_generator

pytestmark = pytest.mark.not_at_once
SOME_SURPRISE = st.tuples(st.sampled_from(sorted(SURPRISES)), st.integers(0, 48))


def assert_same(found, wanted):
    if isinstance(wanted, list):
        assert isinstance(found, list), found
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, (np.ndarray, float)):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)
    else:
        assert found == wanted


class Loops(RuleBasedStateMachine):
    native = False

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.stack.enter_context(deferring(native=self.native))
        self.worlds = []

    def both(self, function):
        """Each draws the same numbers. Nothing that the eager one does runs the other's work."""
        before = default_generator.get_state()
        with unseen():
            wanted = attempt(function, self.worlds[0])
        default_generator.set_state(before)
        assert_same(attempt(function, self.worlds[1]), wanted)

    @initialize(
        habits=st.sets(st.sampled_from(HABITS), max_size=5),
        optimizer=st.sampled_from(sorted(OPTIMIZERS)),
        evidence=st.sampled_from([glimpses.EVIDENCE, 0]),
    )
    def warm_up(self, habits, optimizer, evidence):
        self.stack.enter_context(mock.patch.object(glimpses, "EVIDENCE", evidence))
        for _ in range(2):
            default_generator.manual_seed(0)
            with unseen():
                self.worlds.append(World(habits, optimizer))
        before = tl.report().native_operations
        self.turns(14)
        assert tl.report().native_operations > before

    @rule(count=st.integers(1, 4))
    def turns(self, count):
        for _ in range(count):
            self.both(World.finish_turn)

    @rule(lines=st.integers(0, 9), surprises=st.lists(SOME_SURPRISE, min_size=1, max_size=3))
    def interrupt(self, lines, surprises):
        for _ in range(lines):
            self.both(World.advance)
        for name, n in surprises:
            self.both(lambda world, name=name, n=n: SURPRISES[name](world, n))

    @rule(lines=st.integers(0, 9), surprises=st.lists(SOME_SURPRISE, min_size=1, max_size=2))
    def make_it_a_habit(self, lines, surprises):
        """So that the path with the surprise in it becomes hot too."""
        for _ in range(8):
            self.turns(1)
            self.interrupt(lines, surprises)

    def teardown(self):
        with self.stack:
            if self.worlds:
                self.both(everything)


class NativeLoops(Loops):
    native = True


def run(machine, examples):
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=6)
    )


def test_loops_and_surprises():
    run(Loops, 40)


@pytest.mark.slow
def test_many_loops_and_surprises():
    run(Loops, 400)


@pytest.mark.slow
def test_loops_and_surprises_in_machine_code():
    run(NativeLoops, 40)


def test_another_thread_may_change_the_default_dtype_while_work_is_pending():
    weight = tl.nn.Parameter(tl.ones(3))
    with deferring(native=False), ExitStack() as stack:
        stack.callback(tl.set_default_dtype, tl.float32)
        for turn in range(12):
            signs = weight.exp() > 0
            before = signs * 0.1
            if turn == 11:
                assert before._slot is not None
                with ThreadPoolExecutor() as pool:
                    pool.submit(tl.set_default_dtype, tl.float64).result()
            after = signs * 0.1
            found = [(x.dtype, x.numpy().dtype) for x in (before, after)]
    assert found == [(tl.float32, np.float32), (tl.float64, np.float64)]
