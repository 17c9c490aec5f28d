"""`check_gradients`: gradient checks at the inputs that Hypothesis draws."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from tqdm import tqdm

from .gradcheck import libraries, work
from .gradcheck.check import Check, undisturbed, warn_of_precision
from .gradcheck.naming import function_name, positional_parameters
from .gradcheck.report import GradcheckError
from .spelling import spell_call, spell_function
from .strategies import FAR_RANGING, Group, broadcastable, default_shapes
from .trials import Budget, Failure, GivenUp, Trials, arrays_in, plainness, size_of

__tracebackhide__ = True  # pytest shows the user's line and the report, and not these frames
BUDGET = 30_000  # calls of the function or of its backward pass
# After ten examples Hypothesis mostly varies the last one, which keeps its shapes. A search that
# starts afresh every ten sees over twice as many.
_ROUND = 10
_SMALL = 6  # elements in all the arguments together


def check_gradients(
    fn: Callable[..., Any],
    *strategies: Any,
    library: str | None = None,
    order: int = 1,
    max_examples: int | None = None,
    budget: float | None = None,
    max_seconds: float | None = None,
    seed: int | None = 0,
    shrink: bool = True,
    **options: Any,
) -> bool:
    """Search for inputs at which a gradient of `fn` is wrong. Returns True if there are none.

    Otherwise it shrinks them, and raises GradcheckError with a call that repeats the failure.
    Each strategy draws one argument, but `broadcastable` and `matmul_operands` draw several, and
    anything that is no strategy is passed as it is. With none, `fn` gets a float tensor for each
    required parameter. Draws at which it is not finite are discarded.

    `library` is "torch", "jax" or "numpy", to draw that library's arrays. It can be left out
    where `fn`, an argument or the options `vjp` and `grad` show it. `order=2` checks second
    derivatives too. `seed=None` draws afresh on each run. `options` go to `gradcheck`.

    The search ends after `max_examples` draws, by default those of the Hypothesis profile, or
    after `budget` calls of `fn` and its backward pass, by default 30,000 unless `max_examples` is
    given. `max_seconds` ends it by the clock, so that its verdict may depend on the machine.
    """
    if "raise_exception" in options:
        raise TypeError("check_gradients: raise_exception is not supported; catch GradcheckError")
    limits = {"max_examples": max_examples, "budget": budget, "max_seconds": max_seconds}
    for name, limit in limits.items():
        if limit is not None and not limit > 0:
            raise ValueError(f"check_gradients: got {name} {limit}, needs more than 0")
    budget = budget or (math.inf if max_examples else BUDGET)
    max_examples = max_examples or hypothesis.settings().max_examples
    check = Check(order, **options)
    library = _library(fn, check, library)
    given = strategies or [broadcastable(_required_parameters(fn), shape=default_shapes())]
    forgiving = not strategies or any(x in FAR_RANGING for x in strategies if _is_strategy(x))
    with work.counted(), undisturbed():
        trials = Trials(fn, check, library, forgiving, Budget(budget, max_seconds or math.inf))
        search = _Search(trials, given, max_examples, seed)
        title = f"check_gradients: {function_name(fn)}"
        with _progress(title, trials, max_examples):
            failure = search.first_failure(range(len(search.counts)), [Phase.generate])
        if failure:
            print(f"{title} failed at input number {trials.passed + 1}", file=sys.stderr)
            trials.budget, trials.shrinking = Budget(budget), True
            error = _in_full(search.shrunk(failure) if shrink else failure, trials, options)
            raise error from error.__cause__
    trials.require_enough(max_examples)
    ending = "; that is its budget" if trials.is_spent and trials.passed < max_examples else ""
    print(f"{title} passed at {trials.summary()}{ending}", file=sys.stderr)
    if trials.resolution:
        warn_of_precision(trials.resolution)
    return True


def _is_strategy(x: Any) -> bool:
    return isinstance(x, st.SearchStrategy)


def _library(fn: Callable[..., Any], check: Check, library: str | None) -> str | None:
    """The name of the library to draw for, if that is known before any draw."""
    if library is None:
        return "numpy" if check.is_by_hand else libraries.library_of_function(fn)
    libraries.named(library)
    if check.is_by_hand != (library == "numpy"):
        raise TypeError(
            f"check_gradients: got library {library!r}; 'numpy' needs the backward pass as vjp= or "
            "grad=, and the others compute it themselves"
        )
    return library


def _progress(title: str, trials: Trials, max_examples: int) -> Any:
    """A bar, on a terminal only, of whichever limit is nearer."""
    layout = "{desc} {percentage:3.0f}%|{bar}|{postfix}"
    bar = tqdm(desc=title, total=1, bar_format=layout, disable=None, leave=False, miniters=0)

    def update() -> None:
        bar.set_postfix_str(trials.summary(), refresh=False)
        bar.update(min(1, max(trials.passed / max_examples, trials.budget.share_used)) - bar.n)

    trials.on_progress = update
    return bar


def _in_full(failure: Failure, trials: Trials, options: dict[str, Any]) -> GradcheckError:
    """The report as `gradcheck` words it, and the call that gives it again."""
    (subject, args), error = trials.subject(failure.inputs), failure.error
    try:
        trials.check.run(subject)
    except GradcheckError as again:
        error = again
    within = {subject.inputs.names[i]: domain.name for i, domain in subject.domains.items()}
    call = spell_call(
        trials.check.name, trials.fn, args, options | ({"within": within} if within else {})
    )
    full = GradcheckError(f"{error}\nTo repeat it:\n  {call}", error.mismatch)
    full.__cause__ = error.__cause__
    return full


class _Search:
    """Numbered rounds of Hypothesis. A round that is run again has the same draws."""

    def __init__(
        self, trials: Trials, given: Sequence[Any], max_examples: int, seed: int | None
    ) -> None:
        drawn = [each if _is_strategy(each) else st.just(each) for each in given]
        self.trials, self.strategy = trials, st.tuples(*drawn)
        self.counts = [min(_ROUND, left) for left in range(max_examples, 0, -_ROUND)]
        self.seeds = np.random.SeedSequence(seed).generate_state(len(self.counts)).tolist()

    def shrunk(self, first: Failure) -> Failure:
        """A small failure is the best start: it is quick to check, and shapes shrink badly.

        Shrinking keeps the error plain to see, or it would end where that is all but lost.
        """
        first = self._plain(first)
        phases, size = [Phase.generate, Phase.shrink], size_of(first.inputs)
        rounds = range(first.round, len(self.counts))
        one_each = len(arrays_in(first.inputs))
        for limit, tries in ((one_each, 5), (_SMALL, 2)):
            if limit < size and (small := self.first_failure(rounds[:tries], phases, limit)):
                return small
        return self.first_failure(rounds[:1], phases, size) or first

    def _plain(self, first: Failure) -> Failure:
        """The first plain failure, or else the plainest. From now on, far fainter ones pass."""
        self.trials.least_plainness = 1.0
        if plainness(first.error) == 1:
            return first
        if plain := self.first_failure(range(first.round, len(self.counts)), [Phase.generate]):
            return plain
        best = self.trials.plainest()
        self.trials.least_plainness = plainness(best.error) / 4
        return best

    def first_failure(
        self, rounds: Iterable[int], phases: list[Phase], limit: float = np.inf
    ) -> Failure | None:
        """Draws of more than `limit` elements pass unchecked."""
        for number in rounds:
            try:
                self._run(number, phases, limit)
            except (Unsatisfiable, GivenUp):  # nothing new is left to draw, or nothing suits
                break
            except Failure as failure:
                return failure
        return None

    def _run(self, number: int, phases: list[Phase], limit: float) -> None:
        @hypothesis.seed(self.seeds[number])
        @hypothesis.settings(
            max_examples=self.counts[number],
            phases=phases,
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=Verbosity.quiet,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @hypothesis.given(self.strategy)
        def test(values: Sequence[Any]) -> None:
            args = [x for each in values for x in (each if type(each) is Group else [each])]
            hypothesis.assume(self.trials.run(args, number, limit))

        test()


def _required_parameters(fn: Callable[..., Any]) -> int:
    count = sum(each.default is each.empty for each in positional_parameters(fn))
    if not count:
        raise TypeError(
            f"check_gradients: cannot tell how many tensors {spell_function(fn)} takes; "
            "pass a strategy for each, such as tl.testing.tensors()"
        )
    return count
