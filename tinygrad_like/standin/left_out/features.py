"""Sparse tensors, other processes, and the tools that carry a model out of Python."""

from __future__ import annotations

from types import SimpleNamespace

from .accelerators import refusing

sparse = SimpleNamespace(**refusing("sparse", "sparse tensors are", "mm coo_tensor FloatTensor"))
sparse_coo_tensor, spmm = sparse.coo_tensor, sparse.mm
onnx = SimpleNamespace(**refusing("onnx", "export to ONNX is", "export"))
jit = SimpleNamespace(
    is_scripting=lambda: False,
    is_tracing=lambda: False,
    **refusing("jit", "TorchScript (see tl.compile) is", "script trace save load"),
)
multiprocessing = SimpleNamespace(
    **refusing("multiprocessing", "training in several processes is", "spawn Process Pool")
)
