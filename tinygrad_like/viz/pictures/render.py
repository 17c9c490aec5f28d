"""Starting a diagram, and writing it to a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .style import FONT, INK, LINE, MUTED, SIZE, SMALL

if TYPE_CHECKING:
    from graphviz import Digraph

Destination = str | os.PathLike[str] | None
SUFFIXES = (".svg", ".png", ".pdf", ".dot")
DPI = 144  # of PNG files: sharp on a dense screen


def new_diagram(**attributes: object) -> Digraph:
    from .digraph import Diagram

    settings = {name: str(value) for name, value in attributes.items()}
    font = {"fontname": FONT, "fontsize": str(SIZE), "fontcolor": INK}
    lines = {"color": LINE, "arrowsize": "0.6", "fontsize": str(SMALL), "fontcolor": MUTED}
    return Diagram(
        graph_attr={**font, "bgcolor": "white", "pad": "0.15", "tooltip": " ", **settings},
        node_attr={**font, "margin": "0.1,0.035", "width": "0.3", "height": "0.28"},
        edge_attr=font | lines,
    )


def check_suffix(name: str, path: Destination, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise ValueError(
            f"{name}: cannot tell the format of {os.fspath(path)!r}; "
            f"end its name in one of {', '.join(suffixes)}"
        )


def write(diagram: Digraph, path: Destination) -> None:
    """Nothing is written until the picture is whole."""
    if path is None:
        return
    suffix = Path(path).suffix.lower()
    if suffix == ".png":
        diagram = diagram.copy()
        diagram.graph_attr["dpi"] = str(DPI)
    Path(path).write_bytes(
        diagram.source.encode() if suffix == ".dot" else diagram.pipe(suffix[1:])
    )
