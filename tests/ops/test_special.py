"""Special functions, integrals, covariances and Kronecker products, beside PyTorch's."""

import math

import pytest

import tinygrad_like as tl
from tests.ops.beside import torch
from tests.ops.modes import as_pytorch, every_mode
from tests.ops.test_pytorch_samples import judge, samples

pytestmark = pytest.mark.filterwarnings("ignore")


def of_reals(T, x):
    names = "erfc erfcx ndtr log_ndtr i0 i0e i1 i1e sinc"
    return [getattr(T.special, name)(x) for name in names.split()]


def of_chances(T, x):
    p, S = x.sigmoid(), T.special
    return p.erfinv(), S.ndtri(p), S.entr(p), S.xlog1py(x, p), S.zeta(3, p), p.polygamma(2)


def of_samples(T, x, y):
    weighted = x.cov(fweights=T.tensor([1, 2, 3]), aweights=y.exp())
    return T.cumulative_trapezoid(x, y), weighted, (x + y).corrcoef()[0, 1], x.kron(y)


@every_mode
@pytest.mark.parametrize(
    "call",
    [(of_reals, (5,)), (of_chances, (5,)), (of_samples, (2, 3), (3,))],
    ids=["reals", "chances", "samples"],
)
def test_in_every_mode(call, check):
    check(*call)


def test_the_gamma_function_and_its_derivatives():
    """PyTorch's trigamma has only about nine digits, so the second derivative is a known one."""
    x = tl.tensor([0.5, 1.0, -0.5], dtype=tl.float64, requires_grad=True)
    assert x.lgamma().tolist() == pytest.approx([math.lgamma(each) for each in x.tolist()])
    assert tl.tensor(-math.inf).lgamma() == math.inf
    (slope,) = tl.autograd.grad(x.lgamma().sum(), x, create_graph=True)
    assert slope.tolist() == pytest.approx(torch.tensor(x.tolist()).double().digamma().tolist())
    (bend,) = tl.autograd.grad(slope.sum(), x)
    assert bend.tolist() == pytest.approx(
        [math.pi**2 / 2, math.pi**2 / 6, math.pi**2 / 2 + 4], 1e-13
    )


def test_derivatives_at_and_near_zero():
    as_pytorch(lambda T, x: [T.special.i1(x * 0), T.special.i0e(x * 0), T.sinc(x * 0.02)], (3,))
    x = tl.zeros((), dtype=tl.float64)
    for function, bend in (tl.i0, 0.5), (tl.sinc, -(math.pi**2) / 3):
        assert tl.func.grad(tl.func.grad(function))(x).item() == pytest.approx(bend)


@pytest.mark.parametrize("dtype, far", [(tl.float32, 100.0), (tl.float64, 800.0)])
def test_the_slope_of_a_bessel_function_overflows_to_infinity(dtype, far, mode):
    x = tl.tensor([far, -far, 3 * far], dtype=dtype, requires_grad=True)
    for function, signs in (tl.i0, [1, -1, 1]), (tl.special.i1, [1, 1, 1]):
        (slope,) = tl.autograd.grad(mode(function)(x).sum(), x)
        assert slope.tolist() == [sign * math.inf for sign in signs]


def test_the_slope_of_log_ndtr_far_in_the_tails():
    x = tl.tensor([-1e6, 30.0], requires_grad=True)
    tl.special.log_ndtr(x).sum().backward()
    assert x.grad.tolist() == pytest.approx([1e6, 0])


def test_the_slope_of_i1e_far_in_the_tails():
    x = tl.tensor([-math.inf, -1e10, 1e10], requires_grad=True)
    tl.special.i1e(x).sum().backward()
    assert x.grad.tolist() == pytest.approx([0, 0, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.polygamma(-1), "needs 0 or more"),
        (lambda x: x.igamma(x.T), "do not broadcast"),
        (lambda x: tl.trapezoid(x, x[:, 0]), "got 2 places for 3 values"),
        (lambda x: x[None].cov(), "at most 2 dimensions"),
        (lambda x: x.cov(aweights=-x[0]), "not negative"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(RuntimeError, match=message):
        use(tl.ones(2, 3))


NAMES = """lgamma digamma polygamma mvlgamma igamma igammac erfc erfinv i0 sinc trapezoid trapz
cumulative_trapezoid cov corrcoef kron special.entr special.erfcx special.i0e special.i1 special.i1e
special.log_ndtr special.ndtr special.ndtri special.xlog1py special.zeta"""


def in_one_precision(sample):
    """PyTorch would round float64 covariances by adding up their weights in float32."""
    if sample.kwargs.get("aweights") is not None and sample.input.dtype is torch.float64:
        sample.kwargs["aweights"] = sample.kwargs["aweights"].double()
    return sample


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES.split())
def test_pytorchs_samples(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    ran = [
        judge(op, in_one_precision(sample))
        for op in op_db
        for dtype in (torch.float64, torch.float32, torch.int64)
        if op.name == name and dtype in op.supported_dtypes("cpu")
        for sample in samples(op, dtype)
    ]
    assert ran
    assert all(ran)
