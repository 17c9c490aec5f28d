"""What `importlib.metadata` is told of the package `torch`."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

from .names.inert import VERSION


class Torch(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        files = {"METADATA": f"Name: torch\nVersion: {VERSION}\n", "top_level.txt": "torch\n"}
        return files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
