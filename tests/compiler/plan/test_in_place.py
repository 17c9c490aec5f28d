"""A compiled write to a part of a large tensor touches only that part, and nobody can tell."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same


def state():
    return tl.linspace(-1, 1, 80 * 64).view(80, 64).sin().clone()


def exchanged(x, v):
    old = x[2:5].clone()
    x[2:5] = v
    x[5:8] = old * x[1:4]
    return old


# On x and y (80, 64), with an index i (3,) and values v (3, 64).
WRITES = {
    "rows": lambda x, y, i, v: x.__setitem__(slice(2, 5), v),
    "index_copy_": lambda x, y, i, v: x.index_copy_(0, i, v),
    "index_add_": lambda x, y, i, v: x.index_add_(0, i % 2, v),
    "scatter_": lambda x, y, i, v: x.scatter_(0, i[:, None].expand(3, 64), v),
    "scatter_add_": lambda x, y, i, v: x.scatter_add_(0, i[:, None].expand(3, 64), v),
    "through a slice": lambda x, y, i, v: x[2:70].index_copy_(0, i, v),
    "through two slices": lambda x, y, i, v: x[1:][2:70].__setitem__(slice(2, 5), v),
    "an exchange": lambda x, y, i, v: exchanged(x, v),
    "+=": lambda x, y, i, v: x.__setitem__(i, x[i] + v),
}
OTHERS = {
    "a shift": lambda x, y, i, v: x.__setitem__(slice(1, 4), x[:3].clone()),
    "from the other": lambda x, y, i, v: x.__setitem__(i, y[i + 1] * 2),
    "to the other": lambda x, y, i, v: y.index_add_(0, i, x[1:4]),
    "all": lambda x, y, i, v: x.mul_(0.5),
    "a formula": lambda x, y, i, v: x[:6].exp(),
    "a copy": lambda x, y, i, v: x.clone(),
    "a product": lambda x, y, i, v: y @ x.T,
    "a lookup": lambda x, y, i, v: x[i] + y[i],
    "a check of what is computed": lambda x, y, i, v: y[x[:3].argmax(1)],
    "NumPy": lambda x, y, i, v: x[:4].sort(1).values,
}


@pytest.mark.not_at_once
@pytest.mark.parametrize("name", WRITES)
def test_no_kernel_goes_over_the_whole(name):
    def step(i, v):
        WRITES[name](x, None, i, v)
        return x[:8].sum()

    x, compiled = state(), tl.compile(step, fullgraph=True)
    compiled(tl.tensor([1, 3, 2]), tl.ones(3, 64))
    (program,) = compiled._entries[0].replay.programs()
    shapes = [step.kernel.shape for stage in program.plan.stages for step in stage.steps]
    assert max(tl.Size(shape).numel() for shape in shapes) <= 8 * 64


@settings(max_examples=2 * settings().max_examples)
@given(st.lists(st.sampled_from([*WRITES, *OTHERS]), min_size=2, max_size=5), st.booleans())
def test_any_order_of_reads_and_writes_gives_eager_results(names, is_transposed):
    def run(wrap):
        def step(i, v):
            found = [(WRITES | OTHERS)[name](x, y, i, v) for name in names]
            return [each * 1 for each in found if each is not None]

        x, y, step = state().T.contiguous().T if is_transposed else state(), state() * 2, wrap(step)
        return [step(tl.tensor([n, 4, 3]), tl.ones(3, 64) / (n + 1)) for n in range(3)], x, y

    assert_same(run(lambda step: tl.compile(step, fullgraph=True)), run(tl.eager))


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_call_that_fails_later_has_added_once(is_computed):
    @tl.compile
    def step(label):
        x.index_add_(0, tl.tensor([0]), tl.ones(1, 64))
        return F.cross_entropy(x[:1], label + (x[0, :1] > 99) if is_computed else label)

    x = tl.zeros(80, 64)
    for _ in range(3):
        step(tl.tensor([0]))
    with pytest.raises(IndexError):
        step(tl.tensor([64]))
    assert x[0, 0].item() == 4


@pytest.mark.not_at_once
def test_a_write_of_nothing_is_compiled():
    def step(v):
        x[80:83] = v[:1]
        return v * 2

    x, compiled = state(), tl.compile(step, fullgraph=True)
    for _ in range(3):
        assert compiled(tl.ones(3, 64)).eq(2).all()
    assert x.equal(state())
