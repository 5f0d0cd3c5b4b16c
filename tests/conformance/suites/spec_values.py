"""What loaders read off the plain values: a memory config's hash, which they put in file names, and a shape's sizes."""

import json

from conformance.suites import spec
from conformance.suites.builders import grid, memory_config
from tt_tensor.spec.memory_config import hash_in_ttnn

KEEP_REFUSALS = False
BUFFERS = ["DRAM", "L1", "L1_SMALL", "TRACE"]
LAYOUTS = ["INTERLEAVED", "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED"]
STRATEGIES = ["ROUND_ROBIN_1D", "GRID_2D", "CONTIGUOUS_1D"]
FLAGS = ["per_core_allocation", "range_lockstep_allocation"]


def cases(rng):
    for rank in range(7):
        yield {"sizes": [rng.randint(2, 200) for _ in range(rank)]}
    for buffer in BUFFERS:
        yield from ({"bare": [layout, buffer]} for layout in LAYOUTS)
    for _ in range(120):
        ranges = [[x, rng.randint(0, 3), x + rng.randint(0, 2), rng.randint(3, 9)] for x in rng.sample([0, 3, 6, 9], 4)]
        memory = {"buffer": rng.choice(BUFFERS), "grid": ranges[: rng.randint(0, 4)]}
        memory["orientation"] = rng.choice(["ROW_MAJOR", "COL_MAJOR"])
        sizes = [rng.randint(1, 1 << rng.randint(1, 31)) for _ in range(6)]
        if rng.random() < 0.5:
            yield {"memory": {**memory, "nd": sizes[: rng.randint(0, 6)]}, "strategy": rng.choice(STRATEGIES)}
        else:
            flags = rng.choice([[], FLAGS[:1], FLAGS[1:]])
            memory |= {"layout": rng.choice(LAYOUTS[1:]), "shard": sizes[:2], **({"buffer": "L1"} if flags else {})}
            yield {"memory": memory, "flags": flags}
    yield from [{"tensor": case} for case in spec.cases(rng)][:150]


def sizes_at_each_index(tt, shape):
    out_of_range = RuntimeError if tt.__name__ == "ttnn" else IndexError
    for index in range(-8, 8):
        try:
            yield shape[index]
        except out_of_range:
            yield None


def config_of(tt, case):
    if "bare" in case:
        layout, buffer = case["bare"]
        return tt.MemoryConfig(getattr(tt.TensorMemoryLayout, layout), getattr(tt.BufferType, buffer))
    if "tensor" in case:  # It has gained the other form of its shards.
        return spec.tensor_of(tt, case["tensor"]).memory_config()
    memory = case["memory"]
    if "strategy" in case:
        order = (
            getattr(tt.ShardOrientation, memory["orientation"]),
            getattr(tt.ShardDistributionStrategy, case["strategy"]),
        )
        shards = tt.NdShardSpec(tt.Shape(memory["nd"]), grid(tt, memory["grid"]), *order)
        return tt.MemoryConfig(getattr(tt.BufferType, memory["buffer"]), shards)
    config = memory_config(tt, memory)
    flagged = json.loads(config.to_json()) | dict.fromkeys(case["flags"], True)
    return tt.MemoryConfig.from_json(json.dumps(flagged)) if case["flags"] else config


def observe(tt, case):
    if "sizes" in case:
        return list(sizes_at_each_index(tt, tt.Shape(case["sizes"])))
    config = config_of(tt, case)
    # ttnn gives a tensor's config another hash than the equal one that it was made with. Our `hash` does not.
    if "tensor" in case:
        return config.__hash__() if tt.__name__ == "ttnn" else hash_in_ttnn(config)
    return hash(config)
