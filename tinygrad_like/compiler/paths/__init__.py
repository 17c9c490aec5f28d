"""Deferred execution: Python runs at every step, and only the arithmetic is put off.

kinds       all that an operation can tell of a tensor, but for its values
signatures  a call without its tensors, and what it gives
learning    finds that out, by watching the call once
segment     the calls that are written down; running them with NumPy
deferrer    decides, for each call, whether to write it down
changes     which writes can be deferred
gradients   a backward pass as one call
paths       the segments that have been seen, and how hot each is
economy     what deferring and compiling may cost
plan        a hot path as machine code, and how its arrays become tensors
past        the history of those tensors
interrupts  keeps signals and finalizers out of work that is half done
ledger      what `tl.report()` and `tl.explain()` tell
"""
