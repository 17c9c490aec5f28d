"""Real PyTorch models. The other files here import PyTorch, and load only if the user has.

recorder    notes each call of a run, for `debug`
reader      from those notes to a `Graph`
calls       the name, operands and settings of a call
arrays      a tensor's values and memory
products    multiply-adds, from the operators that a call comes down to
meter       what `summary` needs
passes      what `watch` needs
"""

from __future__ import annotations

import sys


def is_loaded() -> bool:
    """Under `python -m tinygrad_like` the name `torch` is this library, which has no `_C`."""
    return "torch._C" in sys.modules


def is_tensor(thing: object) -> bool:
    return is_loaded() and isinstance(thing, sys.modules["torch"].Tensor)


def is_module(thing: object) -> bool:
    return is_loaded() and isinstance(thing, sys.modules["torch"].nn.Module)
