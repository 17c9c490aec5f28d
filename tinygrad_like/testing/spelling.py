"""Spells a function and its arguments as Python, for a failing call that can be pasted."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import math
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

import numpy as np

from .. import linalg, ops
from ..core.dtypes import FLOATS, Array, DType
from ..core.source import user_line
from ..core.tensor import Tensor
from ..nn import functional
from .gradcheck.libraries import library_of, named

_NAMESPACES = {"tl": ops, "tl.linalg": linalg, "tl.nn.functional": functional, "tl.Tensor": Tensor}
_PEERS = ("torch", "torch.linalg", "torch.nn.functional", "jax.nn", "jax.numpy")
_PLAIN = (int, float, str, slice, type(None), type(...), DType)


def spell_call(check: str, fn: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> str:
    """The source of `check(fn, args, **options)`."""
    keywords = "".join(f", {name}={spell(value)}" for name, value in options.items())
    lines = "".join(f"\n      {spell(each)}," for each in args)
    return f"tl.autograd.{check}({spell_function(fn)}, ({lines}\n  ){keywords})"


def spell_function(function: Callable[..., Any]) -> str:
    """What the library or the caller calls it, or the source of a lambda, or else `fn`."""
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    for prefix, namespace in _NAMESPACES.items():
        if getattr(namespace, name, None) is function:
            return f"{prefix}.{name}"
    if getattr(np, name, None) is function:
        return f"np.{name}"
    for prefix in _PEERS:
        if getattr(sys.modules.get(prefix), name, None) is function:
            return f"{prefix}.{name}"
    if name == "<lambda>" and inspect.isfunction(function):
        return _lambda_source(function.__code__) or _callers_name(function) or "fn"
    if owner is not None:
        kind = owner.__name__ if isinstance(owner, type) else ""
        if variable := _callers_name(owner, preferred=kind):
            return f"{variable}.{name}"
        return _callers_name(function) or (f"{kind}.{name}" if kind else "fn")
    path = getattr(function, "__qualname__", "fn").rpartition("<locals>.")[2]
    return _callers_name(function, preferred=path) or ("fn" if "<" in path else path)


def _callers_name(thing: Any, preferred: str = "") -> str | None:
    """A variable that holds this object where the library was called."""
    line, stack = user_line(), traceback.walk_stack(inspect.currentframe())
    outside = itertools.dropwhile(lambda each: (each[0].f_code.co_filename, each[1]) != line, stack)
    frames = [frame for frame, _ in outside]
    # Globals come first: they also hold outside a wrapper that passes the object on.
    scopes = [*(frame.f_globals for frame in frames), frames[0].f_locals]
    variables = [variable for scope in scopes for variable in scope.items()]
    names = [name for name, value in variables if value is thing and name.isidentifier()]
    return preferred if preferred in names else next(iter(names), None)


def _lambda_source(code: CodeType) -> str | None:
    """Of several lambdas on one line, it is the one with the same parameters and names."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # the file may have changed, or be no Python
        return None
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    found = [node for node in lambdas if node.lineno == code.co_firstlineno]
    if len(found) > 1:
        names = {*code.co_varnames, *code.co_names, *code.co_freevars, *code.co_cellvars}
        found = [node for node in found if _names_in(node) == names]
    return ast.unparse(found[0]) if len(found) == 1 else None


def _names_in(tree: ast.AST) -> set[str]:
    fields = {ast.arg: "arg", ast.Name: "id", ast.Attribute: "attr"}
    return {getattr(node, fields[type(node)]) for node in ast.walk(tree) if type(node) in fields}


def _literal(array: Array) -> str:
    """Nested lists, with no more digits than the dtype needs."""
    if array.dtype.kind in FLOATS and array.dtype.itemsize < 8:
        array = array.astype(str).astype(float)
    return spell(array.tolist())


def spell(value: Any) -> str:
    """An expression that makes this value again, exactly."""
    if library := library_of(value):
        return named(library).spell(value, _literal)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{spell(key)}: {spell(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return f"{type(value).__name__}({', '.join(map(spell, value))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if inspect.isroutine(value) or isinstance(value, np.ufunc):
        return spell_function(value)
    if (callable(value) or not isinstance(value, _PLAIN)) and (name := _callers_name(value)):
        return name
    return re.sub(r"^tinygrad_like\.", "tl.", repr(value))  # a dtype
