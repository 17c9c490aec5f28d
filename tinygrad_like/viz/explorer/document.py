"""The page: the scenes as data, and the script that shows them."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import string
from importlib import resources
from pathlib import Path

from ..pictures.style import LOOKS, gradient_color
from ..reading.faults import Faults
from ..reading.graph import Graph
from .scenes import Scenes

HEIGHT = 680  # pixels, in a notebook
_SCRIPTS = "model", "canvas", "panel", "search", "explorer"  # each may use those before it


class Explorer:
    """A page that needs no other file and no network. `html` is its text."""

    def __init__(self, text: str) -> None:
        self.html = text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file, which any browser opens."""
        Path(path).write_bytes(self.html.encode())

    def _repr_html_(self) -> str:
        style = f"width:100%;height:{HEIGHT}px;border:1px solid #c3cbd4"
        return (
            f'<iframe title="Model explorer" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<Explorer of {len(self.html):,} characters: save() it, or show it in a notebook>"


def page(graph: Graph, faults: Faults, direction: str | None) -> Explorer:
    data = Scenes(graph, faults, direction or "TB").data()
    data["looks"] = {role.value: [look.line, look.fill] for role, look in LOOKS.items()}
    sizes = "1e-10", "1e-7", "1e-4", "0.1", "100", "1e4", "1e7", "nan"
    data["gradientScale"] = [[size, gradient_color(float(size))] for size in sizes]
    script = '"use strict";\n' + "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    text = string.Template(_read("page.html")).substitute(
        # No "<" is left, so no name can end the element that holds it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        styles=_read("explorer.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Explorer(text)


def _read(name: str) -> str:
    return (resources.files(__package__) / "web" / name).read_text("utf-8")
