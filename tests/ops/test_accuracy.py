"""Results that the obvious formula gets wrong."""

import itertools
import math

import numpy as np
import pytest

import tinygrad_like as tl


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 5e-16), (np.float32, 5e-7)])
def test_erf_is_accurate_to_the_last_digits(dtype, tolerance):
    small = np.geomspace(1e-30, 1, 500)
    x = np.concatenate([np.linspace(-7, 7, 20001), small, [np.inf, -np.inf, np.nan]]).astype(dtype)
    expected = [math.erf(each) for each in x.tolist()]
    np.testing.assert_allclose(tl.tensor(x).erf().numpy(), expected, rtol=tolerance)
    assert tl.tensor(np.array([9, -np.inf], dtype)).erf().tolist() == [1, -1]


def test_logarithms_are_exact_at_powers_of_their_base():
    assert (2.0 ** tl.arange(-20, 60)).log2().tolist() == list(range(-20, 60))
    assert tl.tensor([1e3, 1e15], dtype=tl.float64).log10().tolist() == [3, 15]


@pytest.mark.parametrize(
    "total",
    [
        lambda x: x.sum(),
        lambda x: x.sum(0).sum(),
        lambda x: x.T.sum(1).sum(),
        lambda x: x[:, :1].sum() * 2,
        lambda x: x.view(2, -1, 2).sum(1).sum(),
        lambda x: x.cumsum(0)[-1].sum(),
        lambda x: x[0, 0].expand(x.shape).sum(),
    ],
)
def test_long_float32_sums_keep_their_digits(total):
    assert total(tl.full((300_002, 2), 0.1)).item() == pytest.approx(60_000.4, rel=1e-5)


def test_a_sum_over_many_rows_counts_each_once():
    x = np.random.default_rng(0).normal(size=(70_001, 3))
    np.testing.assert_allclose(tl.tensor(x).sum(0).numpy(), x.sum(0), rtol=1e-10)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("p", [2, 3])
def test_norms_neither_overflow_nor_underflow(scale, p):
    x = (tl.tensor([3.0, -4.0]) * scale).requires_grad_()
    length, exact = x.norm(p), (3**p + 4**p) ** (1 / p)
    length.backward()
    assert length.item() == pytest.approx(exact * scale, rel=1e-6, abs=0)
    assert x.grad.tolist() == pytest.approx(
        [(3 / exact) ** (p - 1), -((4 / exact) ** (p - 1))], 1e-5
    )


def test_variance_ignores_a_large_mean():
    assert (tl.tensor([1.0, 2.0, 3.0]) + 1e6).var().item() == 1


def test_the_spread_of_equal_elements_has_a_gradient_of_zero():
    x = tl.ones(4, requires_grad=True)
    x.std().backward()
    assert x.grad.tolist() == [0] * 4


def test_small_integers_are_compared_with_numbers_as_they_are():
    x = tl.tensor([255, 44], dtype=tl.uint8)
    assert (x == -1).tolist() == (x == 300).tolist() == (x > 300).tolist() == [False, False]


def test_sorting_keeps_ties_in_order_and_puts_nan_last():
    x = tl.tensor([1, math.nan, 0, 1, 0])
    assert x.argsort().tolist() == [2, 4, 0, 3, 1]
    assert x.argsort(descending=True).tolist() == [1, 0, 3, 2, 4]
    assert x.topk(2).indices.tolist() == [1, 0]


def test_long_rows_sort_the_same():
    specials = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-45, -1.5, -1, 2]
    x = np.random.default_rng(0).choice(specials, (600, 2)).astype(np.float32)
    assert tl.tensor(x).argsort(0).tolist() == x.argsort(0, kind="stable").tolist()


@pytest.mark.parametrize("bits", [32, 64])
def test_division_at_the_ends_of_the_integers(bits, mode):
    low, dtype = -(2 ** (bits - 1)), getattr(tl, f"int{bits}")
    numbers = [low, low + 1, -10, -3, -1, 1, 2, 10, -low - 1]
    a, b = tl.tensor([0, *numbers], dtype=dtype)[:, None], tl.tensor(numbers, dtype=dtype)

    def truncated(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    def power(a, b):
        return pow(a, b, 2**bits) if b >= 0 else pow(a, b % 2) * (abs(a) == 1)

    for ours, exact in [
        (tl.floor_divide, lambda a, b: a // b),
        (tl.remainder, lambda a, b: a % b),
        (lambda a, b: tl.div(a, b, rounding_mode="trunc"), truncated),
        (tl.fmod, lambda a, b: a - b * truncated(a, b)),
        (tl.pow, power),
    ]:
        wrapped = [[(exact(x, y) - low) % 2**bits + low for y in numbers] for x in [0, *numbers]]
        assert mode(ours)(a, b).tolist() == wrapped
        if ours is not tl.pow:
            assert tl.cat([ours(a, y) for y in numbers], 1).tolist() == wrapped
            assert ours(low, b).tolist() == wrapped[1]


@pytest.mark.parametrize("rounding", ["trunc", "floor"])
def test_a_rounded_quotient_has_a_gradient_of_zero(rounding, mode):
    a = tl.tensor([1, 0, math.inf, -7], requires_grad=True)
    b = tl.tensor([0, 0, 2.0, 2], requires_grad=True)
    quotient = mode(lambda a, b: tl.div(a, b, rounding_mode=rounding))(a, b)
    quotient.sum().backward()
    assert quotient[3].item() == (-3 if rounding == "trunc" else -4)
    assert a.grad.tolist() == b.grad.tolist() == [0] * 4


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("size", [1, 3])
def test_a_product_with_a_single_zero_keeps_nan(bad, size, mode):
    zero, row = tl.zeros(1, 1), tl.full((1, size), bad)
    for result in mode(lambda zero, row: (zero @ row, row.T @ zero))(zero, row):
        assert result.isnan().all()


@pytest.mark.parametrize(
    "losses",
    [
        lambda x, y: (x - y).abs(),
        lambda x, y: tl.nn.functional.l1_loss(x, y, reduction="none"),
        lambda x, y: tl.nn.functional.smooth_l1_loss(x, y, reduction="none", beta=0),
        lambda x, y: (x - y)[:, None].norm(1, dim=1),
    ],
)
def test_a_missing_target_that_is_masked_out_of_an_l1_loss_spoils_no_gradient(losses, mode):
    def gradient(x, target):
        return tl.autograd.grad(losses(x, target).nansum(), x)[0]

    x, target = tl.ones(3, requires_grad=True), tl.tensor([0, math.nan, 2])
    assert mode(gradient)(x, target).tolist() == [1, 0, -1]


@pytest.mark.parametrize("order", [-1, 0.5, 2, 3])
def test_a_norm_that_is_nan_has_a_gradient_that_shows_it(order):
    x = tl.tensor([math.nan, 1, -2], requires_grad=True)
    assert tl.autograd.grad(x.norm(order), x)[0].isnan().all()


def test_nan_has_no_sign_but_is_not_zero(mode):
    x = tl.tensor([math.nan, -0.0, -math.inf, 1e-40])
    signs, count = mode(lambda x: (x.sign(), x.norm(0)))(x)
    assert repr(signs.tolist()) == "[0.0, 0.0, -1.0, 1.0]" and count.item() == 3


@pytest.mark.parametrize("small", [0.0, 1e-30])
def test_prod_does_not_overflow_on_its_way(small, mode):
    def with_gradient(x):
        return (product := x.prod()), tl.autograd.grad(product, x)[0]

    x = tl.tensor([1e30, small, 1e30, 1e-30], requires_grad=True)
    product, gradient = mode(with_gradient)(x)
    assert product.item() == pytest.approx(small * 1e30)
    assert gradient.tolist() == pytest.approx([small, 1e30, small, small * 1e60], rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u1"])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_long_rows_is_the_start_of_their_order(dtype, largest):
    rng = np.random.default_rng(0)
    for rare, k in itertools.product([0, np.nan, np.inf, -np.inf], [0, 1, 2, 7, 40]):
        for spread, share in [(250, 0.003), (250, 0.99), (10**6, 0.003)]:
            with np.errstate(all="ignore"):
                values = np.where(rng.random((3, 400, 2)) < share, rare, rng.random((3, 400, 2)))
                x = tl.tensor((values * spread).astype(dtype))
            for each, dim in [(x, 1), (x[1, :, 0], 0), (x[:0].permute(2, 0, 1), -1)]:
                found = each.topk(k, dim, largest).indices
                assert found.is_contiguous()
                assert found.tolist() == each.argsort(dim, largest).narrow(dim, 0, k).tolist()
