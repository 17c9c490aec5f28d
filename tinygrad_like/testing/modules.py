"""`check_module`."""

from __future__ import annotations

from typing import Any

from ..autograd import GradcheckError, gradcheck, gradgradcheck
from ..autograd.trees import mapped
from ..core.node import history
from ..core.tensor import Tensor
from ..nn import Module
from .gradcheck.api import subject_of
from .gradcheck.report import message


def check_module(module: Module, *example_inputs: Any, order: int = 1, **options: Any) -> bool:
    """Check the gradient of every parameter and floating-point input, and return True.

    Raises GradcheckError if one is wrong, or if no gradient reaches a parameter that requires
    one. The module is checked in the mode that it is in, and left as it was. With `order=2`
    second derivatives are checked too. `options` go to `gradcheck`.
    """
    check = checker(order)
    inputs = mapped(_as_leaf, example_inputs)
    func = _OnCopies(module)
    if unreached := _unreached(func, inputs):
        if not options.get("raise_exception", True):
            return False
        raise GradcheckError(
            message(
                f"no gradient reaches {', '.join(unreached)}",
                "because: unused, or cut off by detach(), .data, item() or no_grad",
                "hint: to leave a parameter out, set its requires_grad to False",
            )
        )
    return bool(check(func, inputs, **options))


def checker(order: int) -> Any:
    """The check of derivatives up to this order."""
    if order not in (1, 2):
        raise ValueError(f"got order {order}, needs 1 or 2")
    return gradcheck if order == 1 else gradgradcheck


class _OnCopies:
    """A module that gets copies of its inputs: a layer may write to them, but not to leaves."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.forward, self.named_parameters = module.forward, module.named_parameters

    def __call__(self, *inputs: Any) -> Any:
        return self.module(*mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, inputs))


def _as_leaf(x: Any) -> Any:
    if isinstance(x, Tensor) and x.dtype.is_floating_point:
        return x.detach().requires_grad_()
    return x


def _unreached(module: _OnCopies, inputs: tuple[Any, ...]) -> list[str]:
    """The names of the parameters that are not in the graph of the outputs."""
    subject, roles = subject_of(module, inputs)
    with subject.run(subject.point) as values:
        reached = set(history(value.node for value in values.values() if value.node is not None))
    leaves = zip(roles.items(), subject.sandbox.leaves, strict=True)
    return [name for (name, role), leaf in leaves if role == "parameter" and leaf not in reached]
