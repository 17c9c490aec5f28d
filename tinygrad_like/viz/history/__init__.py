"""`watch`: a model's gradients, updates and idle units over a training loop.

watching    the block, and the `History` that it gives
pacing      chooses the steps to sample
stepping    counts steps by their backward passes
measuring   the gradients and the update of a sampled step
library     what those take of this library, as `pytorch/passes.py` has it for PyTorch
tracing     what the graph of a sampled step tells: layers in order, idle units, a NaN's origin
samples     the numbers, in bounded memory
findings    what is wrong, in words
chart       layers against steps
"""

from .findings import Finding
from .watching import History, watch

__all__ = ["Finding", "History", "watch"]
