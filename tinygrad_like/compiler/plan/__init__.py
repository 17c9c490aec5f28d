"""From a graph of primitives to kernels, their order and their memory. No LLVM is needed here.

simplify     graph -> smaller graph
pools        graph -> graph whose ReLUs take their masks from the pools after them
lookups      graph -> graph that multiplies a short table, and not the rows taken from it
triangles    graph -> graph whose causal attention skips what is masked
lower        graph -> assignments and products over buffers (with `products`, `dots`,
             `repeats`, `convolution`, `winograd`, `narrow`, `scans`, `recurrence` and `in_place`)
fuse         assignments -> loops that do several at once
schedule     kernels -> stages, whose parts run on different threads
memory       buffers -> places in an arena
fetching     a stage -> the memory that its products ask for early

`passes` runs them in turn, and the first ones build on `rewriting`. `formulas`, `expressions`,
`loops`, `kernels` and `stages` have the types that they pass on. `hazards` tells which kernels wait
for which, `likeness` which are alike.
"""
