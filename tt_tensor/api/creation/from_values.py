"""Tensors of given numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.api.conversion.placing import from_numbers, new_spec, placed
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_int, named
from tt_tensor.codec.boxes import Box
from tt_tensor.core.assembling import assemble
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig
from tt_tensor.spec.dtype import is_float

_ARANGE_LIMIT = 2**62  # so that no difference of two bounds overflows 64 bits


@named
@queued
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

    def values(band: Box) -> NDArray[Any]:
        part = numbers[band[-1].start : band[-1].stop]
        exact = np.arange(len(part), dtype=np.int64)[np.newaxis] * part.step + part.start
        return exact.astype(np.float32) if is_float(spec.dtype) else exact

    return placed(Tensor, spec, assemble(spec, values), device)


@named
@queued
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
    return from_numbers(Tensor, buffer, new_spec(shape, dtype, layout, memory_config), device)
