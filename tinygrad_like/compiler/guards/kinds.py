"""Tells apart the kinds of values, classes and code that the guards treat differently."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
import types
import weakref
from collections import deque
from typing import Any

import numpy as np

from ...core.devices import device
from ...nn import Module

PACKAGE = __name__.partition(".")[0]
_STANDARD_FOLDER = os.path.dirname(functools.__file__)

_SCALARS = {
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes),
    *(range, device, *[np.dtype(code).type for code in "?bhilqBHILQefdFD"]),
}
SEQUENCES = (list, tuple, set, frozenset, deque)

METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType)
_COMPILED_CODE = (types.BuiltinFunctionType, types.MethodWrapperType, *METHODS)
# Objects that only hold functions, and the names under which they do.
WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
}

_is_compiled: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def package_of(value: Any) -> str:
    """The top-level package that a function, class or module comes from."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    if isinstance(value, types.FunctionType):  # `functools.wraps` makes `__module__` another's
        return str(value.__globals__.get("__name__", "")).partition(".")[0]
    return str(getattr(value, "__module__", None) or "").partition(".")[0]


def is_ours(value: Any) -> bool:
    return package_of(value) == PACKAGE


def is_standard(package: str, filename: str) -> bool:
    """Whether code is the standard library's. A user's module may have the name of one of those."""
    is_there = filename.startswith((_STANDARD_FOLDER, "<frozen"))
    return package.startswith("namedtuple_") or (is_there and package in sys.stdlib_module_names)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_scalar(value: Any) -> bool:
    """Whether this is immutable, and wholly described by what it equals."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) is tuple:
        return all(map(is_scalar, value))
    return type(value) in _SCALARS or isinstance(value, np.dtype)


def is_data(value: Any) -> bool:
    """Whether an equal object would do as well, so that a new one may be passed to each call."""
    if isinstance(value, (dict, *SEQUENCES, np.ndarray, types.SimpleNamespace, types.MethodType)):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type | Module)


def is_compiled_class(kind: type) -> bool:
    """Whether it is written in C."""
    if kind not in _is_compiled:
        is_immutable = bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
        own = (isinstance(x, METHODS) and x.__objclass__ is kind for x in vars(kind).values())
        _is_compiled[kind] = is_immutable or any(own)
    return _is_compiled[kind]


def is_untraced(value: Any) -> bool:
    """Whether this is a function or class of which the tracer will not see what it reads."""
    if isinstance(value, type):
        return is_compiled_class(value) or package_of(value) == "numpy"
    is_numpy = isinstance(value, np.ufunc) or package_of(value) == "numpy"
    is_function = callable(value) and is_compiled_class(type(value))
    return isinstance(value, _COMPILED_CODE) or (is_numpy and is_function)


def described(value: Any) -> str:
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else f"a {type(value).__qualname__}"
