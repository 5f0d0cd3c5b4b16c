"""From tensors to arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tt_tensor import codec
from tt_tensor.api.conversion.arrays import as_torch
from tt_tensor.api.conversion.defaults import distributing, resolved
from tt_tensor.api.conversion.shards import compose_array
from tt_tensor.arguments import as_int, expect, named, show
from tt_tensor.codec.elements import WRITABLE, writable
from tt_tensor.core.tensor import BaseTensor
from tt_tensor.core.transfers import from_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.distributed import MeshToTensor
from tt_tensor.errors import ConversionError, SpecError
from tt_tensor.extras import require
from tt_tensor.spec.dtype import numpy_dtype

if TYPE_CHECKING:
    import torch

__all__ = ["to_numpy", "to_torch"]

# torch makes its own float8, as it does for ttnn: the codec's flushes the subnormals that torch's keeps.
_BY_NAME = {dtype.name: dtype for dtype in WRITABLE if dtype.name != "float8_e4m3fn"}


@named
@distributing("mesh_composer")
@queued
def to_numpy(
    tensor: BaseTensor,
    dtype: DTypeLike | None = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: MeshToTensor | None = None,
    device: MeshDevice | None = None,
    cq_id: int | None = None,
) -> NDArray[Any]:
    """Return the values, without padding, in a new array. A mesh tensor is put together.

    Block floats give float32, and bfloat16 and fp8_e4m3 the dtypes of `ml_dtypes`. `torch_rank` drops leading
    dimensions of size 1 down to that rank. `device` is ttnn's argument; a tensor knows its own.

    >>> tt.to_numpy(tt.from_numpy(np.array([[1000, 1, 40]], np.float32), tt.bfloat8_b)).tolist()
    [[1000.0, 0.0, 40.0]]
    """
    try:
        kind = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        raise ConversionError(f"dtype must be NumPy's, such as np.float32, got {show(dtype)}") from None
    return _read(tensor, kind, torch_rank, resolved(mesh_composer), cq_id)


@named
@distributing("mesh_composer")
@queued
def to_torch(
    tensor: BaseTensor,
    dtype: torch.dtype | None = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: MeshToTensor | None = None,
    device: MeshDevice | None = None,
    cq_id: int | None = None,
) -> torch.Tensor:
    """Return the values in a new torch tensor, as `to_numpy` returns them in an array."""
    loaded_torch = require("torch", extra="torch")
    kind = None
    if dtype is not None:
        kind = _BY_NAME.get(str(expect(dtype, loaded_torch.dtype, "dtype")).removeprefix("torch."))
    result = as_torch(_read(tensor, kind, torch_rank, resolved(mesh_composer), cq_id))
    return result if dtype is None else result.to(dtype)


@named
def to_torch_with_padded_shape(tensor: BaseTensor) -> torch.Tensor:
    require("torch", extra="torch")
    stored, *others = from_device(tensor)._host().distinct()
    if others:
        raise SpecError("each shard has its own padding; use get_device_tensors first")
    return as_torch(codec.decode(stored, tensor.spec, padded=True))


def _read(
    tensor: BaseTensor,
    dtype: np.dtype[Any] | None,
    rank: int | None,
    composer: MeshToTensor | None,
    cq_id: int | None,
) -> NDArray[Any]:
    tensor = from_device(tensor, cq_id=cq_id)
    dtype = numpy_dtype(tensor.dtype) if dtype is None else dtype
    writable(dtype)
    shards = tensor._host().shards
    if composer is None and len(shards) == 1:
        array = codec.decode(next(iter(shards.values())), tensor.spec, dtype=dtype)
    else:
        array = compose_array(tensor, composer, dtype)
    if rank is None:
        return array
    extra = max(array.ndim - as_int(rank, "torch_rank"), 0)
    if any(size != 1 for size in array.shape[:extra]):
        raise SpecError(f"shape {list(array.shape)} has too few leading ones for torch_rank={rank}; raise it")
    return array.reshape(array.shape[extra:])
