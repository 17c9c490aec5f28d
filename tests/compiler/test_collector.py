"""The garbage collector stays out of a traced step."""

import gc
from contextlib import ExitStack

import pytest

import tinygrad_like as tl
from tinygrad_like.compiler.collector import held_back


@pytest.mark.parametrize("was_running", [True, False])
def test_captures_that_overlap_hold_it_until_the_last_ends(was_running, request):
    request.addfinalizer(gc.enable)
    (gc.enable if was_running else gc.disable)()
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(held_back())
        second.enter_context(held_back())
        first.close()
        assert not gc.isenabled()
    assert gc.isenabled() == was_running


def test_it_runs_again_in_a_call_that_will_not_be_replayed():
    """Such a call may be a whole run of training, whose garbage would pile up."""

    def step(x):
        x.item()
        return gc.isenabled()

    with pytest.warns(UserWarning, match="item"):
        assert tl.compile(step)(tl.ones(1))
    assert gc.isenabled()


def test_it_runs_again_in_a_first_call_that_makes_an_optimizers_state():
    optimizer = tl.optim.Adam([tl.ones(1, requires_grad=True)])

    def step():
        optimizer.step()
        return gc.isenabled()

    assert tl.compile(step)()
    assert gc.isenabled()
