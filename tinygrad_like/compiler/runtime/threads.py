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
from . import driver
from .builtin import Builtin, address_of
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


class Pool:
    """The driver, and the memory through which its threads talk. There is one in a process."""

    def __init__(self) -> None:
        builtin = Builtin(driver.driver_text())
        self.words = np.frombuffer(memoryview(builtin.words("pool", driver.POOL_WORDS)), np.int64)
        self.run, self.start, self.wait = map(builtin.function, ("run", "start", "wait"))
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(builtin.find("work"))
        self.reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Start with no workers, as a forked child has none of its parent's."""
        self.threads, self.starting = 0, threading.Lock()
        self.words[:] = 0
        # Python's locks are plain C, need no GIL, and exist on every system.
        self.words[driver.WAIT] = address_of(ctypes.pythonapi.PyThread_acquire_lock)
        self.words[driver.WAKE] = address_of(ctypes.pythonapi.PyThread_release_lock)
        self.words[driver.LEAVE] = address_of(ctypes.pythonapi.PyEval_SaveThread)
        self.words[driver.RETURN] = address_of(ctypes.pythonapi.PyEval_RestoreThread)
        self.words[driver.MAKE_INT] = address_of(ctypes.pythonapi.PyLong_FromLongLong)
        self.words[driver.READ_INT] = address_of(ctypes.pythonapi.PyLong_AsLongLong)
        if sys.platform == "win32":
            self.words[driver.YIELD] = address_of(ctypes.windll.kernel32.SwitchToThread)
        else:
            self.words[driver.YIELD] = address_of(ctypes.CDLL(None).sched_yield)

    def grow(self, threads: int) -> None:
        """Have at least so many threads, the caller included."""
        allocate = ctypes.CFUNCTYPE(ctypes.c_int64)(
            address_of(ctypes.pythonapi.PyThread_allocate_lock)
        )
        acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(
            address_of(ctypes.pythonapi.PyThread_acquire_lock)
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
