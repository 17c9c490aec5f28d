"""Products whose way is chosen by their shapes."""

import numpy as np
import pytest

import tinygrad_like as tl


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("left", "right"), [((5, 3, 1), (5, 1, 20)), ((2, 1, 3, 1), (4, 1, 16)), ((300, 1), (1, 300))]
)
def test_outer_products(left, right, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in (left, right))
    if dtype == "float32":
        a.flat[0], b.flat[0] = 0, np.nan
    found = tl.tensor(a) @ tl.tensor(b)
    np.testing.assert_array_equal(found.numpy(), a * b, strict=True)
    assert found.is_contiguous()


def test_one_equation_serves_other_shapes_and_dtypes():
    rng = np.random.default_rng(0)
    for dtype, inner, other in [("f8", 4, 4), ("f8", 4, 1), ("i8", 4, 4), ("f8", 5, 5)]:
        a, b = (rng.integers(9, size=x).astype(dtype) for x in [(2, 3, inner), (2, other)])
        found = tl.einsum("bdn,bn->db", tl.tensor(a), tl.tensor(b))
        np.testing.assert_array_equal(found.numpy(), (a * b[:, None]).sum(2).T, strict=True)
    with pytest.raises(RuntimeError, match="one dtype"):
        tl.einsum("bdn,bn->db", tl.tensor(a), tl.tensor(b).float())


def test_einsum_sums_one_element_without_widening_small_integers():
    row = tl.arange(4, dtype=tl.int32)[None]
    product = tl.einsum("cb,ab->ab", row, row)
    assert (product.dtype, product.tolist()) == (tl.int32, [[0, 1, 4, 9]])
