"""One function in each way of running it. `function(library, *inputs)` takes float64 tensors."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same
from tests.ops.beside import assert_same_results, flattened, torch, translated


def inputs_of(library, shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [library.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]


def with_gradients(function, *inputs):
    results = flattened(function(*inputs))
    total = sum(each.sin().sum() for each in results if each.requires_grad)
    return [*results, *tl.autograd.grad(total, inputs, materialize_grads=True)]


def as_pytorch(function, *shapes):
    """Values, and derivatives to the second order where PyTorch has them."""
    theirs, leaves = inputs_of(torch, shapes), []
    ours = translated(theirs, leaves)
    assert_same_results(function(tl, *ours), function(torch, *theirs), leaves, order=2)


def as_eager(function, shapes, step):
    """`step` sees other values than those that it was made from."""
    for seed in range(3):
        inputs = inputs_of(tl, shapes, seed)
        with tl.eager():
            expected = with_gradients(lambda *x: function(tl, *x), *inputs)
        assert_same(step(*inputs), expected)


def step_of(function):
    return lambda *inputs: with_gradients(lambda *x: function(tl, *x), *inputs)


def deferred(function, *shapes):
    with deferring(at_once=True, native=False):
        as_eager(function, shapes, step_of(function))


def compiled(function, *shapes):
    pytest.importorskip("llvmlite")
    as_eager(function, shapes, tl.compile(step_of(function), fullgraph=True))


def mapped(function, *shapes):
    def one(*inputs):
        return flattened(function(tl, *inputs))

    def loop(*batches):
        return [tl.stack(each) for each in zip(*map(one, *batches), strict=True)]

    batches = inputs_of(tl, [(2, *shape) for shape in shapes])
    assert_same(with_gradients(tl.vmap(one), *batches), with_gradients(loop, *batches))


every_mode = pytest.mark.parametrize(
    "check", [as_pytorch, deferred, mapped, pytest.param(compiled, marks=pytest.mark.slow)]
)
