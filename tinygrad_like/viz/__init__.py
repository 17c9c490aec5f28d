"""Diagrams. A graph goes through these in turn.

recording   `debug`, which notes modules, lines and gradients while the graph is built
graph       from nodes to steps: the operations as the user wrote them
naming      names and roles for tensors, helped without `debug` by `guessing` and `targets`
faults      where a NaN arose
folding     modules and repeats, as a tree
boxes       the boxes at one depth of that tree
view        the arrows between them
fitting     the choice of depth, and the summary of what is too large
labels      what each box says, with `values` and `legend`
picture     Graphviz's nodes, edges and clusters
render      files

`drawing` leads it through them. `dense` and `network` make the picture of neurons, and `kernels`
that of a compiled step. `summary`, `text` and `style` serve them all.
"""

from .drawing import draw
from .pictures.network import draw_network
from .reading.recording import debug

__all__ = ["debug", "draw", "draw_network"]
