"""Each way in which a step can read Python state: changing it must change the compiled result."""

import abc
import builtins
import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import importlib
import io
import itertools
import logging
import math
import operator
import pdb
import random
import sys
import time
import types
import warnings

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same, training_step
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


def by_computed_name(make_owner):
    def case():
        owner, holder = make_owner()
        holder.weight_0 = 2.0
        read = lambda x, n=0: x * getattr(owner, f"weight_{n}")  # noqa: E731
        return read, lambda: setattr(holder, "weight_0", 5.0)

    return case


def new_class(**members):
    return type("Made", (), members)


def later_on_class(name, value, read, **members):
    def case():
        kind = new_class(**members)
        thing = kind()
        return (lambda x: x * read(thing)), lambda: setattr(kind, name, value)

    return case


def on_metaclass():
    meta = type("Meta", (type,), {"value": 2.0})
    kind = meta("Made", (), {})
    return (lambda x: x * kind.value), set_value(meta)


def caught_attribute_error():
    box = Box()

    def step(x):
        try:
            return x * (lambda: box)().extra
        except AttributeError:
            return x

    return step, lambda: setattr(box, "extra", 5.0)


def caught_key_error():
    settings = {}

    def step(x):
        try:
            return x * settings["scale"]
        except KeyError:
            return x

    return step, lambda: settings.update(scale=5.0)


def intercepted():
    inner = Box()

    class Proxy:
        part = Box()

        def __getattribute__(self, name):
            return inner

    proxy = Proxy()
    return (lambda x: x * proxy.part.value), set_value(inner)


def swapped_in_mid_line():
    holder, other = Box(), Box()
    holder.part = first = Box()

    def hold(part):
        holder.part = part

    return (lambda x: (hold(other), x * holder.part.value, hold(first))[1]), set_value(other)


def replaced(owner, name, new, step):
    def case():
        patches = PATCHES.pop()
        return step(), lambda: patches.setattr(owner, name, new)

    return case


def layers():
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    return lambda x: model(x) + 1


def registered_later():
    kind = abc.ABCMeta("Kind", (), {})
    box = Box()
    return (lambda x: x * (2 if isinstance(box, kind) else 3)), lambda: kind.register(Box)


def outside_distribution():
    normal = tl.distributions.Normal(tl.zeros(3), tl.ones(3))
    return normal.log_prob, lambda: setattr(normal, "loc", tl.ones(3))


PATCHES = []
Namespace = types.SimpleNamespace
Options = dataclasses.make_dataclass("Options", [("width", int, 4)])
FALLBACK = {"__getattr__": lambda self, name: 1.0}

CASES = {
    "name on instance": by_computed_name(lambda: [Box()] * 2),
    "name on class": by_computed_name(lambda: ((kind := new_class())(), kind)),
    "name of class": by_computed_name(lambda: [new_class()] * 2),
    "name of module": by_computed_name(lambda: [types.ModuleType("settings")] * 2),
    "name of function": by_computed_name(lambda: [lambda: 0] * 2),
    "name of tensor": by_computed_name(lambda: [tl.ones(1)] * 2),
    "name of optimizer": by_computed_name(lambda: [tl.optim.SGD([tl.ones(1)])] * 2),
    "default of each": on_container(
        lambda: [tl.ones(1)],
        lambda c: sum([getattr(p, "value", 1) for p in c]),
        lambda c: set_value(c[0])(),
    ),
    "hasattr": on_container(Box, lambda b: hasattr(b, "a") + 1, lambda b: setattr(b, "a", 1)),
    "after __getattr__": on_container(
        new_class(**FALLBACK), lambda b: (lambda: b)().value, lambda b: set_value(b)()
    ),
    "later on class": later_on_class("a", 5, lambda thing: getattr(thing, "a", 1)),
    "later property": later_on_class("a", property(lambda _: 5), lambda t: t.a, **FALLBACK),
    "later __bool__": later_on_class("__bool__", lambda _: False, lambda t: 2 if t else 3),
    "other __len__": later_on_class("__len__", lambda _: 5, len, __len__=lambda _: 2),
    "other __call__": later_on_class("__call__", (5).__abs__, lambda t: t(), __call__=(2).__abs__),
    "name of a class": later_on_class("__name__", "A", lambda t: len(type(t).__name__)),
    "==": on_container(
        lambda: Namespace(a=1), lambda n: (n == Namespace(a=1)) + 1, lambda n: setattr(n, "a", 5)
    ),
    "repr": on_container(lambda: Namespace(a=1), lambda n: len(repr(n)), lambda n: delattr(n, "a")),
    "str.format": on_box(lambda x, box: x * float("{0.value}".format(box))),  # noqa: UP030, UP032
    "mapped getattr": on_box(lambda x, box: x * next(map(getattr, [box], ["value"]))),
    "__getattribute__": on_box(lambda x, box: x * object.__getattribute__(box, "value")),
    "default_factory": on_container(
        lambda: collections.defaultdict(int),
        lambda d: d.default_factory is int,
        lambda d: setattr(d, "default_factory", list),
    ),
    **{
        f"identity of {type(make()).__name__}": on_container(
            lambda make=make: [make(), make()],
            lambda c: 2 if c[0] is c[1] else 3,
            lambda c: put(1, c[0])(c),
        )
        for make in (list, dict, Options, Namespace, lambda: tuple(range(3)), lambda: np.ones(1))
    },
    "library's method": replaced(nn.Linear, "forward", lambda self, x: x * 7, layers),
    "inherited method": replaced(nn.ReLU, "__call__", lambda self, x: x - 9, layers),
    "library's function": replaced(nn.functional, "linear", lambda x, w, b: x * 7, layers),
    "operator": replaced(tl.Tensor, "__add__", tl.Tensor.__sub__, layers),
    "tensor's method": replaced(tl.Tensor, "sin", tl.cos, lambda: lambda x: (x * 2).sin()),
    "tl's function": replaced(tl, "sin", tl.cos, lambda: lambda x: tl.sin(x)),
    "math's function": replaced(math, "erf", math.cos, lambda: lambda x: x * math.erf(1)),
    "NumPy's function": replaced(np, "cbrt", np.cos, lambda: lambda x: x * float(np.cbrt(8))),
    "builtin": replaced(builtins, "oct", bin, lambda: lambda x: x * len(oct(8))),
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
            *(named_like_a_standard_module, on_metaclass, caught_attribute_error, intercepted),
            *(caught_key_error, swapped_in_mid_line, registered_later, outside_distribution),
        )
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen(name, monkeypatch):
    PATCHES[:] = [monkeypatch]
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


def catching(x):
    try:
        return tl.linalg.cholesky(tl.diag(x - 1.25)).diag()
    except RuntimeError:
        return x


def both_ways(array):
    return tl.from_numpy(array), array


def through_numpy():
    array = np.zeros(3, "f4")
    shared = tl.from_numpy(array)
    return lambda x: shared.copy_(x) * 0 + tl.tensor(array)


def around_a_step(body, make=tl.optim.SGD, schedule=None):
    def case():
        w = tl.zeros(3, requires_grad=True)
        optimizer = make([w], lr=1.0)
        scheduler = schedule and schedule(optimizer)

        def descend():
            optimizer.zero_grad()
            w.sum().backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
            return w.detach().clone()

        descend()
        return lambda x: x * body(descend, optimizer, scheduler)

    return case


def with_another_rate(descend, optimizer, _):
    optimizer.param_groups[0]["lr"] = 10.0
    moved = descend()
    optimizer.param_groups[0]["lr"] = 1.0
    return moved


def halving(optimizer):
    return tl.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


REFUSED = {
    "catches": lambda: catching,
    "changes array": through_numpy,
    "on its memory": using(lambda: both_ways(np.ones(3, "f4")), lambda x: x[0] + float(x[1][0])),
    "['lr']": around_a_step(with_another_rate),
    "_last_lr": around_a_step(lambda go, _, s: go() * s.get_last_lr()[0], schedule=halving),
    "last_epoch": around_a_step(lambda go, _, s: go() * s.last_epoch, schedule=halving),
    "['step']": around_a_step(
        lambda go, optimizer, _: go() * [*optimizer.state.values()][0]["step"], tl.optim.Adam
    ),
    "reads a tensor": around_a_step(
        lambda go, optimizer, _: optimizer.defaults["lr"].mul_(0.5) * go(),
        lambda params, lr: tl.optim.SGD(params, tl.tensor(lr)),
    ),
    "changes thing.log": using(
        lambda: Namespace(log=[]), lambda thing: setattr(thing, "log", []) or 1
    ),
    "a Random": lambda: lambda x: x * (random.Random().random() < 2),
    "__globals__": lambda: lambda x: x * len((lambda: 0).__globals__),
    "__subclasses__": lambda: lambda x: x * len(Box.__subclasses__()),
    "locals": lambda: lambda x: x * len(locals()),
    "np.empty": lambda: lambda x: x * len(np.empty(2)),
    "known to be pure": lambda: lambda x: x * (importlib.import_module("time").time() > 0),
    "item()": lambda: lambda x: x * x.sum().item(),
    "bool": lambda: lambda x: x if x.sum() > 5 else -x,
    "mask": lambda: lambda x: x[x > 1.5],
    "numpy()": lambda: lambda x: tl.tensor(x.numpy() * 2),
    "changes count": counting,
    "changes step.calls": counting_on_the_function,
    "anomaly": lambda: watching_for_anomalies,
    "changes box.last": remembering,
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
    "runs as ordinary code": lambda: lambda x: logging.getLogger("step").error("here") or x,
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


def test_what_a_schedule_changes_only_now_and_then_is_not_stale():
    class Cooling(tl.optim.lr_scheduler.StepLR):
        def get_lr(self):
            settings["heat"] = 1 + self.last_epoch // 3
            return super().get_lr()

    settings = {}

    def run(wrap):
        optimizer = tl.optim.SGD([tl.ones(1)], lr=1.0)
        scheduler = Cooling(optimizer, 4, 0.5)
        step = wrap(lambda: scheduler.step() or X * settings["heat"] + scheduler.get_last_lr()[0])
        return [step() for _ in range(9)]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same(run(tl.compile), run(lambda step: step))


def test_an_error_that_leaves_the_step_is_the_users_own():
    step = tl.compile(tl.linalg.cholesky, fullgraph=True)
    with pytest.raises(RuntimeError, match="positive"):
        tl.compile(lambda x: step(x), fullgraph=True)(tl.zeros(2, 2))
    assert_same(step(4 * tl.eye(2)), 2 * tl.eye(2))


def test_a_name_may_be_computed_in_a_training_step():
    model = nn.Module()
    model.fc0, model.fc1 = nn.Linear(3, 3), nn.Linear(3, 3)

    @dataclasses.dataclass(frozen=True)
    class Losses:
        total: tl.Tensor

    def loss_of(model, x):
        for n in range(2):
            x = getattr(nn.functional, "tanh")(getattr(model, f"fc{n}")(x))  # noqa: B009
        return Losses(x.sum()).total

    step = training_step(model, tl.optim.Adam(model.parameters()), loss_of)
    step = tl.compile(step, fullgraph=True)
    for _ in range(4):
        step(X)
    assert step.report().kernels and step.report().notes == []


def test_a_first_call_from_a_debuggers_prompt_is_not_kept():
    settings = {"scale": 1.0}
    scaled = tl.compile(lambda x: x * settings["scale"])
    outer, typed, shown = sys.gettrace(), io.StringIO("p scaled(X)\nc\n"), io.StringIO()
    pdb.Pdb(stdin=typed, stdout=shown, nosigint=True, readrc=False).set_trace()
    sys.settrace(outer)
    settings["scale"] = 5.0
    assert "tensor([1., 2., 3.])" in shown.getvalue()
    assert_same(scaled(X), X * 5)


def test_a_cell_that_is_run_again_with_a_comment_is_read_at_its_own_lines():
    for comment in ("", "    # a comment\n"):
        names = {"scale": 1.0}
        exec(f"def scaled(x):\n{comment}    return x * scale", names)
        scaled = tl.compile(names["scaled"], fullgraph=True)
        scaled(X)
        names["scale"] = 5.0
        assert_same(scaled(X), X * 5)


def test_a_function_that_was_replaced_may_be_put_back(monkeypatch):
    step = tl.compile(layers(), fullgraph=True)
    expected = step.function(X)
    with monkeypatch.context() as patches:
        patches.setattr(tl.Tensor, "__add__", lambda a, b: a * 0)
        patches.setattr(nn.functional, "linear", lambda x, w, b: x)
        assert_same([step(X), step(X)], [X * 0] * 2)
    assert_same(step(X), expected)


def test_the_warning_quotes_the_line():
    def step(x):
        total = x.sum().item()
        return x * total

    with pytest.warns(UserWarning, match=r"test_python_state.py:\d+: total = x.sum\(\).item\(\)"):
        tl.compile(step)(X)


def test_a_property_may_be_given_another_getter():
    class Scale:
        factor = property(lambda _: 2.0)

    scale = Scale()
    step = tl.compile(lambda x: x * scale.factor, fullgraph=True)
    step(X), step(X)
    Scale.factor.__init__(lambda _: 3.0)
    assert step(X).tolist() == [3, 6, 9]


def test_a_partial_inside_a_decorator_of_ours_may_gain_a_keyword():
    inner = functools.partial(nn.functional.leaky_relu)
    wrapped = tl.no_grad()(inner)
    step, x = tl.compile(lambda x: wrapped(x), fullgraph=True), tl.tensor([-1.0])
    step(x), step(x)
    inner.keywords["negative_slope"] = 0.5
    assert step(x).item() == -0.5
