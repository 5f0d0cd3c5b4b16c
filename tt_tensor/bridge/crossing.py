"""Host tensors from one library to the other."""

import ctypes
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.api import Tensor
from tt_tensor.api.files.tensor_files import parts_of
from tt_tensor.arguments import expect, named, show
from tt_tensor.bridge.handover import hand_over, shard_of
from tt_tensor.bridge.peer import import_ttnn, is_stand_in
from tt_tensor.bridge.translating import our_spec, our_topology
from tt_tensor.core import specs, windows
from tt_tensor.core.storage import HostStorage
from tt_tensor.errors import ConversionError, DeviceError, SpecError
from tt_tensor.serialization import file_parts
from tt_tensor.serialization.replicas import believable_axes, merge_replicas
from tt_tensor.spec import DataType, MeshCoordinate, MeshCoordinateRange, MeshShape


@named
def to_ttnn(tensor: Tensor) -> Any:
    """Return a copy of a host tensor as a `ttnn.Tensor`, with the same bytes, spec and places on a mesh.

    fp8 takes longer, since ttnn can make it only from float32.
    """
    expect(tensor, Tensor, "the tensor")._host()
    ttnn = import_ttnn()
    if is_stand_in(ttnn):
        return tensor
    if tensor.memory_config()._given_as_nd and tensor.shape[-1] == 0:
        raise ConversionError("ttnn dies on an ND-sharded tensor whose last dimension is 0; make it interleaved")
    try:
        return _fp8_to_ttnn(ttnn, tensor) if tensor.dtype is DataType.FP8_E4M3 else hand_over(ttnn, parts_of(tensor))
    except ConversionError:
        raise
    except (RuntimeError, AttributeError) as error:
        raise ConversionError(f"the installed ttnn cannot hold {tensor.spec}: {error}") from None


@named
def from_ttnn(tensor: Any) -> Tensor:
    """Return a copy of a `ttnn.Tensor` that is on the host, with the same bytes, spec and places on a mesh."""
    ttnn = import_ttnn()
    if not isinstance(tensor, ttnn.Tensor):
        raise SpecError(f"the tensor must be a ttnn.Tensor, got {show(tensor)}")
    if tensor.storage_type().name == "DEVICE":
        raise DeviceError(f"the tensor of shape {list(tensor.shape)} is on a device; call ttnn.from_device first")
    if is_stand_in(ttnn):
        return expect(tensor, Tensor, "the tensor")
    spec, topology = our_spec(tensor.spec, tensor.padded_shape), our_topology(tensor.tensor_topology())
    buffer = tensor.host_buffer()
    mesh_shape = MeshShape(list(buffer.shape()))
    views = {at: view for at in MeshCoordinateRange(mesh_shape) if (view := shard_of(ttnn, buffer, at)) is not None}
    if not views or any(view.nbytes != spec.nbytes for view in views.values()):
        sizes = sorted({view.nbytes for view in views.values()})
        raise ConversionError(f"its shards have {sizes} bytes, where {spec} takes {spec.nbytes}; convert it again")
    shards = merge_replicas(topology, _copied(views))
    return Tensor._of(spec, HostStorage(mesh_shape, shards), topology, believable_axes(spec, topology, shards))


def _copied(views: dict[MeshCoordinate, codec.Stored]) -> dict[MeshCoordinate, codec.Stored]:
    """Copy each buffer once. ttnn may write to its own, and ours never change."""
    distinct = {view.ctypes.data: view for view in views.values()}
    copies = {address: windows.copied(view) for address, view in distinct.items()}
    return {at: copies[view.ctypes.data] for at, view in views.items()}


def _fp8_to_ttnn(ttnn: Any, tensor: Tensor) -> Any:
    """No file can hold fp8, and ttnn's conversion drops subnormals. So it converts a twin, which we overwrite."""
    storage, spec = tensor._host(), specs.retyped(tensor.spec, DataType.FLOAT32)
    wide = storage.map(lambda stored: stored.astype(np.float32).view(np.uint8))
    twin = hand_over(ttnn, file_parts(spec, wide.mesh_shape, tensor.tensor_topology(), wide.shards))
    result = ttnn.to_dtype(twin, ttnn.DataType.FP8_E4M3)
    for at, stored in storage.shards.items():
        shard = shard_of(ttnn, result.host_buffer(), at)
        if shard is None or shard.size != stored.size:
            raise RuntimeError("it pads fp8 otherwise")
        ctypes.memmove(shard.ctypes.data, stored.ctypes.data, stored.size)
    return result
