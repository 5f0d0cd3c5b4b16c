"""A NumPy model of changing the memory config, which changes no value."""

import math

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import (
    L1_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    ShardSpec,
    TensorMemoryLayout,
    num_cores_to_corerangeset,
)


def to_memory_config(given: Given) -> Case:
    return Case(given.x, given.x, L1_MEMORY_CONFIG)


sharded_to_interleaved = to_memory_config


def interleaved_to_sharded(given: Given) -> Case | None:
    if given.x.ndim < 2 or not given.x.size:
        return None
    *outer, width = given.spec.padded_shape
    shards = ShardSpec(num_cores_to_corerangeset(math.ceil(math.prod(outer) / 64), (8, 8)), [64, width])
    return Case(given.x, given.x, MemoryConfig(TensorMemoryLayout.HEIGHT_SHARDED, BufferType.L1, shards))


reshard = interleaved_to_sharded
