"""Tenstorrent's tensor layer without TT-NN: the same bytes, through the same names, on any machine."""

import typing as _typing

import lazy_loader as _lazy_loader

from tt_tensor.errors import *
from tt_tensor.spec import *
from tt_tensor.threads import *

try:
    from tt_tensor.api import DistributedHostBuffer, HostBuffer, Tensor
    from tt_tensor.api.conversion import *
    from tt_tensor.api.creation import *
    from tt_tensor.api.device import *
    from tt_tensor.api.files import *
    from tt_tensor.api.mesh import *
    from tt_tensor.api.ops import *
except ImportError as error:
    if "cannot import name '_native'" not in str(error):
        raise
    raise ImportError(
        f"{__path__[0]} holds tt_tensor's sources without its compiled core; "
        "start Python in another folder, or install with: pip install --editable ."
    ) from error

__version__ = "0.1.0"

__all__ = [
    "DEVICE_STORAGE_TYPE",
    "DRAM_MEMORY_CONFIG",
    "L1_BLOCK_SHARDED_MEMORY_CONFIG",
    "L1_HEIGHT_SHARDED_MEMORY_CONFIG",
    "L1_MEMORY_CONFIG",
    "L1_WIDTH_SHARDED_MEMORY_CONFIG",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "TILE_SIZE",
    "Alignment",
    "Arch",
    "BufferPage",
    "BufferType",
    "CacheError",
    "ConcatMesh2dToTensor",
    "ConcatMeshToTensor",
    "ConversionError",
    "CoreCoord",
    "CoreGrid",
    "CoreRange",
    "CoreRangeSet",
    "CppMeshToTensor",
    "CppTensorToMesh",
    "DataType",
    "Device",
    "DeviceError",
    "DistributedHostBuffer",
    "DumpTensorMode",
    "Error",
    "FormatError",
    "HostBuffer",
    "Layout",
    "MatmulMultiCoreReuseMultiCast1DProgramConfig",
    "MatmulMultiCoreReuseMultiCastProgramConfig",
    "MemoryConfig",
    "MemoryView",
    "MeshBuffer",
    "MeshComposerConfig",
    "MeshCoordinate",
    "MeshCoordinateRange",
    "MeshDevice",
    "MeshMapperConfig",
    "MeshShape",
    "MeshToTensor",
    "NdShardSpec",
    "OutOfMemoryError",
    "PageConfig",
    "PlacementReplicate",
    "PlacementShard",
    "PrecisionWarning",
    "QueueId",
    "ReplicateTensorToMesh",
    "ReplicateTensorToMeshWrapper",
    "Shape",
    "ShardDistributionStrategy",
    "ShardOrientation",
    "ShardShapeAlignment",
    "ShardSpec",
    "ShardStrategy",
    "ShardTensor2dMesh",
    "ShardTensorToMesh",
    "SpecError",
    "StorageType",
    "Tensor",
    "TensorLayout",
    "TensorMemoryLayout",
    "TensorSpec",
    "TensorToMesh",
    "TensorTopology",
    "Tile",
    "TransferStats",
    "aggregate_tensor",
    "allocate_buffer",
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "arange",
    "as_tensor",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "clone",
    "close_device",
    "close_mesh_device",
    "combine_device_tensors",
    "compute_distribution_to_mesh_mapping",
    "concat",
    "concat_mesh_to_tensor_composer",
    "copy_device_to_host_tensor",
    "copy_host_to_device_tensor",
    "corerange_to_cores",
    "create_mesh_composer",
    "create_mesh_device",
    "create_mesh_mapper",
    "create_sharded_memory_config",
    "deallocate",
    "default_spec",
    "distribute",
    "distribute_tensor",
    "dump_tensor",
    "element_size",
    "empty",
    "empty_like",
    "float32",
    "fp8_e4m3",
    "from_buffer",
    "from_device",
    "from_host_shards",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "get_device_tensors",
    "get_memory_config",
    "get_memory_view",
    "get_num_threads",
    "has_storage_type_of",
    "has_tile_padding",
    "int8",
    "int32",
    "is_sharded",
    "is_tensor_storage_on_device",
    "load_tensor",
    "manage_device",
    "num_cores_to_corerangeset",
    "ones",
    "ones_like",
    "open_device",
    "open_mesh_device",
    "pad",
    "permute",
    "redistribute",
    "replicate_tensor_to_mesh_mapper",
    "reshape",
    "set_num_threads",
    "shard_tensor_to_mesh_mapper",
    "slice",
    "squeeze",
    "synchronize_device",
    "tile_size",
    "tilize",
    "to_device",
    "to_dtype",
    "to_host",
    "to_layout",
    "to_memory_config",
    "to_numpy",
    "to_spec",
    "to_torch",
    "transpose",
    "typecast",
    "uint8",
    "uint16",
    "uint32",
    "unsqueeze",
    "unsqueeze_to_4D",
    "untilize",
    "visualize_memory",
    "visualize_mesh_device",
    "visualize_tensor",
    "zeros",
    "zeros_like",
]

if _typing.TYPE_CHECKING:
    from tt_tensor import checkpoint as checkpoint
    from tt_tensor import constraints as constraints
    from tt_tensor import mlir as mlir
    from tt_tensor import testing as testing
    from tt_tensor import torch_device as torch_device
else:
    # What not every program needs is imported on first use.
    __getattr__, _, _ = _lazy_loader.attach(
        __name__, ["checkpoint", "constraints", "mlir", "standin", "testing", "torch_device"]
    )
