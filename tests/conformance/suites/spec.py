"""Sharded memory configs: which are legal, what they derive, and how they pad the stored bytes."""

import math

from conformance.suites.builders import grid, memory_config, values
from conformance.suites.readings import describe, random_layout, random_shape

KEEP_REFUSALS = True
DTYPES = ["BFLOAT16", "BFLOAT16", "FLOAT32", "BFLOAT8_B", "BFLOAT4_B", "UINT8", "UINT16", "UINT32"]


def round_up(size, step):
    return -(-size // step) * step


def cases(rng):
    for index in range(900):
        dtype, shape = rng.choice(DTYPES), random_shape(rng, (2, 2, 3, 4))
        shape[-2:] = [size * rng.choice([1, 2, 4]) for size in shape[-2:]]
        layout = random_layout(rng, dtype)
        step = 32 if layout == "TILE" else 1
        x, y = rng.randint(1, 8), rng.randint(1, 8)
        case = {"shape": shape, "dtype": dtype, "layout": layout, "seed": rng.getrandbits(31)}
        memory = {"buffer": "L1", "grid": [[0, 0, x - 1, y - 1]], "orientation": rng.choice(["ROW_MAJOR", "COL_MAJOR"])}
        if index % 9 < 2:
            yield {
                **case,
                "builder": rng.choice(["height_sharded", "width_sharded", "block_sharded"]),
                "memory": memory,
            }
            continue
        if index % 9 < 4:
            shard = [rng.randint(1, size) for size in shape]
            shard[-2:] = [round_up(size, step if rng.random() < 0.9 else 1) for size in shard[-2:]]
            yield {**case, "memory": {**memory, "nd": shard, "buffer": rng.choice(["L1", "DRAM"])}}
            continue
        height, width = math.prod(shape[:-2]) * round_up(shape[-2], step), round_up(shape[-1], step)
        kind = rng.choice(["HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED"])
        rows, columns = (y, x) if memory["orientation"] == "ROW_MAJOR" else (x, y)
        rows, columns = {"H": (x * y, 1), "W": (1, x * y), "B": (rows, columns)}[kind[0]]
        shard = [round_up(-(-height // rows), step), round_up(-(-width // columns), step)]
        if rng.random() < 0.3:
            axis = rng.randrange(2)
            shard[axis] = max(1, shard[axis] + rng.choice([-32, -1, 1, 32]))
        yield {**case, "memory": {**memory, "layout": kind, "shard": shard}}


def shards(config):
    flat, nd = config.shard_spec, config.nd_shard_spec
    return {
        "memory_layout": config.memory_layout.name,
        "buffer": config.buffer_type.name,
        "shard_spec": None if flat is None else [list(flat.shape), flat.num_cores(), flat.orientation.name],
        "nd_shard_spec": None if nd is None else [list(nd.shard_shape), nd.shard_distribution_strategy.name],
    }


def tensor_of(tt, case):
    dtype, layout, memory = getattr(tt.DataType, case["dtype"]), getattr(tt.Layout, case["layout"]), case["memory"]
    source = values(case["shape"], "float32", "small", case["seed"])
    if "builder" in case:
        spec = tt.TensorSpec(tt.Shape(case["shape"]), dtype, layout, buffer_type=tt.BufferType.L1)
        orientation = getattr(tt.ShardOrientation, memory["orientation"])
        return tt.from_torch(source, spec=getattr(spec, case["builder"])(grid(tt, memory["grid"]), orientation))
    return tt.from_torch(source, dtype, layout=layout, memory_config=memory_config(tt, memory))


def observe(tt, case):
    tensor = tensor_of(tt, case)
    return {**describe(tt, tensor), **shards(tensor.memory_config())}
