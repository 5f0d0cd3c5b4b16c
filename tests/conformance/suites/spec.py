"""Sharded memory configs: which are legal, what they derive, and how they pad the stored bytes."""

from conformance.suites.builders import grid, memory_config, values
from conformance.suites.readings import describe


def shards(config):
    flat, nd = config.shard_spec, config.nd_shard_spec
    return {
        "memory_layout": config.memory_layout.name,
        "buffer": config.buffer_type.name,
        "shard_spec": None if flat is None else [list(flat.shape), flat.num_cores(), flat.orientation.name],
        "nd_shard_spec": None if nd is None else [list(nd.shard_shape), nd.shard_distribution_strategy.name],
    }


def observe(tt, case):
    dtype, layout, memory = getattr(tt.DataType, case["dtype"]), getattr(tt.Layout, case["layout"]), case["memory"]
    source = values(case["shape"], "float32", "small", case["seed"])
    if "builder" in case:
        spec = tt.TensorSpec(tt.Shape(case["shape"]), dtype, layout, buffer_type=tt.BufferType.L1)
        orientation = getattr(tt.ShardOrientation, memory["orientation"])
        tensor = tt.from_torch(source, spec=getattr(spec, case["builder"])(grid(tt, memory["grid"]), orientation))
    else:
        tensor = tt.from_torch(source, dtype, layout=layout, memory_config=memory_config(tt, memory))
    return {**describe(tt, tensor), **shards(tensor.memory_config())}
