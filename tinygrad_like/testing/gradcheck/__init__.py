"""Gradient checks. Read them in this order.

api          `gradcheck` and `gradgradcheck`
naming       finds the tensors to check, and the user's names for them
sandbox      runs a function in float64 and undoes what it changed
subject      a function as a map between flat vectors, with its backward pass
differences  slopes by finite differences, with their errors
search       finds the entries of the Jacobian on which the two seem to disagree
trial        measures one such entry with care
recording    notes one run: its nodes, their gradients, and where it cut the graph
operations   checks one recorded node alone
cuts         finds the cuts that matter
foreign      finds backward passes that would never run
blame        decides whether there is a fault, and whose
report       says it
"""

from .api import gradcheck, gradgradcheck
from .report import GradcheckError

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]
