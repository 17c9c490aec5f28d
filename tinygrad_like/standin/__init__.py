"""All that is here only so that PyTorch's programs run.

left_out      names for GPUs and the like, which answer truthfully and raise when used
tensor_types  `FloatTensor` and its kin
variable      `Variable`
in_place      `tl.zero_(x)` for `x.zero_()`
runner        `python -m tinygrad_like script.py`
imports       makes `import torch` find this library
objects       `torch.save(model)`
pickled       the same from the real PyTorch
torchvision   the digits, and their usual transforms
"""
