"""One log for a loop in which one size changes, such as a length, and others follow from it.

A length that was never seen is then deferred, and run by machine code, like one that is hot.

lines   sizes as straight lines in that one, fitted to three samples
chain   the calls of the loop, with such sizes
probes  runs those calls on zeros, at some size
span    the padded program for a range of sizes, and the proof that the route holds there
route   which sizes are deferred, and when one more span is compiled
"""
