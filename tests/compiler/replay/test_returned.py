"""The objects round a step's tensors are made again as the step made them, or it is refused."""

import collections
import functools
import types

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same


class Row(tuple):
    pass


class Rows(list):
    pass


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


class Uncopied:
    def __copy__(self):
        return self


def holding(holder, y):
    holder.y = y
    return holder


def doubled(y):
    result = Doubling()
    result["y"] = y
    return result


def in_an_array(y):
    array = np.array([None])
    array[0] = [y]
    return array


def results_of(step):
    compiled, inputs = tl.compile(step, fullgraph=True), [tl.ones(2) * n for n in range(3)]
    return [(compiled(x), step(x)) for x in inputs]


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: holding(Row([1]), y), lambda result: result.y),
        (lambda y: Rows([y]), lambda result: result[0]),
        (lambda y: holding(Uncopied(), y), lambda result: result.y),
        (lambda y: types.SimpleNamespace(y=y), lambda result: result.y),
        (lambda y: collections.OrderedDict(y=y), lambda result: result["y"]),
        (lambda y: collections.defaultdict(list, y=y), lambda r: [r["y"], *r["other"]]),
        (doubled, lambda result: result["y"]),
    ],
)
def test_each_call_has_an_object_of_its_own(pack, unpack):
    for actual, expected in results_of(lambda x: pack(x + 1)):
        assert type(actual) is type(expected)
        assert_same(unpack(actual), unpack(expected))


def test_what_is_returned_twice_is_one_object():
    def step(x):
        items, array = [x + 1], np.zeros((2, 3), order="F")
        return items, array, {"items": items, "empty": []}, array

    for (items, array, named, again), expected in results_of(step):
        assert named["items"] is items and again is array and array.flags.f_contiguous
        assert named["empty"] == []
        assert_same(items, expected[0])


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: functools.partial(tl.add, y), lambda result: result(0)),
        (lambda y: collections.defaultdict(lambda: y), lambda result: result[0]),
        (lambda y: type("Result", (), {"y": y}), lambda result: result.y),
        (lambda y: type("Result", (), {"y": y})(), lambda result: result.y),
        (in_an_array, lambda result: result[0][0]),
    ],
)
def test_a_tensor_that_is_out_of_reach_keeps_the_step_eager(pack, unpack):
    compiled = tl.compile(lambda x: pack(x + 1))
    with pytest.warns(UserWarning, match="cannot be made again"):
        compiled(tl.zeros(2))
    assert_same(unpack(compiled(tl.ones(2))), tl.ones(2) * 2)
