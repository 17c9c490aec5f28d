"""Whether a write reaches a result does not depend on how the operation laid it out."""

import pytest

import tinygrad_like as tl
from tinygrad_like.nn import functional as F


def images():
    return tl.arange(120.0).view(2, 3, 4, 5).sin()


def convolved(x):
    return F.conv2d(x, tl.ones(4, 3, 2, 2))


CONTIGUOUS = {
    "index_select": lambda x: x.index_select(1, tl.tensor([2, 0])),
    "index": lambda x: x[:, :, [1, 0]],
    "gather": lambda x: x.gather(0, x.long().abs().mT[..., :4, :]),
    "repeat_interleave": lambda x: x.repeat_interleave(tl.tensor([1, 2, 1]), 1),
    "diag_embed": lambda x: x.diag_embed(0, 0, 2),
    "interpolate": lambda x: F.interpolate(x, (7, 3), mode="bilinear"),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (3, 2)),
    "cropping pad": lambda x: F.pad(x, (-1, 1, 0, -1)),
}
ANY_LAYOUT = {
    **CONTIGUOUS,
    "conv": convolved,
    "transposed conv": lambda x: F.conv_transpose2d(x, tl.ones(3, 2, 3, 3), padding=1),
    "after a conv": lambda x: F.max_pool2d(convolved(x).relu(), 2),
    "part of a conv": lambda x: convolved(x)[1:],
    "softmax": lambda x: x.mT.softmax(0),
    "cat": lambda x: tl.cat([x.mT, x.mT]),
    "sum": lambda x: x.mT.sum(0),
}


@pytest.mark.parametrize("name", CONTIGUOUS)
def test_contiguous_results(name):
    assert CONTIGUOUS[name](images()).is_contiguous()


@pytest.mark.parametrize("name", ANY_LAYOUT)
def test_writes_reach_a_result(name, mode):
    def written(x):
        y = ANY_LAYOUT[name](x)
        y.flatten()[1] = 91
        y.reshape(-1)[2] = 92
        y.ravel()[3] = 93
        y.contiguous().view(-1)[4] = 94
        return y

    expected = ANY_LAYOUT[name](images()).numpy().flatten()
    expected[1:5] = 91, 92, 93, 94
    assert mode(written)(images()).flatten().tolist() == pytest.approx(expected, abs=1e-5)
    y = mode(ANY_LAYOUT[name])(images())
    assert y.contiguous().is_contiguous()
    y.flatten().zero_()
    assert not y.any()


def test_a_write_to_a_contiguous_form_is_differentiated(mode):
    def loss(x):
        y = convolved(x)
        same = y.contiguous()
        same.mul_(3)
        return same, y.sum()

    x, plain = images().requires_grad_(), images().requires_grad_()
    same, total = mode(loss)(x)
    total.backward()
    (convolved(plain) * 3).sum().backward()
    assert x.grad.equal(plain.grad)
    assert same.allclose(convolved(plain) * 3, atol=1e-5)


def test_a_transposed_view_is_still_copied():
    for x in (images(), convolved(images())):
        x.mT.flatten().zero_()
        x.mT.contiguous().zero_()
        assert x.count_nonzero() >= x.numel() - 1
