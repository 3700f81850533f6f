"""The options that ONNX Runtime takes as text, and which of them Plumb accepts.

A key is honoured, or it cannot matter to results, or it is refused. Those that cannot matter tune
ONNX Runtime's own threads, memory and graph optimiser, or allow it to be less exact. A key that
is not known here might matter, and is most often misspelt.
"""

import difflib
import fnmatch
from collections.abc import Sequence

from .._errors import InputError

NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
SHRINK_ARENAS = "memory.enable_memory_arena_shrinkage"

# A pattern stands for a family of keys that only tune one part of ONNX Runtime.
SESSION = f"""
    {NO_CPU_FALLBACK} mlas.* optimization.* ep.cuda.* session.external_data_loader.*
    session.intra_op.allow_spinning session.intra_op.spin_* session.intra_op_thread_affinities
    session.inter_op.allow_spinning session.inter_op.spin_* session.force_spinning_stop
    session.dynamic_block_base session.disable_prepacking session.prepack.enable_parallel
    session.use_env_allocators session.use_device_allocator_for_initializers
    session.use_external_initializer_file_buffers_directly
    session.use_ort_model_bytes_directly session.use_ort_model_bytes_for_initializers
    session.load_model_format session.save_model_format
    session.optimized_model_external_initializers_* session.enable_saved_runtime_optimizations
    session.save_external_prepacked_constant_initializers
    session.set_denormal_as_zero session.x64quantprecision session.qdqisint8allowed
    session.disable_quant_qdq session.disable_double_qdq_remover session.enable_quant_qdq_cleanup
    session.disable_qdq_constant_folding session.qdq_matmulnbits_accuracy_level
    session.disable_aot_function_inlining session.graph_optimizations_loop_level
    session.strict_shape_type_inference session.allow_released_opsets_only
""".split()

RUN = f"{SHRINK_ARENAS} disable_synchronize_execution_providers gpu_graph_id qnn.*".split()

_ARENA = "arena_extend_strategy use_arena enable_cpu_mem_arena"
_STREAMS = "device_id has_user_compute_stream user_compute_stream"
_CUDA = f"""
    {_ARENA} {_STREAMS} gpu_mem_limit gpu_external_* do_copy_in_default_stream cudnn_conv*
    enable_cuda_graph use_ep_level_unified_stream use_tf32 prefer_nhwc fuse_conv_bias sdpa_kernel
    tunable_op_* enable_skip_layer_norm_strict_mode
"""
_CORE_ML = """
    device_id flags ModelFormat MLComputeUnits RequireStaticInputShapes EnableOnSubgraphs
    SpecializationStrategy ProfileComputePlan AllowLowPrecisionAccumulationOnGPU ModelCacheDirectory
"""
PROVIDER = {
    "CPUExecutionProvider": f"{_ARENA} device_id".split(),
    "CUDAExecutionProvider": _CUDA.split(),
    "TensorrtExecutionProvider": f"{_STREAMS} trt_*".split(),
    "CoreMLExecutionProvider": _CORE_ML.split(),
    "VulkanExecutionProvider": ["device_id"],
}


def check(key: str, known: Sequence[str], noun: str) -> None:
    if key in known or any(fnmatch.fnmatchcase(key, pattern) for pattern in known):
        return
    similar = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
    remedy = f"did you mean '{similar[0]}'?" if similar else "leave it out"
    raise InputError(f"Plumb cannot honour the {noun} '{key}'; {remedy}")
