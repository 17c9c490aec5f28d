"""Multiplying a short table gives what multiplying the rows that are taken from it does."""

import math

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, NEON
from tinygrad_like.core.modes import state

LENGTH, WIDTH, COLUMNS = 11, 33, 70
BATCH, STEPS = 60, 9
UNUSED = 4  # a row that no index names


def stepped(table, w, index):
    """A cell that reads each step's rows beside its state."""
    x, h = table[index], table.new_zeros(len(index), COLUMNS)
    both = tl.cat([w, w.T @ w / COLUMNS], 0)
    for step in range(index.shape[1]):
        h = (tl.cat([x[:, step], h], 1) @ both).tanh()
    return h


def looked_up_at_each_step(table, w, index):
    return sum((table[index[:, step]] @ w).sin() for step in range(index.shape[1]))


def edges(table, w, index):
    ends = tl.cat([table[index.flatten()], table[index.T.flatten()]], 1)
    return ends @ tl.cat([w, w.flip(0)], 0)


SAVING = {
    "plain": lambda table, w, index: F.embedding(index, table) @ w,
    "linear": lambda table, w, index: F.linear(table[index], w.T.contiguous(), w[0]),
    "from the end": lambda table, w, index: table[index - LENGTH] @ w,
    "from both ends": lambda table, w, index: table[index - index % 2 * LENGTH] @ w,
    "selected": lambda table, w, index: table.index_select(0, index.flatten().int()) @ w,
    "time first": lambda table, w, index: table[index].transpose(0, 1).reshape(-1, WIDTH) @ w,
    "shifted": lambda table, w, index: table[index][:, 1:] @ w,
    "with padding": lambda table, w, index: F.embedding(index, table, padding_idx=2) @ w,
    "of a made table": lambda table, w, index: table.sin()[index] @ w,
    "stepped": stepped,
    "edges": edges,
}
OTHERS = {
    "joined": lambda table, w, index: tl.cat([table[index], table[index[:7]]]) @ w,
    "looked up at each step": looked_up_at_each_step,
    "read again": lambda table, w, index: (x := table[index]) @ w + x.sum(-1, keepdim=True),
    "two weights": lambda table, w, index: (x := table[index]) @ w * (x @ w.cos()),
    "some columns": lambda table, w, index: table[index][..., 1:] @ w[1:],
    "columns backwards": lambda table, w, index: table[index].flip(-1) @ w,
    "rows cut up": lambda table, w, index: table[index].reshape(-1, 3 * WIDTH) @ w.repeat(3, 1),
    "mixed rows": lambda table, w, index: table[index].permute(2, 0, 1).reshape(-1, WIDTH) @ w,
    "scaled": lambda table, w, index: table[index] * index[..., None] @ w,
    "masked": lambda table, w, index: table[index].masked_fill(index[..., None] > 7, 0) @ w,
    "by frequency": lambda table, w, index: F.embedding(index, table, scale_grad_by_freq=True) @ w,
    "two tables": lambda table, w, index: tl.cat([table[index], table.cos()[index]]) @ w,
    "of itself": lambda table, w, index: (x := table[index.flatten()]).T @ x @ w,
    "tied": lambda table, w, index: table[index] @ w @ w.T @ table.T,
    "columns taken": lambda table, w, index: table.T[:, index.flatten()].T @ w,
}


def with_gradients(model):
    def function(table, w, index):
        table, w = table.detach().requires_grad_(), w.detach().requires_grad_()
        y = model(table, w, index)
        g = tl.arange(y.numel(), dtype=y.dtype).reshape(y.shape).sin()
        return y.detach(), *tl.autograd.grad(y, [table, w], g)

    return function


def operands(batch=BATCH, dtype=tl.float32):
    index = tl.randint(0, LENGTH - 1, (batch, STEPS))
    table, w = tl.randn(LENGTH, WIDTH, dtype=dtype), tl.randn(WIDTH, COLUMNS, dtype=dtype)
    return table, w / WIDTH, index + (index >= UNUSED)


def checked(model, **options):
    function = with_gradients(model)
    compiled = tl.compile(function, fullgraph=True)
    for _ in range(2):
        args = operands(**options)
        wanted, ran = function(*args), state.ran
        assert_same(compiled(*args), wanted, 2e-5 if args[0].dtype is tl.float32 else 1e-12)
    assert state.ran == ran  # so no check has left it to NumPy
    return compiled


def sizes_of_products(compiled):
    return {size for x in compiled.report().kernels if x.kind == "product" for size in x.shape}


@pytest.mark.parametrize("name", SAVING)
def test_no_product_is_made_with_the_rows(name):
    products = [x for x in checked(SAVING[name]).report().kernels if x.kind == "product"]
    with_rows = [x.shape for x in products if WIDTH in x.shape and max(x.shape) >= BATCH * 8]
    assert not with_rows
    assert sum(LENGTH in x.shape for x in products) >= 3  # the result, and the two gradients


@pytest.mark.parametrize("name", OTHERS)
def test_rows_that_are_put_to_other_uses(name):
    checked(OTHERS[name])


@pytest.mark.parametrize(("machine", "dtype"), [(AVX2, tl.float64), (NEON, tl.float32)])
@pytest.mark.parametrize("name", ["with padding", "stepped", "edges"])
def test_in_many_parts(name, machine, dtype):
    with planned_for(machine, finely=True):
        assert LENGTH in sizes_of_products(checked(SAVING[name], dtype=dtype))


def test_a_few_lookups_are_left_as_they_are():
    assert LENGTH not in sizes_of_products(checked(SAVING["plain"], batch=4))


@pytest.mark.parametrize("rare", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("place", ["unused row", "used row", "padding row", "weight"])
def test_what_is_not_finite_reaches_only_what_it_reaches_eagerly(place, rare):
    function = with_gradients(SAVING["with padding"])
    compiled = tl.compile(function, fullgraph=True)
    table, w, index = operands()
    compiled(table, w, index)
    row = {"unused row": table[UNUSED], "used row": table[0], "padding row": table[2]}
    row.get(place, w[3])[5] = rare
    assert_same(compiled(table, w, index), function(table, w, index))


def test_a_gradient_that_is_nan_at_the_padding_stays_out_of_the_table():
    def model(table, w, index):
        y = F.embedding(index, table, padding_idx=2) @ w
        return y / (index != 2)[..., None]

    function, args = with_gradients(model), operands()
    _, of_table, _ = tl.compile(function, fullgraph=True)(*args)
    assert of_table.isfinite().all()
    assert_same(of_table, function(*args)[1])


def test_an_index_out_of_range_raises():
    compiled = tl.compile(with_gradients(SAVING["plain"]), fullgraph=True)
    table, w, index = operands()
    compiled(table, w, index)
    index[5, 5] = LENGTH  # where the sums keep what is masked
    with pytest.raises(IndexError, match="index 11 is out of range"):
        compiled(table, w, index)


def test_a_row_that_is_looked_up_very_often_loses_no_accuracy():
    def function(table, w, index):
        w = w.detach().requires_grad_()
        return tl.autograd.grad((table[index] @ w * 0.1).sum(), w)[0]

    count, table = 300_000, tl.ones(2, 16)
    compiled = tl.compile(function, fullgraph=True)
    gradient = compiled(table, tl.ones(16, 3), tl.zeros(count, dtype=tl.int64))
    assert count not in sizes_of_products(compiled)
    assert_same(gradient, tl.full((16, 3), count / 10), 1e-6)
