"""Collections of examples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ...core.tensor import Tensor
from ...ops.random import Generator, randperm

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Examples by number: a subclass gives `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")

    def __add__(self, other: Dataset[T]) -> ConcatDataset[T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """A stream of examples: a subclass gives `__iter__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Example i is the tuple of row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for each in tensors:
            if not isinstance(each, Tensor):
                raise TypeError(f"TensorDataset: got {type(each).__name__}, needs tensors")
        lengths = [len(each) for each in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"TensorDataset: got lengths {lengths}, needs them all equal")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T:
        if isinstance(index, list):
            return self.dataset[index_list(self.indices[each] for each in index)]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T]):
    """The examples of several data sets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets: list[Dataset[T]] = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(size_of, self.datasets)))

    def __getitem__(self, index: int) -> T:
        part, inner = self._locate(index)
        return self.datasets[part][inner]

    def _locate(self, index: int) -> tuple[int, int]:
        """Which data set has an example, and at which index."""
        size = len(self)
        if not -size <= index < size:
            raise IndexError(f"ConcatDataset: got index {index} for {size} examples")
        index = int(index) % size
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return part, index - (self.cumulative_sizes[part - 1] if part else 0)

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0


def index_list(indices: Iterable[Any]) -> list[Any]:
    """Without tensors in it: as an index, a list of tensors stands for one in each dimension."""
    return [each.tolist() if isinstance(each, Tensor) else each for each in indices]


def size_of(collection: Any) -> int:
    """`len`, for the base classes that leave `__len__` to their subclasses."""
    return len(collection)


def random_split(
    dataset: Dataset[T], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T]]:
    """Deal the examples at random into parts. `lengths` are counts, or fractions that sum to 1."""
    total = size_of(dataset)
    counts = [int(each) for each in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for n in range(total - sum(counts)):
            counts[n % len(counts)] += 1
    if sum(counts) != total or any(each < 0 for each in lengths):
        raise ValueError(
            f"random_split: got lengths {list(lengths)}, needs counts that sum to {total} "
            "or fractions that sum to 1"
        )
    order = iter(randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]
