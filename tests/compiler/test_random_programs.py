"""Random programs over all the primitives, compiled against eager, at every vector width."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
from tests.compiler.programs import MOVES, function_of, moves, shapes
from tests.compiler.support import assert_same, planned_for
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON, SSE
from tinygrad_like.core.modes import Watcher, watching
from tinygrad_like.core.primitive import PRIMITIVES


def leaves_of(sizes, dtype, seed):
    tl.manual_seed(seed)
    return [tl.randn(shape, dtype=dtype, requires_grad=True) for shape in sizes]


def check(function, sizes, dtype, tolerance=None):
    """The second call has other values than the one that was captured."""
    compiled = tl.compile(function, fullgraph=True)
    for seed in (0, 1):
        actual = compiled(*leaves_of(sizes, dtype, seed))
        assert_same(actual, function(*leaves_of(sizes, dtype, seed)), tolerance)


@given(
    st.lists(moves, min_size=2, max_size=7),
    st.lists(shapes, min_size=2, max_size=2),
    st.sampled_from([AVX2, AVX512, NEON, SSE]),
    st.sampled_from([False, True, "swapped"]),
)
def test_random_program(steps, sizes, machine, finely):
    with planned_for(machine, finely):
        check(function_of(tuple(steps)), sizes, tl.float64, tolerance=1e-7)


def each_move(names):
    functions = [function_of(((name, 0, 0, 13, 25, 44),)) for name in names]
    return lambda *leaves: [each for function in functions for each in function(*leaves)]


@pytest.mark.parametrize(("machine", "start"), [(AVX2, 0), (AVX512, 1), (NEON, 2)])
def test_every_move_in_float32(machine, start):
    with planned_for(machine):
        check(each_move(sorted(MOVES)[start::3]), [(3, 19), (5, 2, 3)], tl.float32)


def test_the_moves_reach_every_primitive():
    reached = set()

    class Names(Watcher):
        def on_primitive(self, op, *_):
            reached.add(op.name)

    with watching(Names()):
        each_move(MOVES)(*leaves_of([(3, 19), (5, 2, 3)], tl.float64, 0))
    assert set(PRIMITIVES) - reached == set()
