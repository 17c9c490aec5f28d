"""A batch that is read at once is the batch that is read example by example."""

import shutil
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
from tinygrad_like.datasets.mnist import SAMPLE
from tinygrad_like.standin.torchvision import datasets
from tinygrad_like.standin.torchvision.transforms import (
    Compose,
    Lambda,
    Normalize,
    Resize,
    ToTensor,
)
from tinygrad_like.utils import data

USUAL = Compose([ToTensor(), Normalize((0.13,), (0.31,))])


class Noisy(ToTensor):
    def __call__(self, image):
        return super().__call__(image) + tl.rand(())


class Shifted(datasets.MNIST):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, label + index


TRANSFORMS = [
    None,
    USUAL,
    Compose([Resize((5, 4)), Compose([ToTensor()]), Normalize(0.5, 2), Normalize(1, 3)]),
    Resize(3),
    Compose([USUAL, Lambda(lambda x: x.mul_(tl.rand(())).view(-1))]),
    Compose([Lambda(lambda image: image[tl.randint(9, ()).item()][None]), USUAL]),
    Noisy(),
    Compose([ToTensor(), Normalize([0] * 3, [1] * 3)]),  # these three raise
    Compose([ToTensor(), Resize(3)]),
    Normalize(0, 1),
]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Makes a data set of the first `count` digits."""
    root = tmp_path_factory.mktemp("digits")
    shutil.copytree(SAMPLE, root / "MNIST" / "raw")
    whole = datasets.MNIST(root, train=False)

    def make(transform, relabel=None, count=4, kind=datasets.MNIST):
        made = object.__new__(kind)
        vars(made).update(vars(whole), transform=transform, target_transform=relabel)
        made.data, made.targets = whole.data[:count], whole.targets[:count]
        return made

    return make


def rows(width=2, dtype=tl.float32, count=4):
    x = tl.arange(count * width).reshape(count, width)
    return data.TensorDataset(x.to(dtype), x[:, 0] * 3)


def outcome(dataset, indices, collate_fn=None):
    """The batch or the error, and where the random stream is afterwards."""
    tl.manual_seed(0)
    try:
        (batch,) = data.DataLoader(dataset, batch_sampler=[indices], collate_fn=collate_fn)
        result = type(batch), [(x.dtype, x.shape, x.numpy().tobytes()) for x in batch]
    except Exception as error:
        result = type(error), str(error)
    return result, tl.rand(()).item()


def assert_same_both_ways(dataset, indices):
    one_by_one = outcome(dataset, indices, lambda examples: data.default_collate(examples))
    assert outcome(dataset, indices) == one_by_one


@pytest.mark.parametrize("relabel", [None, lambda y: y + tl.rand(())], ids=["labels", "drawn"])
@pytest.mark.parametrize("number", range(len(TRANSFORMS)))
def test_digits(digits, number, relabel):
    pytest.importorskip("PIL")
    dataset = digits(TRANSFORMS[number], relabel)
    for each in dataset, data.Subset(dataset, [3, 1, 0, 2]), dataset + dataset:
        assert_same_both_ways(each, [2, -1, 0, 2])


@pytest.mark.parametrize(
    "indices",
    [
        *([], [4], [0, -5], [2**70], [True, False, True, True], [1.0], [None], ["a"]),
        *([[0, 1], [1, 1]], [(0,), (1,)], [slice(2), slice(2, 4)], [0, np.uint8(3), tl.tensor(1)]),
        *(np.array([3, -4]), tl.tensor([1, 2]), tl.tensor([[1], [0]]), range(3)),
    ],
    ids=lambda indices: " ".join(str(indices).split()),
)
def test_odd_indices(digits, indices):
    for leaf in rows(), digits(USUAL):
        for dataset in leaf, data.Subset(leaf, [1, 9, 0, -1]), leaf + leaf:
            assert_same_both_ways(dataset, indices)


def test_digits_that_a_script_has_changed(digits):
    for change in [
        {"targets": [3, 1, 2, 0]},
        {"targets": tl.tensor([0.5, 1.5, 2, 3])},
        {"targets": tl.tensor([1, 2], dtype=tl.uint8)},
        {"targets": tl.tensor([True, False, True, True])},
        {"data": tl.ones(4, 2, 2, 3, dtype=tl.uint8)},
        {"data": tl.rand(4, 2, 2, dtype=tl.float64)},
        {"data": np.zeros((4, 2, 2), np.uint8)},
    ]:
        dataset = digits(USUAL)
        vars(dataset).update(change)
        assert_same_both_ways(dataset, [1, 0])
        assert_same_both_ways(dataset, [3, 0])


@settings(max_examples=150)
@given(st.data())
def test_any_nesting(digits, drawn):
    leaves = [rows(), rows(2, tl.float64), rows(2, tl.int32), rows(3), [(tl.ones(2), 7)] * 4]
    leaves += [digits(each) for each in (None, USUAL, ToTensor(), TRANSFORMS[4], Noisy())]
    leaves += [digits(USUAL, kind=Shifted), data.TensorDataset(tl.ones(4, 1, 28, 28), tl.ones(4))]
    start = drawn.draw(st.integers(0, len(leaves) - 1))
    picks = st.lists(st.integers(-4, 3), min_size=4, max_size=4)
    nested = st.recursive(
        st.sampled_from(leaves[start : start + 3]),
        lambda inner: (
            st.builds(data.ConcatDataset, st.lists(inner, min_size=1, max_size=3))
            | st.builds(data.Subset, inner, picks | picks.map(tl.tensor))
        ),
        max_leaves=4,
    )
    dataset = drawn.draw(nested)
    indices = st.lists(st.integers(-len(dataset), len(dataset) - 1), min_size=1, max_size=6)
    assert_same_both_ways(dataset, drawn.draw(indices))


def operations(dataset, size):
    """How many calls into the library's operations a batch takes."""
    files, loader = [], data.DataLoader(dataset, batch_sampler=[range(-size // 2, size // 2)])
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_globals))
    try:
        next(iter(loader))
    finally:
        sys.setprofile(None)
    return sum(each["__name__"].startswith("tinygrad_like.ops") for each in files)


@pytest.mark.not_at_once
def test_a_larger_batch_takes_no_more_operations(digits):
    for leaf in rows(count=256), digits(USUAL, count=256), digits(None, count=256):
        for dataset in leaf, data.random_split(leaf, [250, 6])[0], leaf + leaf:
            assert 0 < operations(dataset, 200) == operations(dataset, 100)


def test_a_subclass_and_a_collate_function_get_every_example(digits):
    plain, (_, shifted) = digits(USUAL), next(iter(data.DataLoader(digits(USUAL, kind=Shifted), 4)))
    assert shifted.tolist() == (plain.targets + tl.arange(4)).tolist()
    (examples,) = data.DataLoader(plain, 4, collate_fn=list)
    assert [(image.shape, type(label)) for image, label in examples] == [((1, 28, 28), int)] * 4


def test_gradients_reach_the_tensors_of_a_data_set():
    x = tl.ones(3, 2, requires_grad=True)
    dataset = data.TensorDataset(x)
    ((whole,),) = data.DataLoader(dataset + dataset, batch_sampler=[[0, 3, 5]])
    (whole.sum() + data.default_collate([x[1]]).sum() * 5).backward()
    assert x.grad.tolist() == [[2, 2], [5, 5], [1, 1]]


@pytest.mark.parametrize("convert", [np.array, tl.tensor])
def test_collation_copies_promotes_and_refuses(convert):
    one, wide = convert(np.ones(2, np.float32)), convert(np.ones(2))
    batch = data.default_collate([one, one]).zero_()
    assert (batch.dtype, batch.shape, one.tolist()) == (tl.float32, (2, 2), [1, 1])
    assert data.default_collate([one, wide]).dtype == tl.float64
    with pytest.raises(RuntimeError, match=r"got shapes \(2,\) and \(1,\)"):
        data.default_collate([one, one[:1]])
