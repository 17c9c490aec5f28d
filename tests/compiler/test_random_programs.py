"""Random programs over all the primitives, compiled against eager, at every vector width."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_like as tl
from tests.compiler.programs import (
    MOVES,
    PIECES,
    SIZES,
    function_of,
    moves,
    numbers,
    pieces,
    shapes,
)
from tests.compiler.support import assert_same, planned_for
from tests.testing.table import DOMAIN_OF
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON, SSE
from tinygrad_like.core.modes import Watcher, watching
from tinygrad_like.core.primitive import PRIMITIVES

MACHINES, CUTS = (AVX2, AVX512, NEON, SSE), (False, True, "swapped")


def leaves_of(sizes, dtype, seed, transposed=(False, False)):
    tl.manual_seed(seed)
    leaves = [
        tl.randn(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))
        if turned
        else tl.randn(shape, dtype=dtype)
        for shape, turned in zip(sizes, transposed, strict=True)
    ]
    return [leaf.detach().requires_grad_() for leaf in leaves]


def check(function, sizes, dtype, tolerance=None, transposed=(False, False)):
    """The second call has other values than the one that was captured."""
    compiled = tl.compile(function, fullgraph=True)
    for seed in (0, 1):
        actual = compiled(*leaves_of(sizes, dtype, seed, transposed))
        assert_same(actual, function(*leaves_of(sizes, dtype, seed, transposed)), tolerance)


@given(
    st.lists(moves | pieces, min_size=2, max_size=7),
    st.lists(numbers, max_size=3),
    st.tuples(shapes, shapes),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from(MACHINES),
    st.sampled_from(CUTS),
)
def test_random_program(steps, returned, sizes, transposed, machine, finely):
    with planned_for(machine, finely):
        check(function_of(tuple(steps), (-1, *returned)), sizes, tl.float64, 1e-7, transposed)


def check_drawn(names, seed):
    """Hypothesis favours small and similar programs. These are drawn evenly."""
    draw = random.Random(seed)
    steps = [(name, *draw.choices(range(210), k=5)) for name in draw.choices(names, k=5)]
    sizes = [draw.choices(SIZES, k=draw.randint(1, 2)) for _ in range(2)]
    function = function_of(tuple(steps), (-1, *draw.sample(range(5), draw.randint(0, 2))))
    with planned_for(draw.choice(MACHINES), draw.choice(CUTS)):
        check(function, sizes, tl.float64, 1e-7, draw.choices([False, True], k=2))


SEEDS = [*range(8), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 150)]]


@pytest.mark.parametrize("seed", SEEDS)
def test_program_of_slices_and_joins(seed):
    check_drawn(sorted(PIECES), seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_program_of_any_moves(seed):
    check_drawn(sorted(MOVES), seed)


@pytest.mark.parametrize(
    "lengths", [range(2, 20), pytest.param(range(20, 81), marks=pytest.mark.slow)]
)
def test_the_gradient_of_a_product(lengths):
    for length in lengths:
        x = tl.linspace(0.6, 1.4, length).requires_grad_()
        tl.compile(lambda x: x.prod(), fullgraph=True)(x).backward()
        assert_same(x.grad, x.prod() / x)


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
    assert set(PRIMITIVES) - reached <= set(DOMAIN_OF)  # those are compiled one by one
