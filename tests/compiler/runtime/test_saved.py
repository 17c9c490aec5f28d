"""Programs from the cache on disk."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.support import assert_same
from tinygrad_like.compiler import cache
from tinygrad_like.compiler.graph import Graph
from tinygrad_like.compiler.runtime import program
from tinygrad_like.compiler.runtime.saved import Shelf
from tinygrad_like.core.primitive import PRIMITIVES
from tinygrad_like.core.tape import Op, constant, input_like

TRAINING = """
import hashlib, tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.compiler.codegen import jit

emitted, emit = [], jit._emitted
jit._emitted = lambda *args: emitted.append(1) or emit(*args)
tl.manual_seed(0)
model = nn.Sequential(nn.Linear(9, 20), nn.GELU(), nn.Dropout(), nn.Linear(20, 3))
optimizer = tl.optim.Adam(model.parameters())

@tl.compile(fullgraph=True)
def step(x):
    optimizer.zero_grad()
    model(x).cumsum(1).square().mean().backward()
    optimizer.step()

for _ in range(4):
    step(tl.randn(70, 9))
arrays = [each.detach().numpy() for p in model.parameters() for each in (p, p.grad)]
print(hashlib.sha256(b"".join(map(bytes, arrays))).hexdigest(), len(emitted))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def planner():
    with mock.patch.object(program, "plan_of", wraps=program.plan_of) as counted:
        yield counted


def test_the_same_bits_from_an_empty_a_shared_a_full_and_a_damaged_cache(python, folder):
    def run(_=None):
        return python("-c", TRAINING).stdout.split()

    with ThreadPoolExecutor(2) as threads:
        (bits, compiled), (shared_bits, also_compiled) = threads.map(run, range(2))
    assert shared_bits == bits and int(compiled) + int(also_compiled) > 0
    assert run() == [bits, "0"]
    os.truncate(max(folder.rglob("*.entry"), key=os.path.getsize), 1000)
    damaged_bits, compiled = run()
    assert damaged_bits == bits and compiled != "0"


def test_a_loaded_program_is_planned_only_to_be_explained(planner):
    def function(x):
        return (x * tl.arange(5.0)).sort(1).values.sum(0)

    x, first, second = tl.randn(3, 5), *[tl.compile(function, fullgraph=True) for _ in range(2)]
    assert_same([first(x), second(x), second(x)], [function(x)] * 3)
    assert planner.call_count == 1
    kinds = [[kernel.kind for kernel in each.report().kernels] for each in (first, second)]
    assert kinds[0] == kinds[1] and "numpy" in kinds[0]


def test_a_program_whose_code_was_dropped_is_compiled_again(planner):
    x = tl.randn(7)
    tl.compile(lambda x: x.exp() * 1.375)(x)
    with mock.patch("tinygrad_like.compiler.runtime.saved.saved_library", return_value=None):
        assert_same(tl.compile(lambda x: x.exp() * 1.375)(x), x.exp() * 1.375)
    assert planner.call_count == 2


def key_of(array=None, term=0.0, name="add", role="results", setting=2, label="", **params):
    x = input_like(np.zeros((3, 3), np.float32) if array is None else array)
    term = constant(term) if isinstance(term, np.ndarray) else term
    y = Op(name, (x, term), params, x.shape, x.dtype, label)
    roles = {"results": [], "kept": [], "checks": []} | {role: [y]}
    return Shelf(Graph([x], writes={}, **roles), setting).key


def test_a_key_depends_on_all_of_a_graph_but_its_labels(monkeypatch):
    long = np.arange(5000.0)
    keys = [
        key_of(),
        *[
            key_of(term=term)
            for term in (-0.0, 0, False, 1.0, long, np.where(long == 2500, 0, long))
        ],
        *[key_of(x) for x in (np.zeros((3, 3)), np.zeros((3, 3), "f4").T, np.zeros((3, 1), "f4"))],
        *[key_of(role=role) for role in ("kept", "checks")],
        *[key_of(name="mul"), key_of(setting=3), key_of(axes=(0,)), key_of(axes=(1,))],
    ]
    assert key_of(label="linear") == keys[0]
    monkeypatch.setattr(PRIMITIVES["add"], "c_function", "hypot")
    assert len({*keys, key_of()}) == len(keys) + 1


def test_a_graph_with_a_parameter_that_is_no_data_has_no_key():
    assert key_of(function=lambda: None) is None
