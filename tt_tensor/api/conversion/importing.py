"""From arrays to tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.api.conversion.arrays import as_array
from tt_tensor.api.conversion.dtypes import as_pad_value, default_dtype, route, routed_pad_value
from tt_tensor.api.conversion.shards import encode_shards
from tt_tensor.arguments import as_flag, expect
from tt_tensor.codec import Stored
from tt_tensor.codec.elements import BFLOAT16
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import T
from tt_tensor.core.transfers import to_device
from tt_tensor.errors import SpecError
from tt_tensor.spec import ROW_MAJOR_LAYOUT, TILE_LAYOUT, DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import DEFAULT_TILE

if TYPE_CHECKING:
    from tt_tensor.device.mesh_device import MeshDevice
    from tt_tensor.distributed import TensorToMesh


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
) -> T:
    if source is None:
        return None  # type: ignore[return-value]  # as ttnn, for an absent bias; callers need not check for it
    array, rounding = as_array(source), codec.as_rounding(rounding)
    if col_tilize is not False and col_tilize is not None:
        col_tilize = as_flag(col_tilize, "col_tilize")
    if spec is None:
        dtype = default_dtype(array.dtype) if dtype is None else expect(dtype, DataType, "dtype")
        spec_for = _from_options(dtype, layout, memory_config, tile)
        if col_tilize:
            array = _by_columns(array, dtype)
    else:
        others = {"dtype": dtype, "layout": layout, "memory_config": memory_config, "tile": tile}
        spec_for = _from_spec(spec, array.shape, {**others, "col_tilize": col_tilize or None})

    def encode(view: NDArray[Any], view_spec: TensorSpec, out: Stored | None = None) -> Stored:
        if pad_value is None and not is_block_float(view_spec.dtype):  # every route gives the same bytes
            return codec.encode(view, view_spec, out=out)
        via = route(view.dtype, view_spec, col_tilize)
        pad = 0 if pad_value is None else routed_pad_value(as_pad_value(pad_value), via, view_spec.dtype)
        return codec.encode(view, view_spec, pad, out=out, via_bfloat16=via == BFLOAT16, rounding=rounding)

    if mesh_mapper is None:
        whole_spec = spec_for(array.shape)
        result = kind._of(whole_spec, HostStorage.single(encode(array, whole_spec)))
    else:
        result = encode_shards(kind, array, mesh_mapper, spec_for, encode)
    return result if device is None else to_device(result, device, result.memory_config(), queue_id=cq_id)


_SpecForShape = Callable[[tuple[int, ...]], TensorSpec]


def _from_options(
    dtype: DataType, layout: Layout | None, memory_config: MemoryConfig | None, tile: Tile | None
) -> _SpecForShape:
    if layout is None:
        layout = TILE_LAYOUT if is_block_float(dtype) else ROW_MAJOR_LAYOUT
    if layout is ROW_MAJOR_LAYOUT and tile is not None and expect(tile, Tile, "tile") != DEFAULT_TILE:
        raise SpecError(f"a row-major tensor has no use for {tile}; pass layout=TILE_LAYOUT, or no tile")
    return lambda shape: make_spec(shape, dtype, layout, memory_config, tile)


def _from_spec(spec: TensorSpec, shape: tuple[int, ...], others: dict[str, object]) -> _SpecForShape:
    expect(spec, TensorSpec, "spec")
    if given := [name for name, value in others.items() if value is not None]:
        raise SpecError(f"spec leaves nothing for {' and '.join(given)} to decide; pass one or the other")
    if tuple(spec.shape) != shape:
        raise SpecError(f"the spec has the shape {list(spec.shape)}, the source {list(shape)}; make them equal")
    return lambda part: (
        spec if part == shape else make_spec(part, spec.dtype, spec.layout, spec.memory_config, spec.tile)
    )


def _by_columns(array: NDArray[Any], dtype: DataType) -> NDArray[Any]:
    if not is_block_float(dtype):
        raise SpecError(f"col_tilize is for bfloat8_b and bfloat4_b, not {dtype.name}; transpose the source")
    if array.ndim < 2:
        raise SpecError(f"col_tilize swaps two dimensions, and the shape is {list(array.shape)}; add one")
    return array.swapaxes(-1, -2)
