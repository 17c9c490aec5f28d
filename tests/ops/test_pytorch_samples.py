"""PyTorch's own operator samples. One may be refused, but none may give another answer.

Those in float64 are compared with their gradients. `-s` prints the counts.
"""

import collections
import functools

import pytest

import tinygrad_like as tl
from tests.ops.beside import REFUSALS, assert_same_results, torch, translated

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
pytest.importorskip("expecttest")  # PyTorch's samples import it

NAMES = [
    "add", "sub", "mul", "div", "neg", "pow", "floor_divide", "remainder", "exp", "log", "log1p",
    "expm1", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "square", "abs", "sign", "sin", "cos",
    "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "erf", "sigmoid", "floor",
    "ceil", "round", "maximum", "minimum", "clamp", "lerp", "addcmul", "addcdiv", "where",
    "masked_fill", "eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor",
    "logical_not", "isnan", "isinf", "isfinite", "allclose", "equal", "sum", "mean", "prod", "var",
    "std", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "logsumexp", "cumsum",
    "norm", "sort", "argsort", "topk", "softmax", "log_softmax", "matmul", "mm", "bmm", "dot",
    "outer", "einsum", "linalg.norm", "linalg.solve", "linalg.inv", "linalg.cholesky",
    "linalg.slogdet", "reshape", "view", "flatten", "squeeze", "unsqueeze", "transpose", "t",
    "permute", "expand", "repeat", "repeat_interleave", "cat", "stack", "split", "chunk", "unbind",
    "narrow", "flip", "roll", "tril", "triu", "diag", "diagonal", "trace", "gather", "scatter",
    "scatter_add", "index_select", "nonzero", "meshgrid", "view_as", "reshape_as", "expand_as",
    "zeros_like", "ones_like", "full_like", "__getitem__", "asinh", "acosh", "hypot", "nextafter",
    "signbit", "copysign", "fmax", "fmin", "heaviside", "ldexp", "float_power", "logaddexp2",
    "isposinf", "isneginf", "cummax", "cummin", "logcumsumexp", "unique_consecutive", "aminmax",
    "histc", "mode", "scatter_reduce", "fliplr", "flipud", "rot90", "dstack", "diagflat",
    "block_diag", "cartesian_prod", "combinations", "slice_scatter", "select_scatter",
    "sum_to_size", "unravel_index", "inner", "cross", "addmv", "addr", "addbmm", "renorm",
    "as_strided", "tensor_split", "hsplit", "vsplit", "dsplit",
]  # fmt: skip
REORDERED = {
    "polygamma": tl.Tensor.polygamma,
    "where": tl.Tensor.where,
    "einsum": lambda operands, text: tl.einsum(text, operands),
}
RANKING = ("sort", "argsort", "topk", "mode")  # PyTorch leaves ties open, and narrow types tie


def ours(name):
    if name in REORDERED:
        return REORDERED[name]
    owner = tl if "." in name or name in vars(tl) else tl.Tensor
    return functools.reduce(getattr, name.split("."), owner)


def with_its_storage(x):
    """Our form of a tensor, at the same place among the same elements."""
    whole = translated(torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()), [])
    part = whole.as_strided(x.shape, x.stride(), x.storage_offset())
    return part.detach().requires_grad_(x.requires_grad)


def judge(op, sample):
    """Whether the sample ran."""
    leaves = []
    args, kwargs = translated(((sample.input, *sample.args), sample.kwargs), leaves)
    if op.name == "as_strided":
        args = with_its_storage(sample.input), *args[1:]
        leaves = [(theirs, args[0]) for theirs, _ in leaves]
    expected = op(sample.input, *sample.args, **sample.kwargs)
    try:
        got = ours(op.name)(*args, **kwargs)
    except REFUSALS:
        return False
    try:
        assert_same_results(got, expected, leaves)
    except AssertionError as error:
        raise AssertionError(f"{op.name} on {sample.summary()}: {error}") from None
    return True


def samples(op, dtype):
    # `op.sample_inputs` would walk the call stack at each call and reseed at each sample: slow.
    torch.default_generator.manual_seed(0)
    tracked = dtype is torch.float64 and op.supports_autograd
    return list(op.sample_inputs_func(op, "cpu", dtype, tracked))


WIDE = torch.float64, torch.float32, torch.int64, torch.int32, torch.uint8, torch.bool
NARROW = torch.float16, torch.bfloat16, torch.int8, torch.int16


@pytest.mark.parametrize("dtypes", [WIDE, NARROW], ids=["wide", "narrow"])
def test_no_sample_differs_and_nearly_all_run(dtypes):
    from torch.testing._internal.common_methods_invocations import op_db

    ran, refused = collections.Counter(), collections.Counter()
    names = {*NAMES} - {"histc"} if dtypes is NARROW else {*NAMES}  # it rounds the bins' edges
    for op in (op for op in op_db if op.name in names):
        for dtype in (each for each in dtypes if each in op.supported_dtypes("cpu")):
            if dtype in (torch.float64, torch.float32) or op.name not in RANKING:
                for sample in samples(op, dtype):
                    (ran if judge(op, sample) else refused)[op.name] += 1
    print(f"{ran.total()} samples ran; {refused.total()} were refused: {dict(refused)}")
    assert set(ran) == names if dtypes is WIDE else set(refused) - set(ran) == {"nextafter"}
    assert refused.total() < 0.01 * ran.total()
