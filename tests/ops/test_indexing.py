"""Reading and writing by keys, against PyTorch and NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tinygrad_like as tl
from tests.ops.beside import assert_same, assert_same_results, torch, translated
from tinygrad_like.core.modes import Watcher, watching

SHAPE = (3, 4, 3, 3)
bounds = st.none() | st.integers(-4, 4)
items = st.one_of(
    st.integers(-3, 2),
    st.builds(slice, bounds, bounds, st.none() | st.integers(1, 3)),
    st.sampled_from([None, ..., slice(None), True, [], [2, 0], [[1], [-1]], [True, False, True]]),
    st.sampled_from([1, [0, -2], [[0, 1]], [[True, False, True]] * 3]).map(torch.tensor),
)
keys = st.lists(items, max_size=4).map(tuple).filter(lambda key: sum(x is ... for x in key) < 2)
often = settings(max_examples=8 * settings().max_examples)


def numbered(shape, requires_grad=True):
    values = torch.arange(np.prod(shape), dtype=torch.float64).view(shape) + 1
    return values.requires_grad_(requires_grad)


@often
@given(keys)
def test_reading(key):
    x, leaves = numbered(SHAPE), []
    ours, our_key = translated((x, key), leaves)
    try:
        expected = x[key]
    except IndexError:
        with pytest.raises(IndexError):
            ours[our_key]
    else:
        if expected.numel():  # PyTorch does not check the indices of an empty result
            assert_same_results(ours[our_key], expected, leaves)


@often
@given(keys, st.sampled_from(["number", "scalar", "row", "whole"]), st.booleans())
def test_writing(key, kind, tracked):
    x, leaves = numbered(SHAPE, tracked), []
    try:
        places = x[key]
    except IndexError:
        return
    if not 0 < places.numel() == places.unique().numel():
        return  # of several writes to one place, PyTorch gives each the gradient
    shape = {"row": places.shape[-1:], "whole": places.shape}.get(kind, ())
    value = -0.5 if kind == "number" else (-numbered(shape, False)).requires_grad_(tracked)
    results = []
    for source, place, new in translated((x, key, value), leaves), (x, key, value):
        results.append(source * 1)
        results[-1][place] = new
    assert_same_results(*results, leaves)


@given(arrays.basic_indices(SHAPE, allow_newaxis=True))
def test_slices_go_backwards_too_and_are_views(key):
    array = np.arange(108.0).reshape(SHAPE)
    x = tl.tensor(array)
    assert x[key].tolist() == array[key].tolist()
    x[key].neg_()
    array[key] *= -1
    assert x.tolist() == array.tolist()


def test_a_list_of_indices_is_one_for_each_dimension():
    x = numbered((3, 4), False)
    for key in [[0, 1], [1, 2]], [torch.tensor([0, 1]), np.array([1, 2])], [slice(1), 2]:
        with pytest.warns(UserWarning):
            expected = x[key]
        assert_same(translated(x, [])[translated(key, [])], expected)


def test_an_index_without_dimensions_gives_a_view():
    x = tl.zeros(2, 2)
    for i in tl.arange(2):
        x[i][i] = 1
    assert x.tolist() == [[1, 0], [0, 1]]


def test_a_batching_watcher_sees_such_an_index_pick_the_same():
    class Batching(Watcher):
        batches = True

        def on_escape(self, tensor, how):
            raise AssertionError(how)

    x, i, rows = tl.arange(108).view(SHAPE), tl.tensor(-1), tl.tensor([0, 2])
    for key in (i,), (i, ..., rows), (slice(2), rows, i, rows), (rows, slice(2), i), (None, i, i):
        with watching(Batching()):
            picked = x[key]
        assert picked.equal(x[key])
