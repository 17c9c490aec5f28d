"""Gradient checks. Read them in this order.

api          `gradcheck` and `gradgradcheck`
check        one check, to first or second order, and its verdict
naming       finds the arrays to check, and the user's names for them
subject      a function as a map between flat vectors, with its backward pass
domains      keeps an input symmetric, positive definite, or on the simplex
precision    notices float32 inside a function
differences  slopes by finite differences, with their errors
search       finds the entries of the Jacobian on which the two seem to disagree
trial        measures one such entry with care
recording    what one run tells: its operations, and where it cut the graph
operations   checks one recorded operation alone
blame        decides whether there is a fault, and whose
patterns     finds what the wrong entries of a Jacobian have in common
report       says it
work         counts what all this costs

None of these knows a tensor. `libraries/` has a subject and a recording for each library.
"""

from .api import gradcheck, gradgradcheck
from .report import GradcheckError, PrecisionWarning

__all__ = ["GradcheckError", "PrecisionWarning", "gradcheck", "gradgradcheck"]
