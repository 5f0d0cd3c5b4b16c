"""Tensors from the arrays of NumPy and PyTorch."""

from typing import Any

from tt_tensor.api.conversion.defaults import distributing, resolved
from tt_tensor.api.conversion.importing import convert
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.codec import Rounding
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import Queue
from tt_tensor.distributed import TensorToMesh
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec, Tile


@named
@distributing("mesh_mapper")
def from_numpy(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    spec: TensorSpec | None = None,
    tile: Tile | None = None,
    pad_value: float | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    mesh_mapper: TensorToMesh | None = None,
    cq_id: int | None = None,
    preserve_nan_values: bool = False,
    col_tilize: bool = False,
    enable_bfloat_opt: bool = False,
    rounding: Rounding = "ttnn",
    queue_id: Queue = None,
) -> Tensor:
    """Pad, convert and tilize a NumPy array, or anything that speaks DLPack, in one pass. `None` gives `None`.

    The source may have any strides, so pass `w.T` as it is. The result never shares its memory.
    Block floats are tiled by default, and other dtypes row-major. `spec` stands for dtype, layout, tile and
    memory config together. `preserve_nan_values` and `enable_bfloat_opt` choose among ttnn's kernels on a chip,
    and change nothing here. `rounding="search"` gives each group of a block float the better of two exponents,
    which loses less, but no longer gives ttnn's bytes.

    Any alignment and byte order will do, and so will any real type of `ml_dtypes`, such as float8_e5m2. A long double
    is slower, as it goes through float64. Padding holds `pad_value`, which is 0 by default. `col_tilize` swaps the last
    two dimensions first, so that a block float's groups run down the source's columns.

    Like ttnn, this rounds the source to bfloat16 before it makes block floats in two cases, unless `col_tilize` is set:

    - The source is float16, float64, int16, int64 or uint64.
    - The memory config is sharded. So one float32 weight can have other bytes when sharded than when interleaved.

    The values that "search" chooses are exact in bfloat16, and the default rounding packs them again unchanged. It
    measures errors to a 512th of the larger step. It keeps ttnn's exponent on a tie, and for a group that holds NaN or
    infinity, or only values below 2**-118. It has no effect on dtypes other than block floats.

    >>> weight = tt.from_numpy(np.ones((40, 3), np.float32).T, tt.bfloat8_b)
    >>> weight.shape, weight.padded_shape
    (Shape([3, 40]), Shape([32, 64]))
    """
    return convert(
        Tensor,
        tensor,
        dtype,
        spec,
        tile,
        pad_value,
        layout,
        device,
        memory_config,
        resolved(mesh_mapper),
        cq_id,
        col_tilize,
        rounding,
        queue_id,
    )


@named
@distributing("mesh_mapper")
def from_torch(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    spec: TensorSpec | None = None,
    tile: Tile | None = None,
    pad_value: float | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    mesh_mapper: TensorToMesh | None = None,
    cq_id: int | None = None,
    preserve_nan_values: bool = False,
    col_tilize: bool = False,
    enable_bfloat_opt: bool = False,
    rounding: Rounding = "ttnn",
    queue_id: Queue = None,
) -> Tensor:
    """Convert a torch tensor, as `from_numpy` converts an array."""
    return convert(
        Tensor,
        tensor,
        dtype,
        spec,
        tile,
        pad_value,
        layout,
        device,
        memory_config,
        resolved(mesh_mapper),
        cq_id,
        col_tilize,
        rounding,
        queue_id,
    )
