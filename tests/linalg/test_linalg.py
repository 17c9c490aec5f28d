"""Factorisations and solvers: beside PyTorch's, in every mode, and on PyTorch's own samples."""

import collections
import operator

import numpy as np
import pytest

import tinygrad_like as tl
from tests.ops.beside import assert_same_results, torch, translated
from tests.ops.modes import every_mode
from tests.ops.test_pytorch_samples import samples
from tinygrad_like.linalg import top_level

pytestmark = pytest.mark.filterwarnings("ignore")
SQUARES, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 2, 4)


def positive(T, a):
    return a @ a.mT + T.eye(3, dtype=a.dtype)


def spectrum(T, a):
    values, vectors = T.linalg.eigh(a + a.mT, "U")
    return values, vectors**2


def full_svd(T, a):
    """PyTorch gives no gradient to the added columns, so take theirs from the others."""
    u, s, _ = T.linalg.svd(a)
    rest, first = u[..., 2:], u[..., :2]
    return s, rest @ rest.mT if T is tl else T.eye(4) - first @ first.mT


CALLS = {
    "triangular": (
        lambda T, a, b: T.linalg.solve_triangular(positive(T, a), b, upper=True, left=False),
        *((3, 3), (2, 1, 3)),
    ),
    "cholesky_solve": (
        lambda T, a, b: b.cholesky_solve(T.linalg.cholesky_ex(positive(T, a)).L),
        *(SQUARES, (3, 2)),
    ),
    "eigh": (spectrum, SQUARES),
    "qr": (lambda T, a, b: (T.linalg.qr(a), T.linalg.qr(b)), TALL, WIDE),
    "lu": (lambda T, a, b: (T.linalg.lu(a), T.linalg.lu(b)), TALL, WIDE),
    "lu_solve": (lambda T, a, b: T.linalg.lu_solve(*T.linalg.lu_factor(a), b), SQUARES, (3, 1)),
    "pinv of rank 2": (lambda T, a, b: T.linalg.pinv(a @ b, rtol=1e-9), TALL, WIDE),
    "lstsq": (lambda T, a, b: T.linalg.lstsq(a, b).solution, TALL, (2, 4, 1)),
    "powers": (lambda T, a: (a.matrix_exp(), positive(T, a).matrix_power(-3)), SQUARES),
    "full svd": (full_svd, TALL),
}


@every_mode
@pytest.mark.parametrize("name", CALLS)
def test_in_every_mode(name, check):
    check(*CALLS[name])


def test_cholesky_ex_says_which_matrix_fails_and_where():
    good, bad = tl.eye(3) * 4, tl.diag(tl.tensor([1.0, -1.0, 1.0]))
    factor, info = tl.linalg.cholesky_ex(tl.stack([good, bad, good * tl.nan]))
    assert info.tolist() == [0, 2, 1]
    assert factor[0].equal(tl.eye(3) * 2)
    assert factor[1:].isnan().all()


def test_repeated_eigenvalues_have_a_gradient():
    a = tl.eye(3, requires_grad=True)
    tl.linalg.eigvalsh(a).sum().backward()
    assert a.grad.equal(tl.eye(3))


def test_without_scipy_the_error_says_what_to_install(python):
    code = "import sys; sys.modules['scipy'] = None; import tinygrad_like as tl; tl.eye(2).lu()"
    assert "pip install scipy" in python("-c", code, fails=True).stderr


A, ONES = tl.eye(3), tl.ones(3).int()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tl.linalg.eigh(A[:2]), "eigh: .* needs square"),
        (lambda: tl.linalg.qr(A, "full"), "got mode 'full'"),
        (lambda: tl.linalg.qr(A.long()), "needs a floating-point"),
        (lambda: tl.linalg.solve_triangular(A, A[:2], upper=True), "does not fit"),
        (lambda: tl.cholesky_solve(A, A.double()), "needs one dtype"),
        (lambda: tl.cholesky_inverse(A * 0), "singular"),
        (lambda: tl.linalg.lu_factor(A * 0), "singular"),
        (lambda: tl.linalg.lu_solve(A, ONES * 4, A), "pivots from 1 to 3"),
        (lambda: tl.linalg.lstsq(A, A[:2]), "does not fit"),
        (lambda: tl.linalg.cholesky_ex(-A, check_errors=True), "not positive definite"),
        (lambda: tl.linalg.lu(A.bfloat16()), "needs float32"),
        (lambda: tl.linalg.eig(A), "eigh"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(RuntimeError, match=message):
        use()


def singular_vectors(result, a):
    k = min(a.shape[-2:])
    u, s, v = result
    v = v.mT if hasattr(result, "Vh") else v
    return u[..., :k] ** 2, s, v[..., :k] ** 2, u.shape[-1], v.shape[-1]


# What is compared where the results are unique only up to signs.
UNIQUE = {"svd": singular_vectors, "eigh": lambda result, a: (result[0], result[1] ** 2)}
# PyTorch gives gradients to the triangle that these do not read.
LOWER_ONLY = ("cholesky_solve", "cholesky_inverse")
TOP_LEVEL = top_level.__all__


def test_the_names_that_load_late_are_all_there():
    assert all(getattr(tl, name) is getattr(top_level, name) for name in TOP_LEVEL)
    methods = {name for name in vars(top_level.MatrixMethods) if name[0] != "_"}
    assert methods == {name for name in TOP_LEVEL if hasattr(tl.Tensor, name)}


def judge(op, sample):
    name, leaves = op.name.removeprefix("linalg."), []
    given = (sample.input, *sample.args)
    args, kwargs = translated((given, sample.kwargs), leaves)
    function = operator.attrgetter(op.name)
    got, expected = function(tl)(*args, **kwargs), function(torch)(*given, **sample.kwargs)
    if name in UNIQUE:
        got, expected = UNIQUE[name](got, args[0]), UNIQUE[name](expected, args[0])
    if name == "lstsq":  # PyTorch has no gradient of the singular values
        got, expected = (*got[:3], got[3].detach()), (*expected[:3], expected[3].detach())
    is_one_sided = name in LOWER_ONLY or op.variant_test_name == "hermitian"
    assert_same_results(got, expected, [] if is_one_sided else leaves)


@pytest.mark.slow
def test_pytorchs_samples():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    names = {*TOP_LEVEL, *[f"linalg.{name}" for name in tl.linalg.__all__]}
    same, different = collections.Counter(), []
    for op in (op for op in op_db if op.name in names and op.variant_test_name != "singular"):
        for sample in samples(op, torch.float64):
            try:
                judge(op, sample)
                same[op.name] += 1
            except (AssertionError, RuntimeError, TypeError, IndexError) as error:
                different.append(f"{op.name} on {sample.summary()}: {error}"[:330])
    print(same.total(), "samples agree")
    assert not different, "\n".join(different)
    aliases = {"det", "inverse", "matrix_power", "slogdet", "linalg.matrix_exp", "linalg.matmul"}
    assert set(same) == names - aliases - {"linalg.LinAlgError"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tinygrad_like", "torch"])
def test_a_compiled_step_may_be_the_first_to_use_what_loads_late(python, tmp_path, name):
    pytest.importorskip("llvmlite")
    script = f"""if True:
        import {name} as T

        @T.compile(fullgraph=True)
        def step(a):
            return a.det() + T.matrix_exp(a - a) + T.distributions.Exponential(a + 1).mean

        print(*[step(T.eye(1) * n).item() for n in (1, 3, 1, 3)], bool(step.report().kernels))
    """
    (tmp_path / "script.py").write_text(script)
    assert python("-m", "tinygrad_like", "script.py").stdout == "2.5 4.25 2.5 4.25 True\n"


def test_gels_fits_a_polynomial_whose_columns_differ_in_size():
    powers = tl.linspace(0, 100, 50)[:, None] ** tl.arange(4)
    factors = tl.tensor([[1.0], [1e-2], [1e-4], [1e-6]])
    found = tl.linalg.lstsq(powers, powers @ factors, driver="gels").solution
    assert (found / factors).flatten().tolist() == pytest.approx([1] * 4, rel=1e-2)


def test_the_default_driver_finds_the_rank_by_pivoted_qr(mode):
    """The values are those of PyTorch, in a call whose pivots happen to start as zeros."""
    doubtful = [[3.0, -4, -4], [-4, 3, 3], [4, -2, -3], [0, 2, 2]]
    a, b = tl.stack([tl.tensor(doubtful), tl.eye(4, 3)]), tl.ones(2, 4)
    solution, rank = mode(lambda a, b: tl.linalg.lstsq(a, b, 0.25)[::2])(a, b)
    assert rank.tolist() == [2, 3]
    assert solution.flatten().tolist() == pytest.approx([0.2154, 0.1181, 0.0571, 1, 1, 1], abs=1e-4)
    assert tl.linalg.lstsq(a, b, 0.25, driver="gelsd").rank.tolist() == [1, 3]
    assert tl.linalg.lstsq(a[0], tl.ones(4, 0), 0.25).rank == 2


def test_the_gradient_of_a_fit_below_full_rank():
    def gradients(lib, driver):
        a = lib.tensor([[1.0, 2, 2], [0, 1, 1], [3, 1, 1], [2, 2, 2]]).double().requires_grad_()
        b = lib.arange(4.0).double().requires_grad_()
        lib.linalg.lstsq(a, b, driver=driver).solution.square().sum().backward()
        return [*a.grad.flatten().tolist(), *b.grad.tolist()]

    assert gradients(tl, None) == pytest.approx(gradients(torch, "gelsd"))


@pytest.mark.parametrize("n", [191, 192, 250])
def test_the_gradient_of_a_large_cholesky_factor(n):
    def gradient(T):
        root = T.linspace(0, 1e4, 2 * n * n, dtype=T.float64).sin().view(2, n, n).requires_grad_()
        T.linalg.cholesky(root @ root.mT + T.eye(n, dtype=T.float64)).cos().sum().backward()
        return root.grad.numpy()

    np.testing.assert_allclose(gradient(tl), gradient(torch), rtol=1e-7, atol=1e-9)


def test_a_large_matrix_that_is_nearly_or_quite_a_triangle_is_solved_or_found_singular():
    a = tl.ones(200, 200, dtype=tl.float64).triu() + tl.eye(200, dtype=tl.float64)
    b = tl.linspace(0, 1e3, 3 * 200 * 100, dtype=tl.float64).sin().view(3, 200, 100)
    for below in (0, 1):
        a[150, 20] = below
        np.testing.assert_allclose((a @ tl.linalg.solve(a, b)).numpy(), b.numpy(), atol=1e-10)
    a[150, 20] = a[7, 7] = 0
    with pytest.raises(RuntimeError, match=r"linalg.solve of shape \(200, 200\): Singular"):
        tl.linalg.solve(a, b)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_a_triangle_is_solved_alike_for_one_column_and_for_two(upper, unit):
    a, b = tl.arange(1.0, 19).view(2, 3, 3), tl.arange(6.0).view(3, 2)
    one, two = (
        tl.linalg.solve_triangular(a, x, upper=upper, unitriangular=unit) for x in (b[:, :1], b)
    )
    np.testing.assert_allclose(one.numpy(), two[..., :1].numpy(), rtol=1e-5)
