"""Shorthands for tests of mesh tensors."""

import math

import numpy as np

import tt_tensor as tt


def counting(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def mapper_of(mesh, dims, shape=None, offset=None):
    placements = [tt.PlacementReplicate() if dim is None else tt.PlacementShard(dim) for dim in dims]
    return tt.create_mesh_mapper(tt.MeshShape(mesh), tt.MeshMapperConfig(placements, shape, offset))


def composer_of(mesh, dims, shape=None, offset=None):
    return tt.create_mesh_composer(tt.MeshShape(mesh), tt.MeshComposerConfig(dims, shape, offset))


def line(devices, dim):
    return tt.ShardTensorToMesh(tt.MeshShape(1, devices), dim)


def buffers(tensor):
    """The stored bytes at each coordinate that has any."""
    host = tensor.host_buffer()
    shards = {tuple(at): host.get_shard(at) for at in tt.MeshCoordinateRange(host.shape())}
    return {at: np.asarray(shard) for at, shard in shards.items() if shard is not None}


def contents(tensor):
    return tensor.spec, tensor.tensor_topology(), {at: shard.tobytes() for at, shard in buffers(tensor).items()}
