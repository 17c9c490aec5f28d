"""Runs one call in this library and in PyTorch, and compares all that comes of it.

Arguments are written as NumPy arrays. Each library gets tensors of its own, and floating-point
ones require a gradient unless they are `Fixed`.
"""

import numpy as np

import tinygrad_like as tl


class Fixed(np.ndarray):
    """An array that becomes a tensor without a gradient."""


def fixed(array):
    return np.asarray(array).view(Fixed)


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


def chance(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(0.05, 0.95, shape))


def labels(classes, *shape):
    return np.asarray(np.random.default_rng(shape).integers(0, classes, shape))


def converted(library, item, dtype, memo):
    """`item` with tensors for its arrays. `memo` collects them; one array gives one tensor."""
    if isinstance(item, np.ndarray):
        if id(item) not in memo:
            floating = item.dtype.kind == "f"
            array = np.array(item, dtype if floating else None)
            memo[id(item)] = library.tensor(
                array, requires_grad=floating and type(item) is not Fixed
            )
        return memo[id(item)]
    if isinstance(item, dict):
        return {key: converted(library, value, dtype, memo) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(converted(library, value, dtype, memo) for value in item)
    return item


def flattened(result):
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in flattened(part)]
    return [] if result is None else [result]


def outcome(library, function, args, kwargs, dtype, weights=()):
    """By name: the outputs, the gradients of a weighted sum of them, and the arguments after."""
    memo = {}
    args, kwargs = converted(library, (args, kwargs), dtype, memo)
    outputs = flattened(function(*args, **kwargs))
    found = {f"output {n}": output for n, output in enumerate(outputs)}
    tracked = [output for output in outputs if output.requires_grad]
    if tracked:
        seeds = [library.tensor(normal(*y.shape, seed=9)).to(y.dtype) for y in tracked]
        library.autograd.backward(tracked, seeds)
    for name, x in [*enumerate(memo.values()), *weights]:
        found[f"argument {name}"] = x
        if x.requires_grad:
            found[f"gradient {name}"] = library.zeros_like(x) if x.grad is None else x.grad
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


def assert_same(ours, theirs, dtype):
    assert list(ours) == list(theirs)
    tolerance = 1e-9 if dtype == np.float64 else 1e-4
    for name, expected in theirs.items():
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(
            ours[name], expected, tolerance, tolerance * scale, err_msg=name, strict=True
        )


def compare_functions(torch, name, args, kwargs, dtype):
    ours, theirs = (
        outcome(library, getattr(library.nn.functional, name), args, kwargs, dtype)
        for library in (tl, torch)
    )
    assert_same(ours, theirs, dtype)


def twin_modules(torch, make, dtype):
    """`make(library)` in both, with the same weights, which have gone both ways."""
    ours, theirs = (make(each).to(getattr(each, np.dtype(dtype).name)) for each in (tl, torch))
    drawn = {name: tensor.numpy() for name, tensor in ours.state_dict().items()}
    assert list(drawn) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    # Weights that start at 0 or 1 would hide a mix-up.
    moved = {
        name: array + chance(*array.shape, seed=n) / 4 if array.dtype.kind == "f" else array
        for n, (name, array) in enumerate(drawn.items())
    }
    theirs.load_state_dict({name: torch.tensor(array) for name, array in moved.items()})
    ours.load_state_dict({name: tl.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    return ours, theirs


def compare_modules(torch, modules, args, kwargs, dtype):
    """In training, and then in evaluation, which sees the running statistics of the first call."""
    for training in (True, False):
        ours, theirs = (
            outcome(
                library,
                m.train(training),
                args,
                kwargs,
                dtype,
                m.state_dict(keep_vars=True).items(),
            )
            for library, m in zip((tl, torch), modules, strict=True)
        )
        assert_same(ours, theirs, dtype)
