"""From a run to a `Graph`: the operations as the user wrote them, and the tensors between them.

recording   `debug`'s watcher, which notes modules, lines and gradients while nodes are made
shadows     the histories of tensors that need no gradient
frames      a call of a module
graph       steps and data, which are all that the other folders know of a run
nodes       from this library's nodes to steps
naming      names and roles for tensors, helped without `debug` by `guessing` and `targets`
costs       multiply-adds, and the memory that is kept for backward
statistics  what is said of an array
faults      where a NaN arose
focus       the part of a graph that one module ran
"""
