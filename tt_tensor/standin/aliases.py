"""Older and lower-level names of what tt_tensor does."""

from collections.abc import Sequence
from typing import Any

import tt_tensor as tt
from tt_tensor.api.files import dump_at, load_at
from tt_tensor.arguments import named, named_as
from tt_tensor.serialization.paths import FilePath, as_path

__all__ = ["dump_tensor_flatbuffer", "load_tensor_flatbuffer", "moreh_full", "moreh_full_like", "reshape_on_device"]


@named
def dump_tensor_flatbuffer(
    filename: FilePath, tensor: tt.Tensor, mode: tt.DumpTensorMode = tt.DumpTensorMode.DISTRIBUTED_GATHER
) -> None:
    dump_at(as_path(filename), tensor, mode)


@named
def load_tensor_flatbuffer(file_name: FilePath, device: tt.MeshDevice | None = None) -> tt.Tensor:
    return load_at(as_path(file_name), device)


@named
def moreh_full(
    shape: Sequence[int],
    fill_value: float,
    device: tt.MeshDevice,
    *,
    dtype: tt.DataType | None = None,
    layout: tt.Layout | None = None,
    memory_config: tt.MemoryConfig | None = None,
) -> tt.Tensor:
    return tt.full(shape, fill_value, dtype or tt.bfloat16, layout or tt.TILE_LAYOUT, device, memory_config)


@named
def moreh_full_like(
    input: tt.Tensor,
    fill_value: float,
    dtype: tt.DataType | None = None,
    layout: tt.Layout | None = None,
    memory_config: tt.MemoryConfig | None = None,
) -> tt.Tensor:
    return tt.full_like(input, fill_value, dtype=dtype, layout=layout, memory_config=memory_config)


@named
def reshape_on_device(input_tensor: tt.Tensor, W: int, Z: int, Y: int, X: int, **options: Any) -> tt.Tensor:
    return tt.reshape(input_tensor, (W, Z, Y, X), **options)


@named_as("experimental.view")
def _view(input_tensor: tt.Tensor, *sizes: Any, **options: Any) -> tt.Tensor:
    """Takes a shape, or its four sizes one by one."""
    if "shape" in options or len(sizes) == 1:
        return tt.view(input_tensor, *sizes, **options)
    return tt.view(input_tensor, sizes, **options)


# Any other op of an inner module is a kernel, even if it has the name of one of tt_tensor's.
INNER_OPS: dict[str, object] = {"ttnn.experimental.typecast": tt.typecast, "ttnn.experimental.view": _view}
