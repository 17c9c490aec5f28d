"""Derivatives on request: `grad`, custom Functions, and the checks that find wrong ones."""

from ..core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from ..core.gradients import backward, grad
from .context import FunctionCtx
from .function import Function, once_differentiable
from .variable import Variable

__all__ = [
    "Function",
    "FunctionCtx",
    "Variable",
    "backward",
    "enable_grad",
    "grad",
    "inference_mode",
    "no_grad",
    "once_differentiable",
    "set_grad_enabled",
]
