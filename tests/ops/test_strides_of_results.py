"""What a program is told of a result's layout, and what `as_strided` then reads."""

import copy

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring

torch = pytest.importorskip("torch")


def images(lib, start=0):
    """Small whole numbers, so that every result is exact."""
    return (lib.arange(start, start + 180.0) * 7 % 181).reshape(2, 3, 5, 6)


def convolved(lib, x):
    return lib.nn.functional.conv2d(x, lib.arange(48.0).reshape(4, 3, 2, 2) % 5 - 2)


CONTIGUOUS_IN_PYTORCH = {
    "conv1d": lambda lib, x: lib.nn.functional.conv1d(x.flatten(2), lib.ones(4, 3, 2)),
    "conv2d": convolved,
    "conv3d": lambda lib, x: lib.nn.functional.conv3d(x[:, None], lib.ones(2, 1, 2, 2, 2)),
    "transposed conv": lambda lib, x: lib.nn.functional.conv_transpose2d(
        x, lib.ones(3, 2, 3, 3), padding=1
    ),
    "pooling": lambda lib, x: lib.nn.functional.avg_pool2d(x, 2),
    "elementwise": lambda lib, x: convolved(lib, x).relu() * 2,
    "a block": lambda lib, x: lib.nn.functional.avg_pool2d(convolved(lib, x).relu(), 2),
    "flip": lambda lib, x: x.flip(1),
}
VIEWS = {
    "part": lambda y: y[1],
    "gaps": lambda y: y[:, 1:],
    "flat": lambda y: y.flatten(1),
    "transposed": lambda y: y.transpose(1, 2),
}
UNSURE = {
    "transposed": lambda x: x[0, 0].t() * 2,
    "laid out like a conv1d's": lambda x: (x[0].permute(2, 0, 1) * 2).relu(),
    "laid out like a conv2d's": lambda x: (x.permute(3, 0, 1, 2) * 2)[1:] + 1,
    "conv of channels last": lambda x: convolved(tl, x.reshape(2, 5, 6, 3).permute(0, 3, 1, 2)),
    "flattened conv": lambda x: convolved(tl, x).flatten(1) * 2,
    "softmax": lambda x: x.mT.softmax(0),
}


def by_hand(y):
    return y.as_strided((3, 4), (2, 1))


def by_its_strides(y):
    return y.as_strided((2, 2), (y.stride(0) // 2, y.stride(-1)), y.storage_offset())


def layout(y):
    return y.is_contiguous(), y.stride(), y.storage_offset()


def outcome(lib, function, start=0):
    x = images(lib, start).requires_grad_()
    y = function(x)
    (y * lib.arange(float(y.numel())).reshape(y.shape)).sum().backward()
    return y.tolist(), x.grad.tolist()


@pytest.mark.parametrize("read", [by_hand, by_its_strides])
@pytest.mark.parametrize("name", CONTIGUOUS_IN_PYTORCH)
def test_values_and_gradients_are_pytorchs(name, read, mode):
    make = CONTIGUOUS_IN_PYTORCH[name]
    ours = mode(lambda x: read(make(tl, x)))
    for start in range(2):
        assert outcome(tl, ours, start) == outcome(torch, lambda x: read(make(torch, x)), start)


@pytest.mark.parametrize("name", CONTIGUOUS_IN_PYTORCH)
def test_a_result_is_shown_as_pytorchs_is(name, mode):
    make = CONTIGUOUS_IN_PYTORCH[name]
    ours, theirs = mode(lambda x: make(tl, x))(images(tl)), make(torch, images(torch))
    assert layout(ours) == layout(theirs)
    assert ours[1].data_ptr() - ours.data_ptr() == theirs[1].data_ptr() - theirs.data_ptr()
    assert by_hand(ours).tolist() == by_hand(theirs).tolist()


@pytest.mark.parametrize("first", [by_hand, layout])
@pytest.mark.parametrize("name", VIEWS)
def test_views_of_a_result_are_read_and_written_as_in_pytorch(name, first):
    def run(lib):
        def function(x):
            y = convolved(lib, x)
            part = VIEWS[name](y)
            first(part)
            part.as_strided((3, 4), (5, 1)).mul_(3)
            layouts.append(layout(part))
            return lib.cat([y.flatten(), part.flatten(), by_its_strides(part).flatten()])

        layouts = []
        return outcome(lib, function), layouts

    assert run(tl) == run(torch)


@pytest.mark.parametrize("view", [lambda y: y.permute(1, 2, 3, 0), lambda y: y[:, 0, 0].t()])
def test_contiguous_copies_a_view_that_is_not_shown_as_contiguous(view, mode):
    def run(lib, x):
        y = convolved(lib, x)
        made = view(y).contiguous().mul_(2)
        return y, made, made.as_strided((3, 2), (2, 1))

    ours, theirs = mode(lambda x: run(tl, x))(images(tl)), run(torch, images(torch))
    assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]
    assert layout(ours[1]) == layout(theirs[1])


@pytest.mark.not_at_once
def test_a_hot_loop_tells_such_a_view_from_one_with_the_same_strides():
    def turns(lib):
        weight, found = lib.ones(2, requires_grad=True), []
        for n in range(24):
            whole = convolved(lib, images(lib)) if n % 3 else lib.ones(80, 2).t() * 2
            whole = whole * weight.sum()
            part = whole[:, 0, 0, 0] if n % 3 else whole[:, 0]
            part.tolist()
            found.append(part.contiguous() is part)
        return found

    with deferring():
        assert turns(tl) == turns(torch)


@pytest.mark.not_at_once
@pytest.mark.parametrize("read", [by_hand, by_its_strides])
def test_in_a_hot_loop(read):
    def turns(lib):
        return [outcome(lib, lambda x: read(convolved(lib, x).relu()) * 2, n) for n in range(10)]

    with deferring():
        assert turns(tl) == turns(torch)


def test_a_result_that_is_given_to_a_compiled_function():
    def results(lib, function):
        given = [convolved(lib, images(lib, start)) for start in range(3)]
        return [(function(y).tolist(), y.tolist()) for y in given]

    with pytest.warns(UserWarning, match="layout of a tensor from outside"):
        assert results(tl, tl.compile(by_hand)) == results(torch, by_hand)


@pytest.mark.parametrize("name", UNSURE)
def test_a_guess_is_refused_whatever_other_tensors_have_shown(name, mode):
    UNSURE[name](images(tl)).stride()
    with pytest.raises(RuntimeError, match=r"call contiguous\(\) first"):
        mode(lambda x: by_hand(UNSURE[name](x)))(images(tl))


@pytest.mark.parametrize("name", UNSURE)
def test_both_cures_for_a_refusal_work(name, mode):
    def again(x):
        y = UNSURE[name](x)
        return y.as_strided(y.shape, y.stride())

    y = UNSURE[name](images(tl))
    assert by_hand(y.contiguous()).equal(by_hand(y.clone()))
    assert mode(again)(images(tl)).allclose(y)


def test_a_guess_is_refused_for_all_that_is_turned(mode):
    y = mode(lambda x: x[0].permute(2, 0, 1) * 2)(images(tl))
    shared = tl.from_numpy(np.ones((2, 3, 4)).transpose(2, 0, 1))
    for each in (y[1], y.detach(), copy.deepcopy(y), shared * 2, copy.deepcopy(shared)):
        each.is_contiguous(), each.storage_offset()
        with pytest.raises(RuntimeError, match=r"call contiguous\(\) first"):
            by_hand(each)


def test_an_elementwise_result_follows_a_transposition_as_in_pytorch():
    ours, theirs = [images(lib).mT * 2 for lib in (tl, torch)]
    assert layout(ours) == layout(theirs)
    assert by_hand(ours).tolist() == by_hand(theirs).tolist()


@pytest.mark.not_at_once
@pytest.mark.parametrize("name", UNSURE)
def test_its_own_strides_stay_right_in_a_hot_loop(name):
    def corner(x):
        y = UNSURE[name](x)
        return y.as_strided([min(n, 2) for n in y.shape], y.stride()) * 2

    expected = [tl.eager(outcome)(tl, corner, start) for start in range(8)]
    with deferring():
        for start, (values, gradient) in enumerate(expected):
            found = outcome(tl, corner, start)
            np.testing.assert_allclose(found[0], values, atol=1e-5)
            np.testing.assert_allclose(found[1], gradient, atol=1e-5)


@pytest.mark.parametrize("first", range(2))
def test_a_replay_tells_a_result_from_a_view_with_its_strides(first):
    result = convolved(tl, images(tl))
    view = tl.ones(4, 4, 5, 2).permute(3, 0, 1, 2)
    step = tl.compile(lambda x: x * 0 + x.stride(0) + 1000 * x.is_contiguous(), fullgraph=True)
    cases = [(result, 1080), (view, 1)]
    for x, wanted in cases[first:] + cases * 2:
        assert step(x).eq(wanted).all()
