"""`save` and `load`."""

from .checkpoints import load, save

__all__ = ["load", "save"]
