"""Leaves the rest of one turn of a loop to NumPy, without learning anything from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core.modes import state
from ...nn.parameter import Parameter
from ...optim.rule import update_tensors
from .signatures import Offer
from .trie import Exit


class Skip:
    """It ends with the last of these calls that attracts: one that takes a leaf, or any history."""

    def __init__(self, calls: Sequence[Exit]) -> None:
        attracting = [x for x in calls if any(y.kind.history for y in x.operands)]
        marks = [x for x in calls if x.signature.is_backward] or attracting or calls
        names = [(x.signature.function, x.signature.within) for x in marks]
        self.last, self.left = names[-1], names.count(names[-1])
        self.until = state.ran + 2 * calls[-1].operations  # in case the turn goes another way

    def ends_with(self, function: Callable[..., Any]) -> bool:
        """Count one call."""
        self.left -= (function, state.call and state.call.name) == self.last
        return self.left <= 0 or state.ran > self.until


class _Unison(Skip):
    """See `core/deferral.py`. No count ends it."""

    def __init__(self) -> None:
        pass

    def ends_with(self, function: Callable[..., Any]) -> bool:
        return False


UNISON = _Unison()


def applies_weights(function: Callable[..., Any], args: Sequence[Any]) -> bool:
    """Whether a call is a layer's, on an input. What changes weights has them as the input."""
    return ".nn.functional." in str(function.__module__) and Parameter in map(type, args[1:])


def tends_weights(offer: Offer) -> bool:
    """Whether a call may be the start of a change of weights, other than an optimizer's formula.

    Ranks leave those to NumPy even after a layer's call has ended their unison, as an evaluation or
    a teacher's pass does. Such a call makes no history, and takes nothing that a layer has given.
    """
    if offer.function is update_tensors or applies_weights(offer.function, offer.args):
        return False
    return not any(
        (x._slot is not None and x._slot.is_lazy) or (state.grad_enabled and x._node is not None)
        for x in offer.operands
    )
