"""What the compiler and the other watchers rely on, for every layer and function in the tables."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.nn import test_functional, test_layers
from tests.nn.beside import assert_same, outcome
from tinygrad_like.core.modes import Watcher, watched_by, watching
from tinygrad_like.core.primitive import Value


class Inspector(Watcher):
    """Notes each read of values into Python, and checks each shortcut against its twin."""

    def __init__(self):
        self.escapes = []

    def on_escape(self, tensor, how):
        self.escapes.append(how)

    def on_primitive(self, op, args, parents, params, out):
        if op.twin is not None and out.size:
            with watched_by(()):
                values = [Value(arg) if type(arg) is np.ndarray else arg for arg in args]
                assert_same({op.name: op.twin(*values, **params).array}, {op.name: out}, out.dtype)


def assert_unchanged_by_watching(make, args, kwargs):
    def run(*watchers):
        tl.manual_seed(0)
        function, weights = make()
        with watched_by(watchers):
            return outcome(tl, function, args, kwargs, np.float32, weights)

    plain, inspector = run(), Inspector()
    assert_same(run(inspector), plain, np.float32)
    assert inspector.escapes == ["numpy()"] * len(plain)  # those of `outcome` itself


@pytest.mark.parametrize(("name", "args", "kwargs"), test_functional.CASES)
def test_function(name, args, kwargs):
    if name == "one_hot" and len(args) == 1:
        pytest.skip("the values decide the shape")
    assert_unchanged_by_watching(lambda: (getattr(F, name), ()), args, kwargs)


@pytest.mark.parametrize(("layer", "args", "kwargs"), test_layers.CASES)
def test_layer(layer, args, kwargs):
    def make():
        module = layer.make(tl)
        made.append((module, [dict(vars(each)) for each in module.modules()]))
        return module, module.state_dict(keep_vars=True).items()

    made = []
    assert_unchanged_by_watching(make, args, kwargs)
    for module, before in made:  # a compiled step guards on the attributes
        assert [{key: id(x) for key, x in vars(each).items()} for each in module.modules()] == [
            {key: id(x) for key, x in each.items()} for each in before
        ]


def test_clipping_reads_nothing():
    layer, inspector = tl.nn.Linear(2, 2), Inspector()
    layer(tl.ones(2)).sum().backward()
    with watching(inspector):
        tl.nn.utils.clip_grad_norm_(layer.parameters(), 0.1, error_if_nonfinite=True)
        tl.nn.utils.clip_grad_value_(layer.parameters(), 0.01)
    assert not inspector.escapes
    assert layer.bias.grad.tolist() == pytest.approx([0.01, 0.01])
