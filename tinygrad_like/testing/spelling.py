"""Spells a function and its arguments as Python, for a failing call that can be pasted."""

from __future__ import annotations

import ast
import contextlib
import linecache
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import linalg, ops
from ..nn import functional
from ..tensor import Tensor

_NAMESPACES = {"tl": ops, "tl.linalg": linalg, "tl.nn.functional": functional}


def spell_function(function: Callable[..., Any]) -> str:
    """Its name, or the source of a lambda, or else `fn`."""
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type):
        return f"{owner.__name__}.{name}"
    for prefix, namespace in _NAMESPACES.items():
        if getattr(namespace, name, None) is function:
            return f"{prefix}.{name}"
    if name == "<lambda>":
        code = function.__code__
        with contextlib.suppress(SyntaxError):  # the file may have changed, or be no Python
            nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
            found = [
                n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno
            ]
            if len(found) == 1:
                return ast.unparse(found[0])
    return name if name.isidentifier() and owner is None else "fn"


def spell(value: Any) -> str:
    """An expression that makes this value again, exactly."""
    if isinstance(value, Tensor):
        grad = ", requires_grad=True" if value.requires_grad else ""
        maker = "tensor" if value.numel() else "empty"
        contents = value.tolist() if value.numel() else value._shape
        return f"tl.{maker}({spell(contents)}, dtype=tl.{value.dtype.name}{grad})"
    if isinstance(value, np.ndarray):
        return f"np.array({spell(value.tolist())}, dtype='{value.dtype}').reshape({value.shape})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{spell(key)}: {spell(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)
