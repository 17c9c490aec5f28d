"""Names that can be imported, annotated with, derived from and tested for, but not used."""

from __future__ import annotations

from typing import Any

from ..left_out.accelerators import refused_class, refused_function
from .spelling import expanded


def _refused(what: str, functions: str = "", classes: str = "") -> dict[str, Any]:
    return {
        **{name: refused_function(name, what) for name in expanded(functions)},
        **{name: refused_class(name, what) for name in expanded(classes)},
    }


REFUSED = {
    **_refused("tracing and exporting programs is",
        """fx.{symbolic_trace graph_module._copy_attr} export.export jit.{freeze trace_module}
        _higher_order_ops.associative_scan.associative_scan""",
        """fx.{Proxy Tracer Graph GraphModule Node node.Node proxy.Proxy
        graph_module._CodeOnlyModule} SymInt SymFloat
        SymBool export.ExportedProgram jit.{ScriptModule ScriptFunction RecursiveScriptModule}
        overrides.TorchFunctionMode utils._python_dispatch.TorchDispatchMode"""),
    **_refused("quantisation is", "quantize_per_tensor quantization.quantize_dynamic",
        "ao.quantization.{QuantStub DeQuantStub}"),
    **_refused("sharding tensors is",
        """distributed.{tensor.distribute_tensor tensor._utils.compute_local_shape_and_global_offset
        _composable.fsdp.fully_shard fsdp.fully_shard _functional_collectives.wait_tensor
        _functional_collectives.all_to_all_single_autograd init_device_mesh
        device_mesh.init_device_mesh}""",
        """distributed.tensor.DTensor distributed.device_mesh.DeviceMesh
        distributed.fsdp.{CPUOffloadPolicy FullyShardedDataParallel MixedPrecisionPolicy
        FSDPModule}"""),
    **_refused("this kind of message is", """distributed.{all_to_all all_to_all_single irecv isend
        recv reduce_scatter reduce_scatter_tensor send}"""),
    **_refused("FlexAttention is", "nn.attention.flex_attention.{create_block_mask flex_attention}",
        "nn.attention.flex_attention.{BlockMask AuxRequest}"),
    **_refused("complex tensors are", """complex polar view_as_complex istft
        fft.{fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn}"""),
    **_refused("GPUs are", "cuda.{graph stream current_stream default_stream mem_get_info}",
        "Event Stream cuda.{CUDAGraph StreamContext}"),
    **_refused("this way to define an operation (see library.custom_op) is",
        "_custom_ops.custom_op library.{define impl}", "library.Library"),
    **_refused("running a repository's code is", "hub.{load list help}"),
    **_refused("the profiler (see tl.explain) is", classes="profiler.profile"),
    # Only code that has been refused before could read these.
    "torch.nn.attention.flex_attention._DEFAULT_SPARSE_BLOCK_SIZE": 128,
    "torch.fx.graph_module._USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes",
    "torch.onnx.symbolic_helper.parse_args": lambda *kinds: lambda function: function,
    "torch.onnx.symbolic_opset11.select": refused_function("onnx.select", "export to ONNX is"),
}  # fmt: skip
