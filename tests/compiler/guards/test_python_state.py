"""Each way in which a step can read Python state: changing it must change the compiled result."""

import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import itertools
import logging
import math
import operator
import random
import time
import types
import warnings

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same
from tinygrad_like import nn

X = tl.tensor([1.0, 2.0, 3.0])


class Box:
    shared = 2.0

    def __init__(self):
        self.value = 2.0

    @property
    def derived(self):
        return self.value + 1

    def method(self, x):
        return x * self.value

    def __call__(self, x):
        return x * self.value

    def __getitem__(self, key):
        return self.value


class Slotted:
    __slots__ = ("value",)


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


class Mode(enum.Enum):
    A, B = 1, 2


def set_value(box):
    return lambda: setattr(box, "value", 5.0)


def on_box(read):
    def case():
        box = Box()
        return (lambda x: read(x, box)), set_value(box)

    return case


def on_container(make, read, change):
    def case():
        container = make()
        return (lambda x: x * read(container)), lambda: change(container)

    return case


def on_layer(change, make=lambda: nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU())):
    def case():
        model = make()
        return (lambda x: model(-x)), lambda: change(model)

    return case


def put(key, value=5.0):
    return lambda container: container.__setitem__(key, value)


def class_attribute():
    class Sub(Box):
        def read(self):
            return super().shared * self.shared

    return (lambda x: x * Sub().read()), lambda: setattr(Sub, "shared", 5.0)


def slots():
    box = Slotted()
    box.value = 2.0
    return (lambda x: x * box.value), set_value(box)


def default_argument():
    def scaled(x, by=[2.0]):  # noqa: B006
        return x * by[0]

    return (lambda x: scaled(x)), lambda: put(0)(scaled.__defaults__[0])


def module_attribute():
    module = types.ModuleType("settings")
    module.value = 2.0
    return (lambda x: x * module.value), set_value(module)


def wrapped(wrap):
    def case():
        box = Box()
        inner = wrap(box)
        return (lambda x: inner(x)), set_value(box)

    return case


def context_manager():
    box = Box()

    @contextlib.contextmanager
    def scale():
        yield box.value

    def step(x):
        with scale() as by:
            return x * by

    return step, set_value(box)


def class_pattern():
    box = Box()

    def step(x):
        match box:
            case Box(value=value):
                return x * value

    return step, set_value(box)


def generator():
    flag = [2.0]

    def numbers():
        yield from flag

    return (lambda x: x * sum(numbers())), lambda: flag.append(1.0)


def gradient_hook():
    box, weight = Box(), tl.ones(3, requires_grad=True)
    weight.register_hook(lambda g: g * box.value)
    return (lambda x: tl.autograd.grad((x * weight).sum(), weight)[0]), set_value(box)


def tensor_attribute():
    weight = nn.Parameter(tl.ones(3))
    weight.value = 2.0
    return (lambda x: x * weight.detach() * weight.value), set_value(weight)


def last_rate():
    optimizer = tl.optim.SGD([tl.ones(1, requires_grad=True)], lr=1.0)
    scheduler = tl.optim.lr_scheduler.StepLR(optimizer, 1)
    return (lambda x: x * scheduler.get_last_lr()[0]), scheduler.step


def custom_function():
    box = Box()

    class Scale(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, g):
            return g * box.value

    def step(x):
        x = x.clone().requires_grad_()
        return tl.autograd.grad(Scale.apply(x).sum(), x)[0]

    return step, set_value(box)


def function_attribute():
    def scaled(x):
        return x * scaled.value

    scaled.value = 2.0
    return scaled, set_value(scaled)


def named_like_a_standard_module():
    names = {"__name__": "code", "nn": nn, "value": 2.0}
    exec("class Scale(nn.Module):\n def forward(self, x): return x * value", names)
    return nn.Sequential(names["Scale"]()).forward, lambda: names.update(value=5.0)


def functional_call():
    layer, weights = nn.Linear(3, 3), {"weight": tl.ones(3, 3)}
    change = functools.partial(weights.update, weight=tl.eye(3))
    return (lambda x: tl.func.functional_call(layer, weights, (x,))), change


def shared_memory():
    array = np.ones(3, np.float32)
    tensor = tl.from_numpy(array)
    return (lambda x: x * tensor), lambda: array.fill(5)


CASES = {
    "attribute": on_box(lambda x, box: x * box.value),
    "property": on_box(lambda x, box: x * box.derived),
    "method": on_box(lambda x, box: box.method(x)),
    "__call__": on_box(lambda x, box: box(x)),
    "__getitem__": on_box(lambda x, box: x * box[0]),
    "after a call": on_box(lambda x, box: x * (lambda: box)().value),
    "either owner": on_box(lambda x, box: x * (box if x.ndim else None).value),
    "getattr": on_box(lambda x, box: x * getattr(box, "va" + str("lue"))),  # noqa: UP018
    "vars": on_box(lambda x, box: x * vars(box)["value"]),
    "__dict__": on_box(lambda x, box: x * box.__dict__["value"]),
    "attrgetter": on_box(lambda x, box: x * operator.attrgetter("value")(box)),
    "comprehension": on_box(lambda x, box: sum([x * each.value for each in (box, box)])),
    "new attribute": on_container(
        Box, lambda box: getattr(box, "extra", 1), lambda box: setattr(box, "extra", 5)
    ),
    "shadowed": on_container(Box, lambda box: box.shared, lambda box: setattr(box, "shared", 5)),
    "dict": on_container(lambda: {"a": 2.0}, lambda d: d["a"], put("a")),
    "missing key": on_container(dict, lambda d: d.get("a", 1), put("a")),
    "dict subclass": on_container(lambda: AttributeDict(a=2.0), lambda d: d.a, put("a")),
    "nested": on_container(lambda: [{"a": [2]}], lambda c: c[0]["a"][0], put(0, {"a": [5]})),
    "length": on_container(lambda: [1], len, lambda c: c.append(1)),
    "set": on_container(lambda: {1}, lambda c: 2 in c, lambda c: c.add(2)),
    "deque": on_container(lambda: collections.deque([1]), sum, lambda c: c.append(2)),
    "enum": on_container(lambda: [Mode.A], lambda c: c[0].value, put(0, Mode.B)),
    "minus zero": on_container(lambda: [0.0], lambda c: math.copysign(1, c[0]), put(0, -0.0)),
    "array": on_container(lambda: np.ones(3, "f4"), tl.tensor, put(1)),
    "array sum": on_container(lambda: np.ones(3), lambda a: float(np.sum(a)), put(1)),
    "tensor": on_container(lambda: [tl.ones(3)], lambda c: c[0], put(0, tl.zeros(3))),
    "tensor's shape": on_container(lambda: [tl.ones(3)], lambda c: len(c[0]), put(0, tl.ones(5))),
    "function": on_container(lambda: [math.sin], lambda c: c[0](1), put(0, math.cos)),
    "setting of a layer": on_layer(lambda m: setattr(m[1], "negative_slope", 5.0)),
    "replaced layer": on_layer(put(1, nn.Tanh())),
    "class of a layer": on_layer(lambda m: setattr(m[1], "__class__", nn.Tanh)),
    "added layer": on_layer(lambda m: m.append(nn.Sigmoid())),
    "removed bias": on_layer(lambda m: setattr(m[0], "bias", None)),
    "replaced forward": on_layer(lambda m: setattr(m[1], "forward", tl.sin)),
    "forward hook": on_layer(lambda m: m[0].register_forward_hook(lambda _, __, y: y * 2)),
    "compiled layer": on_layer(
        lambda m: setattr(m[0], "negative_slope", 5.0),
        lambda: nn.Sequential(tl.compile(nn.LeakyReLU())),
    ),
    "bound method": wrapped(lambda box: box.method),
    "partial": wrapped(lambda box: functools.partial(Box.method, box)),
    "decorator": wrapped(lambda box: tl.no_grad()(lambda x: x * box.value)),
    "compiled": wrapped(lambda box: tl.compile(lambda x: x * box.value)),
    "vmap": wrapped(lambda box: tl.vmap(lambda x: x * box.value)),
    **{
        case.__name__: case
        for case in (
            *(class_attribute, slots, default_argument, module_attribute, context_manager),
            *(class_pattern, generator, gradient_hook, tensor_attribute, last_rate),
            *(custom_function, shared_memory, function_attribute, functional_call),
            named_like_a_standard_module,
        )
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen(name):
    function, change = CASES[name]()
    compiled = tl.compile(function, fullgraph=True)
    with tl.set_grad_enabled(name in ("gradient_hook", "custom_function")):
        before = function(X)
        assert_same([compiled(X), compiled(X)], [before, before])
        assert compiled.report().notes == []
        change()
        after = function(X)
        assert not tl.equal(before, after)
        assert_same([compiled(X), compiled(X)], [after, after])


def test_what_is_not_read_may_change():
    @dataclasses.dataclass
    class Options:
        scale: float

    trainer = Box()
    trainer.config, trainer.method_calls = {"rate": 2.0, "epoch": 0}, []

    def step(x, options, device):
        if options.scale < 0:
            print(random.random())
        return trainer.method(x.to(device)) * trainer.config["rate"] * options.scale

    compiled = tl.compile(step, fullgraph=True)
    for epoch in range(3):
        trainer.config["epoch"] = epoch
        trainer.method_calls.append(epoch)
        assert_same(compiled(X, Options(3.0), device=tl.device("cpu")), X * 12)
    assert compiled.report().notes == []


def test_functions_that_the_step_makes_are_not_state():
    def step(x):
        def doubled():
            return total * 2 + x

        total = x
        for _ in range(2):
            total = doubled()
        return total

    compiled = tl.compile(step, fullgraph=True)
    assert [compiled(tl.tensor(n)).item() for n in (1.0, 2.0)] == [7, 14]
    assert compiled.report().notes == []


def test_constants_may_be_read_into_python():
    compiled = tl.compile(lambda x: x[tl.arange(3) > 0] * tl.ones(2).sum().item(), fullgraph=True)
    assert [compiled(x).tolist() for x in (X, -X)] == [[4, 6], [-4, -6]]


def test_one_and_one_point_zero_differ():
    compiled, whole = tl.compile(lambda x, by: x * by), tl.tensor([1, 2])
    assert [compiled(whole, by).dtype for by in (1, 1.0, True)] == [tl.int64, tl.float32, tl.int64]


def counting():
    count = 0

    def step(x):
        nonlocal count
        count += 1
        return x * count

    return step


def using(make, read):
    def case():
        thing = make()
        return lambda x: x * read(thing)

    return case


def counting_on_the_function():
    def step(x):
        step.calls += 1
        return x * step.calls

    step.calls = 0
    return step


def watching_for_anomalies(x):
    with tl.autograd.detect_anomaly():
        return x.sqrt()


def remembering():
    box = Box()

    def step(x):
        box.last = x * getattr(box, "last", 1)
        return box.last

    return step


def doubling(array):
    array *= 2
    return float(array[0])


REFUSED = {
    "item()": lambda: lambda x: x * x.sum().item(),
    "bool": lambda: lambda x: x if x.sum() > 5 else -x,
    "mask": lambda: lambda x: x[x > 1.5],
    "numpy()": lambda: lambda x: tl.tensor(x.numpy() * 2),
    "changes count": counting,
    "changes step.calls": counting_on_the_function,
    "anomaly": lambda: watching_for_anomalies,
    "changes the attributes of box": remembering,
    "changes thing": using(list, lambda log: log.append(1) or len(log)),
    "changes thing.": using(Box, lambda box: setattr(box, "value", box.value + 1) or box.value),
    "changes thing\n": using(lambda: np.ones(1), doubling),
    "Random": lambda: lambda x: x * random.random(),
    "RandomState": lambda: lambda x: x * np.random.rand(),
    "default_rng": lambda: lambda x: x * np.random.default_rng(0).random(),
    "Generator": using(lambda: np.random.default_rng(0), lambda rng: rng.normal()),
    "count": using(itertools.count, next),
    "generator": using(lambda: (n for n in range(99)), next),
    "print": lambda: lambda x: print(end="") or x,
    "time": lambda: lambda x: x * (time.time() > 0),
    "datetime": lambda: lambda x: x * (datetime.datetime.now().year > 0),
    "runs eagerly": lambda: lambda x: logging.getLogger("step").error("here") or x,
    "load_mnist": lambda: lambda x: x * len(tl.datasets.load_mnist(train=False)),
    "initial_seed": lambda: lambda x: x * tl.initial_seed(),
    "__init__": lambda: lambda x: x * tl.optim.Adam([tl.ones(1)]).defaults["lr"],
    "too large": using(lambda: np.ones(200_000), lambda array: float(array[0])),
    "NumPy array": using(lambda: np.ones(3, "f4"), lambda a: tl.from_numpy(a).add_(1)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_step_that_cannot_be_replayed_runs_eagerly_with_one_warning(cause):
    def results(function):
        random.seed(0)
        np.random.seed(0)
        return [function(X * n) for n in (1, 0.5, 2, 1)]

    expected = results(REFUSED[cause]())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same(results(tl.compile(REFUSED[cause]())), expected)
    (warning,) = caught
    assert cause.rstrip(".") in str(warning.message)
    assert warning.filename == __file__
    with pytest.raises(RuntimeError, match="cannot be one graph"):
        tl.compile(REFUSED[cause](), fullgraph=True)(X)


def test_the_warning_quotes_the_line():
    def step(x):
        total = x.sum().item()
        return x * total

    with pytest.warns(UserWarning, match=r"test_python_state.py:\d+: total = x.sum\(\).item\(\)"):
        tl.compile(step)(X)
