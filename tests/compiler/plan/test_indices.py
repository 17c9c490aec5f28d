"""Machine code finds a bad index, and until then stays inside its buffers."""

import pytest

import tinygrad_like as tl


def read(x, index):
    return x[index] * 2


def write(x, index):
    x[index] = 7.0
    return x


@pytest.mark.parametrize("function", [read, write])
@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**40)])
def test_an_index_past_either_end_raises_in_a_replay(function, bad):
    compiled, x = tl.compile(function, fullgraph=True), tl.arange(5.0)
    for good in ([0, 1], [4, -1], [-5, 2]):
        expected = function(x.clone(), tl.tensor(good))
        assert tl.equal(compiled(x.clone(), tl.tensor(good)), expected)
    with pytest.raises(IndexError, match=str(bad)):
        compiled(x, tl.tensor([1, bad]))
    assert x.tolist() == [0, 1, 2, 3, 4]
    assert compiled.report().notes == []  # one capture served every call
