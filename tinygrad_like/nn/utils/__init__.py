"""Gradient clipping, parameters as a vector, and sequences of different lengths."""

from . import rnn
from .clipping import clip_grad_norm_, clip_grad_value_
from .init import skip_init
from .vector import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "rnn",
    "skip_init",
    "vector_to_parameters",
]
