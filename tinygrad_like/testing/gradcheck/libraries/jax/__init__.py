"""Checks functions of JAX's arrays."""
