"""The loader: the order of the batches, and who makes them."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from ...core.deferral import not_offered
from ...ops.random import Generator, default_generator
from .batches import is_in_memory, whole_batch
from .collate import default_collate, default_convert
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler
from .worker import Job, WantsWorkers, on_trial

if TYPE_CHECKING:
    from .crew import Crew

T = TypeVar("T", covariant=True)


class DataLoader(Generic[T]):
    """Batches of `batch_size` examples, in order, shuffled, or as a sampler says.

    `collate_fn` makes a batch from a list of examples. With `batch_size=None` examples come
    one by one, as they are. `pin_memory` and `in_order` are hints that change nothing.

    `num_workers` processes make the batches, each from its own copy of the data set, and each up to
    `prefetch_factor` ahead. The batches come in order. Tensors in memory are read in this process
    all the same, and so are a data set that cannot reach a worker, and an `IterableDataset` that
    does not share itself out by `get_worker_info`.

    Without a `collate_fn`, a `TensorDataset` or torchvision's digits are read a whole batch at a
    time, also through `Subset` and `ConcatDataset`. So is a data set of your own, or a `Subset` of
    one, whose `__getitem__` only takes rows or windows from its tensors and arrays.
    """

    worker_init_fn: Callable[[int], None] | None = None
    generator: Generator | None = None
    timeout: float = 0
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    multiprocessing_context: Any = None
    _idle_crew: Crew | None = None
    _stays: bool = False  # in this process, as workers have turned out to be of no use
    _is_shared_out: bool = False  # whether its stream is known to be

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
    ) -> None:
        streams, ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        if num_workers < 0:
            raise ValueError(f"DataLoader: got num_workers={num_workers}, needs at least 0")
        if timeout < 0:
            raise ValueError(f"DataLoader: got timeout={timeout}, needs at least 0")
        if num_workers and prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"DataLoader: got prefetch_factor={prefetch_factor}, needs at least 1")
        if streams and (ordered or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset cannot be shuffled or sampled")
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: got shuffle=True and a sampler, needs one or the other")
        if batch_sampler is not None and (ordered or drop_last or batch_size != 1):
            raise ValueError(
                "DataLoader: a batch_sampler excludes batch_size, shuffle, sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last=True needs a batch_size")
        if shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = dataset if streams else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.num_workers = batch_size, drop_last, num_workers
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.worker_init_fn, self.generator, self.timeout = worker_init_fn, generator, timeout
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory

    def __iter__(self) -> Iterator[Any]:
        job = self._job()
        is_plain = self.collate_fn in (default_collate, default_convert)
        if self.num_workers and not self._stays and not (is_plain and is_in_memory(self.dataset)):
            return _Epoch(self, self._from_workers(job))
        return _Epoch(self, _made_here(job, iter(self._order())))

    def __len__(self) -> int:
        return len(self._order())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_crew": None}

    def _order(self) -> Any:
        """Gives the indices of each batch, or for a stream its examples."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _job(self) -> Job:
        dataset, collate = self.dataset, self.collate_fn
        if isinstance(dataset, IterableDataset):
            return Job(dataset, collate, self._order(), self.worker_init_fn)
        fetch = _example if self.batch_sampler is None else _batch
        return Job(dataset, functools.partial(fetch, dataset, collate), None, self.worker_init_fn)

    def _from_workers(self, job: Job) -> Iterator[Any]:
        """What they leave undone is done here, and from then on so is all."""
        from .crew import NoWorkers, Tasks

        is_stream = job.stream is not None
        tasks = Tasks(itertools.repeat(None) if is_stream else self._order())
        while True:  # once more after each batch that fails, if the loop asks for the next
            seed, failures = (self.generator or default_generator)._offshoot(), tasks.failures
            try:
                with self._crew(job, seed) as crew:
                    rest = self._unless_shared_out(seed) if is_stream else None
                    if rest is None:
                        yield from crew.batches(tasks)
                        return
                break
            except NoWorkers as cause:
                warnings.warn(f"DataLoader: loading in this process, as {cause}", stacklevel=3)
                rest = self._order() if is_stream else tasks
                break
            except Exception as error:
                if is_stream or tasks.failures == failures:
                    raise
                yield _Raised(error)
        self._stays, self._idle_crew = True, None
        yield from _made_here(job, rest)

    @contextmanager
    def _crew(self, job: Job, seed: int) -> Iterator[Crew]:
        """A pass has its workers to itself. They persist only if it has raised no error."""
        from .crew import Crew

        crew, self._idle_crew, persists = self._idle_crew, None, self.persistent_workers
        crew = crew or Crew(job, self.timeout)
        try:
            if not crew.members:
                settings = self.prefetch_factor or 2, self.multiprocessing_context
                self._is_shared_out |= crew.start(self.num_workers, seed, *settings)
            yield crew
        except BaseException as error:
            persists &= isinstance(error, GeneratorExit)  # which is a `break`
            raise
        finally:
            if persists and self._idle_crew is None:
                self._idle_crew = crew
            else:
                crew.close()

    def _unless_shared_out(self, seed: int) -> Iterator[Any] | None:
        """Begin the stream here. None if it asks for its share before its first batch.

        A worker must not be the one to find out, as it would take that batch from a file or a
        queue that this process goes on to read.
        """
        if not self._is_shared_out:
            with suppress(WantsWorkers), on_trial(self.dataset, seed):
                examples = iter(self._order())
                return itertools.chain([*itertools.islice(examples, 1)], examples)
        self._is_shared_out = True
        return None


class _Raised(NamedTuple):
    """In place of a batch. A generator that raised it would end, and drop the rest of its pass."""

    error: Exception


def _made_here(job: Job, order: Iterator[Any]) -> Iterator[Any]:
    make_batch = not_offered()(job.make_batch)  # to look at its small calls would only slow them
    for each in order:
        try:
            yield make_batch(each)
        except StopIteration:  # Python makes an error of this, where the loop would end silently
            raise
        except Exception as error:
            yield _Raised(error)


class _Epoch(Iterator[Any]):
    """One pass through a loader. Unlike a generator it has a length, as in PyTorch."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self.loader, self.batches = loader, batches

    def __next__(self) -> Any:
        if type(batch := next(self.batches)) is not _Raised:
            return batch
        try:
            raise batch.error
        finally:
            del batch  # or a cycle through the traceback would keep this pass, and its next workers

    def __len__(self) -> int:
        return len(self.loader)


def _example(dataset: Any, collate: Callable[[Any], Any], index: Any) -> Any:
    return collate(dataset[index])


def _batch(dataset: Any, collate: Callable[[Any], Any], indices: Any) -> Any:
    indices = list(indices)
    whole = whole_batch(dataset, indices) if collate is default_collate else None
    return collate([dataset[each] for each in indices]) if whole is None else whole
