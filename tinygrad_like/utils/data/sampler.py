"""Orders in which to visit a data set."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from ...core.dtypes import float64
from ...distributed.world import group_of
from ...ops.creation import arange, as_tensor
from ...ops.random import Generator, multinomial, randint, randperm
from .dataset import size_of

T = TypeVar("T", covariant=True)
DRAWN_AT_ONCE = 1024  # with replacement, programs ask for billions and stop when they like


class Sampler(Generic[T]):
    """An order of indices: a subclass gives `__iter__`, and `__len__` if it knows it."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__")


class SequentialSampler(Sampler[int]):
    """0, 1, 2 and so on."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A new shuffle at each pass, or independent draws with `replacement`; `num_samples` in all."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _require_count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if not size:
            raise ValueError("RandomSampler: the data set is empty")
        while left > 0:
            if self.replacement:
                drawn = randint(size, (min(left, DRAWN_AT_ONCE),), generator=self.generator)
            else:
                drawn = randperm(size, generator=self.generator)[:left]
            yield from drawn.tolist()
            left -= len(drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled anew at each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[n] for n in randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, with index i drawn in proportion to `weights[i]`."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _require_count("WeightedRandomSampler", "num_samples", num_samples)
        self.weights = as_tensor(weights, dtype=float64)
        if self.weights.ndim != 1:
            shape = tuple(self.weights.shape)
            raise ValueError(f"WeightedRandomSampler: got weights of shape {shape}, needs a vector")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = multinomial(self.weights, len(self), self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` indices from `sampler`. The last is shorter, unless `drop_last`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _require_count("BatchSampler", "batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(size_of(self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)


class DistributedSampler(Sampler[int]):
    """This rank's share of a data set. All ranks get equally many indices.

    For that, the first ones come again, or with `drop_last` the last are left out. The order
    follows from `seed` and the epoch, so call `set_epoch` before each.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = group_of("DistributedSampler", None).size()
        if rank is None:
            rank = group_of("DistributedSampler", None).rank()
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: got rank {rank}, needs 0 to {num_replicas - 1}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (num_replicas - 1) * (not drop_last)) // num_replicas
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        places = (arange(self.num_samples) * self.num_replicas + self.rank) % max(count, 1)
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            places = randperm(count, generator=generator)[places]
        yield from places.tolist()

    def __len__(self) -> int:
        return self.num_samples


def _require_count(name: str, argument: str, value: Any) -> None:
    if type(value) is not int or value <= 0:
        raise ValueError(f"{name}: got {argument}={value!r}, needs a positive int")
