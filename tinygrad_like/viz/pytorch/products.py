"""Counts multiply-adds where all of PyTorch's functions meet: at its operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

Args = Sequence[Any]


def _matmul(first: int) -> Callable[[Args, Any], int]:
    """(..., m, k) by (..., k, n), or by (k,). They come after `first` other arguments."""

    def count(args: Args, _: Any) -> int:
        a, b = args[first : first + 2]
        return math.prod(a.shape) * int(b.shape[-1] if b.ndim > 1 else 1)

    return count


def _convolution(args: Args, out: Any) -> int:
    x, w, is_transposed = args[0], args[1], args[6]
    return math.prod((x if is_transposed else out).shape) * math.prod(w.shape[1:])


def _convolution_backward(args: Args, _: Any) -> int:
    gradient, x, w, is_transposed, wanted = *args[:3], args[7], args[10]
    each = math.prod((x if is_transposed else gradient).shape) * math.prod(w.shape[1:])
    return int(each * sum(wanted[:2]))


def _attention(args: Args, _: Any) -> int:
    query, key, value = args[:3]
    return int(math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1]))


def _recurrent(x: Any, weights: Args) -> int:
    """Each matrix meets each item of each sequence once."""
    return math.prod(x.shape[:-1]) * sum(math.prod(w.shape) for w in weights if w.ndim == 2)


def _bilinear(args: Args, out: Any) -> int:
    """x·W for each output, and that by y."""
    _, inputs, others = args[1].shape
    return int(math.prod(out.shape) * others * (inputs + 1))


_FUSED = "flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention"
_COUNTS: dict[str, tuple[str, Callable[[Args, Any], int]]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm"), ("matmul", _matmul(0))),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv"), ("matmul", _matmul(1))),
    **dict.fromkeys(("convolution", "_convolution"), ("convolution", _convolution)),
    **{f"_scaled_dot_product_{kind}": ("attention", _attention) for kind in _FUSED},
    "_scaled_dot_product_attention_math_for_mps": ("attention", _attention),
    "convolution_backward": ("convolution", _convolution_backward),
    "mkldnn_rnn_layer": ("lstm", lambda args, _: _recurrent(args[0], args[1:3])),
    "_cudnn_rnn": ("rnn", lambda args, _: _recurrent(args[0], args[1])),
    "_trilinear": ("bilinear", _bilinear),
}
# Under `inference_mode` these arrive whole.
_COMPOSITES = {
    *("linear", "matmul", "einsum", "tensordot", "bilinear", "scaled_dot_product_attention"),
    *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"),
}


class Products(TorchDispatchMode):  # type: ignore[misc]  # PyTorch's types are not read
    """Inside the block, `report(name, multiply_adds)` is called for each product."""

    def __init__(self, report: Callable[[str, int], None]) -> None:
        super().__init__()
        self.report = report

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would take seconds to import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        name = func.__name__.partition(".")[0].removesuffix("_")
        if name in _COMPOSITES:
            with self:
                if (out := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return out
        out = func(*args, **kwargs or {})
        if name in _COUNTS and not args[0].is_nested:
            kind, count = _COUNTS[name]
            self.report(kind, count(args, out))
        return out
