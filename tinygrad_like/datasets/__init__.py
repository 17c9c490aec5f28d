"""Data to learn from: MNIST, and the IDX format that it comes in."""

from .idx import read_idx
from .mnist import load_mnist

__all__ = ["load_mnist", "read_idx"]
