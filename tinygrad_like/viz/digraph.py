"""The `Digraph` that is returned. Importing graphviz is slow, so this loads on first use."""

from __future__ import annotations

from typing import Any

import graphviz


class Diagram(graphviz.Digraph):  # type: ignore[misc]  # graphviz has no types
    """Shows in a notebook, and `pipe`s, through pygraphviz where there is no `dot`."""

    def pipe(
        self, format: str | None = None, *args: Any, encoding: str | None = None, **kwargs: Any
    ) -> Any:
        try:
            return super().pipe(format, *args, encoding=encoding, **kwargs)
        except graphviz.ExecutableNotFound:
            try:
                import pygraphviz
            except ImportError:
                raise RuntimeError(
                    "draw: rendering needs Graphviz; run `pip install pygraphviz`, or install the "
                    "`dot` program (graphviz.org/download). Writing a .dot file needs neither"
                ) from None
        graph = pygraphviz.AGraph(string=self.source)
        data = graph.draw(format=format or self.format, prog=self.engine)
        return data if encoding is None else data.decode(encoding)
