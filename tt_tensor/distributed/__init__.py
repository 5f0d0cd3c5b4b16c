"""Mappers and composers: which slice of a tensor goes with which coordinate of a mesh."""

from tt_tensor.distributed.composer import (
    ConcatMesh2dToTensor,
    ConcatMeshToTensor,
    CppMeshToTensor,
    MeshToTensor,
    concat_mesh_to_tensor_composer,
    create_mesh_composer,
)
from tt_tensor.distributed.config import MeshComposerConfig, MeshMapperConfig
from tt_tensor.distributed.mapper import (
    CppTensorToMesh,
    ReplicateTensorToMesh,
    ReplicateTensorToMeshWrapper,
    ShardTensor2dMesh,
    ShardTensorToMesh,
    TensorToMesh,
    create_mesh_mapper,
    replicate_tensor_to_mesh_mapper,
    shard_tensor_to_mesh_mapper,
)
from tt_tensor.distributed.region import compute_distribution_to_mesh_mapping

__all__ = [
    "ConcatMesh2dToTensor",
    "ConcatMeshToTensor",
    "CppMeshToTensor",
    "CppTensorToMesh",
    "MeshComposerConfig",
    "MeshMapperConfig",
    "MeshToTensor",
    "ReplicateTensorToMesh",
    "ReplicateTensorToMeshWrapper",
    "ShardTensor2dMesh",
    "ShardTensorToMesh",
    "TensorToMesh",
    "compute_distribution_to_mesh_mapping",
    "concat_mesh_to_tensor_composer",
    "create_mesh_composer",
    "create_mesh_mapper",
    "replicate_tensor_to_mesh_mapper",
    "shard_tensor_to_mesh_mapper",
]
