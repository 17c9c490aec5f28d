"""Diagrams, costs and histories.

reading/    a run -> a graph of the operations as the user wrote them
pytorch/    the same, and what `costs` and `history` need, for real PyTorch models
layout/     a graph -> a view: boxes and arrows, with modules and repeats folded
pictures/   a view -> a still picture
explorer/   a graph -> a page with a view of each module
costs/      `summary`: a table of parameters, arithmetic and memory
history/    `watch`: gradients and updates over a training loop

`debugging` opens a recording, and `drawing` leads it through the first five.
"""

from .costs import summary
from .debugging import debug
from .drawing import draw, explore
from .history import watch
from .pictures.network import draw_network

__all__ = ["debug", "draw", "draw_network", "explore", "summary", "watch"]
