"""`save` and `load`.

checkpoints  the two functions, the choice of format, and atomic writes
structure    an object as named arrays, and JSON that refers to them
safetensors  those two in a safetensors file
elements     the bytes of an array, a piece at a time
archive      those two in PyTorch's zip archive
pytorch      reads that archive, and PyTorch's older format
unpickling   reads a pickle without running any code
storages     tensors from PyTorch's sizes and strides
"""

from .checkpoints import load, save

__all__ = ["load", "save"]
