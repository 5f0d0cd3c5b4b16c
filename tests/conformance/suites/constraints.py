"""Which operands relu, add, softmax and matmul accept, and what they produce.

ttnn ran the real op on a mock board; tt_tensor answers with constraints.check().
"""

from conformance.suites.builders import memory_config

PROGRAM_CONFIGS = {
    "2D": "MatmulMultiCoreReuseMultiCastProgramConfig",
    "1D": "MatmulMultiCoreReuseMultiCast1DProgramConfig",
}


def tensor_spec(tt, tensor):
    memory = memory_config(tt, tensor["memory"])
    basics = tt.Shape(tensor["shape"]), getattr(tt.DataType, tensor["dtype"]), getattr(tt.Layout, tensor["layout"])
    return tt.TensorSpec(*basics, memory.memory_layout, memory.shard_spec, memory.buffer_type)


def output_config(tt, memory):
    """As memory_config(), but a sharded layout may leave its shards to the op."""
    if memory and "layout" in memory and "grid" not in memory:
        layout = getattr(tt.TensorMemoryLayout, memory["layout"])
        return tt.MemoryConfig(layout, getattr(tt.BufferType, memory["buffer"]))
    return memory and memory_config(tt, memory)


def program_config(tt, program):
    if program is None:
        return None
    options = dict(program)
    config, size = getattr(tt, PROGRAM_CONFIGS[options.pop("kind")]), options.pop("grid")
    return config(compute_with_storage_grid_size=tt.CoreCoord(*size), **options)


def accepted(shape, dtype, layout, buffer, memory_layout, shard_shape, orientation):
    return {
        "ok": True,
        "shape": [1] * (4 - len(shape)) + shape,  # softmax works on a view of rank 4
        "dtype": dtype,
        "layout": layout,
        "buffer": buffer,
        "memory_layout": memory_layout,
        "shard_shape": shard_shape,
        "orientation": orientation,
    }


def from_spec(spec):
    memory = spec.memory_config
    shard = memory.shard_spec
    sharding = (None, None) if shard is None else (list(shard.shape), shard.orientation.name)
    names = (part.name for part in (spec.dtype, spec.layout, memory.buffer_type, memory.memory_layout))
    return accepted(list(spec.shape), *names, *sharding)


def observe(tt, case):
    specs = [tensor_spec(tt, tensor) for tensor in case["inputs"]]
    output, program = output_config(tt, case["output"]), program_config(tt, case["program"])
    result = tt.constraints.check(case["op"], specs, output, board="n150", program_config=program)
    return from_spec(result.output) if result.ok else {"ok": False, "has_reasons": bool(result.reasons)}
