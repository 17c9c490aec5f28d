"""Machine code as a built-in function of Python: a call through ctypes would take a microsecond."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from .. import cache
from ..codegen.jit import Engine, object_code


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


class _MethodDef(ctypes.Structure):
    """PyMethodDef, of Python's stable C interface."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_TAKES_AN_ARRAY = 0x80  # METH_FASTCALL
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    address_of(ctypes.pythonapi.PyCFunction_NewEx)
)


class Builtin:
    """A module of IR whose functions of (module, args, count) Python can call."""

    def __init__(self, text: str) -> None:
        key = cache.key_of(text.encode())
        if (objects := cache.read(key)) is None:
            cache.write(key, objects := [object_code(text)])
        self.engine = Engine(objects)
        self.find = self.engine.address_of
        self.definitions: list[_MethodDef] = []
        # Threads may be in the code even after the interpreter's last clean-up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def function(self, name: str) -> Callable[..., Any]:
        self.definitions.append(made := _MethodDef(name.encode(), self.find(name), _TAKES_AN_ARRAY))
        function: Callable[..., Any] = _new_builtin(ctypes.addressof(made), None, None)
        return function

    def words(self, name: str, count: int) -> ctypes.Array[ctypes.c_int64]:
        """A global array of the module."""
        return (ctypes.c_int64 * count).from_address(self.find(name))
