"""Checks functions of PyTorch's tensors."""
