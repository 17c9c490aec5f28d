"""A capture serves only tensors that are, in all that matters, like those that it was made with."""

import copy

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same
from tinygrad_like.compiler.guards import tensors

SQUARE = tl.arange(16.0).reshape(4, 4)


@pytest.mark.parametrize(
    "other",
    [SQUARE.T, SQUARE[0].expand(4, 4), SQUARE.repeat(2, 2)[::2, ::2], SQUARE.int(), SQUARE[:2]],
)
def test_another_layout_shape_or_dtype(other):
    compiled = tl.compile(lambda x: x * 2 + x[0], fullgraph=True)
    for x in (SQUARE.clone(), other, SQUARE.clone(), other):
        assert_same(compiled(x), x * 2 + x[0])


@pytest.mark.parametrize("alias", [lambda a: a.detach(), lambda a: a[:], lambda a: a.view(4)])
def test_a_tensor_that_is_read_may_turn_out_to_be_the_one_that_is_written(alias):
    compiled = tl.compile(lambda a, b: a.add_(1) * 0 + b, fullgraph=True)
    for _ in range(2):
        assert_same(compiled(tl.zeros(4), tl.zeros(4)), tl.zeros(4))
    a = tl.zeros(4)
    assert_same(compiled(a, alias(a)), tl.ones(4))


@pytest.mark.filterwarnings("ignore:compile")
def test_an_array_may_turn_out_to_be_the_memory_of_a_tensor():
    compiled = tl.compile(lambda a, array: a.add_(1) * 0 + tl.tensor(array))
    memory, array = np.zeros((2, 4), "f4")
    assert_same(compiled(tl.from_numpy(memory), array), tl.zeros(4))
    assert_same(compiled(tl.from_numpy(array), array), tl.ones(4))


def test_the_default_dtype():
    compiled = tl.compile(lambda x: x / 3 + tl.ones(2), fullgraph=True)
    assert compiled(tl.tensor([1, 2])).dtype is tl.float32
    tl.set_default_dtype(tl.float64)
    try:
        assert compiled(tl.tensor([1, 2])).dtype is tl.float64
    finally:
        tl.set_default_dtype(tl.float32)


def test_the_grad_mode_and_whether_a_gradient_is_required():
    compiled, x = tl.compile(lambda x: x * 2, fullgraph=True), tl.ones(2)
    assert not compiled(x).requires_grad
    assert compiled(x.requires_grad_()).requires_grad
    with tl.no_grad():
        assert not compiled(x).requires_grad


@pytest.mark.filterwarnings("ignore:compile")
def test_tensors_on_numpys_memory_may_turn_out_to_overlap():
    compiled = tl.compile(lambda a, b: a.add_(1) * 0 + b)
    first, second = np.zeros(4, "f4"), np.zeros(4, "f4")
    assert_same(compiled(tl.from_numpy(first), tl.from_numpy(second)), tl.zeros(4))
    assert compiled.report().kernels
    assert_same(compiled(tl.from_numpy(second), tl.from_numpy(second)), tl.ones(4))


@pytest.mark.parametrize("name", ["weights", "v1", "k0 k1"])
def test_many_tensors_that_share_their_lines(name, monkeypatch):
    def step():
        return sum(x.mul_(2).sum() for x in held[name])

    monkeypatch.setattr(tensors, "MANY", 2)
    held, compiled = {name: [tl.ones(2, 2) for _ in range(4)]}, tl.compile(step, fullgraph=True)
    assert [compiled().item() for _ in range(3)] == [32, 64, 128]
    assert len(compiled._entries) == 1
    for other in (SQUARE[:2, :2].clone().T, tl.ones(5), tl.ones(2, 2).double(), held[name][0]):
        held[name][2] = other
        before = copy.deepcopy(held[name])
        assert_same(compiled(), sum(x.mul_(2).sum() for x in before))
        assert_same(held[name], before)
