"""The mock board of the tests inside the real ttnn, and what they read off a tensor."""

import functools
import importlib.metadata
import itertools

import numpy as np
import ttnn

import tt_tensor as tt

IS_RECORDED_RELEASE = importlib.metadata.version("ttnn") == "0.81.1"


@functools.cache
def galaxy():
    return ttnn.open_mesh_device(ttnn.MeshShape(8, 4))


@functools.cache
def submesh(*shape):
    """A process has one mock. Only a mesh's shape matters on the host, so parts of it stand for the other boards."""
    return galaxy().create_submesh(ttnn.MeshShape(*shape))


def observed(tensor):
    """Everything about a host tensor of either library, in plain values."""
    library = tt if isinstance(tensor, tt.Tensor) else ttnn
    buffer, topology, memory = tensor.host_buffer(), tensor.tensor_topology(), tensor.memory_config()
    shards = {
        at: buffer.get_shard(library.MeshCoordinate(list(at))) for at in itertools.product(*map(range, buffer.shape()))
    }
    return {
        "shapes": [list(tensor.shape), list(tensor.padded_shape)],
        "form": [tensor.dtype.name, tensor.layout.name, list(tensor.tile.tile_shape), tensor.tile.transpose_of_faces],
        "memory": [memory.memory_layout.name, memory.buffer_type.name],
        "shard": memory.shard_spec and list(memory.shard_spec.shape),
        "nd_shard": memory.nd_shard_spec and list(memory.nd_shard_spec.shard_shape),
        "distribution": list(topology.distribution_shape()),
        "placements": [getattr(placement, "dim", None) for placement in topology.placements()],
        "coordinates": [list(at) for at in topology.mesh_coords()],
        "bytes": {at: np.from_dlpack(shard).tobytes() for at, shard in shards.items() if shard is not None},
    }


def mapper(mesh, *dims, part=None, offset=None):
    placements = [ttnn.PlacementReplicate() if dim is None else ttnn.PlacementShard(dim) for dim in dims]
    overrides = [ttnn.MeshShape(list(part))] if part else []
    overrides += [ttnn.MeshCoordinate(list(offset))] if offset else []
    return ttnn.create_mesh_mapper(submesh(*mesh), ttnn.MeshMapperConfig(placements, *overrides))
