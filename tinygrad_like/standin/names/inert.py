"""Names that cannot change a result, whatever they are given."""

from __future__ import annotations

import contextlib
import typing
from typing import Any

from ..left_out.accelerators import answer
from ..left_out.features import unchanged
from .spelling import expanded

VERSION = "2.13.0+tinygrad_like"  # scripts choose their branches by it


def _each(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(expanded(names), value)


class _Block(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """A `with` block or a decorator that changes nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Placement:
    """How a tensor would be sharded. Libraries make these at import, if MPI is installed."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


def _registering(op: Any, function: Any = None, **kwargs: Any) -> Any:
    """A rule for the shapes of an operation, which nothing here needs."""
    return unchanged if function is None else function


INERT = {
    "torch.__version__": VERSION,
    "torch.version.__version__": VERSION,
    # Marks for TorchScript, FX and Dynamo, none of which ever runs
    **_each(unchanged, """jit.{ignore unused export interface script_if_tracing _script_if_tracing
        _overload _overload_method} fx.wrap compiler.{disable allow_in_graph assume_constant_result}
        _dynamo.{disable allow_in_graph assume_constant_result}"""),
    **_each(answer(None), """_C.{_log_api_usage_once _get_tracing_state}
        _dynamo.{mark_static_address mark_static mark_dynamic graph_break reset}
        compiler.{reset cudagraph_mark_step_begin} set_num_interop_threads
        onnx.register_custom_op_symbolic"""),
    **_each(answer(False), """compiler.{is_compiling is_dynamo_compiling is_exporting}
        _dynamo.{is_compiling utils.is_compile_supported} onnx.is_in_onnx_export
        cuda.is_current_stream_capturing xpu.is_current_stream_capturing
        backends.{mkldnn.is_available mkl.is_available opt_einsum.is_available}
        fx._symbolic_trace.is_fx_tracing is_deterministic_algorithms_warn_only_enabled"""),
    # An `autocast` that would be on raises instead.
    **_each(answer(False), "is_autocast_enabled is_autocast_cpu_enabled"),
    "torch.library.register_fake": _registering,
    "torch.jit.annotate": lambda the_type, the_value: the_value,
    # Choices among kernels, of which there is one kind
    **_each(_Block, """backends.{cudnn.flags mkldnn.flags} nn.attention.sdpa_kernel
        _dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex autograd.graph.save_on_cpu
        profiler.record_function autograd.profiler.record_function"""),
    **_each(None, """nn.attention.SDPBackend.{MATH FLASH_ATTENTION EFFICIENT_ATTENTION
        CUDNN_ATTENTION}"""),
    **_each(0, "_C.DispatchKey.{AutocastCPU AutocastCUDA AutocastXPU}"),
    "torch._C.DispatchKeySet": int,
    "torch._dynamo.config.cache_size_limit": 8,
    "torch.backends.opt_einsum.enabled": False,
    "torch.optim.optimizer._default_to_fused_or_foreach": answer((False, False)),
    "torch.get_float32_matmul_precision": answer("highest"),
    "torch.get_deterministic_debug_mode": answer(0),
    "torch.get_num_interop_threads": answer(1),
    "torch.cpu.is_available": answer(True),
    "torch.cpu.device_count": answer(1),
    **_each(_Placement, """distributed.tensor.{Partial Replicate Shard placement_types.Shard
        placement_types._StridedShard}"""),
    # Annotations
    **_each(typing.Final, "jit.Final"),
    **{f"torch.jit.annotations.{x}": vars(typing)[x] for x in ["List", "Dict", "Tuple"]},
    **_each(list, "jit.annotations.{BroadcastingList1 BroadcastingList2 BroadcastingList3}"),
    **_each(Any, "optim.optimizer.ParamsT _C.{Graph Value} fx.node.Target"),
    "torch.types.Number": int | float | bool,
    **_each(int | tuple[int, ...], """nn.common_types.{_size_any_t _size_1_t _size_2_t _size_3_t
        _size_4_t}"""),
}  # fmt: skip
