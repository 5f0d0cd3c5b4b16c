"""From arrays to tensors."""

import functools
from typing import Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.api.conversion.arrays import as_array
from tt_tensor.api.conversion.shards import encode_shards
from tt_tensor.arguments import as_flag, expect
from tt_tensor.codec import Stored
from tt_tensor.codec.elements import BFLOAT16
from tt_tensor.codec.routes import as_pad_value, default_dtype, route, routed_pad_value
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import T
from tt_tensor.core.transfers import to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import MAX_QUEUES, Queue, check_queue
from tt_tensor.distributed import TensorToMesh
from tt_tensor.errors import SpecError
from tt_tensor.spec import ROW_MAJOR_LAYOUT, TILE_LAYOUT, DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, is_block_float
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import DEFAULT_TILE


def convert(
    kind: type[T],
    source: Any,
    dtype: DataType | None,
    spec: TensorSpec | None,
    tile: Tile | None,
    pad_value: float | None,
    layout: Layout | None,
    device: MeshDevice | None,
    memory_config: MemoryConfig | None,
    mesh_mapper: TensorToMesh | None,
    cq_id: int | None,
    col_tilize: bool,
    rounding: codec.Rounding = "ttnn",
    queue_id: Queue = None,
) -> T:
    """A small tensor's time goes into Python's calls. So this makes few, and checks the queue in place of `queued`."""
    if queue_id is not None:
        check_queue(queue_id, getattr(device, "_queues", MAX_QUEUES))
    if source is None:
        return None  # type: ignore[return-value]  # as ttnn, for an absent bias; callers need not check for it
    array, rounding = as_array(source), codec.as_rounding(rounding)
    if col_tilize is not False and col_tilize is not None:
        col_tilize = as_flag(col_tilize, "col_tilize")
    if spec is None:
        if not isinstance(dtype, DataType):
            dtype = default_dtype(array.dtype) if dtype is None else expect(dtype, DataType, "dtype")
        if layout is None:
            layout = TILE_LAYOUT if is_block_float(dtype) else ROW_MAJOR_LAYOUT
        if layout is ROW_MAJOR_LAYOUT and tile is not None and expect(tile, Tile, "tile") != DEFAULT_TILE:
            raise SpecError(f"a row-major tensor has no use for {tile}; pass layout=TILE_LAYOUT, or no tile")
        if col_tilize:
            array = _by_columns(array, dtype)
    else:
        others = {"dtype": dtype, "layout": layout, "memory_config": memory_config, "tile": tile}
        _check_spec(spec, array.shape, {**others, "col_tilize": col_tilize or None})
        dtype, layout, memory_config, tile = spec.dtype, spec.layout, spec.memory_config, spec.tile

    if mesh_mapper is None:
        spec = make_spec(array.shape, dtype, layout, memory_config, tile) if spec is None else spec
        result = kind._of(spec, HostStorage.single(_encode(pad_value, col_tilize, rounding, array, spec)))
    else:
        spec_for = functools.partial(_shard_spec, spec, dtype, layout, memory_config, tile)
        encode = functools.partial(_encode, pad_value, col_tilize, rounding)
        result = encode_shards(kind, array, mesh_mapper, spec_for, encode)
    return result if device is None else to_device(result, device, result.memory_config(), queue_id=cq_id)


def _encode(
    pad_value: float | None,
    col_tilize: bool,
    rounding: codec.Rounding,
    view: NDArray[Any],
    spec: TensorSpec,
    out: Stored | None = None,
) -> Stored:
    if pad_value is None and spec.dtype not in BLOCK_FLOAT_BITS:  # every route gives the same bytes
        return codec.encode(view, spec, out=out)
    via = route(view.dtype, spec, col_tilize)
    pad = 0 if pad_value is None else routed_pad_value(as_pad_value(pad_value), via, spec.dtype)
    return codec.encode(view, spec, pad, out=out, via_bfloat16=via == BFLOAT16, rounding=rounding)


def _shard_spec(
    whole: TensorSpec | None,
    dtype: DataType,
    layout: Layout,
    memory_config: MemoryConfig | None,
    tile: Tile | None,
    shape: tuple[int, ...],
) -> TensorSpec:
    if whole is not None and tuple(whole.shape) == shape:
        return whole
    return make_spec(shape, dtype, layout, memory_config, tile)


def _check_spec(spec: TensorSpec, shape: tuple[int, ...], others: dict[str, object]) -> None:
    expect(spec, TensorSpec, "spec")
    if given := [name for name, value in others.items() if value is not None]:
        raise SpecError(f"spec leaves nothing for {' and '.join(given)} to decide; pass one or the other")
    if tuple(spec.shape) != shape:
        raise SpecError(f"the spec has the shape {list(spec.shape)}, the source {list(shape)}; make them equal")


def _by_columns(array: NDArray[Any], dtype: DataType) -> NDArray[Any]:
    if not is_block_float(dtype):
        raise SpecError(f"col_tilize is for bfloat8_b and bfloat4_b, not {dtype.name}; transpose the source")
    if array.ndim < 2:
        raise SpecError(f"col_tilize swaps two dimensions, and the shape is {list(array.shape)}; add one")
    return array.swapaxes(-1, -2)
