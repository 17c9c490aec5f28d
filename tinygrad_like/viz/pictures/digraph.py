"""The `Digraph` that is returned. Importing graphviz is slow, so this loads on first use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import graphviz


class Diagram(graphviz.Digraph):  # type: ignore[misc]  # graphviz has no types
    """Pipes, renders and shows in a notebook through pygraphviz where there is no `dot`."""

    def pipe(
        self, format: str | None = None, *args: Any, encoding: str | None = None, **kwargs: Any
    ) -> Any:
        try:
            return super().pipe(format, *args, encoding=encoding, **kwargs)
        except graphviz.ExecutableNotFound:
            data = self._without_dot(kwargs.get("engine") or self.engine, format or self.format)
        return data if encoding is None else data.decode(encoding)

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> Any:
        """What `render` and `view` call once they have checked the names and saved the source."""
        try:
            return graphviz.render(engine, format, filepath, **options)
        except graphviz.ExecutableNotFound:
            data = self._without_dot(engine, format)
        outfile = options.get("outfile") or f"{filepath}.{format}"
        Path(outfile).write_bytes(data)
        return os.fspath(outfile)

    def _without_dot(self, engine: str, format: str) -> bytes:
        try:
            import pygraphviz
        except ImportError:
            raise RuntimeError(
                "draw: rendering needs Graphviz; run `pip install pygraphviz`, or install the "
                "`dot` program (graphviz.org/download). Writing a .dot file needs neither"
            ) from None
        return bytes(pygraphviz.AGraph(string=self.source).draw(format=format, prog=engine))
