"""The tensors that machine code leaves behind are laid out as eager code's are."""

import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring

pytestmark = pytest.mark.not_at_once


@pytest.mark.parametrize(
    "function", [lambda w: w.permute(2, 0, 1) * 2, lambda w: (w * 2).permute(2, 0, 1)]
)
def test_a_write_through_a_reshape_reaches_a_transposed_result(function, mode):
    w = tl.rand(2, 3, 4, requires_grad=True)

    def turn(function):
        with tl.no_grad():
            h = function(w)
            h.sum().item()
            h.permute(1, 2, 0).reshape(-1)[1] = 77
        return h.stride(), h.tolist()

    expected, hot = tl.eager(turn)(function), mode(function)
    with deferring():
        assert [turn(hot) for _ in range(8)] == [expected] * 8
    assert expected[1][1][0][0] == 77
