"""Diagrams. A graph goes through these in turn.

recording   `debug`, which notes modules, lines and gradients while the graph is built
graph       from nodes to steps: the operations as the user wrote them
naming      names and roles for tensors
faults      where a NaN arose
folding     modules and repeats, as a tree
view        the boxes and arrows at one depth of that tree
fitting     the choice of depth, and the summary of what is too large
labels      what each box says
picture     Graphviz's nodes, edges and clusters
render      files

`drawing` leads it through them. `network` and `kernels` make the other two kinds of diagram.
"""

from .drawing import draw
from .network import draw_network
from .recording import debug

__all__ = ["debug", "draw", "draw_network"]
