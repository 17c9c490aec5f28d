"""Custom Functions."""

import gc
import weakref

import pytest

import tinygrad_like as tl
from tinygrad_like.autograd import Function, Variable, grad, gradgradcheck, once_differentiable
from tinygrad_like.testing import assert_close


def leaf(*values):
    return tl.tensor(values, requires_grad=True)


def returning(*gradients):
    class Double(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, g):
            return gradients

    return Double.apply


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


class SinCos(Function):
    @staticmethod
    def forward(x, scale=1.0):
        return x.sin() * scale, x.cos() * scale, x.argmax(), "label"

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*output[:2])

    @staticmethod
    def backward(ctx, g, h, _, __):
        sin, cos = ctx.saved_tensors
        return g * cos - h * sin, None


class Shift(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.add_(1)

    @staticmethod
    def backward(ctx, g):
        return g * 10


def test_saved_outputs_can_be_differentiated_again():
    assert gradgradcheck(Exp.apply, leaf(0.5, -1.0))
    assert gradgradcheck(lambda x: SinCos.apply(x, scale=2.0), leaf(0.5, -1.0))
    assert gradgradcheck(lambda x: SinCos.apply(x)[0], leaf(0.5, -1.0))


def test_only_float_outputs_are_tracked_and_only_when_needed():
    sin, _, index, label = SinCos.apply(leaf(1.0))
    assert sin.requires_grad and not index.requires_grad and label == "label"
    assert not Exp.apply(tl.ones(1)).requires_grad
    with tl.no_grad():
        assert not Exp.apply(leaf(1.0)).requires_grad


def test_needs_input_grad():
    class Seen(Function):
        @staticmethod
        def forward(ctx, *args):
            return ctx.needs_input_grad

    assert Seen.apply(leaf(1.0), tl.ones(1), 3) == (True, False, False)


def test_a_saved_tensor_keeps_its_values_when_written_to():
    x = leaf(0.0)
    y = Exp.apply(x)
    y.add_(5).backward()
    assert x.grad.item() == 1


def test_mark_dirty_gives_the_input_and_its_base_the_new_history():
    x = leaf(1.0, 2.0)
    base = x * 1
    view = base[:1]
    assert Shift.apply(view) is view
    base.sum().backward()
    assert base.tolist() == [2, 2] and x.grad.tolist() == [10, 1]
    with pytest.raises(RuntimeError, match="leaf"):
        Shift.apply(x)


def test_an_input_returned_as_it_is_gets_the_custom_gradient():
    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, g):
            return -g

    x = leaf(1.0)
    (Reverse.apply(x) * 3 + x).backward()
    assert x.grad.item() == -2


def test_a_backward_pass_inside_backward():
    class Checkpoint(Function):
        @staticmethod
        def forward(ctx, func, x):
            ctx.func = func
            ctx.save_for_backward(x)
            return func(x)

        @staticmethod
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with tl.enable_grad():
                ctx.func(x).backward(g)
            return None, x.grad

    x, w = leaf(2.0), leaf(3.0)
    Checkpoint.apply(lambda x: x * x * w, x).backward()
    assert (x.grad.item(), w.grad.item()) == (12, 4)
    assert tl.autograd.gradcheck(lambda x: Checkpoint.apply(lambda x: x * x * w, x), x)
    assert w.grad.item() == 4


def test_a_gradient_is_cast_and_summed_down_to_its_input():
    x = leaf(1.0)
    returning(tl.ones(2, 3, dtype=tl.float64), None)(x, tl.ones(2, 3)).sum().backward()
    assert_close(x.grad, tl.tensor([6.0]))


@pytest.mark.parametrize(
    ("gradients", "error", "words"),
    [
        ((tl.ones(2),), RuntimeError, "returned 1 gradients, needs 2"),
        ((tl.ones(2), tl.ones(2)), RuntimeError, "argument 1, which is not a tensor"),
        ((tl.ones(3), None), RuntimeError, r"shape \(3,\) for argument 0, needs \(2,\)"),
        ((1.0, None), TypeError, "returned float"),
    ],
)
def test_gradients_that_do_not_fit_are_refused(gradients, error, words):
    with pytest.raises(error, match=f"Double.backward.*{words}"):
        returning(*gradients)(leaf(1.0, 2.0), 2.0).sum().backward()


def test_misuse_is_refused():
    with pytest.raises(RuntimeError, match=r"Exp.apply"):
        Exp()(leaf(1.0))
    with pytest.raises(TypeError, match="keyword"):
        Exp.apply(x=leaf(1.0))
    with pytest.raises(NotImplementedError, match="forward"):
        Function.apply(leaf(1.0))
    y = Exp.apply(leaf(1.0))
    y.backward()
    with pytest.raises(RuntimeError, match="freed"):
        y.backward()


def test_once_differentiable_refuses_only_the_second_pass():
    class Once(Exp):
        backward = staticmethod(once_differentiable(Exp.backward))

    x = leaf(0.0)
    (slope,) = grad(Once.apply(x), x, create_graph=True)
    assert slope.item() == 1
    with pytest.raises(RuntimeError, match="Once.backward is marked"):
        slope.backward()


@pytest.mark.parametrize("apply", [Exp.apply, lambda x: SinCos.apply(x)[0]])
def test_a_call_is_freed_without_the_cycle_collector(apply):
    gc.disable()
    try:
        node = weakref.ref(apply(leaf(1.0)).grad_fn)
        assert node() is None
    finally:
        gc.enable()


def test_variable():
    x = Variable(leaf(1.0) * 2, requires_grad=True)
    assert x.is_leaf and x.requires_grad and isinstance(x, Variable)
