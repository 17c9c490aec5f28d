"""A parameter, its gradient and its state may come to differ. All ways to run must then agree."""

import contextlib

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, training_step
from tinygrad_like import nn

WAYS = {
    "eager": (tl.eager, lambda step: step),
    "deferred": (deferring, lambda step: step),
    "compiled": (contextlib.nullcontext, tl.compile),
}


@pytest.fixture(params=WAYS)
def wrap(request):
    pytest.importorskip("llvmlite")
    block, wrap = WAYS[request.param]
    with block():
        yield wrap


def stepping(weight, optimizer, wrap):
    @wrap
    def step():
        optimizer.zero_grad(set_to_none=False)
        (weight * 1).sum().backward()
        optimizer.step()

    return lambda count: [step() for _ in range(count)]


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad"])
def test_half_state_serves_a_weight_that_has_become_float32(wrap, name):
    model = nn.Linear(256, 256, bias=False).half()
    options = {"momentum": 0.5} if name == "SGD" else {}
    optimizer = getattr(tl.optim, name)(model.parameters(), 1e-2, **options)
    nn.init.zeros_(model.weight)
    train = stepping(model.weight, optimizer, wrap)
    train(10)
    model.float()
    train(10)
    reference = nn.Parameter(tl.zeros(256, 256))
    stepping(reference, getattr(tl.optim, name)([reference], 1e-2, **options), tl.eager)(20)
    assert_same(model.weight, reference, 1e-2)


def test_a_narrower_gradient_does_not_round_its_weight(wrap):
    weight = nn.Parameter(tl.ones(300, dtype=tl.float64))
    train = stepping(weight, tl.optim.SGD([weight], 1e-9), wrap)
    train(10)
    weight.grad.data = weight.grad.float()
    train(30)
    assert (1 - weight).tolist() == pytest.approx([40e-9] * 300, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "w.data = w.data[:, :256].clone()",
            r"shape \(300, 256\) has state of float32 \(300, 512\)",
        ),
        (
            "w.data = w.data.t().contiguous()",
            r"shape \(512, 300\) has state of float32 \(300, 512\)",
        ),
        ("w.data = w.data.repeat(2, 1)", r"shape \(600, 512\) has state of float32 \(300, 512\)"),
        ("held['exp_avg'] = held['exp_avg'].long()", "has state of int64"),
        ("w.grad.data = w.grad.long()", "has a gradient of int64"),
    ],
)
def test_what_does_not_fit_is_an_error_at_every_step_and_changes_no_weight(wrap, change, message):
    other, w = nn.Parameter(tl.ones(3)), nn.Parameter(tl.ones(300, 512))
    other.grad, optimizer = tl.ones(3), tl.optim.Adam([other, w])
    train = stepping(w, optimizer, wrap)
    train(10)
    exec(change, {"w": w, "held": optimizer.state[w]})
    before = [other.tolist(), w.tolist()]
    for _ in range(5):
        with pytest.raises(RuntimeError, match=message):
            train(1)
    assert [other.tolist(), w.tolist()] == before


@pytest.mark.parametrize("dtypes", [(tl.float32, tl.float64), (tl.float64, tl.float32)])
@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad"])
def test_a_model_may_change_its_dtype_while_its_optimizer_keeps_its_state(wrap, name, dtypes):
    def train(wrap):
        tl.manual_seed(0)
        model, x, losses = nn.Linear(30, 30).to(dtypes[0]), tl.randn(4, 30), []
        options = {"momentum": 0.9} if name == "SGD" else {}
        optimizer = getattr(tl.optim, name)(model.parameters(), 1e-3, **options)
        step = wrap(training_step(model, optimizer))
        for dtype in dtypes:
            model.to(dtype)
            losses += [step(x.to(dtype)) for _ in range(5)]
        held = optimizer.state[model.weight].values()
        return [*losses, model.weight, *[each for each in held if tl.is_tensor(each)]]

    assert_same(train(wrap), train(tl.eager), 1e-4)


def test_state_of_another_shape_is_an_error_and_no_write_beyond_its_memory(wrap):
    weight = nn.Parameter(tl.ones(1))
    optimizer = tl.optim.SGD([weight], 0.1, momentum=0.9)
    step = wrap(training_step(lambda x: x * weight, optimizer))
    step(tl.ones(1))
    weight.data = tl.ones(5000)
    with pytest.raises(RuntimeError, match=r"shape \(5000,\) has state of float32 \(1,\)"):
        step(tl.ones(1))


def test_a_grad_that_was_given_other_data_keeps_its_dtype_and_shape(wrap):
    weight = tl.ones(3000, dtype=tl.float64, requires_grad=True)
    step = wrap(lambda: (weight * 2).sum().backward())
    step()
    weight.grad.data = weight.grad.float()
    step(), step(), step()
    np.testing.assert_array_equal(weight.grad.numpy(), np.full(3000, 8, "f4"), strict=True)
    weight.grad.data = tl.zeros(1)
    with pytest.raises(RuntimeError, match=r"the result \(3000,\) does not fit in \(1,\)"):
        step()
