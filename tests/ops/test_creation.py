"""The dtype and the values of `tensor`, for lists that are read without visiting each item."""

import numpy as np
import pytest

import tinygrad_like as tl


@pytest.mark.parametrize(
    "data",
    [
        [[1, 2], (3, 4.5)],
        [[True], [2]],
        [[], []],
        [[[1], [2]], [[3], [4.0]]],
        [np.int32(1), np.int32(2)],
        [np.float64(1), 2.0],
        [[np.uint8(1), True]],
        [np.ones(2, "i4"), np.ones(2, "f4")],
        [[np.ones(2)], [np.ones(2, "f4")]],
        [[1, 2], np.ones(2)],
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_lists_and_tables(torch, data):
    np.testing.assert_array_equal(tl.tensor(data).numpy(), torch.tensor(data).numpy(), strict=True)


@pytest.mark.parametrize("data", [[[1], ["2"]], [[1], [None]], [np.ones(1), np.array(["2"])]])
def test_a_table_of_other_things_is_refused(data):
    with pytest.raises(TypeError, match="needs real numbers"):
        tl.tensor(data)
