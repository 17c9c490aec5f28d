"""Derivatives of a whole function: products with its Jacobian, the Jacobian and the Hessian.

`inputs` is a tensor or a tuple of them, and so is what `func` returns. Results follow suit. They
have a history only with `create_graph`. With `strict`, an output that does not depend on an
input is an error, where otherwise its derivative is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.grad_mode import GradMode, is_grad_enabled
from ..core.gradients import grad
from ..core.tensor import Tensor, wrap
from ..ops import stack
from ..ops.creation import zeros_like
from .trees import mapped, rebuilt
from .vmap import vmap

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func = Callable[..., Any]


def tracked(x: Tensor) -> Tensor:
    """A copy that requires a gradient of its own, and passes it on if x requires one."""
    return (x if x.requires_grad else x.detach().requires_grad_()).clone()


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor | None],
    create_graph: bool,
    strict: str | None = None,
) -> list[Tensor]:
    """Σ cotangent · ∂output/∂input for each input. `strict` names a caller that allows no zeros."""
    live = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if y.requires_grad]
    found = grad([y for y, _ in live], inputs, [g for _, g in live], True, create_graph, True, True)
    if strict and (len(live) < len(outputs) or any(each is None for each in found)):
        raise RuntimeError(
            f"{strict}: an output does not depend on an input; strict=False gives zeros for that"
        )
    return [zeros_like(x) if each is None else each for x, each in zip(inputs, found, strict=True)]


def push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    tangents: Sequence[Tensor | None],
    create_graph: bool,
    strict: str | None = None,
) -> list[Tensor]:
    """Σ ∂output/∂input · tangent for each output: u·J is linear in u, so differentiate that."""
    with GradMode(True):
        stand_ins = [wrap(np.zeros(y._shape, y.dtype.numpy)) for y in outputs]
        wanted = [u.requires_grad_() for u in stand_ins if u.dtype.is_floating_point]
        products = pull_back(outputs, inputs, stand_ins, True, strict)
        found = iter(pull_back(products, wanted, tangents, create_graph, strict))
    return [next(found) if u.requires_grad else u for u in stand_ins]


def derivatives(
    product: Callable[[Tensor], list[Tensor]], of: Tensor, vectorize: bool, last: bool = False
) -> list[Tensor]:
    """`product` of each one-hot tensor like `of`. Its shape comes first in each result, or last."""
    count, dtype = of.numel(), of.dtype.numpy
    if vectorize or not count:
        stacks = vmap(product)(wrap(np.eye(count, dtype=dtype).reshape(count, *of._shape)))
    else:
        ones = (wrap(np.eye(1, count, i, dtype).reshape(of._shape)) for i in range(count))
        stacks = [stack(rows) for rows in zip(*map(product, ones), strict=True)]
    if last:
        return [each.movedim(0, -1).reshape(each._shape[1:] + of._shape) for each in stacks]
    return [each.reshape(of._shape + each._shape[1:]) for each in stacks]


def _tensors(name: str, role: str, given: Any) -> list[Tensor]:
    tensors = list(given) if isinstance(given, tuple) else [given]
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(
                f"{name}: got {type(each).__name__} in the {role}, "
                "needs a tensor or a tuple of tensors"
            )
    return tensors


def _run(name: str, func: Func, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any]:
    """The inputs as `func` got them, and what it returned."""
    with GradMode(True):
        given = _tensors(name, "inputs", inputs)
        xs = [tracked(x if create_graph else x.detach()) for x in given]
        return xs, func(*[x.clone() for x in xs])  # `func` may write to its arguments


def _vector(name: str, v: Any, like: Sequence[Tensor]) -> Sequence[Tensor | None]:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError(f"{name}: v can be left out only in place of a single number")
        return [None]
    vectors = _tensors(name, "v", v)
    got, needs = [x._shape for x in vectors], [x._shape for x in like]
    if got != needs:
        raise RuntimeError(f"{name}: v has shapes {got}, needs {needs}")
    return vectors


def _finished(results: Any, create_graph: bool) -> Any:
    return results if create_graph else mapped(Tensor.detach, results)


def vjp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and v·J, which is shaped like the inputs. v is shaped like the outputs."""
    xs, result = _run("vjp", func, inputs, create_graph)
    ys = _tensors("vjp", "outputs", result)
    product = pull_back(ys, xs, _vector("vjp", v, ys), create_graph, "vjp" if strict else None)
    return _finished(result, create_graph), rebuilt(inputs, product)


def jvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and J·v, which is shaped like the outputs. v is shaped like the inputs."""
    xs, result = _run("jvp", func, inputs, create_graph)
    ys = _tensors("jvp", "outputs", result)
    product = push_forward(ys, xs, _vector("jvp", v, xs), create_graph, "jvp" if strict else None)
    return _finished(result, create_graph), rebuilt(result, product)


def jacobian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """`J[i][j]` = ∂output i/∂input j, of shape (*output's, *input's).

    It takes a backward pass for each element of the outputs, or with "forward-mode" of the
    inputs. `vectorize` runs them as one, through `vmap`.
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"jacobian: got strategy {strategy!r}, needs reverse-mode or forward-mode")
    xs, result = _run("jacobian", func, inputs, create_graph)
    ys = _tensors("jacobian", "outputs", result)
    with GradMode(create_graph):
        blocks = jacobian_blocks(
            ys, xs, vectorize, strategy == "forward-mode", "jacobian" if strict else None
        )
    return rebuilt(result, [rebuilt(inputs, row) for row in blocks])


def jacobian_blocks(
    ys: list[Tensor], xs: list[Tensor], vectorize: bool, forward: bool, strict: str | None = None
) -> list[list[Tensor]]:
    """∂y/∂x for each y and each x, with a history if gradients are enabled."""
    create_graph = is_grad_enabled()

    def by_output(y: Tensor) -> list[Tensor]:
        return derivatives(lambda u: pull_back([y], xs, [u], create_graph, strict), y, vectorize)

    def by_input(x: Tensor) -> list[Tensor]:
        def product(v: Tensor) -> list[Tensor]:
            return push_forward(ys, [x], [v], create_graph, strict)

        return derivatives(product, x, vectorize, last=True)

    if forward:
        return [list(row) for row in zip(*map(by_input, xs), strict=True)]
    return [by_output(y) for y in ys]


def _gradient_of(name: str, func: Func, inputs: Any, strict: bool) -> tuple[Func, list[Tensor]]:
    """The gradient of a scalar function, and a list to which each call adds the scalar."""
    values: list[Tensor] = []

    def gradient(*xs: Tensor) -> Any:
        value = func(*[x.clone() for x in xs])
        if not isinstance(value, Tensor) or value.numel() != 1:
            got = f"shape {value._shape}" if isinstance(value, Tensor) else type(value).__name__
            raise RuntimeError(f"{name}: the function returned {got}, needs a single number")
        values.append(value)
        return rebuilt(inputs, pull_back([value], xs, [None], True, name if strict else None))

    return gradient, values


def hessian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """`H[i][j]` = ∂²func/∂input i ∂input j, for a `func` that returns a single number."""
    gradient, _ = _gradient_of("hessian", func, inputs, strict)
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, a single number, and v·H, without forming the Hessian H."""
    gradient, values = _gradient_of("vhp", func, inputs, strict)
    _, product = vjp(gradient, inputs, v, create_graph, strict)
    return _finished(values[0], create_graph), product


def hvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, a single number, and H·v. Where H is symmetric, `vhp` is a faster way."""
    gradient, values = _gradient_of("hvp", func, inputs, strict)
    _, product = jvp(gradient, inputs, v, create_graph, strict)
    return _finished(values[0], create_graph), product
