"""In a hot loop an error is raised at the line where eager code raises it."""

import traceback

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like.core.modes import state

pytestmark = pytest.mark.not_at_once
LABELS = np.zeros(2, np.int64)


def shared(labels):
    LABELS[:] = labels
    return tl.from_numpy(LABELS)


def moved(positions, n):
    positions[0].add_(n)
    return positions


def overwritten(positions, n):
    positions.view(tl.float64).fill_(n - 1)
    return positions


# Each takes a lazy x (2, 3) and a number, which is good if it is 1 and bad if it is 7.
RISKS = {
    "label": lambda x, n: F.cross_entropy(x, tl.tensor([0, n])),
    "label in NumPy": lambda x, n: F.cross_entropy(x, shared([0, n])),
    "label in a view": lambda x, n: F.nll_loss(x, tl.tensor([[0, 0], [0, n]])[:, 1]),
    "negative label": lambda x, n: F.cross_entropy(x, tl.tensor([0, 1 - n])),
    "computed label": lambda x, n: F.cross_entropy(x, x.argmin(1) + n),
    "embedding": lambda x, n: F.embedding(tl.tensor([n]), x),
    "index": lambda x, n: x[tl.tensor([n])],
    "negative index": lambda x, n: x[tl.tensor([-n])],
    "computed index": lambda x, n: x[:, (x[0, :1] * 0 + n).long()],
    "two indices": lambda x, n: x[tl.tensor([0]), tl.tensor([n])],
    "integer index": lambda x, n: x[n],
    "gather": lambda x, n: x.gather(1, tl.tensor([[0], [n]])),
    "scatter": lambda x, n: x.clone().scatter_(1, tl.tensor([[0], [n]]), 1.0),
    "one hot": lambda x, n: F.one_hot(x.argmin(1) + n, 3) * x,
    "best of too many": lambda x, n: x.gather(1, x.repeat(1, n).cumsum(1).argmax(1, True)),
    "best, moved": lambda x, n: x.gather(1, x.argmin(1, True).add_(n)),
    "best, moved by a view": lambda x, n: x.gather(1, moved(x.argmin(1, True), n)),
    "best, moved as floats": lambda x, n: x.gather(1, overwritten(x.argmin(1, True), n)),
    "cholesky": lambda x, n: tl.linalg.cholesky(x @ x.T + (2 - n) * 100 * tl.eye(2)),
    "probability": lambda x, n: F.binary_cross_entropy(x.sigmoid() * n, tl.ones(2, 3)),
    "division": lambda x, n: x * (x.argmin(1, True) // tl.tensor(7 - n)),
    "shape": lambda x, n: x + tl.ones(n),
}


@pytest.mark.parametrize("name", RISKS)
def test_an_error_is_raised_at_its_line_and_the_loop_goes_on(name):
    def run():
        w, seen = tl.arange(6.0).view(2, 3).clone().requires_grad_(), []
        optimizer = tl.optim.SGD([w], 0.01)
        for n in [1] * 9 + [7, 1, 7, 7, 1]:
            optimizer.zero_grad()
            try:
                y = RISKS[name](w * 0.5, n)
            except Exception as error:
                lines = [x.line for x in traceback.extract_tb(error.__traceback__)]
                seen.append((type(error), str(error), lines[:2]))
                continue
            y.sum().backward()
            optimizer.step()
        return w, seen

    with tl.eager():
        wanted, errors = run()
    before = tl.report().native_operations
    with deferring(native=False):
        found, seen = run()
    assert tl.report().native_operations > before
    assert len(errors) == 3
    assert seen == errors
    tl.testing.assert_close(found, wanted)


def test_a_good_label_does_not_cut_a_step(hot, programs):
    hot.y = tl.tensor([2, 2, -100, 0, 1])
    assert hot.is_native()
    assert not programs
    hot.assert_goes_on_as_eager()


PICKS = {
    "argmax": lambda x: x.gather(1, x.flip(0).argmax(1).unsqueeze(1)),
    "max": lambda x: F.cross_entropy(x, x.detach().max(1).indices),
    "topk": lambda x: x[x[:, 0].topk(2).indices],
    "argsort": lambda x: x.index_select(1, x[0].argsort()[:2]),
    "one_hot": lambda x: x * F.one_hot(x.argmax(1), 3),
    "scatter_": lambda x: x * tl.zeros(3, 3).scatter_(1, x.argmin(1, True), 1),
    "gumbel_softmax": lambda x: x * F.gumbel_softmax(x, hard=True),
}


@pytest.mark.parametrize("name", PICKS)
def test_positions_that_must_be_in_range_do_not_cut_a_step(name):
    def run():
        tl.manual_seed(0)
        w = tl.arange(9.0).view(3, 3).sin().requires_grad_()
        optimizer, were_lazy = tl.optim.SGD([w], 0.1), []
        for _ in range(12):
            optimizer.zero_grad()
            picked = PICKS[name](x := w * 0.5)
            were_lazy.append(x._slot is not None and x._slot.is_lazy)
            picked.square().sum().backward()
            optimizer.step()
        return w, were_lazy

    with tl.eager():
        wanted, _ = run()
    with deferring():
        found, were_lazy = run()
    assert all(were_lazy[-3:])
    tl.testing.assert_close(found, wanted)


def test_positions_along_a_length_that_changes_are_checked_at_each_length():
    w = tl.ones(40, requires_grad=True)

    def turn(length):
        with tl.no_grad():
            best = (tl.arange(float(length)) * w[0]).argmax(0, True)
            return (w * 2)[best]

    with deferring():
        for length in [*range(5, 41)] * 3:
            assert turn(length).item() == 2
        for length in range(41, 48):
            with pytest.raises(IndexError):
                turn(length)


def test_a_native_backward_pass_raises_the_eager_error(mode):
    w = tl.eye(3, requires_grad=True)
    forward = mode(lambda scale: tl.linalg.slogdet(w.tanh() * scale)[1])

    def turn(scale):
        (y := forward(tl.tensor(scale))).item()
        y.backward()

    with deferring():
        for _ in range(10):
            turn(1.0)
        with pytest.raises(tl.linalg.LinAlgError, match="Singular"):
            turn(0.0)


@pytest.mark.parametrize("kind", [tl.distributions.Normal, tl.distributions.Laplace])
def test_checks_of_values_that_are_there_do_not_cut_a_step(kind):
    w = tl.ones(5, requires_grad=True)
    with deferring(native=False):
        for _ in range(12):
            before, y = state.engine.paths.flushes, w.exp()
            sum(kind(0.0, float(scale)).log_prob(y).sum() for scale in range(1, 6)).item()
        assert state.engine.paths.flushes - before == 2  # for y, and for the sum
