"""What a replayed step may use without the tracer looking inside. Nothing else is allowed."""

from __future__ import annotations

import builtins
import collections
import functools
import operator
import types
from typing import Any

import numpy as np

from .kinds import PACKAGE

# Compiled functions whose results depend on their arguments alone, and that change nothing else.
_BUILTINS = """
    abs all any ascii bin callable chr divmod format hex isinstance issubclass iter len max min next
    oct ord pow repr round sorted sum __build_class__
"""
_NUMPY = """
    all allclose amax amin any append arange argmax argmin argsort around array array_equal
    array_split asarray ascontiguousarray atleast_1d atleast_2d average broadcast_shapes
    broadcast_to clip column_stack concatenate convolve copy count_nonzero cross cumprod cumsum diag
    diff dot dtype einsum expand_dims eye finfo flip full full_like geomspace hamming hanning hstack
    identity iinfo indices inner interp isclose isscalar issubdtype kron linspace logspace max mean
    median meshgrid min moveaxis ndarray ndim nonzero ones ones_like outer pad percentile polyval
    prod quantile ravel repeat reshape roll round searchsorted shape size sort split squeeze stack
    std sum swapaxes take tensordot tile trace transpose tri tril tril_indices triu triu_indices
    unique var vstack where zeros zeros_like
    angle argwhere bartlett bincount blackman block corrcoef cov delete diag_indices diagonal
    digitize dstack flatnonzero fliplr flipud gradient histogram imag insert isin ix_ kaiser
    nan_to_num nanmax nanmean nanmin nanstd nansum promote_types ptp ravel_multi_index real
    result_type rot90 setdiff1d sinc take_along_axis unravel_index vander vdot
"""
_FUNCTIONS = [
    *[getattr(builtins, name) for name in _BUILTINS.split()],
    *[getattr(np, name) for name in _NUMPY.split()],
    *(functools.reduce, vars(collections)["_count_elements"]),
]
_MODULES = {
    *("math", "cmath", "operator", "_operator", "itertools", "_bisect", "_heapq", "_typing"),
    *("numpy.linalg", "numpy.fft"),
}
_MODULES_OF_CLASSES = {"builtins", "types", "typing", "collections", "functools"}

# These reach attributes by names that are not in the bytecode, so all attributes get checked.
_REFLECTIVE = (
    *(getattr, hasattr, setattr, delattr, vars, dir),
    *(operator.attrgetter, operator.methodcaller),
)
REFLECTIVE_METHODS = {
    *("format", "format_map", "__getattribute__", "__setattr__", "__delattr__"),
    *("__reduce__", "__reduce_ex__", "__getstate__", "__dir__"),
}

# Attributes that untraced code asks any object for: `**` and `dict` do, and NumPy's functions.
ASKED_BY_PYTHON = ("keys",)
ASKED_BY_NUMPY = ("dtype", "ndim", "shape", "size")
RAW_MEMORY = ("__array_interface__", "__array_struct__")

# The interpreter's own objects lead to all of its state, so only plain attributes of them are safe.
_INTERPRETER = (
    *(type, types.FunctionType, types.GeneratorType, types.CoroutineType, BaseException),
    types.AsyncGeneratorType,
)
_PLAIN = """
    __name__ __qualname__ __annotations__ __dict__ __defaults__ __kwdefaults__ __mro__ __bases__
    __base__ __call__ __get__ __iter__ __next__ __or__ __ror__ __module__ __type_params__
"""
UNSAFE_ATTRIBUTES = {
    name
    for kind in _INTERPRETER
    for name in dir(kind)
    if name.startswith(("__", "gi_", "cr_", "ag_")) and name not in (*_PLAIN.split(), *dir(object))
} | {"tofile", "dump", "ctypes"}  # an array's ways to files and to raw memory

# Classes written in C whose whole state the guards can see.
TRANSPARENT = {
    *(object, int, float, str, dict, list, tuple, set, frozenset),
    *(collections.deque, collections.OrderedDict, collections.defaultdict),
    *(types.SimpleNamespace, types.FunctionType, functools.partial),
}

# Errors that follow from checked state alone, if no tensor operation raised them.
REPEATABLE_ERRORS = (LookupError, TypeError, ValueError, ZeroDivisionError)
SIGNALS = (AttributeError, StopIteration, GeneratorExit)  # by which Python's protocols work

# The parts of this library that a step may run. The engine reads nothing but its arguments, and
# tells the capture what it does. In the framework, the tracer follows what is read of objects.
_ENGINE = """
    core compiler ops linalg special autograd.example standin.tensor_types standin.subclasses
    standin.oddments
"""
_FRAMEWORK = """
    nn optim distributions func standin.left_out standin.variable utils.data autograd.function
    autograd.context autograd.functional autograd.vmap autograd.trees
"""
_UNREPEATABLE = ("seed", "initial_seed", "set_state")
# Users replace functions in these, so the library's own way through them is checked too.
PUBLIC_MODULES = {f"{PACKAGE}.{name}" for name in ("nn.functional", "nn.init")}


def is_reflective(value: Any) -> bool:
    return any(value is each for each in _REFLECTIVE)


def is_pure(code: Any) -> bool:
    """For a function or class whose code is not traced."""
    owner = getattr(code, "__objclass__", code)  # a method is as good as its class
    module = getattr(owner, "__module__", None)
    if isinstance(owner, type) and (module in _MODULES_OF_CLASSES or issubclass(owner, np.generic)):
        return True
    return isinstance(owner, np.ufunc) or module in _MODULES or any(owner is x for x in _FUNCTIONS)


@functools.cache
def part_of_library(module: str, function: str) -> str | None:
    """Whether a function of ours is of the "engine" or the "framework". None if it is not safe."""
    path = f"{module}.".removeprefix(f"{PACKAGE}.")
    if function in _UNREPEATABLE or path == "ops.printing.":
        return None
    if function == "__init__" and path.startswith("optim."):
        return None
    if path.startswith("optim.") and not path.startswith("optim.lr_scheduler."):
        # An optimizer's step declares what it depends on, and leaves out what its hosts read.
        is_declared = function not in ("state_dict", "load_state_dict", "add_param_group")
        return "engine" if is_declared and function != "__repr__" else "framework"
    for part, names in (("engine", _ENGINE), ("framework", _FRAMEWORK)):
        if path.startswith(tuple(f"{name}." for name in names.split())):
            return part
    return None if path else "engine"
