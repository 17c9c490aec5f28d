"""Steps put together from ways to read and to change Python state, compiled against eager."""

import warnings

from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
from tests.compiler.support import assert_same

WORLD = """
import collections, contextlib, dataclasses, functools, math, operator, types
import numpy as np
import tinygrad_like as tl

class Base:
    value = 1.0

class Box(Base):
    def __init__(self):
        self.own = 1.0

class Lenient:
    def __getattr__(self, name):
        return 1.0

@dataclasses.dataclass
class Options:
    value: float = 1.0

def function(value=1.0):
    return value

box, lenient, options, default = Box(), Lenient(), Options(), Options()
space, module = types.SimpleNamespace(value=1.0), types.ModuleType("settings")
module.value = function.value = 1.0
table, items, array, number = {"value": 1.0}, [1.0], np.ones(1), 1.0
layer, w = tl.nn.LeakyReLU(), tl.zeros(2, requires_grad=True)
layer.value = w.value = 1.0
optimizer = tl.optim.Adam([w], lr=1.0)
group = optimizer.param_groups[0]
schedule = tl.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

def descend():
    optimizer.zero_grad()
    w.sum().backward()
    optimizer.step()

descend()
"""

OWNERS = ["box", "Box", "Base", "lenient", "options", "space", "module", "function", "layer", "w"]
WAYS_TO_OWNER = ["{}", "(lambda: {})()", "[{}][0]", "({} if x.ndim else None)", "next(iter([{}]))"]
WAYS_TO_ATTRIBUTE = [
    "{}.value",
    "getattr({}, 'value')",
    "getattr({}, 'val' + 'ue'[:len(x)])",
    "getattr({}, 'extra', 3.0)",
    "hasattr({}, 'extra')",
    "operator.attrgetter('value')({})",
    "float('{{0.value}}'.format({}))",
    "sum([each.value for each in [{}]])",
    "len(vars({}))",
    "len(dir({}))",
]
OTHER_READS = [
    *("number", "table['value']", "len(table)", "table.get('extra', 3.0)", "items[-1]"),
    *("sum(items)", "float(array[0])", "function()", "(options is default)", "len(repr(space))"),
    *("(options == default)", "(space == types.SimpleNamespace(value=1.0))", "bool(box)"),
    *("group['lr']", "schedule.last_epoch", "schedule.get_last_lr()[0]", "layer(-x)"),
    *("optimizer.state[w]['step']", "w.detach()", "box.own", "isinstance(box, Base)"),
]
CHANGES_OF_OWNER = [
    "{}.value = {n}",
    "{}.value += 1",
    "{}.extra = {n}",
    "setattr({}, 'val' + 'ue'[:len(x)], {n})",
]
OTHER_CHANGES = [
    *("number = {n}", "table['value'] = {n}", "table['extra'] = {n}", "items.append({n})"),
    *("items[-1] = {n}", "array[0] = {n}", "function.__defaults__ = ({n},)", "options = default"),
    *("options = Options({n})", "Box.__bool__ = lambda self: {n} > 1", "group['lr'] = {n}"),
    *("schedule.step()", "descend()", "layer.negative_slope = {n}", "box.own = {n}"),
    *("layer.forward = tl.sin", "Box.own = property(lambda self: {n}, lambda *_: None)"),
]


@st.composite
def programs(draw):
    """The lines of a step, and the changes between its calls. Most are about a few owners."""
    owners = st.sampled_from(draw(st.lists(st.sampled_from(OWNERS), min_size=1, max_size=2)))
    found = st.builds(str.format, st.sampled_from(WAYS_TO_OWNER), owners)
    reads = st.builds(str.format, st.sampled_from(WAYS_TO_ATTRIBUTE), found)
    reads = (reads | st.sampled_from(OTHER_READS)).map("x = x * 2 + {}".format)
    kinds = st.sampled_from(CHANGES_OF_OWNER) | st.sampled_from(OTHER_CHANGES)
    changes = st.builds(str.format, kinds, owners, n=st.sampled_from([1.0, 2.0, 5.0]))
    lines = draw(st.lists(reads, min_size=1, max_size=4)) + draw(st.lists(changes, max_size=2))
    return draw(st.permutations(lines)), draw(st.lists(changes, min_size=2, max_size=6))


def run(lines, changes, wrap):
    names = {"__name__": "generated", "x": tl.ones(2)}
    exec(WORLD, names)
    exec("\n    ".join(["def step(x):", "global number, options", *lines, "return x"]), names)
    step, results = wrap(names["step"]), []
    for change in ["pass", *changes]:
        exec(change, names)
        results += [step(tl.ones(2)) for _ in range(3)]
    everything = [*OTHER_READS, *[f"{owner}.value" for owner in OWNERS]]
    return results + [tl.ones(2) * eval(each, names) for each in everything]


@given(programs())
@settings(max_examples=settings().max_examples * 6)
def test_a_generated_step_does_what_it_does_eagerly(program):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile")
        assert_same(run(*program, tl.compile), run(*program, lambda step: step))
