"""Derivatives on request: `grad`, custom Functions, and the checks that find wrong ones."""

import importlib
from typing import TYPE_CHECKING, Any

from ..core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from ..core.gradients import backward, grad
from ..standin.variable import Variable
from . import functional
from .anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from .context import FunctionCtx
from .function import Function, once_differentiable

if TYPE_CHECKING:
    from ..testing.gradcheck import GradcheckError, gradcheck, gradgradcheck
else:

    def __getattr__(name: str) -> Any:
        """PyTorch has its gradient checks here. Ours are a tool of their own, in `testing`."""
        if name not in __all__:
            raise AttributeError(f"autograd.{name} is not in tinygrad_like")
        checks = importlib.import_module("..testing.gradcheck", __name__)
        return globals().setdefault(name, getattr(checks, name))


__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_anomaly_enabled",
    "no_grad",
    "once_differentiable",
    "set_detect_anomaly",
    "set_grad_enabled",
]
