"""`check_gradients`: gradient checks at the inputs that Hypothesis draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from ..autograd import GradcheckError
from ..autograd.gradcheck.api import subject_of
from ..autograd.gradcheck.naming import positional_parameters
from ..autograd.gradcheck.report import NothingToCompare
from .modules import checker
from .spelling import spell, spell_function
from .strategies import Group, broadcastable

_ADVICE = (
    "Narrow the inputs with a strategy for each argument, such as "
    "tl.testing.tensors(shape=(2, 3), min_value=0.1, max_value=10)."
)


def check_gradients(
    fn: Callable[..., Any],
    *strategies: Any,
    order: int = 1,
    max_examples: int | None = None,
    seed: int | None = 0,
    shrink: bool = True,
    **options: Any,
) -> bool:
    """Search for inputs at which a gradient of `fn` is wrong. Returns True if there are none.

    Otherwise it shrinks them, and raises GradcheckError with a call that repeats the failure.
    Each strategy draws one argument, but `broadcastable` and `matmul_operands` draw several, and
    anything that is no strategy is passed as it is. With none, `fn` gets a float tensor for each
    required parameter. Draws at which it is not finite are discarded.

    `order=2` checks second derivatives too. `max_examples` defaults to that of the Hypothesis
    profile, which is 100 unless you load another. `seed=None` draws afresh on each run.
    `options` go to `gradcheck`.
    """
    if "raise_exception" in options:
        raise TypeError("check_gradients: raise_exception is not supported; catch GradcheckError")
    trials = _Trials(fn, checker(order), options, forgiving=not strategies)
    given = strategies or [broadcastable(_required_parameters(fn))]
    drawn = [each if isinstance(each, st.SearchStrategy) else st.just(each) for each in given]
    settings = hypothesis.settings(
        max_examples=hypothesis.settings().max_examples if max_examples is None else max_examples,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    @hypothesis.seed(np.random.SeedSequence(seed).entropy)
    @settings
    @hypothesis.given(st.tuples(*drawn))
    def search(values: Sequence[Any]) -> None:
        trials.run([x for each in values for x in (each if type(each) is Group else [each])])

    try:
        search()
    except Unsatisfiable:
        pass
    except GradcheckError as error:
        raise GradcheckError(f"{error}\nTo repeat it:\n  {trials.last_call()}") from error.__cause__
    trials.require_enough(settings.max_examples)
    return True


class _Trials:
    """Runs the check on each draw, and counts. If `forgiving`, `fn` may refuse a draw."""

    def __init__(
        self, fn: Callable[..., Any], check: Any, options: dict[str, Any], forgiving: bool
    ) -> None:
        self.fn, self.check, self.options, self.forgiving = fn, check, options, forgiving
        self.args: list[Any] = []
        self.failure: GradcheckError | None = None  # at those arguments
        self.passed = 0
        self.discarded: Counter[str] = Counter()

    def run(self, args: list[Any]) -> None:
        if self.failure and spell(args) == spell(self.args):
            raise self.failure  # Hypothesis runs a failing example again, which can be spared
        self.args, self.failure = args, None
        try:
            self._require_finite()
            self.check(self.fn, tuple(args), **self.options)
        except NothingToCompare as nothing:
            self.discarded[nothing.args[0]] += 1
            hypothesis.reject()
        except GradcheckError as error:
            self.failure = error
            raise
        self.passed += 1

    def _require_finite(self) -> None:
        try:
            subject, _ = subject_of(self.fn, tuple(self.args))
        except (RuntimeError, ValueError, IndexError, ArithmeticError) as error:
            if not self.forgiving or isinstance(error, NothingToCompare | NotImplementedError):
                raise
            raise NothingToCompare(f"the function raised {type(error).__name__}: {error}") from None
        if not np.isfinite(subject.centre).all():
            raise NothingToCompare("the function is not finite")

    def require_enough(self, wanted: int) -> None:
        """A small space may have fewer examples than were wanted, which is no fault."""
        discarded = self.discarded.total()
        if self.passed < min(10, wanted) and discarded >= self.passed:
            reasons = [reason for reason, _ in self.discarded.most_common(1)]
            raise GradcheckError(
                f"too few draws could be checked: {self.passed} of {self.passed + discarded}"
                f"{''.join(f', mostly because {reason}' for reason in reasons)}. {_ADVICE}"
            )

    def last_call(self) -> str:
        """Hypothesis runs the smallest failing example last."""
        options = "".join(f", {name}={spell(value)}" for name, value in self.options.items())
        args = "".join(f"\n      {spell(each)}," for each in self.args)
        return (
            f"tl.autograd.{self.check.__name__}({spell_function(self.fn)}, ({args}\n  ){options})"
        )


def _required_parameters(fn: Callable[..., Any]) -> int:
    count = sum(each.default is each.empty for each in positional_parameters(fn))
    if not count:
        raise TypeError(
            f"check_gradients: cannot tell how many tensors {spell_function(fn)} takes; "
            "pass a strategy for each, such as tl.testing.tensors()"
        )
    return count
