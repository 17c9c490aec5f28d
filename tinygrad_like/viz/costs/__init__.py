"""`summary`: where a model's parameters, arithmetic and memory are.

measuring   runs the model once
restoring   leaves it as it was
meter       counts for this library's models, as `pytorch/meter.py` does for PyTorch's
rows        from the calls of modules to rows, with repeats folded
table       the rows as text, and for a notebook
"""

from .measuring import summary
from .table import Table

__all__ = ["Table", "summary"]
