"""A loader's workers, as the loop sees them.

Each is a pool of one process, and they take the batches in turn. So a batch always comes from the
same worker, after the same others, and its random draws repeat.
"""

from __future__ import annotations

import copy
import itertools
import multiprocessing
import os
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, TimeoutError
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

from ...core.modes import settle
from . import worker
from .mailbox import Mailbox
from .starting import Parcel, as_main, context_of
from .worker import Failure, Job, Stranded


class NoWorkers(Exception):
    """The loader has to do the work itself."""


class Tasks(Iterator[Any]):
    """The indices of the batches that a pass has yet to make. They outlast a crew that fails."""

    def __init__(self, order: Iterable[Any]) -> None:
        self.order, self.returned = iter(order), deque[Any]()
        self.failures = 0

    def __next__(self) -> Any:
        indices = self.returned.popleft() if self.returned else next(self.order)
        return copy.copy(indices) if type(indices) is list else indices  # a sampler may reuse it

    def put_back(self, undone: list[Any]) -> None:
        self.returned.extendleft(reversed(undone))


class WorkerTraceback(Exception):
    """The cause of an error that has come from a worker."""


class Member:
    """One worker."""

    def __init__(self, number: int, context: Any, parcel: Parcel, prefetch: int) -> None:
        self.number, self.owner = number, os.getpid()
        self.mailboxes = [Mailbox() for _ in range(prefetch)]
        self.latest: Future[Any] | None = None
        self.processes: list[Any] = []  # the pool has no way to end one that is busy
        noting, processes = copy.copy(context), self.processes

        def new_process(*args: Any, **kwargs: Any) -> Any:
            processes.append(context.Process(*args, **kwargs, daemon=True))
            return processes[-1]

        noting.Process = new_process
        self.pool = ProcessPoolExecutor(1, noting, worker.settle_in, (parcel, self.mailboxes))

    def ask(self, function: Any, *args: Any) -> Future[Any]:
        with self._alive():
            self.latest = self.pool.submit(function, *args)
        return self.latest

    def answer(self, future: Future[Any], timeout: float) -> Any:
        try:
            with self._alive():
                result = future.result(timeout or None)
        except TimeoutError:
            raise RuntimeError(
                f"DataLoader timed out after {timeout} seconds, waiting for worker {self.number}"
            ) from None
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise NoWorkers(f"its indices cannot reach a worker ({error!r})") from None
        if isinstance(result, Stranded):
            raise NoWorkers(result.reason)
        if isinstance(result, Failure):
            trace = f"in DataLoader worker {self.number}:\n{result.trace}"
            raise pickle.loads(result.pickled) from WorkerTraceback(trace)
        return result

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except BrokenProcessPool:
            self.close()
            raise RuntimeError(
                f"DataLoader worker {self.number} exited unexpectedly, with the code "
                f"{self.processes[0].exitcode}. -9 often means that memory ran out; with "
                "num_workers=0, a crash shows in this process"
            ) from None

    def close(self) -> None:
        if os.getpid() != self.owner:  # a later worker has inherited this object
            return
        if self.latest is not None and not self.latest.done():
            self.processes[0].kill()
        self.pool.shutdown()
        for mailbox in self.mailboxes:
            mailbox.close()


class Crew:
    """Its processes end when it is closed or forgotten, and at the latest with the program."""

    def __init__(self, job: Job, timeout: float) -> None:
        self.job, self.timeout = job, timeout
        self.members: list[Member] = []
        self.close = weakref.finalize(self, _close_all, self.members)
        _crews.add(self)

    def start(self, count: int, seed: int, prefetch: int, context: Any) -> bool:
        """Returns whether `worker_init_fn` has shared the data set out."""
        if multiprocessing.current_process().daemon:
            raise NoWorkers("a daemon process cannot have children")
        settle("the start of a loader's workers")  # or each forked worker would do that work again
        context, parcel, started = context_of(context), Parcel(self.job), []
        is_fork = context.get_start_method() == "fork"
        try:
            with nullcontext() if is_fork else as_main(ModuleType("__main__")):
                for n in range(count):
                    self.members.append(Member(n, context, parcel, prefetch))
                    started.append(self.members[n].ask(worker.start, n, count, seed + n))
        except Exception as error:  # pickle raises all kinds
            raise NoWorkers(f"the data set cannot reach a worker ({error!r})") from None
        answers = [x.answer(y, self.timeout) for x, y in zip(self.members, started, strict=True)]
        return any(answers)

    def batches(self, tasks: Tasks) -> Iterator[Any]:
        """One pass. The workers read a stream themselves, and each drops out at its own end."""
        is_stream, has_begun = self.job.stream is not None, False
        waiting: deque[tuple[Member, int, Any, Future[Any]]] = deque()

        def ask(member: Member, box: int, is_first: bool) -> None:
            for indices in itertools.islice(tasks, 1):
                future = member.ask(worker.load, indices, box, is_first)
                waiting.append((member, box, indices, future))

        for box, member in itertools.product(range(len(self.members[0].mailboxes)), self.members):
            ask(member, box, is_first=box == 0)
        while waiting:
            member, box, _, future = waiting[0]
            try:
                receipt = member.answer(future, self.timeout)
                batch = receipt and [_taken(member.mailboxes[box], receipt)]
            except NoWorkers as cause:
                if is_stream and has_begun:
                    raise RuntimeError(f"DataLoader: {cause}; use num_workers=0") from None
                tasks.put_back([x[2] for x in waiting])
                raise
            except Exception:
                tasks.put_back([x[2] for x in waiting][1:])
                tasks.failures += 1
                raise
            waiting.popleft()
            if batch:
                ask(member, box, is_first=False)
                has_begun = True
                yield batch.pop()


def _taken(mailbox: Mailbox, receipt: list[Any]) -> Any:
    try:
        return mailbox.take(receipt)
    except Exception as error:
        raise NoWorkers(f"a batch cannot leave its worker ({error!r})") from None


def _close_all(members: list[Member]) -> None:
    for member in members:
        member.close()


def _close_crews() -> None:
    for crew in list(_crews):
        crew.close()


_crews: weakref.WeakSet[Crew] = weakref.WeakSet()
# Before `atexit`, the pools wait for the work in hand, which a stream may never finish.
threading._register_atexit(_close_crews)  # type: ignore[attr-defined]
