"""L-BFGS and its line search."""

import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
from tinygrad_like.optim.line_search import CURVATURE, DECREASE, Point, strong_wolfe


def rosenbrock(x, y):
    return ((1 - x) ** 2 + 100 * (y - x * x) ** 2).sum()


def bowl(x, y):
    return ((x - 1).cosh() + (x * y - 2) ** 2 / 10 + y**4 / 20).sum()


class Problem:
    """Keeps every point at which the optimizer asked for the loss."""

    def __init__(self, library, function, **settings):
        starts = [-1.2, 0.5, 2.0], [1.0, -0.3, 0.7], [5.0]  # the last is never used
        self.params = [library.tensor(np.array(each), requires_grad=True) for each in starts]
        self.optimizer = library.optim.LBFGS(self.params, **settings)
        self.function, self.visited = function, []

    def closure(self):
        self.optimizer.zero_grad()
        self.visited.append(sum((p.tolist() for p in self.params), []))
        loss = self.function(*self.params[:2])
        loss.backward()
        return loss

    def run(self, steps):
        return [self.optimizer.step(self.closure).item() for _ in range(steps)]


@pytest.mark.parametrize("function", [rosenbrock, bowl])
@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.2, "max_iter": 5},
        {"lr": 0.2, "max_iter": 1},
        {"lr": 0.2, "max_eval": 3, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 30, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 30, "lr": 0.02},
        {"line_search_fn": "strong_wolfe", "tolerance_grad": 0.5, "history_size": 3, "max_iter": 9},
    ],
    ids=str,
)
def test_it_visits_the_points_that_pytorch_visits(torch, function, settings):
    ours, theirs = (Problem(library, function, **settings) for library in (tl, torch))
    np.testing.assert_allclose(ours.run(3), theirs.run(3), rtol=1e-6)
    np.testing.assert_allclose(ours.visited, theirs.visited, rtol=1e-6, atol=1e-8)


def test_it_finds_the_minimum():
    problem = Problem(tl, rosenbrock, max_iter=200, line_search_fn="strong_wolfe")
    problem.run(1)
    assert [p.tolist() for p in problem.params[:2]] == [pytest.approx([1] * 3, abs=1e-3)] * 2
    assert problem.params[2].item() == 5


def test_it_resumes_exactly_from_a_checkpoint():
    settings = {"max_iter": 4, "line_search_fn": "strong_wolfe"}
    unbroken, resumed = Problem(tl, rosenbrock, **settings), Problem(tl, rosenbrock)
    unbroken.run(1)
    file = io.BytesIO()
    tl.save(unbroken.optimizer.state_dict(), file)
    resumed.optimizer.load_state_dict(tl.load(io.BytesIO(file.getvalue())))
    for old, new in zip(unbroken.params, resumed.params, strict=True):
        new.data.copy_(old.data)
    assert resumed.run(3) == unbroken.run(3)


def test_the_search_backs_away_from_nan():
    problem = Problem(
        tl, lambda x, y: (y * y - (3 - x).log() - x).sum(), lr=500, line_search_fn="strong_wolfe"
    )
    problem.run(3)
    assert problem.params[0].tolist() == pytest.approx([2] * 3, abs=1e-3)


@given(st.floats(1e-3, 1e3), st.floats(0.1, 10), st.sampled_from([2, 4, 6]))
def test_the_search_meets_both_conditions(length, minimum, power):
    def evaluate(t):
        return Point(t, (t - minimum) ** power, power * (t - minimum) ** (power - 1), None)

    start = evaluate(0.0)
    found = strong_wolfe(evaluate, start, length, budget=50, resolution=1e-12)
    assert found.loss <= start.loss + DECREASE * found.length * start.slope
    assert math.fabs(found.slope) <= -CURVATURE * start.slope


def test_bad_use_is_refused():
    a, b = tl.ones(1, requires_grad=True), tl.ones(1, requires_grad=True)
    with pytest.raises(ValueError, match="only one"):
        tl.optim.LBFGS([{"params": a}, {"params": b}])
    with pytest.raises(RuntimeError, match="'armijo'"):
        tl.optim.LBFGS([a], line_search_fn="armijo")
    with pytest.raises(TypeError, match="closure"):
        tl.optim.LBFGS([a]).step()
