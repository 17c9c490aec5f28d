"""What a primitive declares is true, and is all that its readers need."""

import functools
import itertools
from collections import defaultdict

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.programs import MOVES, function_of
from tests.compiler.support import assert_same
from tests.testing.table import DOMAIN_OF, run
from tinygrad_like.core.modes import Watcher, watching
from tinygrad_like.core.primitive import PRIMITIVES, Kind, Value
from tinygrad_like.core.primitives.elementwise import power


def operands(name):
    """Tensors (4, 19) in the domain of an elementwise primitive."""
    low, high = DOMAIN_OF[name].values()
    low, high = -3 if low is None else max(low, -3), min(high or 3, 3)
    tl.manual_seed(0)
    return [tl.empty(4, 19).uniform_(low, high).requires_grad_() for _ in PRIMITIVES[name].rules]


def with_gradients(function, *args):
    result = function(*args)
    return [result, *tl.autograd.grad(result.sum(), args)]


@pytest.mark.parametrize("name", DOMAIN_OF)
def test_an_elementwise_primitive_runs_once_on_a_batch(name):
    function, args = functools.partial(run, name), operands(name)
    assert_same(with_gradients(tl.vmap(function), *args), with_gradients(function, *args))
    assert tl.vmap(function)(*args).grad_fn.parents[0].op is PRIMITIVES[name]


@pytest.mark.parametrize("name", DOMAIN_OF)
def test_an_elementwise_primitive_has_machine_code(name):
    args = operands(name)

    def step(*args):
        return with_gradients(functools.partial(run, name), *args)

    compiled = tl.compile(step, fullgraph=True)
    assert_same(compiled(*args), step(*args))
    kernels = compiled.report().kernels
    assert kernels
    assert not any(kernel.kind == "numpy" for kernel in kernels)


@pytest.mark.parametrize("name", DOMAIN_OF)
def test_an_elementwise_primitive_is_drawn(name):
    assert name in str(tl.draw(run(name, *operands(name))))


@pytest.fixture(scope="module")
def calls():
    """For each primitive, some real calls: (args, params, result)."""
    found = defaultdict(list)

    class Calls(Watcher):
        def on_primitive(self, op, args, parents, params, out):
            found[op].append((list(args), params, out))

    tl.manual_seed(0)
    x, y = (tl.randn(shape).double().requires_grad_() for shape in [(3, 19), (5, 2, 3)])
    with watching(Calls()):
        for name in MOVES:
            function_of(((name, 0, 0, 13, 25, 44),))(x, y)
        for name in DOMAIN_OF:
            run(name, *operands(name))
    return found


def is_of_kind(kind, args, out):
    arrays = [arg for arg in args if type(arg) is np.ndarray]
    match kind:
        case Kind.ELEMENTWISE:
            return out.shape == np.broadcast_shapes(*[x.shape for x in arrays])
        case Kind.REDUCTION:
            return out.size <= arrays[0].size
        case Kind.VIEW:  # but for a reshape that no strides can express
            shares = np.may_share_memory(out, args[0]) or not out.size
            return shares or (not args[0].flags.c_contiguous and out.size == args[0].size)
        case Kind.MOVE:
            given = np.concatenate([[0], *map(np.ravel, args)])
            return np.isin(out[~np.isnan(out)], given).all()
    return True


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_primitive_is_of_its_kind(name, calls):
    op = PRIMITIVES[name]
    assert calls[op]
    assert all(is_of_kind(op.kind, args, out) for args, _, out in calls[op])


def test_a_primitive_from_floats_to_floats_has_a_rule(calls):
    def needs_one(args, _, out):
        return out.dtype.kind == "f" and np.asarray(args[0]).dtype.kind == "f"

    without = {op.name for op in calls if not op.rules and any(needs_one(*x) for x in calls[op])}
    # The first is constant between its jumps, and the others are given no tensor with a history.
    assert without == {"det_sign", "pivoted_fit", "put_extreme"}


def awkward(op, arg):
    """Other values for an argument. Indices and integer exponents are checked before they come."""
    if type(arg) is not np.ndarray:
        return [arg]
    if arg.dtype.kind == "f":
        numbers = 0, -1, np.nan, np.inf, np.finfo(arg.dtype).max
    elif arg.dtype.kind == "i" and op.kind is Kind.ELEMENTWISE and op is not power:
        numbers = 0, -1, np.iinfo(arg.dtype).min
    else:
        numbers = (0,)
    return [Value(x) for x in (arg, *[np.full_like(arg, number) for number in numbers])]


def raises(op, args, params):
    try:
        op(*args, **params)
    except Exception:
        return True
    return False


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_primitive_raises_for_some_values_only_if_it_says_so(name, calls):
    op = PRIMITIVES[name]
    one_of_each = {out.dtype: (args, params) for args, params, out in calls[op]}
    outcomes = (
        raises(op, [*changed, *args[3:]], params)
        for args, params in one_of_each.values()
        for changed in itertools.product(*[awkward(op, arg) for arg in args[:3]])
    )
    assert any(outcomes) == op.may_raise


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("other", ["array", "row", -np.inf, -0.0, 3])
def test_where_keeps_the_bits_of_large_arrays(dtype, other):
    rng = np.random.default_rng(0)
    a, b = rng.choice([np.nan, np.inf, -0.0, 1.5, -2.0], (2, 70, 70)).astype(dtype)
    b = {"array": b.T, "row": b[0]}.get(other, other)
    for condition in rng.random((70, 70)) < 0.5, rng.random((2, 1, 70)) < 0.5, True:
        for pair in (a, b), (b, a):
            found, wanted = PRIMITIVES["where"](condition, *pair), np.where(condition, *pair)
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("index", [[0, 2, 3], [3, 0, 2], [3, 0, 3], [[4, 1], [0, 2]], [[1], [1]]])
def test_put_add_adds_up_whether_or_not_its_places_are_distinct(index):
    index = np.array(index)
    values, wanted = np.arange(index.size * 2.0).reshape(*index.shape, 2), np.zeros((5, 2))
    np.add.at(wanted, index, values)
    np.testing.assert_array_equal(PRIMITIVES["put_add"](values, index, axis=0, size=5), wanted)
