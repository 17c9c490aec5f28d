"""Checks functions of this library's tensors."""
