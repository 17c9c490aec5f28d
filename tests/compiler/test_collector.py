"""The garbage collector stays out of a traced step."""

import gc
from contextlib import ExitStack

import pytest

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
