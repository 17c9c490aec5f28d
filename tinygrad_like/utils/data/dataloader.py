"""Putting examples together into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ...core.dtypes import Array, dtype_of
from ...core.tensor import Tensor, wrap
from ...ops import stack
from ...ops.creation import as_tensor, plain_arrays
from ...ops.random import Generator
from .batches import whole_batch
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

T = TypeVar("T", covariant=True)


class DataLoader(Generic[T]):
    """Batches of `batch_size` examples, in order, shuffled, or as a sampler says.

    `collate_fn` makes a batch from a list of examples. With `batch_size=None` examples come
    one by one, as they are. All work happens in this process, so `num_workers`, `pin_memory`,
    `timeout`, `prefetch_factor` and `persistent_workers` are hints that change nothing.

    A `TensorDataset` or torchvision's digits are read a whole batch at a time, also through
    `Subset` and `ConcatDataset`, unless there is a `collate_fn` or a `__getitem__` of your own.
    """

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
        *,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        streams, ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        if num_workers < 0:
            raise ValueError(f"DataLoader: got num_workers={num_workers}, needs at least 0")
        if num_workers and worker_init_fn is not None:
            raise NotImplementedError("DataLoader: tinygrad_like has no workers to initialise")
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
        self.collate_fn = collate_fn or (_converted if batch_sampler is None else default_collate)

    def __iter__(self) -> Iterator[Any]:
        return _Epoch(self, self._batches())

    def _batches(self) -> Iterator[Any]:
        dataset, collate = self.dataset, self.collate_fn
        order: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        if isinstance(dataset, IterableDataset):
            return map(collate, order)
        if self.batch_sampler is None:
            return (collate(dataset[index]) for index in order)
        if collate is default_collate:
            return (_default_batch(dataset, list(indices)) for indices in order)
        return (collate([dataset[index] for index in indices]) for indices in order)

    def __len__(self) -> int:
        order: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        return len(order)


class _Epoch(Iterator[Any]):
    """One pass through a loader. Unlike a generator it has a length, as in PyTorch."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self.loader, self.batches = loader, batches

    def __next__(self) -> Any:
        return next(self.batches)

    def __len__(self) -> int:
        return len(self.loader)


def _default_batch(dataset: Any, indices: list[Any]) -> Any:
    return whole_batch(dataset, indices) or default_collate([dataset[each] for each in indices])


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays or numbers along a new first dimension, inside dicts and tuples too."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        arrays = plain_arrays(batch)
        return _fresh(np.array(arrays)) if arrays and _are_alike(arrays) else stack(list(batch))
    if isinstance(first, np.ndarray):
        if _are_alike(batch):
            return _fresh(np.array(batch, first.dtype))
        return stack([as_tensor(each) for each in batch])
    if isinstance(first, int | float | np.generic):
        return _fresh(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([each[key] for each in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(
            f"default_collate: got {type(first).__name__}, needs tensors, arrays, numbers, "
            "strings, or dicts, lists and tuples of those"
        )
    lengths = sorted({len(each) for each in batch})
    if len(lengths) > 1:
        raise RuntimeError(f"default_collate: got examples of lengths {lengths}, needs one length")
    return _sequence_like(first, [default_collate(field) for field in zip(*batch, strict=True)])


def _are_alike(arrays: Sequence[Any]) -> bool:
    """Whether NumPy can stack these with nothing to convert, and nothing to refuse."""
    if set(map(type, arrays)) != {np.ndarray}:
        return False
    return len({(each.shape, each.dtype) for each in arrays}) == 1


def _fresh(array: Array) -> Tensor:
    """A tensor of an array that nobody else has."""
    dtype_of(array.dtype)
    return wrap(array)


def _converted(example: Any) -> Any:
    """One example, with tensors in place of its NumPy arrays."""
    if isinstance(example, np.ndarray | np.generic) and example.dtype.kind in "biuf":
        return as_tensor(example)
    if isinstance(example, Mapping):
        return {key: _converted(value) for key, value in example.items()}
    if isinstance(example, list | tuple):
        return _sequence_like(example, [_converted(each) for each in example])
    return example


def _sequence_like(model: Any, fields: list[Any]) -> Any:
    """A named tuple stays one; other sequences become lists."""
    return model._make(fields) if hasattr(model, "_make") else fields


def get_worker_info() -> None:
    """None, which tells a data set that it is being read by the main process."""
