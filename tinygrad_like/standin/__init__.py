"""All that is here only so that PyTorch's programs run.

These are a part of `tl` itself:

left_out      names for GPUs and the like, which answer truthfully and raise when used
tensor_types  `FloatTensor` and its kin
variable      `Variable`
in_place      `tl.zero_(x)` for `x.zero_()`
oddments      `is_complex` and other questions with one answer
subclasses    `__torch_function__`

These make `import torch` work:

runner        `python -m tinygrad_like script.py`
imports       the finder, and the modules that it makes
names         the tables of all other names: real, inert or refused
distribution  what `importlib.metadata` is told
adapting      the few changes that are made to real packages

These stand behind the tables' real names:

objects       `torch.save(model)`
pickled       the same from the real PyTorch
files         how safetensors reads a file
hub           downloading weights
library       `custom_op`
foreach       operations on lists of tensors
pytree        nested containers
spectra       `stft`
ranks         `cuda.set_device` in a data-parallel script
utilities     small private functions
torchvision   the digits and their usual transforms, where the real package is not installed
"""
