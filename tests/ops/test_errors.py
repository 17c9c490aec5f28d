"""Bad arguments raise PyTorch's type of error, with the operation's name and the values."""

import copy

import numpy as np
import pytest

import tinygrad_like as tl

# x is float (2, 3), and i is int64 (2, 3)
CASES = {
    r"add: shapes \(2, 3\) and \(2,\)": lambda T, x, i: x + x[:, 0],
    r"lt: shapes \(2, 3\) and \(3, 2\)": lambda T, x, i: x < i.T,
    r"where: the condition is int64": lambda T, x, i: T.where(i, x, x),
    r"sub: got two bool": lambda T, x, i: i.bool() - i.bool(),
    r"neg: got bool": lambda T, x, i: -i.bool(),
    r"floor_divide: ZeroDivisionError": lambda T, x, i: i // i,
    r"pow: got integers and the exponent -1": lambda T, x, i: i**-1,
    r"bitwise_and: got floats": lambda T, x, i: x & x,
    r"add: got alpha=0.5": lambda T, x, i: i.add(i, alpha=0.5),
    r"clamp: needs min": lambda T, x, i: x.clamp(),
    r"masked_fill: int64 cannot hold -inf": lambda T, x, i: i.masked_fill(i > 0, -T.inf),
    r"exp: got float, needs a tensor": lambda T, x, i: T.exp(1.0),
    r"stack: got int, needs a tensor": lambda T, x, i: T.stack([1, 2]),
    r"cat: got Tensor": lambda T, x, i: T.cat(x),
    r"cat: got no tensors": lambda T, x, i: T.cat([]),
    r"cat: shapes \[\(2, 3\), \(3, 2\)\]": lambda T, x, i: T.cat([x, x.T]),
    r"stack: got shapes \(2, 3\) and \(3, 2\)": lambda T, x, i: T.stack([x, x.T]),
    r"matmul: shapes \(2, 3\) and \(2, 3\)": lambda T, x, i: x @ x,
    r"matmul: got float32 and int64": lambda T, x, i: x @ i.T,
    r"mm: got shapes \(2, 3\) and \(3,\)": lambda T, x, i: x.mm(x[0]),
    r"einsum: subscript j has the sizes 3 and 2": lambda T, x, i: T.einsum("ij,jk", x, x),
    r"einsum: the result 'k'": lambda T, x, i: T.einsum("ij->k", x),
    r"sum: got dim 2, needs one from -2 to 1": lambda T, x, i: x.sum(2),
    r"sum: got dims \(0, -2\)": lambda T, x, i: x.sum((0, -2)),
    r"mean: got int64": lambda T, x, i: i.mean(),
    r"max: shape \(0, 3\) has no elements": lambda T, x, i: x[:0].max(),
    r"argmin: shape \(0, 3\) has no elements": lambda T, x, i: x[:0].argmin(0),
    r"topk: got k=4 for 3": lambda T, x, i: x.topk(4),
    r"view: shape \(4, -1\) does not fit the 6": lambda T, x, i: x.view(4, -1),
    r"reshape: shape \(-1, -1\)": lambda T, x, i: x.reshape(-1, -1),
    r"expand: shape \(2, 3\) does not broadcast to \(4, 3\)": lambda T, x, i: x.expand(4, 3),
    r"permute: got dims \(0,\)": lambda T, x, i: x.permute(0),
    r"split: pieces of \[1, 1\]": lambda T, x, i: x.split([1, 1], 1),
    r"narrow: 3 elements from 1": lambda T, x, i: x.narrow(1, 1, 3),
    r"index: 2 is out of range for dim 0": lambda T, x, i: x[2],
    r"index: index -4 is out of range for size 3": lambda T, x, i: x[:, [-4]],
    r"index: too many indices": lambda T, x, i: x[0, 0, 0],
    r"index: got a float32 tensor": lambda T, x, i: x[x],
    r"index: a mask \(3,\)": lambda T, x, i: x[x[0] > 0],
    r"setitem: shape \(2,\)": lambda T, x, i: x.__setitem__(0, x[:, 0].clone()),
    r"gather: index 3 is out of range": lambda T, x, i: x.gather(1, i),
    r"scatter: index -1 is out of range": lambda T, x, i: x.scatter(1, i * 0 - 1, x),
    r"scatter_reduce: got dim 2": lambda T, x, i: x.scatter_reduce(2, i[:0], x, "amax"),
    r"got float, needs a tensor": lambda T, x, i: x.scatter_reduce(1, i * 0, 2.0, "amax"),
    r"index_select: index 2": lambda T, x, i: x.index_select(0, i[0]),
    r"add_: the result is float32": lambda T, x, i: i.add_(x),
    r"mul_: the result \(2, 3\) does not fit": lambda T, x, i: x[0].mul_(x.clone()),
    r"add_: several elements": lambda T, x, i: x[0].expand(2, 3).add_(1),
    r"zero_: cannot write to a leaf": lambda T, x, i: x.requires_grad_().zero_(),
    r"requires_grad: got .*int64": lambda T, x, i: i.requires_grad_(),
    r"item\(\): the tensor has shape \(2, 3\)": lambda T, x, i: x.item(),
    r"bool\(\): the tensor has shape": lambda T, x, i: bool(x),
    r"float\(\): the tensor has shape": lambda T, x, i: float(x),
    r"has no length": lambda T, x, i: list(x.sum()),
    r"numpy\(\): this tensor requires": lambda T, x, i: np.asarray(x.requires_grad_()),
    r"deepcopy: this tensor is a result": lambda T, x, i: copy.deepcopy(x.requires_grad_() * 2),
    r"tensor: the data does not make a grid": lambda T, x, i: T.tensor([[1], [2, 3]]),
    r"tensor: got str": lambda T, x, i: T.tensor("1"),
    r"zeros: got shape \(-1,\)": lambda T, x, i: T.zeros(-1),
    r"arange: steps of 1 do not lead from 3 to 0": lambda T, x, i: T.arange(3, 0),
    r"randint: got \[2, 2\)": lambda T, x, i: T.randint(2, 2, (1,)),
    r"bernoulli: needs probabilities": lambda T, x, i: x.bernoulli(),
    r"multinomial: a weight is": lambda T, x, i: (-x).multinomial(1),
    r"normal: got std -1": lambda T, x, i: T.normal(x, -1),
    r"linalg.inv: got \(2, 3\)": lambda T, x, i: T.linalg.inv(x),
    r"linalg.solve .*Singular": lambda T, x, i: T.linalg.solve(T.zeros(2, 2), x),
    r"linalg.cholesky .*not positive definite": lambda T, x, i: T.linalg.cholesky(-T.eye(2)),
    r"Normal: needs scale > 0": lambda T, x, i: T.distributions.Normal(x, x),
    r"Categorical: needs classes below 3": (
        lambda T, x, i: T.distributions.Categorical(x).log_prob(i[:, 0])
    ),
}
KINDS = (IndexError, TypeError, ValueError, RuntimeError)


def error_of(library, case):
    with pytest.raises(KINDS) as caught:
        case(library, library.arange(6.0).view(2, 3), library.arange(6).view(2, 3))
    return caught


@pytest.mark.parametrize("message", CASES)
def test_the_message_says_what_is_wrong(message):
    error_of(tl, CASES[message]).match(message)


def test_the_type_is_pytorchs(torch):
    def kinds(library):
        errors = {message: error_of(library, case).value for message, case in CASES.items()}
        return {m: next(k for k in KINDS if isinstance(error, k)) for m, error in errors.items()}

    assert kinds(tl) == kinds(torch)


def test_a_bad_index_writes_nothing():
    x = tl.zeros(3)
    with pytest.raises(IndexError):
        x[[0, 3]] = 1
    assert x.tolist() == [0, 0, 0]
