"""The history of tensors that machine code has computed, for `paths` and for `replay` alike.

described   the graph that a traced step has built -> steps, with operations in place of arrays
template    those steps, and the backward passes through them
past        the nodes that a run gives its results
"""
