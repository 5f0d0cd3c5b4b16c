"""What all constructors do first and last: settle the spec, and put the bytes where they were asked for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.api.conversion.arrays import as_array
from tt_tensor.arguments import as_indices, as_number, expect
from tt_tensor.codec import Stored
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import T
from tt_tensor.core.transfers import to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import make_spec


def new_spec(
    shape: Sequence[int],
    dtype: DataType | None,
    layout: Layout | None,
    memory_config: MemoryConfig | None,
    tile: Tile | None = None,
) -> TensorSpec:
    """The default is bfloat16, in rows unless the dtype exists only in tiles."""
    dtype = DataType.BFLOAT16 if dtype is None else expect(dtype, DataType, "dtype")
    layout = layout_for(dtype) if layout is None else layout
    return make_spec(as_indices(shape, "shape"), dtype, layout, memory_config, tile)


def placed(kind: type[T], spec: TensorSpec, stored: Stored, device: MeshDevice | None) -> T:
    tensor = kind._of(spec, HostStorage.single(stored))
    return tensor if device is None else to_device(tensor, device, spec.memory_config)


def from_numbers(kind: type[T], numbers: Any, spec: TensorSpec, device: MeshDevice | None, pad_value: float = 0) -> T:
    array = as_array(memoryview(numbers) if isinstance(numbers, bytes | bytearray) else numbers)
    if array.size != math.prod(spec.shape):
        raise SpecError(f"{array.size} values do not make the shape {list(spec.shape)}; give {math.prod(spec.shape)}")
    if is_block_float(spec.dtype) and array.dtype.itemsize > 4:
        # ttnn reads Python's numbers as float32, where a float64 array on its way to a block float becomes bfloat16.
        array, wide = codec.empty(array.shape, np.dtype(np.float32)), array
        codec.copy(wide, array)
    return placed(
        kind, spec, codec.encode(array.reshape(tuple(spec.shape)), spec, as_number(pad_value, "pad_value")), device
    )
