"""What a loader's worker process does, and what a data set can ask about it."""

from __future__ import annotations

import os
import pickle
import signal
import stat
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from ...core.modes import state
from ...ops.random import manual_seed

# Called first of all in a worker that is a new Python, before it imports the script.
PREPARATIONS: list[Callable[[], None]] = []


class Job(NamedTuple):
    """All that a worker needs of its loader."""

    dataset: Any
    make_batch: Callable[[Any], Any]  # from indices, or from the examples of a stream
    stream: Any  # what yields those examples; None for a data set with indices
    init: Callable[[int], None] | None


class WorkerInfo:
    """A worker's `id`, from 0 to `num_workers` - 1, its `seed`, and its copy of the `dataset`."""

    def __init__(self, id: int, num_workers: int, seed: int, dataset: Any) -> None:
        self.seed, self._told = seed, {"id": id, "num_workers": num_workers, "dataset": dataset}
        self._asked: set[str] = set()  # which shows whether the data set is being shared out

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_told", ()):
            raise AttributeError(f"WorkerInfo has no attribute {name!r}")
        if self is _trial.info:
            raise WantsWorkers
        self._asked.add(name)
        return self._told[name]

    def __repr__(self) -> str:
        number, count, _ = self._told.values()
        return f"WorkerInfo(id={number}, num_workers={count}, seed={self.seed})"


class WantsWorkers(BaseException):
    """Stops a stream that has asked for its share. No `except Exception` may catch it."""


class _Trial(threading.local):
    info: WorkerInfo | None = None


_trial = _Trial()
_worker: _Worker | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, which one it is. None in any other process."""
    return _trial.info or (None if _worker is None else _worker.info)


@contextmanager
def on_trial(dataset: Any, seed: int) -> Iterator[None]:
    """This thread passes for an only worker, but to ask for a share raises `WantsWorkers`."""
    outer, _trial.info = _trial.info, WorkerInfo(0, 1, seed, dataset)
    try:
        yield
    finally:
        _trial.info = outer


class Failure(NamedTuple):
    """An error in a worker. The pool would break on one that pickle cannot rebuild."""

    pickled: bytes
    trace: str

    @staticmethod
    def of(error: BaseException) -> Failure:
        trace = "".join(traceback.format_exception(error))
        try:
            pickle.loads(pickled := pickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return Failure(pickled, trace)


class Stranded(NamedTuple):
    """In place of a result: the data set cannot get to the worker, or a batch cannot get back."""

    reason: str


class _Worker:
    job: Job
    info: WorkerInfo | None = None
    examples: Iterator[Any]

    def __init__(self, parcel: Any, mailboxes: list[Any]) -> None:
        self.parcel, self.mailboxes = parcel, mailboxes


# The pool calls the rest, in the worker.


def settle_in(parcel: Any, mailboxes: list[Any]) -> None:
    """`parcel()` gives the job."""
    global _worker
    _worker, _trial.info = _Worker(parcel, mailboxes), None
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the loop, which ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # and so is a handler that saves the model
    os.environ["OMP_NUM_THREADS"] = "1"
    state.exchange = state.onlooker = None
    if sys.platform == "linux":
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # as for the descriptor of that listing
                _read_apart(descriptor)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _read_apart(descriptor: int) -> None:
    """Open a file again, if it is only read. Forked workers would move each other's place in it.

    One that is written stays shared, or they would write over each other's lines.
    """
    import fcntl

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    if flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode):
        with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as own:
            own.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
            os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))


def _end_with_parent() -> None:
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def start(number: int, count: int, seed: int) -> bool | Failure | Stranded:
    """Whether `worker_init_fn` has shared the data set out."""
    import random

    assert _worker is not None
    try:
        job = _worker.job = _worker.parcel()
    except BaseException as error:
        return Stranded(f"a worker cannot load the data set ({error!r})")
    info = _worker.info = WorkerInfo(number, count, seed, job.dataset)
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    try:
        if job.init is not None:
            job.init(number)
    except BaseException as error:
        return Failure.of(error)
    return bool(info._asked - {"id"})  # which it was given anyway, and uses for seeding


def load(indices: Any, mailbox: int, is_first: bool) -> Any:
    """The receipt for a batch, or None at the end of a stream."""
    assert _worker is not None
    job = _worker.job
    try:
        if job.stream is not None:
            if is_first:
                _worker.examples = iter(job.stream)
            if (indices := next(_worker.examples, _worker)) is _worker:
                return None
        batch = job.make_batch(indices)
    except BaseException as error:
        return Failure.of(error)
    try:
        return _worker.mailboxes[mailbox].put(batch)
    except Exception as error:
        return Stranded(f"a batch cannot leave its worker ({error!r})")
