"""Tensors on a mesh: splitting them, joining them, and moving them to another mesh."""

from tt_tensor.api.conversion.defaults import distribute
from tt_tensor.api.mesh.moving import aggregate_tensor, distribute_tensor, redistribute
from tt_tensor.api.mesh.shards import combine_device_tensors, from_host_shards, get_device_tensors

__all__ = [
    "aggregate_tensor",
    "combine_device_tensors",
    "distribute",
    "distribute_tensor",
    "from_host_shards",
    "get_device_tensors",
    "redistribute",
]
