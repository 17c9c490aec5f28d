"""Views whose strides keep changing share their paths, and nobody can tell."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths import paths, strides

pytestmark = pytest.mark.not_at_once
READS = {
    "cross_entropy": lambda w, x, y: F.cross_entropy(w, y),
    "nll_loss": lambda w, x, y: F.nll_loss(w, y),
    "mse_loss": lambda w, x, y: F.mse_loss(w, x, reduction="none"),
    "linear": lambda w, x, y: F.linear(x, w),
    "product": lambda w, x, y: w * x,
    "matmul": lambda w, x, y: tl.matmul(x, w),
    "operator": lambda w, x, y: x @ w,
    "cat": lambda w, x, y: tl.cat([w, x], 1),
    "stack": lambda w, x, y: tl.stack((x, w)),
}


def run(read, tracked=False, order=(0, 1, 2)):
    """Each base has another length, and is overwritten while the work on its view is pending."""
    tl.manual_seed(0)
    w, seen = nn.Parameter(tl.randn(3, 3, dtype=tl.float64)), []
    for length in range(2, 26):
        with tl.eager():
            leaf = tl.randn(3, length, 3, dtype=tl.float64, requires_grad=tracked)
            base, labels = leaf * 2, tl.randint(3, (3, length))
            x, y = base.permute(order)[:, 1], labels[:, 1]
        out = read(w.tanh(), x, y)
        base.detach().zero_()
        grads = tl.autograd.grad(out.sin().sum(), [w, leaf][: 1 + tracked], allow_unused=True)
        seen += [*out.flatten().tolist(), *out.stride()]
        seen += [value for each in grads if each is not None for value in each.flatten().tolist()]
    return seen


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("tracked", [False, True])
def test_they_give_what_eager_code_gives(monkeypatch, read, tracked):
    def noting(self, path, segment, alive):
        plans.append(segment.end.operations)
        return plan(self, path, segment, alive)

    plans, plan = [], paths.Paths._plan
    monkeypatch.setattr(paths.Paths, "_plan", noting)
    with deferring(native=False):
        found = run(read, tracked)
    assert 0 < len(plans) < 6 and max(plans) > 3
    np.testing.assert_allclose(found, tl.eager(run)(read, tracked), atol=1e-12)


@pytest.mark.parametrize("name", ["product", "cat", "stack"])
def test_one_whose_axes_are_out_of_order_still_decides_the_layout(name):
    with deferring(native=False):
        found = run(lambda w, x, y: READS[name](w.T, x, y), order=(2, 1, 0))
    expected = tl.eager(run)(lambda w, x, y: READS[name](w.T, x, y), order=(2, 1, 0))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_only_a_view_whose_strides_have_changed_is_copied():
    known, first, other = strides.Strides(), tl.ones(3, 5)[:, 0], tl.ones(3, 6)[:, 0]
    for _ in range(2):
        assert known.with_copies(args := (first, 1), False) is args
    assert known.with_copies(args, is_on_route=True)[0].stride() == (1,)
    copied, number = known.with_copies((other, 1), False)
    assert (copied.stride(), copied.tolist(), number) == ((1,), [1, 1, 1], 1)
    assert known.with_copies(args := (first.requires_grad_(),), False) is args


def test_a_meta_tensor_has_nothing_to_copy():
    with deferring(native=False):
        for length in range(2, 8):
            x = tl.empty(3, length, 3, device="meta", requires_grad=True)
            assert (x[:, 0] * x[:, 1]).shape == (3, 3)
