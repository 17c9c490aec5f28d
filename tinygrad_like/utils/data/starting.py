"""Getting a job to a new worker.

A forked worker has it already. Any other is a new Python, which gets it by pickle, and needs the
script for the classes that are defined there. `multiprocessing` would run the script in it before
anything else, guarded or not. Here it starts bare, is prepared, and imports the script only if
the job names it and the loop is under a main guard.
"""

from __future__ import annotations

import ast
import functools
import io
import linecache
import multiprocessing
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import reduction, spawn
from types import ModuleType
from typing import Any

from .worker import PREPARATIONS, Job

_MAIN = "__main__", "__mp_main__"


def context_of(given: Any) -> Any:
    """Unlike `get_context()`, this leaves the program free to call `set_start_method` later."""
    if given is not None and not isinstance(given, str):
        return given
    chosen = given or multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(chosen or multiprocessing.get_all_start_methods()[0])


class Parcel:
    """Gives the job when it is called. It is pickled as a worker starts, so locks can travel."""

    def __init__(self, job: Job) -> None:
        self.job, self.main = job, sys.modules["__main__"]

    def __call__(self) -> Job:
        return self.job

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        pickler = _Pickler(file)
        with as_main(self.main):
            pickler.dump(self.job)
        script = _script(self.main) if pickler.names_script else {}
        return functools.partial, (_unpacked, PREPARATIONS, script, file.getvalue())


class _Pickler(reduction.ForkingPickler):
    names_script = False

    def reducer_override(self, item: Any) -> Any:
        self.names_script |= callable(item) and getattr(item, "__module__", None) in _MAIN
        return NotImplemented


def _unpacked(preparations: list[Callable[[], None]], script: dict[str, str], job: bytes) -> Any:
    for prepare in preparations:
        prepare()
    spawn.prepare(script)
    return pickle.loads(job)


def _script(main: ModuleType) -> dict[str, str]:
    """Where a worker finds it, in the words of `multiprocessing.spawn`."""
    if not _is_guarded(main):
        raise pickle.PicklingError("it needs the script, which has no `if __name__ == '__main__':`")
    if (spec := getattr(main, "__spec__", None)) is not None:
        return {"init_main_from_name": spec.name}
    return {"init_main_from_path": str(main.__file__)}


def _is_guarded(main: ModuleType) -> bool:
    """Whether the script's top level is now at a line that importing it would not run."""
    frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals is vars(main)):
        frame = frame.f_back
    if frame is None or not hasattr(main, "__file__"):  # as in a notebook
        return False
    return any(
        isinstance(node, ast.If)
        and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
        and node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
        for node in ast.parse("".join(linecache.getlines(frame.f_code.co_filename))).body
    )


@contextmanager
def as_main(module: ModuleType) -> Iterator[None]:
    """Inside the block, this is the script."""
    outer, sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        yield
    finally:
        sys.modules["__main__"] = outer
