"""Data sets, samplers and the loader."""

from collections import Counter, namedtuple

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.utils import data

Pair = namedtuple("Pair", "left right")


def numbers(library, count=7):
    x = library.arange(count)
    return library.utils.data.TensorDataset(x.float().unsqueeze(1) * 2, x)


def described(item):
    """The structure, dtypes and values of a batch of either library."""
    if hasattr(item, "dtype"):
        return str(item.dtype).split(".")[-1], item.tolist()
    if isinstance(item, dict):
        return {key: described(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item).__name__, [described(each) for each in item]
    return item


def example(n):
    return {
        "numbers": (n, n / 2, n > 1, np.float32(n)),
        "array": np.full((2, 3), n, np.uint8),
        "text": f"example {n}",
        "pair": Pair([n, -n], str(n)),
    }


def stream(library):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            return map(example, range(5))

    return Stream()


DATASETS = {
    "tensors": numbers,
    "subset": lambda lib: lib.utils.data.Subset(numbers(lib), [6, 0, 3, 3, -2]),
    "subset by a tensor": lambda lib: lib.utils.data.Subset(numbers(lib), lib.tensor([4, 1, 2])),
    "subset by an array": lambda lib: lib.utils.data.Subset(numbers(lib), np.array([4, 1, 2])),
    "joined": lambda lib: numbers(lib, 2) + numbers(lib, 0) + numbers(lib, 3),
    "empty": lambda lib: numbers(lib, 0),
    "one tensor": lambda lib: lib.arange(10).reshape(5, 2),
    "nested": lambda lib: [example(n) for n in range(5)],
    "stream": stream,
}


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}],
    ids=str,
)
@pytest.mark.parametrize("name", DATASETS)
def test_batches_match_pytorch(torch, name, options):
    ours, theirs = (
        lib.utils.data.DataLoader(DATASETS[name](lib), **options) for lib in (tl, torch)
    )
    assert [described(batch) for batch in ours] == [described(batch) for batch in theirs]
    assert name == "stream" or len(ours) == len(theirs)


def labels(loader):
    return [y.tolist() for _, y in loader]


def test_shuffling_is_seeded_and_new_at_each_pass():
    loader = data.DataLoader(numbers(tl, 20), batch_size=20, shuffle=True, num_workers=2)
    tl.manual_seed(0)
    (first,), (second,) = labels(loader), labels(loader)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    tl.manual_seed(0)
    x, y = next(iter(loader))
    assert y.tolist() == first == (x[:, 0] / 2).tolist()


def test_a_generator_of_its_own_leaves_the_global_one_alone():
    def shuffled():
        generator = tl.Generator().manual_seed(5)
        return labels(data.DataLoader(numbers(tl), 7, shuffle=True, generator=generator))

    before = tl.get_rng_state()
    assert shuffled() == shuffled() != [list(range(7))]
    assert tl.equal(tl.get_rng_state(), before)


def test_samplers_and_collate_functions_are_obeyed():
    dataset = numbers(tl)
    assert labels(data.DataLoader(dataset, 2, sampler=[5, 1, 2])) == [[5, 1], [2]]
    assert labels(data.DataLoader(dataset, 2, sampler=tl.tensor([5, 1, 2]))) == [[5, 1], [2]]
    assert labels(data.DataLoader(dataset, batch_sampler=[(0, 6), [3]])) == [[0, 6], [3]]
    assert list(data.DataLoader(dataset, 4, collate_fn=len)) == [4, 3]


def test_a_tensor_dataset_is_indexed_once_a_batch(monkeypatch):
    calls, index = [], data.TensorDataset.__getitem__
    monkeypatch.setattr(
        data.TensorDataset, "__getitem__", lambda self, i: calls.append(i) or index(self, i)
    )
    assert labels(data.DataLoader(data.Subset(numbers(tl), [6, 5, 4]), 2)) == [[6, 5], [4]]
    assert [list(each) for each in calls] == [[6, 5], [4]]


def test_a_subclass_that_indexes_in_its_own_way_gets_single_indices():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return 0, self.tensors[0][index].item() * 2

    assert labels(data.DataLoader(Doubled(tl.arange(3)), 2)) == [[0, 2], [4]]


def test_writing_to_a_batch_leaves_the_data_alone():
    dataset = numbers(tl)
    for x, _ in data.DataLoader(dataset, 7):
        x.zero_()
    assert dataset.tensors[0].sum().item() == 42


def test_random_samplers():
    tl.manual_seed(0)
    assert sorted(Counter(data.RandomSampler(range(4), num_samples=10)).values()) == [2, 2, 3, 3]
    assert sorted(data.SubsetRandomSampler([9, 2, 4])) == [2, 4, 9]
    endless = iter(data.RandomSampler(range(3), replacement=True, num_samples=10**12))
    assert {next(endless) for _ in range(2000)} == {0, 1, 2}
    counts = Counter(data.WeightedRandomSampler([1, 0, 3], 4000))
    assert (counts[1], counts[2]) == (0, pytest.approx(3000, abs=150))
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize(
    ("lengths", "counts"), [([4, 0, 3], [4, 0, 3]), ([0.3, 0.3, 0.4], [3, 2, 2]), ([1.0], [7])]
)
def test_random_split_deals_every_example_once(lengths, counts):
    parts = data.random_split(numbers(tl), lengths)
    assert [len(part) for part in parts] == counts
    assert sorted(y.item() for part in parts for _, y in part) == list(range(7))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: data.TensorDataset(tl.ones(2), tl.ones(3)), AssertionError, r"\[2, 3\]"),
        (lambda: data.TensorDataset(np.ones(2)), TypeError, "ndarray"),
        (lambda: data.random_split(range(5), [2, 2]), ValueError, "sum to 5"),
        (lambda: data.random_split(range(5), [6, -1]), ValueError, "sum to 5"),
        (lambda: data.DataLoader([1], batch_size=0), ValueError, "batch_size=0"),
        (lambda: data.DataLoader([], shuffle=True), ValueError, "num_samples=0"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), ValueError, "one or the other"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), ValueError, "excludes"),
        (lambda: data.DataLoader(stream(tl), shuffle=True), ValueError, "IterableDataset"),
        (lambda: data.default_collate([[1], [1, 2]]), RuntimeError, r"lengths \[1, 2\]"),
        (lambda: data.default_collate([None]), TypeError, "NoneType"),
    ],
)
def test_bad_use_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_pass_through_a_loader_has_its_length():
    batches = iter(data.DataLoader(numbers(tl), batch_size=3))
    assert (len(batches), next(batches)[1].tolist(), len(list(batches))) == (3, [0, 1, 2], 2)
