"""`check_gradients`: gradient checks at the inputs that Hypothesis draws."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from ..autograd import GradcheckError
from ..autograd.trees import tensors_in
from .gradcheck.naming import positional_parameters
from .modules import checker
from .spelling import spell_call, spell_function
from .strategies import Group, broadcastable
from .trials import Failure, GivenUp, Trials, plainness, size_of

# After ten examples Hypothesis mostly varies the last one, which keeps its shapes. A search that
# starts afresh every ten sees over twice as many.
_ROUND = 10
_SMALL = 6  # elements in all the arguments together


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
    if max_examples is None:
        max_examples = hypothesis.settings().max_examples
    if max_examples < 1:
        raise ValueError(f"check_gradients: got max_examples {max_examples}, needs 1 or more")
    check = checker(order)
    trials = Trials(fn, functools.partial(check, **options), forgiving=not strategies)
    given = strategies or [broadcastable(_required_parameters(fn))]
    search = _Search(trials, given, max_examples, seed)
    failure = search.first_failure(range(len(search.counts)), [Phase.generate])
    if failure is None:
        trials.require_enough(max_examples)
        return True
    if shrink:
        failure = search.shrunk(failure)
    call = spell_call(check, fn, failure.inputs, options)
    raise GradcheckError(f"{failure.error}\nTo repeat it:\n  {call}") from failure.error.__cause__


class _Search:
    """Numbered rounds of Hypothesis. A round that is run again has the same draws."""

    def __init__(
        self, trials: Trials, given: Sequence[Any], max_examples: int, seed: int | None
    ) -> None:
        drawn = [each if isinstance(each, st.SearchStrategy) else st.just(each) for each in given]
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
        one_each = len(tensors_in(first.inputs))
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
