"""What can be trusted without looking inside. Whatever is not listed here is not."""

from __future__ import annotations

import functools
import operator
import os
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from ...devices import device

PACKAGE = __name__.partition(".")[0]
_STANDARD_FOLDER = os.path.dirname(functools.__file__)

SCALARS = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, device)
SEQUENCES = (list, tuple, set, frozenset, deque)

# Compiled code whose results depend on its arguments alone, and that changes nothing else.
_PURE_MODULES = {
    *("builtins", "math", "cmath", "_operator", "operator", "itertools", "_functools", "functools"),
    *("collections", "_collections", "_abc", "_bisect", "_heapq", "_typing", "typing", "types"),
    "numpy",
}
_IMPURE_NAMES = {
    *("print", "input", "open", "eval", "exec", "globals", "id", "breakpoint", "__import__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap"),
    *("save", "savez", "savez_compressed", "savetxt", "seterr", "set_printoptions"),
}

# The parts of this library that touch files, or state that no host function stands for.
_IMPURE_PARTS = (
    *("serialization", "datasets", "viz", "testing", "standin"),
    *("utils.tensorboard", "autograd.anomaly", "autograd.gradcheck"),
)
_IMPURE_FUNCTIONS = ("seed", "initial_seed", "set_printoptions")

# These reach attributes by names that are not in the bytecode.
REFLECTIVE = (
    getattr,
    hasattr,
    setattr,
    delattr,
    vars,
    dir,
    operator.attrgetter,
    operator.methodcaller,
)

# Classes written in C whose whole state the guards can see.
_TRANSPARENT = {
    *(object, int, float, str, dict, OrderedDict, defaultdict, types.SimpleNamespace),
    *(*SEQUENCES, types.FunctionType, functools.partial),
}
METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType)
_COMPILED_CODE = (types.BuiltinFunctionType, types.MethodWrapperType, *METHODS)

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


def is_scalar(value: Any) -> bool:
    """Whether this is immutable, and wholly described by what it equals."""
    if type(value) is tuple:
        return all(map(is_scalar, value))
    if type(value).__module__ not in ("builtins", "numpy", "numpy.dtypes", device.__module__):
        return False
    return value is None or value is ... or value is NotImplemented or isinstance(value, SCALARS)


def is_compiled_class(kind: type) -> bool:
    """Whether it is written in C."""
    if kind not in _is_compiled:
        members = vars(kind).values()
        _is_compiled[kind] = any(isinstance(x, METHODS) and x.__objclass__ is kind for x in members)
    return _is_compiled[kind]


def is_fixed_class(kind: type) -> bool:
    """Whether its attributes are taken never to change."""
    return is_ours(kind) or is_compiled_class(kind)


def is_untraced(value: Any) -> bool:
    """Whether this is a function or class of which the tracer will not see what it reads."""
    if isinstance(value, type):
        return is_compiled_class(value) or package_of(value) == "numpy"
    is_numpy = isinstance(value, np.ufunc) or package_of(value) == "numpy"
    is_function = callable(value) and is_compiled_class(type(value))
    return isinstance(value, _COMPILED_CODE) or (is_numpy and is_function)


def is_opaque(kind: type) -> bool:
    """Whether its objects have state that only untraced code can see, as iterators do."""
    return package_of(kind) == "numpy" or any(
        is_compiled_class(base) and base not in _TRANSPARENT and base.__module__ != "typing"
        for base in kind.__mro__
    )


def is_pure(function: Any) -> bool:
    """For a function or class whose code is not traced."""
    owner = getattr(function, "__objclass__", function)
    module = getattr(owner, "__module__", None) or type(function).__module__
    if module.startswith("numpy.random") or getattr(function, "__name__", "") in _IMPURE_NAMES:
        return False
    return module.partition(".")[0] in _PURE_MODULES


@functools.cache
def is_impure_part(module: str, function: str) -> bool:
    """For a function of this library."""
    part = module.removeprefix(f"{PACKAGE}.")
    makes_state = function == "__init__" and part.startswith("optim.")
    return makes_state or part.startswith(_IMPURE_PARTS) or function in _IMPURE_FUNCTIONS


def described(value: Any) -> str:
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else f"a {type(value).__qualname__}"
