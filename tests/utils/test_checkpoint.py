"""Activation checkpoints give the gradients of the plain call, and keep less."""

import contextlib
import functools
import gc
import tracemalloc
import weakref

import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.testing import assert_close
from tinygrad_like.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def plain(function, *args, use_reentrant=None, **kwargs):
    return function(*args, **kwargs)


def block(width=6):
    return nn.Sequential(nn.Linear(width, 9), nn.GELU(), nn.Dropout(0.4), nn.Linear(9, width))


def agree(run):
    """`run(call)` gives the same with checkpoints as without, and leaves the same draws."""
    results = []
    for call in plain, checkpoint:
        tl.default_generator.manual_seed(0)
        results.append([*run(call), tl.rand(3)])
    assert len(results[0]) > 1
    assert_close(results[1], results[0])


@pytest.mark.parametrize("use_reentrant", [True, False])
@pytest.mark.parametrize("tracked", [True, False])
def test_gradients_under_dropout(use_reentrant, tracked):
    def run(call):
        layers, x = nn.ModuleList([block(), block()]), tl.randn(5, 6, requires_grad=tracked)
        h = x
        for layer in *layers, layers[0]:
            h = h + call(layer, h, use_reentrant=use_reentrant)
        h.square().sum().backward()
        return [h, *[p.grad for p in layers.parameters()], *[x.grad] * tracked]

    agree(run)


def test_nested_arguments_results_and_checkpoints():
    def run(call):
        layer, x = block(), tl.randn(5, 6, requires_grad=True)
        outer = x.tanh()

        def inner(pair, *, scale):
            y = call(layer, pair[0] * pair[1]) * scale + outer
            return {"y": y, "more": (y, y[0], y.argmax(), None, pair[0], pair[0].t(), y.exp())}

        pair = [outer, x]
        given = call(inner, pair, scale=2)
        pair.clear()
        again, row, _, _, same, view, _ = given["more"]
        assert again is given["y"] and same is outer
        return tl.autograd.grad(again.sum() * row.sum() + view[0].sum(), [x, *layer.parameters()])

    agree(run)


def test_second_derivatives_and_a_retained_graph():
    def run(call):
        layer, x = block(), tl.randn(5, 6, requires_grad=True)
        (slope,) = tl.autograd.grad(call(layer, x).square().sum(), x, create_graph=True)
        penalty = slope.square().sum()
        penalty.backward(retain_graph=True)
        penalty.backward()
        return [x.grad, *[p.grad for p in layer.parameters()]]

    agree(run)


def test_writes_and_hooks():
    def run(call):
        layer, x, seen = block(), tl.randn(5, 6, requires_grad=True), []
        layer[0].weight.register_hook(lambda g: seen.append(g) or 2 * g)
        h = x * 3
        h.register_hook(lambda g: seen.append(g))
        y = call(lambda h: layer(h.sub_(1).relu_()), h)
        h.mul_(2)
        y[0] = 0
        (y * h).sum().backward()
        return [x.grad, layer[0].weight.grad, *sorted(seen, key=len)]

    agree(run)


@pytest.mark.parametrize(
    "views", [lambda h: (h, h[0]), lambda h: (h[0], h), lambda h: (h[:2], h[1:], h.t())]
)
def test_results_that_share_memory_see_each_others_writes(views):
    def run(call):
        layer, x = block(), tl.randn(5, 6, requires_grad=True)
        first, *others = call(lambda x: views(layer(x) * 1), x)
        first.mul_(3)
        sum(each.square().sum() for each in others).backward()
        return [x.grad, *[p.grad for p in layer.parameters()]]

    agree(run)


def test_a_cache_that_the_first_call_fills():
    def run(call):
        w, x = tl.randn(3, requires_grad=True), tl.randn(3, requires_grad=True)
        cached = functools.cache(lambda: w.exp())
        call(lambda x: (x * cached()).sin(), x).sum().backward()
        return [w.grad, x.grad]

    agree(run)


def test_a_tensor_that_is_newer_than_the_first_call_is_an_error():
    layer, x = nn.Linear(3, 3).requires_grad_(False), tl.ones(3, requires_grad=True)
    y = checkpoint(layer, x)
    layer.requires_grad_()
    with pytest.raises(CheckpointError, match="needed no gradient then"):
        y.sum().backward()
    scale = x * 2
    y = checkpoint(lambda x: x * scale, x)
    scale = scale * 2
    with pytest.raises(CheckpointError, match="not used before"):
        y.sum().backward()


def test_sequential():
    def run(call):
        model, x = nn.Sequential(*block(), *block()), tl.randn(5, 6)
        y = model(x) if call is plain else checkpoint_sequential(model, 3, x, use_reentrant=False)
        return tl.autograd.grad(y.square().sum(), list(model.parameters()))

    agree(run)
    with pytest.raises(ValueError, match="got 5 segments, needs 1 to 4"):
        checkpoint_sequential(block(), 5, tl.ones(6))


def test_options():
    log, x = [], tl.ones(200, requires_grad=True)

    @contextlib.contextmanager
    def noting(name):
        log.append(name)
        yield

    y = checkpoint(
        nn.Dropout(), x, preserve_rng_state=False, context_fn=lambda: (noting(1), noting(2))
    )
    assert log == [1]
    y.sum().backward()
    assert log == [1, 2] and not tl.equal(x.grad, y)


def test_a_function_that_changes_is_an_error():
    x, weights, size = tl.ones(3, requires_grad=True), [tl.ones(3, requires_grad=True)], [3]
    other = tl.ones(3, requires_grad=True)
    y, z = checkpoint(lambda x: x * weights[0], x), checkpoint(lambda x: x[: size[0]] * 2, x)
    weights[0], size[0] = other, 2
    with pytest.raises(CheckpointError, match="had not used before"):
        y.sum().backward()
    with pytest.raises(CheckpointError, match=r"\[\(3,\)\], and then \[\(2,\)\]"):
        z.sum().backward()


def test_under_the_tools():
    layer, x = block().eval().double(), tl.randn(4, 6, dtype=tl.float64, requires_grad=True)
    assert_close(tl.vmap(lambda row: checkpoint(layer, row))(x), layer(x))
    assert tl.autograd.gradcheck(lambda x: checkpoint(layer, x), [x])
    with tl.autograd.detect_anomaly():
        checkpoint(layer, x).sum().backward()
    assert_close(x.grad, tl.autograd.grad(layer(x).sum(), x)[0])


def test_results_are_freed_without_the_collector():
    gc.disable()
    try:
        y = checkpoint(block(), tl.ones(6))
        references = weakref.ref(y), weakref.ref(y.grad_fn)
        del y
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.not_at_once
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.filterwarnings("ignore:compile")
def test_training_stays_native_and_right(compiled):
    pytest.importorskip("llvmlite")

    def run(call):
        layers = nn.ModuleList([block(), block(), block()])
        optimizer = tl.optim.SGD(layers.parameters(), 0.01)

        def step(h):
            optimizer.zero_grad()
            for layer in layers:
                h = call(layer, h)
            h.square().mean().backward()
            optimizer.step()

        step = tl.compile(step) if compiled and call is checkpoint else step
        with deferring(at_once=True, native=True):
            for _ in range(8):
                before = tl.report()
                step(tl.randn(5, 6))
            after = tl.report()
        native = after.native_operations - before.native_operations
        assert native > 3 * (after.eager_operations - before.eager_operations)
        return layers.parameters()

    agree(run)


@pytest.mark.not_at_once
def test_the_peak_of_a_deep_transformers_step_is_halved():
    layers = [nn.TransformerEncoderLayer(32, 4, 128, batch_first=True) for _ in range(24)]
    peaks = []
    for call in plain, checkpoint:
        h = tl.randn(8, 32, 32)
        tracemalloc.start()
        with tl.eager():
            for layer in layers:
                h = call(layer, h)
            h.square().mean().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] / 2


def test_fork_rng(mode):
    @mode
    def twice(x):
        with tl.random.fork_rng():
            first = x + tl.rand(3)
        return first, x + tl.rand(3)

    tl.default_generator.manual_seed(1)
    expected = [tl.rand(3) for _ in range(4)]
    tl.default_generator.manual_seed(1)
    for each in expected:
        assert_close(twice(tl.zeros(3)), (each, each))


def test_fork_rng_after_a_seed_and_an_error_and_switched_off():
    before = tl.get_rng_state()
    with pytest.raises(KeyError), tl.random.fork_rng(devices=[]):
        tl.manual_seed(5)
        raise KeyError
    assert tl.equal(tl.get_rng_state(), before)
    with tl.random.fork_rng(enabled=False):
        tl.rand(1)
    assert not tl.equal(tl.get_rng_state(), before)
