"""One log for a loop in which a few sizes change, such as a length, and others follow from them.

A length that was never seen is then deferred, and run by machine code, like one that is hot.

lines     sizes as straight lines in the free ones, fitted to some samples
gates     which sizes are free, and the calls that show them
chain     the calls of the loop, with such sizes
probes    runs those calls on zeros, at some sizes
program   one padded program for the probes' graphs
span      the programs for ranges of sizes, and the proof that the route holds there
ranges    how wide those are
spans     which of them are compiled, and when
route     which turns of the loop are deferred
forks     when a route gives way to one with another free size, or to a shorter one
backward  the programs of passes through a recurrence's turns
retraced  the graph behind a turn's results, if anybody asks
"""
