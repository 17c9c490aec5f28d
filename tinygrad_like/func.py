"""Transforms of functions, which compose: `vmap(grad(loss))` gives a gradient for each sample.

Arguments and results may be tensors in nested tuples, lists and dicts. A result has a history
only if gradients are enabled and it depends on a tensor outside that requires one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .autograd.functional import jacobian_blocks, pull_back, push_forward, tracked
from .autograd.trees import leaves, mapped, named_leaves, rebuilt, tensors_in
from .autograd.vmap import vmap
from .core.grad_mode import GradMode, is_grad_enabled
from .core.modes import settle
from .core.node import history, next_sequence_number
from .core.tensor import Tensor
from .nn import Module
from .ops import stack

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp",
    "stack_module_state", "vjp", "vmap",
]  # fmt: skip

Func = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Trace:
    """A call of `func`, recorded so that it can be differentiated by the arguments `argnums`."""

    def __init__(
        self, name: str, func: Func, args: Sequence[Any], argnums: Argnums, has_aux: bool
    ) -> None:
        settle("a function transform")  # or older work would get its nodes after `start`
        self.start, enabled = next_sequence_number(), is_grad_enabled()
        args, numbers = list(args), _positions(name, argnums, len(args))
        with GradMode(True):
            chosen = [mapped(functools.partial(_tracked, name), args[i]) for i in numbers]
            for number, tree in zip(numbers, chosen, strict=True):
                args[number] = mapped(Tensor.clone, tree)  # `func` may write to its arguments
            result = func(*args)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{name}: with has_aux the function needs to return (output, aux)")
        self.inputs = chosen[0] if isinstance(argnums, int) else tuple(chosen)
        self.output = result[0] if has_aux else result
        self.aux: list[Any] = [result[1]] if has_aux else []
        self.xs, self.ys = leaves(self.inputs), leaves(self.output)
        for y in self.ys:
            if not isinstance(y, Tensor):
                raise RuntimeError(f"{name}: the function returned {type(y).__name__}, not tensors")
        self.recorded = enabled and self.reaches_outside(result)
        if not self.recorded:
            self.output, self.aux = mapped(_detached, (self.output, self.aux))

    def reaches_outside(self, tree: Any) -> bool:
        """Whether gradients would flow from these tensors to any that is older than the call."""
        roots = [node for x in tensors_in(tree) if (node := x._history()) is not None]
        nodes = history(roots, since=self.start)
        return any(each and each.seq < self.start for n in nodes for each in (n, *n.parents))

    def records(self, vectors: Sequence[Tensor]) -> bool:
        """Whether a product with these vectors needs a history."""
        return is_grad_enabled() and (self.recorded or any(v.requires_grad for v in vectors))


def _positions(name: str, argnums: Argnums, count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    positions = [number % count for number in numbers if -count <= number < count]
    if not numbers or len(set(positions)) < len(numbers):
        raise RuntimeError(
            f"{name}: got argnums {argnums}, needs different ones of {count} arguments"
        )
    return positions


def _tracked(name: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor) or not x.dtype.is_floating_point:
        got = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise RuntimeError(f"{name}: cannot differentiate by {got}, needs floating-point tensors")
    return tracked(x)


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) else x


def _like(name: str, role: str, tree: Any, model: Any) -> list[Tensor]:
    """The tensors of `tree`, in the order of those of `model`, which they need to match."""
    given, wanted = dict(named_leaves(tree)), dict(named_leaves(model))
    got, needs = ({k: getattr(x, "_shape", x) for k, x in d.items()} for d in (given, wanted))
    if got != needs:
        raise RuntimeError(f"{name}: the {role} have shapes {got}, need {needs}")
    return [given[key] for key in wanted]


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """A function that gives (gradient, value) of `func`, or (gradient, (value, aux))."""

    def both(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("grad", functools.partial(func, **kwargs), args, argnums, has_aux)
        if not isinstance(trace.output, Tensor) or trace.output.ndim:
            shapes = ", ".join(str(y._shape) for y in trace.ys)
            raise RuntimeError(f"grad: the function returned shape {shapes}, needs a scalar ()")
        gradient = rebuilt(trace.inputs, pull_back(trace.ys, trace.xs, [None], trace.recorded))
        return gradient, (trace.output, *trace.aux) if has_aux else trace.output

    return both


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """A function that gives the gradient of the scalar `func` by the arguments `argnums`.

    With `has_aux`, `func` returns (scalar, aux), and the new function (gradient, aux).
    """
    both = grad_and_value(func, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, value = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function from u to u·J with an entry for each primal, and any aux."""
    trace = _Trace("vjp", func, primals, tuple(range(len(primals))), has_aux)

    def product(cotangents: Any) -> Any:
        us = _like("vjp", "cotangents", cotangents, trace.output)
        return rebuilt(trace.inputs, pull_back(trace.ys, trace.xs, us, trace.records(us)))

    return trace.output, product, *trace.aux


def jvp(
    func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, J·tangents, and any aux. `primals` and `tangents` are tuples."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals is a {type(primals).__name__}, needs to be a tuple")
    vs = _like("jvp", "tangents", tangents, primals)
    trace = _Trace("jvp", func, primals, tuple(range(len(primals))), has_aux)
    product = push_forward(trace.ys, trace.xs, vs, trace.records(vs), "jvp" if strict else None)
    return trace.output, rebuilt(trace.output, product), *trace.aux


def _jacobian(name: str, func: Func, argnums: Argnums, has_aux: bool) -> Func:
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace(name, functools.partial(func, **kwargs), args, argnums, has_aux)
        with GradMode(trace.recorded):
            blocks = jacobian_blocks(trace.ys, trace.xs, vectorize=True, forward=name == "jacfwd")
        result = rebuilt(trace.output, [rebuilt(trace.inputs, row) for row in blocks])
        return (result, *trace.aux) if has_aux else result

    return jacobian


def jacrev(func: Func, argnums: Argnums = 0, *, has_aux: bool = False) -> Func:
    """A function that gives the Jacobian of `func`, row by row: best with few outputs."""
    return _jacobian("jacrev", func, argnums, has_aux)


def jacfwd(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """A function that gives the Jacobian of `func`, column by column: best with few inputs."""
    return _jacobian("jacfwd", func, argnums, has_aux)


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of its own for the one call.

    With `tie_weights`, a tensor given under one name of a shared weight stands for the others
    too. With `strict`, every parameter and buffer needs to be given, and nothing else.
    """
    given = _merged(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own |= dict(module.named_buffers(remove_duplicate=False))
    if tie_weights:
        given |= _tied(given, own)
    if strict and given.keys() != own.keys():
        missing, extra = sorted(own.keys() - given), sorted(given.keys() - own)
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {extra}")
    places = {name: _place(module, name) for name in given}
    before = {name: attributes[key] for name, (attributes, key) in places.items()}
    try:
        for name, (attributes, key) in places.items():
            attributes[key] = given[name]
        args = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*args, **kwargs or {})
    finally:
        for name, (attributes, key) in places.items():
            attributes[key] = before[name]


def _merged(dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for each in [dicts] if isinstance(dicts, Mapping) else dicts:
        if repeated := sorted(merged.keys() & each.keys()):
            raise ValueError(f"functional_call: {repeated} are given in several dicts")
        merged.update(each)
    return merged


def _tied(given: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The given tensors, under all the names of those that they stand for."""
    new: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if new.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(
                f"functional_call: {name} is tied to a weight that got another tensor; "
                "give them the same one, or pass tie_weights=False"
            )
    return {name: new[id(old)] for name, old in own.items() if id(old) in new}


def _place(module: Module, name: str) -> tuple[dict[str, Any], str]:
    """Where an attribute is kept. Setting it there skips the check that it stays a Parameter."""
    path, _, key = name.rpartition(".")
    attributes = vars(module.get_submodule(path))
    if key not in attributes:
        raise RuntimeError(f"functional_call: {type(module).__name__} has no tensor {name!r}")
    return attributes, key


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, stacked into new leaves for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs models of one class, all in the same mode")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            name: stack([each[name].detach() for each in states]).requires_grad_(x.requires_grad)
            for name, x in states[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
