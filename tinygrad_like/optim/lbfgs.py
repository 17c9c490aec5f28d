"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dtypes import Array, working_type
from ..core.grad_mode import GradMode
from ..core.tensor import Tensor, wrap
from .line_search import Point, strong_wolfe
from .optimizer import Group, Optimizer, Params


class LBFGS(Optimizer):
    """A quasi-Newton method, for smooth losses that are computed on all the data at once.

    `step(closure)` runs up to `max_iter` iterations, and about `max_eval` evaluations at most.
    The closure clears the gradients, computes the loss, calls `backward` and returns the loss.
    Curvature is estimated from the last `history_size` steps. With
    `line_search_fn="strong_wolfe"` the length of each step is searched for, starting from `lr`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: got a second parameter group, and can have only one")
        super().add_param_group(param_group)

    def _check_settings(self, group: Group) -> None:
        self._require_nonnegative(group, "lr")
        self._require(group["history_size"] > 0, "history_size", group["history_size"], "1 or more")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: got line_search_fn={group['line_search_fn']!r}, "
                "needs 'strong_wolfe' or None"
            )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimize for a while. Returns the loss as it was at the start."""
        if closure is None:
            raise TypeError("LBFGS.step: needs a closure that computes the loss and its gradients")
        (group,) = self.param_groups
        problem, held = _Problem(group["params"], closure), self.state[group["params"][0]]
        first_loss = problem.evaluate()
        with np.errstate(all="ignore"):
            _iterate(problem, group, held)
        held["func_evals"] = held.get("func_evals", 0) + problem.evaluations
        return first_loss


class _Problem:
    """The loss as a function of one long vector, with its latest value and gradient."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self.params, self.closure, self.evaluations = params, closure, 0

    def evaluate(self) -> Any:
        with GradMode(True):
            loss = self.closure()
        self.evaluations += 1
        self.loss = float(loss)
        self.gradient = _joined(
            [p.new_zeros(p.shape) if p.grad is None else p.grad for p in self.params]
        )
        return loss

    def move_to(self, position: Array) -> None:
        ends = np.cumsum([p.numel() for p in self.params])
        for p, part in zip(self.params, np.split(position, ends[:-1]), strict=True):
            p.detach().copy_(wrap(part.reshape(p._shape)))

    def search(self, direction: Array, length: float, group: Group) -> float:
        """Move along `direction` as far as the line search says, and return that length."""
        origin = _joined(self.params)

        def here(length: float) -> Point:
            return Point(length, self.loss, float(self.gradient @ direction), self.gradient)

        def visit(length: float) -> Point:
            self.move_to(origin + length * direction)
            self.evaluate()
            return here(length)

        budget = group["max_eval"] - self.evaluations
        resolution = group["tolerance_change"] / np.abs(direction).max()
        best = strong_wolfe(visit, here(0.0), length, budget, resolution)
        self.move_to(origin + best.length * direction)
        self.loss, self.gradient = best.loss, best.gradient
        return best.length


def _joined(tensors: list[Tensor]) -> Array:
    arrays = [tensor._escape("LBFGS.step()").ravel() for tensor in tensors]
    return np.concatenate([x.astype(working_type(x.dtype), copy=False) for x in arrays])


def _iterate(problem: _Problem, group: Group, held: dict[str, Any]) -> None:
    tolerance = group["tolerance_change"]
    for remaining in reversed(range(group["max_iter"])):
        gradient, loss = problem.gradient, problem.loss
        if np.abs(gradient).max(initial=0) <= group["tolerance_grad"]:
            return
        held["n_iter"] = held.get("n_iter", 0) + 1
        length = float(group["lr"])
        if held["n_iter"] == 1:  # nothing is known of the scale yet
            held["old_dirs"], held["old_stps"], held["ro"] = [], [], []
            length *= min(1.0, 1 / float(np.abs(gradient).sum()))
        else:
            _remember(held, gradient, group["history_size"])
        direction = _direction(held, gradient)
        held.update(d=wrap(direction), t=length, prev_flat_grad=wrap(gradient))
        if gradient @ direction > -tolerance:
            return
        if group["line_search_fn"]:
            length = held["t"] = problem.search(direction, length, group)
        else:
            problem.move_to(_joined(problem.params) + length * direction)
            if remaining:
                problem.evaluate()
        moved = length * np.abs(direction).max()
        if moved <= tolerance or abs(problem.loss - loss) < tolerance:
            return
        if problem.evaluations >= group["max_eval"]:
            return


def _remember(held: dict[str, Any], gradient: Array, size: int) -> None:
    """Add the last step s and the change y of the gradient, if the loss curved up along it."""
    s, y = held["d"]._read() * float(held["t"]), gradient - held["prev_flat_grad"]._read()
    if (curvature := float(y @ s)) > 1e-10:
        for key, item in ("old_stps", wrap(s)), ("old_dirs", wrap(y)), ("ro", 1 / curvature):
            held[key] = [*held[key], item][-size:]


def _direction(held: dict[str, Any], gradient: Array) -> Array:
    """−H⁻¹·gradient, for the Hessian H that the history implies: the two-loop recursion."""
    triples = zip(held["old_stps"], held["old_dirs"], held["ro"], strict=True)
    history = [(s._read(), y._read(), float(rho)) for s, y, rho in triples]
    direction, shares = -gradient, []
    for s, y, rho in reversed(history):
        shares.append(rho * (s @ direction))
        direction -= shares[-1] * y
    if history:
        _, y, rho = history[-1]
        direction /= rho * (y @ y)
    for s, y, rho in history:
        direction += (shares.pop() - rho * (y @ direction)) * s
    return direction
