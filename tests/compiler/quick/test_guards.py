"""Hot guards are machine code. `pytest --deferred` has all guards so, from their first call."""

import functools
import gc
import warnings
import weakref

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same, guards_as_steps
from tinygrad_like import nn
from tinygrad_like.compiler.interrupts import THREADS_TAKE_TURNS
from tinygrad_like.compiler.replay import checker
from tinygrad_like.compiler.runtime.steps import version_of

pytestmark = pytest.mark.skipif(not THREADS_TAKE_TURNS, reason="steps need the GIL")


class World:
    def __init__(self):
        tl.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.optimizer = tl.optim.Adam(self.model.parameters(), 0.1)
        self.options = {"scale": 2.0, "names": ["a", "b"], "shift": np.ones(1, "f4")}
        self.finish = functools.partial(tl.clamp, max=5.0)
        self.x, self.y = tl.randn(5, 3), tl.randn(5, 1)

    def step(self, x, y):
        options = self.options
        self.optimizer.zero_grad()
        scores = self.model(x) * options.get("scale", 3) + tl.tensor(options["shift"])
        loss = self.finish((scores - y).square()).mean() * len(options["names"])
        loss.backward()
        self.optimizer.step()
        return loss


CHANGES = [
    "options['scale'] = 0.5",
    "del options['scale']",
    "options['names'].append('c')",
    "options['shift'][0] = -1",
    "finish.keywords['max'] = 0.1",
    "model[1] = nn.ReLU()",
    "model[1].forward = tl.sin",
    "model[0].bias.requires_grad = False",
    "model[2].weight.data = tl.ones(1, 4)",
    "model[2].weight.register_hook(lambda g: -g)",
    "model.register_forward_hook(lambda module, given, out: out * 3)",
    "optimizer.param_groups[0]['weight_decay'] = 0.5",
    "optimizer.state.clear()",
    "x = tl.ones(3, 5).t()",
    "x = tl.arange(30.0).view(10, 3)[5:]",
    "x, y = tl.ones(2, 3), tl.ones(2, 1)",
    "y = x[:, :1]",
    "x = model[0].weight.detach()[:3]; y = y[:3]",
]


def losses(change, wrap):
    world = World()
    step = wrap(world.step)
    found = [step(world.x, world.y) for _ in range(5)]
    exec(change, {"tl": tl, "nn": nn}, vars(world))
    return found + [step(world.x, world.y) for _ in range(5)]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(change):
    with guards_as_steps() as passes, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile")
        found = losses(change, tl.compile)
    assert passes.total() >= 2
    assert_same(found, losses(change, lambda step: step))


def test_steps_are_written_again_for_a_way_that_has_become_the_usual_one():
    step, x = tl.compile(tl.exp), tl.ones(2)
    with guards_as_steps() as passes:
        for _ in range(5):
            step(x)
        before = passes.total()
        for i in range(10):
            assert step(tl.full((4,), float(i)).log()[:2]).tolist() == pytest.approx([i, i])
    assert passes.total() - before >= 7


@pytest.mark.not_at_once
def test_a_loop_gets_steps_by_itself_and_they_keep_nothing_alive():
    world = World()
    step = tl.compile(world.step)
    for _ in range(checker.PATIENCE + 5):
        step(world.x, world.y)
    assert step._entries[0].guards.__self__.steps is not None
    batch = weakref.ref(x := world.x.clone())
    step(x, world.y)
    del x
    gc.collect()
    assert batch() is None


@pytest.mark.parametrize(
    "change",
    [
        "Base.scale = lambda self, x: x * 5",
        "Layer.scale = lambda self, x: x * 5",
        "del Base.scale",
        "Layer.__bases__ = (Other,)",
        "nn.Tanh.forward = lambda self, x: x",
        "nn.Tanh.__call__ = lambda self, x: x",
    ],
)
def test_a_change_to_a_class_is_noticed(change, monkeypatch):
    class Other(nn.Module):
        def scale(self, x):
            return x * 3

    class Base(Other):
        def scale(self, x):
            return x * 2

    class Layer(Base):
        def forward(self, x):
            return squash(self.scale(x))

    monkeypatch.setattr(nn.Tanh, "forward", nn.Tanh.forward)
    monkeypatch.setattr(nn.Tanh, "__call__", nn.Tanh.__call__)
    if "__call__" in change:  # which it is to gain
        del nn.Tanh.__call__
    layer, squash, x = Layer(), nn.Tanh(), tl.tensor([0.1])
    with guards_as_steps() as passes:
        step = tl.compile(lambda x: layer(x), fullgraph=True)
        before = [step(x) for _ in range(5)][-1]
        exec(change, {"nn": nn, "Base": Base, "Layer": Layer, "Other": Other})
        assert step(x).item() == pytest.approx(layer(x).item()) != before.item()
    assert passes.total() >= 2


def test_this_python_gives_its_classes_versions():
    assert version_of(nn.Linear) == version_of(nn.Linear) != 0
