"""Immutable, hashable values that describe a tensor: its shape, dtype, tiles, memory and place on a mesh."""

from tt_tensor.spec.cores import (
    CoreCoord,
    CoreGrid,
    CoreRange,
    CoreRangeSet,
    corerange_to_cores,
)
from tt_tensor.spec.defaults import default_spec
from tt_tensor.spec.dtype import (
    DataType,
    bfloat4_b,
    bfloat8_b,
    bfloat16,
    element_size,
    float32,
    fp8_e4m3,
    int8,
    int32,
    uint8,
    uint16,
    uint32,
)
from tt_tensor.spec.memory_config import (
    DRAM_MEMORY_CONFIG,
    L1_BLOCK_SHARDED_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from tt_tensor.spec.mesh import MeshCoordinate, MeshCoordinateRange, MeshShape
from tt_tensor.spec.program_config import (
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
)
from tt_tensor.spec.shape import Alignment, Shape
from tt_tensor.spec.sharded_config import ShardStrategy, create_sharded_memory_config
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tensor_spec import ShardShapeAlignment, TensorSpec
from tt_tensor.spec.tile import ROW_MAJOR_LAYOUT, TILE_LAYOUT, TILE_SIZE, Layout, PageConfig, Tile, tile_size
from tt_tensor.spec.topology import PlacementReplicate, PlacementShard, TensorTopology
from tt_tensor.spec.work_split import (
    grid_to_cores,
    num_cores_to_corerangeset,
    num_cores_to_corerangeset_in_subcoregrids,
    split_work_to_cores,
)

__all__ = [
    "DRAM_MEMORY_CONFIG",
    "L1_BLOCK_SHARDED_MEMORY_CONFIG",
    "L1_HEIGHT_SHARDED_MEMORY_CONFIG",
    "L1_MEMORY_CONFIG",
    "L1_WIDTH_SHARDED_MEMORY_CONFIG",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "TILE_SIZE",
    "Alignment",
    "BufferType",
    "CoreCoord",
    "CoreGrid",
    "CoreRange",
    "CoreRangeSet",
    "DataType",
    "Layout",
    "MatmulMultiCoreReuseMultiCast1DProgramConfig",
    "MatmulMultiCoreReuseMultiCastProgramConfig",
    "MemoryConfig",
    "MeshCoordinate",
    "MeshCoordinateRange",
    "MeshShape",
    "NdShardSpec",
    "PageConfig",
    "PlacementReplicate",
    "PlacementShard",
    "Shape",
    "ShardDistributionStrategy",
    "ShardOrientation",
    "ShardShapeAlignment",
    "ShardSpec",
    "ShardStrategy",
    "TensorLayout",
    "TensorMemoryLayout",
    "TensorSpec",
    "TensorTopology",
    "Tile",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "corerange_to_cores",
    "create_sharded_memory_config",
    "default_spec",
    "element_size",
    "float32",
    "fp8_e4m3",
    "grid_to_cores",
    "int8",
    "int32",
    "num_cores_to_corerangeset",
    "num_cores_to_corerangeset_in_subcoregrids",
    "split_work_to_cores",
    "tile_size",
    "uint8",
    "uint16",
    "uint32",
]
