"""Dense layers."""

from __future__ import annotations

from ...core.calls import overriders
from ...core.modes import state
from ...core.primitives import layers
from ...core.tensor import Tensor, apply
from ...ops._calls import operation
from ...standin.subclasses import ask, has_torch_function
from ._checks import check_floats, expandable


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input·weightᵀ + bias: (..., in) with a weight (out, in) gives (..., out)."""
    if (deferrer := state.deferrer) is not None:  # as a composite would, at less cost
        deferred: Tensor = deferrer.call(linear, (input, weight, bias))
        if deferred is not NotImplemented:
            return deferred
    if overriders and has_torch_function((input, weight, bias)):
        return ask(linear, (input, weight, bias), {})  # type: ignore[no-any-return]
    check_floats("linear", weight, input, bias)
    given, shape = input._shape, weight._shape
    if not given or len(shape) not in (1, 2):
        raise RuntimeError(f"linear: got input {given}, weight {shape}; needs (..., in), (out, in)")
    if given[-1] != shape[-1]:
        raise RuntimeError(
            f"linear: input has {given[-1]} features, weight {shape} needs {shape[-1]}"
        )
    if len(shape) == 2 and (bias is None or bias._shape == shape[:1]):
        return apply(layers.linear, input, weight, bias)
    product = input @ weight.t()
    return product if bias is None else product + expandable("linear", "bias", bias, product._shape)


@operation
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1ᵀ·weight[o]·input2 + bias[o]: (..., A) and (..., B) with (O, A, B) give (..., O)."""
    check_floats("bilinear", input1, input2, weight, bias)
    first, second = input1._shape, input2._shape
    if (
        weight.ndim != 3
        or first[:-1] != second[:-1]
        or first[-1:] + second[-1:] != weight._shape[1:]
    ):
        raise RuntimeError(
            f"bilinear: got {first} and {second} with a weight {weight._shape}; "
            "needs (..., A) and (..., B) with (O, A, B)"
        )
    halfway = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight._shape[:2])
    result = (halfway * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias
