"""Deferred execution: Python runs at every step, and only the arithmetic is put off.

kinds        all that an operation can tell of a tensor, but for its values
signatures   a call without its tensors, and what it gives
learning     finds that out, by watching the call once
rehearsal    the same on zeros, where sizes never come again
checks       labels and indices are checked when a call is written down
trie         the logs of calls that have been seen
segment      the calls that are written down now
cells        memory whose values are still to come
deferrer     decides, for each call, whether to write it down
shortcuts    the same decision, for a call that keeps coming
cuts         where a segment ends though no value is needed
glimpses     values that are needed midway, without ending it
skips        turns of a loop that are left to NumPy
changes      which writes can be deferred
parts        writes to a part of a large tensor, or through an older view
gradients    a backward pass as one call
paths        how hot each log is, and so who computes it
families     logs that differ in sizes alone
episodes     an agent's small steps, which are left to NumPy
turns        a recurrence that is long or keeps changing, which is cut up
lone         a recurrent layer's loop, in a step that has no machine code
economy      what deferring and compiling may cost
interpreter  NumPy computes a log
plan         machine code computes a log
preview      machine code computes a glimpse
sketch       the tape that it is traced on, which copies what repeats
foresight    zeros in place of the large results on that tape
drafts       when that code is made, and whether it is padded
survivors    how that code's arrays become tensors
passes       backward passes through those tensors
"""
