"""Tenstorrent's tensor layer without TT-NN: the same bytes, through the same names, on any machine."""

import typing as _typing

import lazy_loader as _lazy_loader

try:
    from tt_tensor import codec as codec
except ImportError as error:
    if error.name != "tt_tensor.codec":
        raise
    raise ImportError(
        f"{__path__[0]} holds tt_tensor's sources without its compiled core; "
        "start Python in another folder, or install with: pip install --editable ."
    ) from error

from tt_tensor.api import *
from tt_tensor.distributed import *
from tt_tensor.errors import *
from tt_tensor.spec import *
from tt_tensor.threads import *

__version__ = "0.1.0"


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# `make generate` writes the rest of this file.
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
    "Acceleration",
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
    "accelerate",
    "aggregate_tensor",
    "allocate_buffer",
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "arange",
    "as_tensor",
    "assign",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "bitcast",
    "chunk",
    "clone",
    "close_device",
    "close_mesh_device",
    "combine_device_tensors",
    "compute_distribution_to_mesh_mapping",
    "concat",
    "concat_mesh_to_tensor_composer",
    "copy",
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
    "expand",
    "fill",
    "fill_implicit_tile_padding",
    "flip",
    "float32",
    "fp8_e4m3",
    "from_buffer",
    "from_device",
    "from_host_shards",
    "from_numpy",
    "from_torch",
    "from_ttnn",
    "full",
    "full_like",
    "gather",
    "get_device_tensors",
    "get_memory_config",
    "get_memory_view",
    "get_num_threads",
    "grid_to_cores",
    "has_storage_type_of",
    "has_tile_padding",
    "int8",
    "int32",
    "interleaved_to_sharded",
    "is_sharded",
    "is_tensor_storage_on_device",
    "load_tensor",
    "manage_device",
    "mesh_partition",
    "move",
    "narrow",
    "num_cores_to_corerangeset",
    "num_cores_to_corerangeset_in_subcoregrids",
    "ones",
    "ones_like",
    "open_device",
    "open_mesh_device",
    "pad",
    "permute",
    "reallocate",
    "redistribute",
    "repeat",
    "repeat_interleave",
    "replicate_tensor_to_mesh_mapper",
    "reshape",
    "reshard",
    "roll",
    "scatter",
    "set_num_threads",
    "shard_tensor_to_mesh_mapper",
    "sharded_to_interleaved",
    "slice",
    "split",
    "split_work_to_cores",
    "squeeze",
    "stack",
    "synchronize_device",
    "tile_size",
    "tilize",
    "tilize_with_val_padding",
    "tilize_with_zero_padding",
    "to_device",
    "to_dtype",
    "to_host",
    "to_layout",
    "to_memory_config",
    "to_numpy",
    "to_spec",
    "to_torch",
    "to_ttnn",
    "transpose",
    "typecast",
    "uint8",
    "uint16",
    "uint32",
    "unsqueeze",
    "unsqueeze_to_4D",
    "untilize",
    "untilize_with_unpadding",
    "view",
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
    from tt_tensor import quantize as quantize
    from tt_tensor import testing as testing
    from tt_tensor import torch_device as torch_device
    from tt_tensor.bridge import Acceleration, accelerate, from_ttnn, to_ttnn
    from tt_tensor.host_ops.bitcast import bitcast
    from tt_tensor.host_ops.clone import clone
    from tt_tensor.host_ops.concat import concat
    from tt_tensor.host_ops.copy import assign, copy
    from tt_tensor.host_ops.fill import fill, fill_implicit_tile_padding
    from tt_tensor.host_ops.flip import flip
    from tt_tensor.host_ops.gather import gather
    from tt_tensor.host_ops.mesh_partition import mesh_partition
    from tt_tensor.host_ops.move import move, reallocate
    from tt_tensor.host_ops.narrow import narrow
    from tt_tensor.host_ops.pad import pad
    from tt_tensor.host_ops.permute import permute, transpose
    from tt_tensor.host_ops.repeat import expand, repeat
    from tt_tensor.host_ops.repeat_interleave import repeat_interleave
    from tt_tensor.host_ops.reshape import reshape
    from tt_tensor.host_ops.roll import roll
    from tt_tensor.host_ops.scatter import scatter
    from tt_tensor.host_ops.slice import slice
    from tt_tensor.host_ops.split import chunk, split
    from tt_tensor.host_ops.squeeze import squeeze, unsqueeze, unsqueeze_to_4D
    from tt_tensor.host_ops.stack import stack
    from tt_tensor.host_ops.tilize_with_padding import tilize_with_val_padding, tilize_with_zero_padding
    from tt_tensor.host_ops.to_dtype import to_dtype, typecast
    from tt_tensor.host_ops.to_layout import has_tile_padding, tilize, to_layout, untilize
    from tt_tensor.host_ops.to_memory_config import (
        interleaved_to_sharded,
        reshard,
        sharded_to_interleaved,
        to_memory_config,
    )
    from tt_tensor.host_ops.untilize_with_unpadding import untilize_with_unpadding
    from tt_tensor.host_ops.view import view
else:
    __getattr__, _, _ = _lazy_loader.attach(
        __name__,
        ["checkpoint", "constraints", "mlir", "quantize", "standin", "testing", "torch_device"],
        {
            "bridge": ["Acceleration", "accelerate", "from_ttnn", "to_ttnn"],
            "host_ops.bitcast": ["bitcast"],
            "host_ops.clone": ["clone"],
            "host_ops.concat": ["concat"],
            "host_ops.copy": ["assign", "copy"],
            "host_ops.fill": ["fill", "fill_implicit_tile_padding"],
            "host_ops.flip": ["flip"],
            "host_ops.gather": ["gather"],
            "host_ops.mesh_partition": ["mesh_partition"],
            "host_ops.move": ["move", "reallocate"],
            "host_ops.narrow": ["narrow"],
            "host_ops.pad": ["pad"],
            "host_ops.permute": ["permute", "transpose"],
            "host_ops.repeat": ["expand", "repeat"],
            "host_ops.repeat_interleave": ["repeat_interleave"],
            "host_ops.reshape": ["reshape"],
            "host_ops.roll": ["roll"],
            "host_ops.scatter": ["scatter"],
            "host_ops.slice": ["slice"],
            "host_ops.split": ["chunk", "split"],
            "host_ops.squeeze": ["squeeze", "unsqueeze", "unsqueeze_to_4D"],
            "host_ops.stack": ["stack"],
            "host_ops.tilize_with_padding": ["tilize_with_val_padding", "tilize_with_zero_padding"],
            "host_ops.to_dtype": ["to_dtype", "typecast"],
            "host_ops.to_layout": ["has_tile_padding", "tilize", "to_layout", "untilize"],
            "host_ops.to_memory_config": [
                "interleaved_to_sharded",
                "reshard",
                "sharded_to_interleaved",
                "to_memory_config",
            ],
            "host_ops.untilize_with_unpadding": ["untilize_with_unpadding"],
            "host_ops.view": ["view"],
        },
    )
