"""Steps in machine code do what the same lines of Python would, and keep their counts right."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

from tinygrad_like.compiler.runtime.stepper import stepper
from tinygrad_like.compiler.runtime.steps import Steps

X, Y = Steps.arguments[:2]


class Pair:
    __slots__ = ("left", "right", "__dict__", "__weakref__")


def taking(write):
    """A function of X and Y. If `write(steps)` gives nothing, it says whether all tests passed."""
    steps = Steps()
    given = write(steps)
    steps.give(True if given is None else given)
    table = steps.finished()
    return lambda x=None, y=None: (
        False if (found := stepper()(table, x, y)) is NotImplemented else found
    )


def test_a_field_is_read_and_written_and_one_that_is_not_set_fails():
    def swap(steps):
        left = steps.field(X, Pair, "left")
        steps.set_field(X, Pair, "right", left)
        steps.set_field(X, Pair, "left", Y)

    pair, first = Pair(), Pair()
    assert not taking(swap)(pair, 1)
    pair.left, watched = first, weakref.ref(first)
    del first
    assert taking(swap)(pair, 2)
    assert (pair.left, pair.right) == (2, watched())
    assert taking(swap)(pair, 3)
    assert (pair.left, pair.right, watched()) == (3, 2, None)


def test_types_are_exact():
    is_int = taking(lambda steps: steps.require_type(X, int))
    is_number = taking(lambda steps: steps.require_type_among(X, (int, float)))
    samples = [1, 1.0, True, np.float64(1), None]
    assert [is_int(x) for x in samples] == [True, False, False, False, False]
    assert [is_number(x) for x in samples] == [True, True, False, False, False]


@pytest.mark.parametrize("count", [2, 4, 5, 16, 17, 40])
def test_any_two_items_that_are_one_object_are_found(count):
    are_distinct = taking(lambda steps: steps.require_distinct(*steps.items(X, count)))
    items = [Pair() for _ in range(count)]
    assert are_distinct(items)
    assert not are_distinct(items[1:])
    for i in range(count - 1):
        assert not are_distinct([*items[:-1], items[i]])


ARRAYS = [np.zeros(shape, "f4") for shape in [(), (1,), (6,), (2, 3), (3, 2), (2, 3, 1), (0, 3)]]
ARRAYS += [np.zeros((3, 2), "f4").T, np.zeros((2, 3), "i4"), np.zeros((2, 3), ">f4")]


@pytest.mark.parametrize("wanted", ARRAYS)
def test_an_array_matches_only_with_its_shape_strides_and_dtype(wanted):
    def match(steps):
        steps.require_dtype(X, wanted.dtype)
        steps.require_layout(X, wanted.shape, wanted.strides)

    assert [taking(match)(x.view()) for x in ARRAYS] == [x is wanted for x in ARRAYS]
    assert not taking(match)(wanted.tolist())


def test_a_block_is_skipped_for_the_very_object():
    calls = []

    def note(steps):
        with steps.unless_identical(X, Y):
            steps.call(calls.append, steps.list_of([X, 5]))

    assert taking(note)(calls, calls)
    assert taking(note)(1.5, 2.5)
    assert calls == [[1.5, 5]]


def test_ways_part_and_join():
    def write(steps):
        def by_type():
            return steps.choose_by_type(X, (int, str), lambda: [X, "known"], lambda: [Y, "other"])

        return steps.tuple_of(steps.choose(X, Y, lambda: [None, "same"], by_type))

    pairs = [(2.5, 2.5), (1, 2), ("a", 2), (1.5, 2)]
    found = [taking(write)(*pair) for pair in pairs]
    assert found == [(None, "same"), (1, "known"), ("a", "known"), (2, "other")]


@pytest.mark.parametrize("count", [240, 247, 248, 249, 5000])
def test_registers_may_be_more_than_the_stack_takes(count):
    items = [Pair() for _ in range(count)]
    before = sys.getrefcount(items[-1])
    is_last = taking(lambda steps: steps.items(X, count)[-1])(items) is items[-1]
    after = sys.getrefcount(items[-1])
    assert is_last
    assert after == before


@pytest.mark.parametrize("ending", ["gives", "fails", "raises"])
def test_however_a_run_ends_it_lets_go_of_its_lock_and_its_objects(ending):
    lock, item, constant = threading.Lock(), Pair(), Pair()

    def judge(_):
        assert lock.locked()
        return 1 / (ending != "raises") and ending == "gives"

    def write(steps):
        steps.hold(lock.acquire, lock.release)
        both = steps.tuple_of([X, constant, steps.field(X, Pair, "left")])
        steps.require_truth(steps.call(judge, both))
        return both

    def run():
        try:
            return function(item)
        except ZeroDivisionError:
            return "raised"

    item.left, function = Pair(), taking(write)
    wanted = {"gives": (item, constant, item.left), "fails": False, "raises": "raised"}[ending]
    counts = [*map(sys.getrefcount, (item, constant, item.left))]
    gc.collect()
    blocks = sys.getallocatedblocks()
    assert all(run() == wanted for _ in range(10_000))
    assert sys.getallocatedblocks() < blocks + 1000
    assert [*map(sys.getrefcount, (item, constant, item.left))] == counts
    assert not lock.locked()


def test_a_register_keeps_its_object_while_python_drops_it():
    def write(steps):
        left = steps.field(X, Pair, "left")
        steps.call(delattr, X, "left")
        return steps.attribute(left, "name")

    pair = Pair()
    pair.left = Pair()
    pair.left.name = "still here"
    assert taking(write)(pair) == "still here"
