"""Writes by position: in place they give what PyTorch gives, at the cost of what they touch."""

import tracemalloc

import numpy as np
import pytest

import tinygrad_like as tl
from tests.ops.beside import assert_same_results, torch, translated

# Each writes to x (n, 4, 5), with values (3, 4, 5) and the library at hand.
WRITES = {
    "index_add_": lambda x, v, lib: x.index_add_(0, lib.tensor([2, 0, 2]), v, alpha=-2),
    "index_add_ inside": lambda x, v, lib: x[:3].index_add_(1, lib.tensor([1, 1, 3, 0]), v),
    "index_copy_": lambda x, v, lib: x.index_copy_(0, lib.tensor([2, 0, 3]), v),
    "index_fill_": lambda x, v, lib: x.index_fill_(0, lib.tensor([3, 1]), v[0, 0, 0]),
    "scatter_": lambda x, v, lib: x.scatter_(
        0, lib.tensor([3, 1, 0])[:, None, None].expand_as(v), v
    ),
    "scatter_ a number": lambda x, v, lib: x.scatter_(2, lib.tensor([[[4, 0]]]), 7.0).add(v.sum()),
    "scatter_add_": lambda x, v, lib: x.scatter_add_(0, lib.ones(3, 4, 5).long(), v),
    "index_put_ apart": lambda x, v, lib: x.__setitem__(
        (lib.tensor([0, 2, 3]), slice(None), lib.tensor([4, 4, 1])), v[..., 0]
    ),
    "index_put_ adding": lambda x, v, lib: x.index_put_(
        (lib.tensor([1, 1, -1]), lib.tensor([2, 2, 0])), v[:, 0], accumulate=True
    ),
    "index_put_ adding one value": lambda x, v, lib: x.index_put_(
        (lib.tensor([1, 1]),), v[0, 0, 0], accumulate=True
    ),
    "nothing": lambda x, v, lib: x.index_add_(0, lib.tensor([], dtype=lib.int64), v[:0]),
}
LAYOUTS = {
    "whole": lambda base: base.view(4, 4, 5).clone(),
    "transposed": lambda base: base.view(5, 4, 4).permute(2, 1, 0),
    "strided": lambda base: base.repeat(2).view(8, 4, 5)[::2],
}


@pytest.mark.parametrize("tracked", ["", "x", "v", "xv"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", WRITES)
def test_a_write_in_place_matches_pytorch(name, layout, tracked):
    def run(lib, start, values):
        base = start * 1
        x = LAYOUTS[layout](base)
        before = x * 1
        WRITES[name](x, values, lib)
        return x.sin(), base.cos(), before, values * 1

    start = torch.linspace(-1, 2, 80, dtype=torch.float64, requires_grad="x" in tracked)
    values = torch.linspace(3, 1, 60).double().view(3, 4, 5).requires_grad_("v" in tracked)
    leaves = []
    ours = run(tl, *translated([start, values], leaves))
    assert_same_results(ours, run(torch, start, values), leaves, order=2)


@pytest.mark.not_at_once
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("name", [x for x in WRITES if "number" not in x])
def test_a_write_in_place_takes_no_memory_for_the_rest(name, tracked):
    x, values = tl.zeros(50_000, 4, 5), tl.ones(3, 4, 5, requires_grad=tracked)
    tracemalloc.start()
    try:
        with tl.eager():
            for _ in range(3):
                WRITES[name](x, values, tl)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 20
    assert x.requires_grad == tracked


def test_a_write_leaves_alone_what_a_graph_holds():
    w, x = tl.ones(30, requires_grad=True), tl.arange(30.0)
    total = (w * x).sum()
    x.index_add_(0, tl.tensor([3, 3]), x[4:6])
    total.backward()
    assert (w.grad[3].item(), x[3].item()) == (3, 12)


def test_a_refused_write_changes_nothing():
    leaf = tl.zeros(30, requires_grad=True)
    with pytest.raises(RuntimeError, match="index_add_: cannot write to a leaf"):
        leaf.index_add_(0, tl.tensor([1]), tl.ones(1))
    with pytest.raises(IndexError, match="30 is out of range"), tl.no_grad():
        leaf.index_add_(0, tl.tensor([1, 30]), tl.ones(2))
    assert not leaf.any()


def test_an_infinite_alpha_reaches_only_the_places_that_are_named():
    added = tl.zeros(3).index_add(0, tl.tensor([1]), tl.ones(1), alpha=float("inf"))
    assert added.tolist() == [0, float("inf"), 0]


@pytest.mark.parametrize("shape", [(2, 70_000, 1), (3, 500, 100), (1, 3, 40_000), (2, 5, 0)])
def test_many_values_are_added_in_their_order(shape):
    rng = np.random.default_rng(0)
    values, index = rng.normal(size=shape).astype(np.float32), rng.integers(7, size=shape[1])
    expected = np.zeros((shape[0], 7, shape[2]), np.float32)
    np.add.at(expected, (slice(None), index), values)
    total = tl.zeros(expected.shape).index_add_(1, tl.tensor(index), tl.tensor(values))
    np.testing.assert_array_equal(total.numpy(), expected)


@pytest.mark.parametrize("rows", [[0, 2, 3], [0, 2, 2], [3, 2, 0], [1], []])
def test_adding_at_rows_that_rise_or_repeat(rows):
    values, wanted = np.arange(2.0 * len(rows)).reshape(-1, 2) + 1, np.ones((4, 2))
    np.add.at(wanted, rows, values)
    x = tl.ones(4, 2, dtype=tl.float64)
    x.index_add_(0, tl.tensor(rows, dtype=tl.int64), tl.tensor(values))
    assert x.tolist() == wanted.tolist()
