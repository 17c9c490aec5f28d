"""Reading a batch from a data set at once, and not example by example.

The result is what `default_collate` would make of the examples. Wherever that is in doubt the
answer is None, and the loader reads them one by one, which also raises any error as usual.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from ...ops import cat
from .dataset import ConcatDataset, IterableDataset, Subset, TensorDataset, index_list
from .lookups import looked_up

# `reader(dataset, indices, alone)` gives the fields of a batch. It may call the user's code only if
# it is `alone` in filling that batch, or the calls and their random draws would change order.
Reader = Callable[[Any, list[int], bool], "list[Any] | None"]
# Each stands for one `__getitem__`, so a subclass that overrides that has no reader.
READERS: dict[Any, Reader] = {}
Source = tuple[Any, list[int], list[int]]  # a data set, indices in it, their places in the batch


def whole_batch(dataset: Any, indices: list[Any]) -> Any:
    """The collated examples at `indices`, or None."""
    try:
        sources = _sources(dataset, indices, list(range(len(indices))))
    except (LookupError, TypeError):
        return None
    readers = {_reader_of(source) for source, _, _ in sources}
    if readers == {None} and len(sources) == 1:
        return looked_up(*sources[0][:2])
    if len(readers) != 1 or (read := readers.pop()) is None:
        return None
    parts = [read(source, inner, len(sources) == 1) for source, inner, _ in sources]
    if len(parts) == 1:
        return parts[0]
    return _joined(parts, [place for _, _, places in sources for place in places])


def is_in_memory(dataset: Any) -> bool:
    """Whether an example is only looked up, which is quicker than getting it from a worker."""
    indexing = _indexing(dataset)
    if indexing is Subset.__getitem__:
        return is_in_memory(dataset.dataset)
    if indexing is ConcatDataset.__getitem__:
        return all(map(is_in_memory, dataset.datasets))
    if (read := _reader_of(dataset)) is not None:
        return read(dataset, [0], False) is not None
    if _is_table(dataset) or isinstance(dataset, IterableDataset):
        return _is_table(dataset)
    # A `__getitem__` of the user's counts if it names nothing but attributes that are such tables.
    code, attributes = getattr(indexing, "__code__", None), getattr(dataset, "__dict__", {})
    if code is None or code.co_freevars or not code.co_names:
        return False
    return all(_is_table(attributes.get(name)) for name in code.co_names)


def _is_table(item: Any) -> bool:
    return type(item) in (Tensor, np.ndarray, list, tuple, range)


def _sources(dataset: Any, indices: list[Any], places: list[int]) -> list[Source]:
    """Follow the indices through subsets and concatenations."""
    indexing = _indexing(dataset)
    if indexing not in (Subset.__getitem__, ConcatDataset.__getitem__) and not _reader_of(dataset):
        return [(dataset, indices, places)]
    indices = _integers(indices)
    if indexing is Subset.__getitem__:
        return _sources(dataset.dataset, [dataset.indices[each] for each in indices], places)
    if indexing is not ConcatDataset.__getitem__:
        return [(dataset, indices, places)]
    shares: dict[int, tuple[list[int], list[int]]] = {}
    for (part, index), place in zip(map(dataset._locate, indices), places, strict=True):
        inner, outer = shares.setdefault(part, ([], []))
        inner.append(index)
        outer.append(place)
    return [each for n, share in shares.items() for each in _sources(dataset.datasets[n], *share)]


def _integers(indices: list[Any]) -> list[int]:
    """A list of anything else, such as of bools or of lists, would be another kind of index."""
    if set(map(type, indices)) == {int}:
        return indices
    indices = index_list(indices)
    if not indices or not all(type(x) is int or isinstance(x, np.integer) for x in indices):
        raise TypeError("not a list of integers")
    return list(map(int, indices))


def _indexing(dataset: Any) -> Any:
    return getattr(type(dataset), "__getitem__", None)


def _reader_of(dataset: Any) -> Reader | None:
    indexing = _indexing(dataset)
    return _rows if indexing is TensorDataset.__getitem__ else READERS.get(indexing)


def _rows(dataset: TensorDataset, indices: list[int], alone: bool) -> list[Any] | None:
    return list(dataset[np.array(indices)]) if have_rows(dataset.tensors, indices) else None


def have_rows(tensors: Any, indices: list[int]) -> bool:
    """Whether these are all tensors, with a row for each index."""
    needed = max(max(indices) + 1, -min(indices))
    return all(isinstance(x, Tensor) and x._shape[:1] >= (needed,) for x in tensors)


def _joined(parts: list[Any], places: list[int]) -> list[Any] | None:
    """One batch from the batches of several data sets, whose rows belong at `places`."""
    if any(part is None for part in parts):
        return None
    if len({tuple(field._shape[1:] for field in part) for part in parts}) > 1:
        return None
    order = np.argsort(places)
    return [cat(fields)[order] for fields in zip(*parts, strict=True)]
