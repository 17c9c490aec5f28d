"""Checks functions of JAX's arrays."""

import jax

if jax.__version_info__ < (0, 6):
    raise ImportError(f"gradient checks need JAX 0.6 or later, and found {jax.__version__}")
