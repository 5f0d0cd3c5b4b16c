"""Tensors of given numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.api.conversion.arrays import as_array
from tt_tensor.api.creation.placing import new_spec, placed
from tt_tensor.api.device import MeshDevice
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_int, as_number, named
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import arange as counting
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec
from tt_tensor.spec.dtype import is_block_float

_ARANGE_LIMIT = 2**62  # so that no difference of two bounds overflows 64 bits


@named
def arange(
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
    *,
    dtype: DataType | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """Return the integers of `range(end)` or `range(start, end, step)`.

    The default dtype is bfloat16, which rounds those above 256.

    >>> tt.arange(9, 1, -3, dtype=tt.int32).to_list()
    [9, 6, 3]
    """
    bounds = {"start": 0, "end": start} if end is None else {"start": 0 if start is None else start, "end": end}
    start, end, step = (
        as_int(value, name, -_ARANGE_LIMIT, _ARANGE_LIMIT) for name, value in {**bounds, "step": step}.items()
    )
    if step == 0 or (end - start) * step < 0:
        raise SpecError(f"a step of {step} does not lead from {start} to {end}; give one that does")
    numbers = range(start, end, step)
    spec = new_spec([len(numbers)], dtype, layout, memory_config)
    return placed(spec, counting.arange(spec, numbers), device)


@named
def from_buffer(
    buffer: Any,
    shape: Sequence[int],
    dtype: DataType,
    device: MeshDevice | None = None,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Return a tensor of the numbers in `buffer`, a list or an array, taken in row-major order.

    >>> tt.from_buffer([1, 2, 3, 4], [2, 2], tt.uint8).to_list()
    [[1, 2], [3, 4]]
    """
    return from_numbers(buffer, new_spec(shape, dtype, layout, memory_config), device)


def from_numbers(numbers: Any, spec: TensorSpec, device: MeshDevice | None, pad_value: float = 0) -> Tensor:
    array = as_array(memoryview(numbers) if isinstance(numbers, bytes | bytearray) else numbers)
    if array.size != math.prod(spec.shape):
        raise SpecError(f"{array.size} values do not make the shape {list(spec.shape)}; give {math.prod(spec.shape)}")
    if is_block_float(spec.dtype) and array.dtype.itemsize > 4:
        # ttnn reads Python's numbers as float32, where a float64 array on its way to a block float becomes bfloat16.
        array, wide = codec.empty(array.shape, np.dtype(np.float32)), array
        codec.copy(wide, array)
    return placed(spec, codec.encode(array.reshape(tuple(spec.shape)), spec, as_number(pad_value, "pad_value")), device)
