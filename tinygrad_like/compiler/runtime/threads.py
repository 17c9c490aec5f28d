"""The worker threads. They are started when first needed, and live in native code from then on."""

from __future__ import annotations

import ctypes
import operator
import os
import sys
import threading

import numpy as np

from ...core.cpus import usable_cpus
from ...core.deferral import start_afresh
from .. import cache
from ..codegen.jit import Engine, object_code
from . import driver
from .jobs import started

DEFAULT_LIMIT = 16  # small and medium models have too little work for more

chosen: int | None = None  # by `set_num_threads`


def get_num_threads() -> int:
    """The threads of a compiled step: by default, one for each CPU that the process may use."""
    return chosen or min(usable_cpus(), DEFAULT_LIMIT)


def set_num_threads(count: int) -> None:
    """Have compiled steps use this many threads. Eager code leaves its threads to NumPy."""
    global chosen
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads: got {count}, needs 1 or more")
    before, chosen = chosen, min(operator.index(count), driver.MOST_THREADS)
    if chosen != before:
        start_afresh()


def _address(function: object) -> int:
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
    _address(ctypes.pythonapi.PyCFunction_NewEx)
)


def _driver_code() -> list[bytes]:
    text = driver.driver_text()
    key = cache.key_of(text.encode())
    if (objects := cache.read(key)) is None:
        cache.write(key, objects := [object_code(text)])
    return objects


class Pool:
    """The driver, and the memory through which its threads talk. There is one in a process."""

    def __init__(self) -> None:
        self.engine = Engine(_driver_code())
        find = self.engine.address_of
        memory = (ctypes.c_int64 * driver.POOL_WORDS).from_address(find("pool"))
        self.words = np.frombuffer(memoryview(memory), np.int64)
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(find("work"))
        # A built-in function, since a call through ctypes takes longer than a small step's kernels.
        self.definition = _MethodDef(b"run", find("run"), _TAKES_AN_ARRAY, None)
        self.run = _new_builtin(ctypes.addressof(self.definition), None, None)
        self.reset()
        # Workers never return, so their code has to outlive even the interpreter's last clean-up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Start with no workers, as a forked child has none of its parent's."""
        self.threads, self.starting = 0, threading.Lock()
        self.words[:] = 0
        # Python's locks are plain C, need no GIL, and exist on every system.
        self.words[driver.WAIT] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self.words[driver.WAKE] = _address(ctypes.pythonapi.PyThread_release_lock)
        self.words[driver.LEAVE] = _address(ctypes.pythonapi.PyEval_SaveThread)
        self.words[driver.RETURN] = _address(ctypes.pythonapi.PyEval_RestoreThread)
        self.words[driver.MAKE_BOOL] = _address(ctypes.pythonapi.PyBool_FromLong)
        self.words[driver.FALSE] = id(False)
        if sys.platform == "win32":
            self.words[driver.YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self.words[driver.YIELD] = _address(ctypes.CDLL(None).sched_yield)

    def grow(self, threads: int) -> None:
        """Have at least so many threads, the caller included."""
        allocate = ctypes.CFUNCTYPE(ctypes.c_int64)(
            _address(ctypes.pythonapi.PyThread_allocate_lock)
        )
        acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(
            _address(ctypes.pythonapi.PyThread_acquire_lock)
        )
        with self.starting:
            for thread in range(self.threads, threads):
                self.words[driver.LOCKS + thread] = lock = allocate()
                acquire(lock, 1)
                if thread:
                    name = f"tinygrad_like worker {thread}"
                    threading.Thread(
                        target=self.work, args=(thread,), name=name, daemon=True
                    ).start()
                self.threads = thread + 1


_pools: list[Pool] = []
_making = threading.Lock()


def prepare_pool() -> None:
    """Have another thread compile the driver. If that fails, `pool` tries again, and raises."""
    if not _pools:
        started(pool)


def pool() -> Pool:
    if not _pools:
        with _making:
            _pools.extend([] if _pools else [Pool()])
    return _pools[0]
