"""`check_module`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..autograd.trees import mapped
from .gradcheck.check import Check
from .gradcheck.libraries import OWN, library_of, of_call
from .gradcheck.report import GradcheckError, message

__tracebackhide__ = True  # pytest shows the user's line and the report, and not these frames
_WITH_GRAPHS = (OWN, "torch")  # whose tensors say if they require a gradient


def check_module(
    module: Callable[..., Any], *example_inputs: Any, order: int = 1, **options: Any
) -> bool:
    """Check the gradient of every parameter and floating-point input, and return True.

    The module is this library's, PyTorch's, or a JAX pytree that can be called. Raises
    GradcheckError if a gradient is wrong, or if none reaches a parameter that requires one. The
    module is checked in the mode that it is in, and left as it was. With `order=2` second
    derivatives are checked too. `options` go to `gradcheck`.
    """
    check, func, inputs = Check(order, **options), module, example_inputs
    if hasattr(module, "named_parameters"):
        func, inputs = _OnCopies(module), mapped(_as_leaf, example_inputs)

    def run() -> float | None:
        subject = check.subject(func, inputs, of_call(module, inputs))
        parameters = [name for name, role in subject.roles.items() if role == "parameter"]
        reached = subject.reached()
        if unreached := [name for name in parameters if name not in reached]:
            raise GradcheckError(
                message(
                    f"no gradient reaches {', '.join(unreached)}",
                    "because: unused, or cut off by detach(), .data, item() or no_grad",
                    "hint: to leave a parameter out, set its requires_grad to False",
                )
            )
        return check.run(subject)

    return check.verdict(run)


class _OnCopies:
    """A module that gets copies of its inputs: a layer may write to them, but not to leaves."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.forward, self.named_parameters = module.forward, module.named_parameters

    def __call__(self, *inputs: Any) -> Any:
        return self.module(*mapped(lambda x: x.clone() if _is_tensor(x) else x, inputs))


def _is_tensor(x: Any) -> bool:
    return library_of(x) in _WITH_GRAPHS


def _as_leaf(x: Any) -> Any:
    return x.detach().requires_grad_() if _is_tensor(x) and x.dtype.is_floating_point else x
