"""Sparse tensors, other processes, and the tools that carry a model out of Python."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .accelerators import refusing


def unchanged(function: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator that changes nothing, with or without options in brackets."""
    return function if callable(function) or isinstance(function, property | str) else unchanged


sparse = SimpleNamespace(**refusing("sparse", "sparse tensors are", "mm coo_tensor FloatTensor"))
sparse_coo_tensor, spmm = sparse.coo_tensor, sparse.mm
onnx = SimpleNamespace(**refusing("onnx", "export to ONNX is", "export"))
jit = SimpleNamespace(
    script=unchanged,  # a script computes what its Python would
    is_scripting=lambda: False,
    is_tracing=lambda: False,
    **refusing("jit", "TorchScript (see tl.compile) is", "trace save load"),
)
multiprocessing = SimpleNamespace(
    **refusing("multiprocessing", "training in several processes is", "spawn Process Pool")
)
