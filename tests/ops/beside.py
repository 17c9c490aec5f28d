"""Runs one call here and in PyTorch, and compares values, dtypes and gradients."""

import numpy as np
import pytest

import tinygrad_like as tl

torch = pytest.importorskip("torch")

REFUSALS = (RuntimeError, TypeError, ValueError, IndexError)


def array_of(x):
    x = x.detach().clone()
    if x.dtype is torch.bfloat16:
        return x.view(torch.int16).numpy().view(tl.bfloat16.numpy)
    return x.numpy(force=True)


def translated(x, leaves):
    """Our form of PyTorch's arguments. Pairs of tensors that need a gradient go in `leaves`."""
    if isinstance(x, torch.Tensor):
        if x.layout is not torch.strided:
            raise TypeError("sparse")
        for theirs, ours in leaves:
            if theirs is x:
                return ours
        ours = tl.tensor(array_of(x), requires_grad=x.requires_grad)
        if x.requires_grad:
            leaves.append((x, ours))
        return ours
    if isinstance(x, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(tl, str(x).removeprefix("torch."), x)
    if isinstance(x, dict):
        return {key: translated(value, leaves) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(translated(each, leaves) for each in x)
    return str(x) if isinstance(x, torch.device) else x


def flattened(x):
    return [leaf for each in x for leaf in flattened(each)] if isinstance(x, (tuple, list)) else [x]


def assert_same(ours, theirs, what="value", single=False):
    """`single` says that float32 went into the result, whatever its dtype."""
    if not isinstance(theirs, torch.Tensor):
        assert ours == theirs, what
        return
    got, expected = ours.detach().numpy(), array_of(theirs)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), what
    if theirs.dtype in (torch.float16, torch.bfloat16):  # PyTorch may round at every step
        tolerance, got, expected = 8 * torch.finfo(theirs.dtype).eps, *np.float64([got, expected])
    elif got.dtype.kind != "f":
        assert np.array_equal(got, expected), f"{what}: {got} against {expected}"
        return
    else:
        tolerance = 2e-5 if single or got.dtype == np.float32 else 1e-9
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    close = np.isclose(got, expected, tolerance, tolerance * min(scale, 100), equal_nan=True)
    assert close.all(), f"{what}: {got[~close][:5]} against {expected[~close][:5]}"


def assert_same_results(ours, theirs, leaves, order=1, single=False):
    """Compare the results, then their derivatives along a fixed direction."""
    pairs = list(zip(flattened(ours), flattened(theirs), strict=True))
    for pair in pairs:
        assert_same(*pair)
    for level in range(order if leaves else 0):
        pairs = [(a, b) for a, b in pairs if getattr(b, "requires_grad", False)]
        weights = [torch.arange(b.numel()).cos().reshape(b.shape).to(b.dtype) for _, b in pairs]
        mine = _gradients(
            tl, [a for a, _ in pairs], [a for _, a in leaves], translated(weights, [])
        )
        try:
            other = _gradients(torch, [b for _, b in pairs], [b for b, _ in leaves], weights)
        except RuntimeError:  # PyTorch lacks a few derivatives
            return
        pairs = list(zip(mine, other, strict=True))
        for pair in pairs:
            assert_same(*pair, f"derivative {level + 1}", single)


def _gradients(library, outputs, inputs, weights):
    used = [(y, w) for y, w in zip(outputs, weights, strict=True) if y.requires_grad]
    if not used:
        return [library.zeros_like(x) for x in inputs]
    outputs, weights = zip(*used, strict=True)
    if library is tl:  # the pass on plain arrays is other code than the recorded one
        plain = tl.autograd.grad(outputs, inputs, weights, True, materialize_grads=True)
    found = library.autograd.grad(outputs, inputs, weights, True, True, materialize_grads=True)
    for a, b in zip(plain, found, strict=True) if library is tl else ():
        assert_same(a, torch.tensor(b.detach().numpy().copy()), "the two backward passes")
    return found
