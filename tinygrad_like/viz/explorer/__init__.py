"""The explorer: one HTML file in which a graph's modules open with a click.

scenes      for each call of a module, its boxes and arrows
items       what a box says in each turn, and what the panel beside it says
geometry    where Graphviz puts them; scenes that look alike share one layout
document    all that as JSON, in a page with the script and styles of `web/`
"""

from .document import Explorer, page

__all__ = ["Explorer", "page"]
