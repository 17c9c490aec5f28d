"""How the tables list names."""

from __future__ import annotations

import re


def expanded(names: str) -> list[str]:
    """ "jit.{ignore unused} _assert" gives torch.jit.ignore, torch.jit.unused and torch._assert."""
    return [
        f"torch.{start}{end}"
        for start, ends in re.findall(r"([\w.]+)(?:\{(.*?)\})?", names, re.DOTALL)
        for end in ends.split() or [""]
    ]
