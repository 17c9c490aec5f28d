"""`vmap`: write a function for one example, and run it on a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..core.modes import watching
from ..core.tensor import Tensor, wrap
from ..ops import cat
from .example import ExampleTape
from .trees import leaves, rebuilt


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives `stack([func(x) for x in xs])`, with each operation run once.

    `in_dims` is the dimension to map over: one for all the arguments, or a tuple with one for
    each, where None passes an argument whole. `out_dims` is where the results get the batch.
    Both may be nested as the arguments and results are. Keyword arguments are passed whole.
    `randomness` says whether examples get "different" random numbers or the "same".
    `chunk_size` bounds the memory, by taking so many examples at a time.

    `func` runs once, on the first example. What would then be the same for all is an error:
    `item()`, `if x > 0`, shapes that depend on values, and writes to tensors from outside.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: got randomness {randomness!r}, needs error, different or same")
    if chunk_size is not None and (chunk_size < 1 or randomness == "same"):
        raise ValueError(f"vmap: got chunk_size {chunk_size}, needs 1 or more, and no same draws")

    @functools.wraps(func, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        pairs = zip(leaves(args), _dims("in_dims", in_dims, args), strict=True)
        batches = {i: _batch_first(x, dim) for i, (x, dim) in enumerate(pairs) if dim is not None}
        sizes = sorted({len(batch) for batch in batches.values()})
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions have sizes {sizes}, need one size")
        chunks = [batches]
        if chunk_size is not None and sizes[0] > chunk_size:
            starts = range(0, sizes[0], chunk_size)
            chunks = [{i: x[s : s + chunk_size] for i, x in batches.items()} for s in starts]
        call = functools.partial(func, **kwargs)
        results = [_run(call, args, chunk, out_dims, randomness) for chunk in chunks]
        if len(results) == 1:
            return results[0]
        columns = zip(_dims("out_dims", out_dims, results[0]), *map(leaves, results), strict=True)
        return rebuilt(results[0], [xs[0] if dim is None else cat(xs, dim) for dim, *xs in columns])

    return batched


def _run(
    func: Callable[..., Any], args: Any, batches: dict[int, Tensor], out_dims: Any, randomness: str
) -> Any:
    """`batches` has the mapped leaves of `args`, by their positions among the leaves."""
    tape = ExampleTape(len(next(iter(batches.values()))), randomness)
    given = [tape.example_of(batches[i]) if i in batches else x for i, x in enumerate(leaves(args))]
    with watching(tape):
        result = func(*rebuilt(args, given))
        # A view may be out of date, and taking it again belongs on the tape.
        values = [x._value() if isinstance(x, Tensor) else x for x in leaves(result)]
    tape.replay()
    outputs = []
    for x, value, dim in zip(
        leaves(result), values, _dims("out_dims", out_dims, result), strict=True
    ):
        is_tensor = isinstance(x, Tensor)
        operand = tape.operand(tape.op_of(value.array), value.node) if is_tensor else None
        if dim is None and not (operand and operand.batched):
            outputs.append(x)
        elif dim is None:
            raise ValueError("vmap: out_dims is None for a result that differs between examples")
        elif operand is None:
            raise ValueError(f"vmap: the function returned {type(x).__name__}, needs tensors")
        else:
            whole = operand.expanded()
            outputs.append(wrap(whole.array, whole.node).movedim(0, dim))
    return rebuilt(result, outputs)


def _dims(role: str, dims: Any, tree: Any) -> list[int | None]:
    """A dimension for each leaf of `tree`."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(leaves(tree))
    if isinstance(dims, Mapping) and isinstance(tree, Mapping) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dims(role, dims[key], tree[key])]
    branches = tree if isinstance(tree, tuple | list) else [tree] * isinstance(tree, Tensor)
    if isinstance(dims, tuple | list) and len(dims) == len(branches):
        return [dim for pair in zip(dims, branches, strict=True) for dim in _dims(role, *pair)]
    raise ValueError(f"vmap: {role} has {dims!r}, which does not match what it is to describe")


def _batch_first(x: Any, dim: int) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(f"vmap: cannot map over {type(x).__name__}; give it None in in_dims")
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"vmap: cannot map over dimension {dim} of shape {x._shape}")
    return x.movedim(dim, 0)
