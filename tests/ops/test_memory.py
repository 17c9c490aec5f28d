"""Strides, storages, and views that go by them."""

import ctypes
import sys

import numpy as np
import pytest

import tinygrad_like as tl

TAKEN = [
    lambda x: x,
    lambda x: x.t(),
    lambda x: x[1:3],
    lambda x: x[1:, 2::2].detach(),
    lambda x: x[2, 1].expand(3),
    lambda x: x[1:].view(x.long().dtype),
]


@pytest.mark.parametrize("take", TAKEN)
def test_layout_is_reported_and_followed_as_in_pytorch(take):
    torch = pytest.importorskip("torch")

    def facts(lib):
        whole = lib.arange(24.0).reshape(4, 6).clone()
        x = take(whole)
        storage = x.untyped_storage()
        assert storage.data_ptr() == whole.data_ptr() == whole.untyped_storage().data_ptr()
        place = x.data_ptr() - storage.data_ptr(), x.storage_offset(), x.stride(), storage.nbytes()
        if x.dtype is not whole.dtype:
            return place, x.tolist()
        seen = x.as_strided((2, 3), (1, 2)).tolist(), x.as_strided((2,), (20,), 1).tolist()
        x.as_strided((2, 2), (7, 2), 3).mul_(-1)
        return place, seen, whole.tolist()

    assert facts(tl) == facts(torch)


@pytest.mark.parametrize("take", TAKEN[:3])
@pytest.mark.parametrize("is_leaf", [False, True])
def test_gradients_of_as_strided_and_of_writes_through_it(take, is_leaf):
    torch = pytest.importorskip("torch")

    def gradient(lib):
        x = lib.arange(24.0).reshape(4, 6)
        if is_leaf:
            x = take(x).detach().requires_grad_()
            return lib.autograd.grad(x.as_strided((3, 4), (2, 3), 1).square().sum(), x)[0].tolist()
        y = x.requires_grad_() * 2
        take(y).as_strided((2, 2), (7, 2), 3).mul_(3)
        return lib.autograd.grad(take(y).as_strided((3, 3), (2, 3)).square().sum(), x)[0].tolist()

    assert gradient(tl) == gradient(torch)


def test_as_strided_stays_inside_its_storage():
    x = tl.zeros(6)
    for layout in [
        ((7,), (1,)),
        ((2,), (1,), 5),
        ((2,), (-1,), 3),
        ((2, 2), (1,)),
        ((2,), (2**62,)),
    ]:
        with pytest.raises(RuntimeError, match="as_strided"):
            x.as_strided(*layout)
    with pytest.raises(RuntimeError, match="one place in memory"):
        x.as_strided((2, 2), (1, 1)).add_(1)


def test_only_aliases_have_one_address():
    a, b = tl.zeros(3, requires_grad=True), tl.zeros(3, requires_grad=True)
    (a + b).backward(tl.ones(3))  # both get one array, until either is written to
    assert a.grad.data_ptr() != b.grad.data_ptr()
    assert a.grad.data_ptr() == a.grad.data_ptr() == tl.nn.Parameter(a.grad).data_ptr()
    assert ctypes.string_at(b.grad.data_ptr(), 12) == np.ones(3, np.float32).tobytes()


def test_a_view_in_another_dtype_shares_writes_both_ways():
    x = tl.ones(2, 2)
    raw = x.view(tl.uint8)
    assert raw.shape == (2, 8) and raw[0].view(dtype=tl.bfloat16).tolist() == [0, 1, 0, 1]
    raw[0, 3] = 0xBF
    x[1] = 0
    assert x.tolist() == [[-1, 1], [0, 0]] and not raw[1].any()
    x.view(tl.int32).bitwise_and_(0x7FFFFFFF)
    assert x[0, 0] == 1 and not x.requires_grad_().view(tl.int32).requires_grad
    for bad in (tl.ones(3), tl.tensor(1.0), tl.ones(2, 2).t()):
        with pytest.raises(RuntimeError, match="last dimension"):
            bad.view(tl.float64)


def test_frombuffer_and_asarray_share_memory():
    memory = bytearray(range(8))
    x = tl.frombuffer(memory, dtype=tl.int16, count=2, offset=2)
    assert x.tolist() == [0x0302, 0x0504]
    x[0], tl.asarray(memory, dtype=tl.uint8)[7] = 0, 9
    tl.asarray(memory, dtype=tl.uint8, copy=True).zero_()
    assert list(memory) == [0, 1, 0, 0, 4, 5, 6, 9]
    for options in ({"count": 5}, {"offset": 1}, {"offset": 8}, {"count": 0}):
        with pytest.raises(ValueError, match="do not hold"):
            tl.frombuffer(memory, dtype=tl.int16, **options)
    assert tl.asarray(x) is x and tl.asarray([1, 2]).dtype is tl.int64
    with pytest.raises(ValueError, match="copy=False"):
        tl.asarray(x, dtype=tl.float32, copy=False)


def test_getsizeof_counts_the_bytes_of_a_storage():
    assert 4000 < sys.getsizeof(tl.ones(1000)[:1].untyped_storage()) < 4200


@pytest.mark.parametrize("join", [tl.cat, tl.stack])
def test_a_batch_of_views_is_joined_with_what_has_been_written_since(join):
    table, weight = tl.zeros(20, 3), tl.ones(3, requires_grad=True)
    rows = [table[i : i + 1] for i in range(20)]
    table += 1
    joined = join(rows)
    table[4] = 2 * weight
    assert joined.sum().item() == 60
    assert not joined.requires_grad
    join(rows).sum().backward()
    assert weight.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dim", [0, 1, -1, -2, 2])
@pytest.mark.parametrize(
    "odd",
    [
        lambda lib: lib.ones(2, 3),
        lambda lib: lib.ones(2, 3, dtype=lib.float64),
        lambda lib: lib.ones(2, 3, dtype=lib.int64),
        lambda lib: lib.ones(2, 3, requires_grad=True),
        lambda lib: lib.ones(0),
        lambda lib: lib.ones(1, 3),
    ],
)
def test_one_odd_sample_in_a_large_batch_is_joined_as_in_pytorch(torch, odd, dim):
    def join(lib):
        samples = [lib.full((2, 3), float(i)) for i in range(40)]
        samples[7] = odd(lib)
        try:
            joined = lib.cat(samples, dim)
        except (RuntimeError, IndexError) as error:
            return type(error)
        return joined.tolist(), joined.element_size(), joined.requires_grad

    assert join(tl) == join(torch)
