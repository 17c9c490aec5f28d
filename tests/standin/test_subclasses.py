"""Subclasses of Tensor behave as PyTorch's do."""

import copy
import warnings

import pytest

import tinygrad_like as tl
from tinygrad_like.core.calls import overriders


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    overriders.clear()


def classes_of_results(library):
    class Marked(library.Tensor):
        pass

    class Finer(Marked):
        pass

    plain, nn = library.ones(2, 2), library.nn
    x, finer = plain.clone().as_subclass(Marked), plain.as_subclass(Finer)
    results = [
        *(x + 1, 1 - x, plain * x, x + finer, finer + x, x > 0, x @ plain, plain @ x, -x),
        *(x[0], x.T, x.data, x.detach(), x.float(), x.double(), x.view(4), x.sum(), *x),
        *(library.cat([plain, x]), library.exp(x), plain.add(other=x), x.max(0).values),
        *(nn.Linear(2, 2)(x), nn.ReLU()(x), nn.LayerNorm(2)(x), x.split(1)[0], x.new_zeros(1)),
        *(library.zeros_like(x), library.randn_like(x), x.add_(1), copy.copy(x)),
        *(x.as_subclass(library.Tensor), nn.Parameter(plain) * 2, nn.Parameter(plain) * x),
    ]
    return [type(result).__name__ for result in results]


def test_results_have_the_classes_that_pytorch_gives(torch):
    assert classes_of_results(tl) == classes_of_results(torch)


def test_another_class_shares_memory_and_gradients():
    class Marked(tl.Tensor):
        pass

    leaf, plain = tl.ones(2, requires_grad=True), tl.zeros(2)
    (leaf.as_subclass(Marked) * 3).sum().backward()
    plain.as_subclass(Marked)[0] = 5
    assert leaf.grad.tolist() == [3, 3] and plain.tolist() == [5, 0]


def test_torch_function_decides_also_in_a_hot_loop():
    class Doubling(tl.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is tl.sin:
                return NotImplemented
            result = super().__torch_function__(func, types, args, kwargs)
            return result.as_subclass(tl.Tensor) * 2 if func is tl.exp else result

    weight = tl.nn.Parameter(tl.zeros(2))
    for _ in range(2000):
        x = (weight * 1).as_subclass(Doubling)
        assert tl.exp(x).sum().item() == 4
    with pytest.raises(TypeError, match="sin: the __torch_function__ of Doubling declines"):
        tl.sin(x)
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "text"


def test_a_compiled_function_follows_what_torch_function_reads():
    pytest.importorskip("llvmlite")

    class Scaling(tl.Tensor):
        factor = 2

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            return result.as_subclass(tl.Tensor) * cls.factor if func is tl.exp else result

    step, x = tl.compile(lambda x: tl.exp(x)), tl.zeros(()).as_subclass(Scaling)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it may decline to replay
        for Scaling.factor in 2, 2, 2, 3, 3:
            assert step(x).item() == Scaling.factor
            assert step(tl.zeros(())).item() == 1


def test_torch_dispatch_is_refused():
    class Wrapper(tl.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return 0

    with pytest.raises(NotImplementedError, match="__torch_dispatch__ is not in"):
        tl.ones(1).as_subclass(Wrapper)
