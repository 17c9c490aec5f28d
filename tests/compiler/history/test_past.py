"""The outputs of one program stay one graph, though backward passes spend them one by one."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring


def gradient(early, late):
    return tl.autograd.grad(late.sum(), early)[0].tolist()


def recorded_gradient(early, late):
    return tl.autograd.grad((early * late).sum(), early, create_graph=True)[0].tolist()


def hooked_gradient(early, late):
    early.register_hook(lambda gradient: 3 * gradient)
    return gradient(early, early + late)


def freed_graph(early, late):
    late.register_hook(lambda gradient: None)
    with pytest.raises(RuntimeError, match="was freed"):
        (early + late).sum().backward(create_graph=True)
    return []


def run(look):
    weight, seen = tl.nn.Parameter(tl.linspace(-1, 1, 4, dtype=tl.float64)), []
    for _ in range(8):
        early = weight.tanh() + 2
        late = early.sin()
        late.tolist()
        early.backward(tl.ones(4, dtype=tl.float64))
        seen += look(early, late)
    return seen


@pytest.mark.parametrize("look", [gradient, recorded_gradient, hooked_gradient, freed_graph])
def test_a_spent_output_is_still_behind_the_others(look):
    with deferring(native=False):
        before = tl.report().native_operations
        found = run(look)
        assert tl.report().native_operations > before
    np.testing.assert_allclose(found, tl.eager(run)(look), rtol=1e-12)
