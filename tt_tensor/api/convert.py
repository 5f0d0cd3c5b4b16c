"""Between arrays and tensors, in one pass over the values. `Tensor` calls these, so they know only `BaseTensor`."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tt_tensor import codec
from tt_tensor.api.arrays import as_array, as_torch
from tt_tensor.arguments import as_flag, as_indices, as_int, as_number, expect, named, named_as, naming, show
from tt_tensor.codec import Stored
from tt_tensor.codec.buffers import CACHE_LINE
from tt_tensor.codec.dtypes import (
    BFLOAT16,
    WRITABLE,
    as_pad_value,
    check_magnitudes,
    check_range,
    default_dtype,
    route,
    routed_pad_value,
    writable,
)
from tt_tensor.core import specs
from tt_tensor.core.placement import plan_join
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    BaseTensor,
    T,
    assemble,
    host_storage,
)
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice, allocator_of, as_device, board_of
from tt_tensor.device.pages import paging_of
from tt_tensor.device.queues import queued
from tt_tensor.distributed.composer import MeshToTensor
from tt_tensor.distributed.grid import Cell
from tt_tensor.distributed.mapper import Split, TensorToMesh, split_by
from tt_tensor.errors import ConversionError, SpecError
from tt_tensor.extras import require
from tt_tensor.spec import ROW_MAJOR_LAYOUT, TILE_LAYOUT, DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import (
    BLOCK_FLOAT_BITS,
    DataTypeLike,
    as_dtype,
    dtype_named,
    is_block_float,
    name_of,
    numpy_dtype,
)
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import DEFAULT_TILE
from tt_tensor.spec.value import round_up
from tt_tensor.threads import share_out, threads_for

if TYPE_CHECKING:
    import torch

# torch makes its own float8, as it does for ttnn: the codec's flushes the subnormals that torch's keeps.
_DECODED_DTYPES = {dtype.name: dtype for dtype in WRITABLE if dtype.name != "float8_e4m3fn"}

# The keywords that `distribute` gives to a conversion that leaves them out.
DEFAULT_MAPPER: ContextVar[dict[str, Any] | None] = ContextVar("mesh_mapper", default=None)
_DEFAULT_COMPOSER: ContextVar[dict[str, Any] | None] = ContextVar("mesh_composer", default=None)


@contextlib.contextmanager
def distribute(default: TensorToMesh | MeshToTensor) -> Iterator[None]:
    """Within the block, make a mapper the default of `from_torch` and `from_numpy`, or a composer of their inverses.

    Other threads do not see it.

    >>> with tt.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0)):
    ...     tt.from_numpy(np.ones((4, 3))).shape
    Shape([2, 3])
    """
    with naming("distribute"):
        if not isinstance(default, TensorToMesh | MeshToTensor):
            raise SpecError(f"got {show(default)}; pass a mapper or a composer")
    variable = DEFAULT_MAPPER if isinstance(default, TensorToMesh) else _DEFAULT_COMPOSER
    token = variable.set({variable.name: default})
    try:
        yield
    finally:
        variable.reset(token)


def from_array(
    kind: type[T],
    array: NDArray[Any],
    dtype: DataTypeLike | None,
    *,
    layout: Layout | None,
    memory_config: MemoryConfig | None,
    tile: Tile | None,
    pad_value: float | None,
    col_tilize: bool,
    mesh_mapper: TensorToMesh | None,
    spec: TensorSpec | None = None,
    rounding: codec.AnyRounding = "ttnn",
    converting_device: MeshDevice | None = None,
) -> T:
    """Return `array` as a host tensor of the class `kind`. The arguments are those of `from_numpy`.

    `converting_device` is the device on which ttnn has been allowed to make block floats, if there is one.

    A small tensor's time goes into Python's calls, so the usual arguments are checked here without any.
    """
    if col_tilize is not False and col_tilize is not None:
        col_tilize = as_flag(col_tilize, "col_tilize")
    if spec is None:
        if dtype is None:
            dtype = default_dtype(array.dtype)
        elif not isinstance(dtype, DataType):
            dtype = as_dtype(dtype)
        if layout is None:
            layout = TILE_LAYOUT if dtype in BLOCK_FLOAT_BITS else ROW_MAJOR_LAYOUT
        if layout is ROW_MAJOR_LAYOUT and tile is not None and expect(tile, Tile, "tile") != DEFAULT_TILE:
            raise SpecError(f"a row-major tensor has no use for {tile}; pass layout=TILE_LAYOUT, or no tile")
        if col_tilize:
            array = _by_columns(array, dtype)
    else:
        others = {"dtype": dtype, "layout": layout, "memory_config": memory_config, "tile": tile}
        _check_spec(spec, array.shape, {**others, "col_tilize": col_tilize or None})
        dtype, layout, memory_config, tile = spec.dtype, spec.layout, spec.memory_config, spec.tile

    if mesh_mapper is None:
        if spec is None:
            spec = make_spec(array.shape, dtype, layout, memory_config, tile)
        return assemble(kind, spec, HostStorage.single(_encode(pad_value, col_tilize, rounding, array, spec)))
    split = split_by(mesh_mapper, array.shape)
    shard_shape = split.grid.shard_shape(array.shape)
    if spec is None or tuple(spec.shape) != shard_shape:
        spec = make_spec(shard_shape, dtype, layout, memory_config, tile)
    if converting_device is not None and _converts_on_chip(array, spec, col_tilize, converting_device):
        rounding = "typecast"
    encode = functools.partial(_encode, pad_value, col_tilize, rounding)
    return mesh_tensor(kind, spec, split, _encode_shards(array, split, spec, encode))


def _converts_on_chip(array: NDArray[Any], spec: TensorSpec, col_tilize: bool, device: MeshDevice) -> bool:
    """ttnn sends floats to the chip as rows, if a bank has room for those and for their tiles together."""
    via = default_dtype(route(array.dtype, spec, col_tilize))
    if not is_block_float(spec.dtype) or via not in (DataType.FLOAT32, DataType.BFLOAT16):
        return False
    if spec.tile.tile_shape != DEFAULT_TILE.tile_shape:
        return False
    stages = specs.in_layout(spec, via, ROW_MAJOR_LAYOUT), specs.retyped(spec, via)
    needed = sum(paging_of(board_of(as_device(device)), stage).bytes_per_bank for stage in stages)
    return needed <= allocator_of(device, spec.memory_config.buffer_type).size


def _encode(
    pad_value: float | None,
    col_tilize: bool,
    rounding: codec.AnyRounding,
    view: NDArray[Any],
    spec: TensorSpec,
    out: Stored | None = None,
) -> Stored:
    if pad_value is None and spec.dtype not in BLOCK_FLOAT_BITS:  # every route gives the same bytes
        return codec.encode(view, spec, out=out)
    via = route(view.dtype, spec, col_tilize)
    pad = 0 if pad_value is None else routed_pad_value(as_pad_value(pad_value), via, spec.dtype)
    return codec.encode(view, spec, pad, out=out, via_bfloat16=via == BFLOAT16, rounding=rounding)


def _encode_shards(
    array: NDArray[Any], split: Split, spec: TensorSpec, encode: Callable[[NDArray[Any], TensorSpec, Stored], object]
) -> dict[Cell, Stored]:
    """Call `encode(view, spec, out)` once for each distinct slice of `array`, and return what it stored."""
    views = split.grid.views(array)
    # One block for all: small buffers get no huge pages, and their page faults can cost more than the conversion.
    step = round_up(spec.nbytes, CACHE_LINE)
    block = codec.allocate(step * len(views))
    shards = {cell: block[index * step :][: spec.nbytes] for index, cell in enumerate(views)}
    try:
        share_out(lambda cell: encode(views[cell], spec, shards[cell]), list(views), threads_for(block.nbytes))
    except ConversionError:
        check_range(array, numpy_dtype(spec.dtype))  # a dtype that holds one shard may not hold the next
        raise
    return {cell: codec.freeze(stored) for cell, stored in shards.items()}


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


def mesh_tensor(kind: type[T], spec: TensorSpec, split: Split, shards: dict[Cell, Stored]) -> T:
    storage = HostStorage(split.mesh_shape, {at: shards[cell] for at, cell in split.cells.items()})
    return assemble(kind, spec, storage, split.topology, split.grid.dims)


def new_spec(
    shape: Sequence[int],
    dtype: DataTypeLike | None,
    layout: Layout | None,
    memory_config: MemoryConfig | None,
    tile: Tile | None = None,
) -> TensorSpec:
    """Return the spec of a new tensor. The default is bfloat16, in rows unless the dtype exists only in tiles."""
    dtype = DataType.BFLOAT16 if dtype is None else as_dtype(dtype)
    layout = layout_for(dtype) if layout is None else layout
    return make_spec(as_indices(shape, "shape"), dtype, layout, memory_config, tile)


def placed(kind: type[T], spec: TensorSpec, stored: Stored, device: MeshDevice | None) -> T:
    """Return a tensor of the bytes `stored`: on `device`, or else on the host."""
    tensor = assemble(kind, spec, HostStorage.single(stored))
    return tensor if device is None else to_device(tensor, device, spec.memory_config)


def from_numbers(kind: type[T], numbers: Any, spec: TensorSpec, device: MeshDevice | None, pad_value: float = 0) -> T:
    array = as_array(memoryview(numbers) if isinstance(numbers, bytes | bytearray) else numbers)
    if array.size != math.prod(spec.shape):
        raise SpecError(f"{array.size} values do not make the shape {list(spec.shape)}; give {math.prod(spec.shape)}")
    if is_block_float(spec.dtype) and array.dtype.itemsize > 4:
        # ttnn reads Python's numbers as float32, where a float64 array on its way to a block float becomes bfloat16.
        narrow = codec.empty(array.shape, np.dtype(np.float32))
        codec.copy(array, narrow)
        array = narrow
    stored = codec.encode(array.reshape(tuple(spec.shape)), spec, as_number(pad_value, "pad_value"))
    return placed(kind, spec, stored, device)


@named_as("to_numpy", defaults=_DEFAULT_COMPOSER)
@queued
def to_numpy(
    tensor: BaseTensor,
    dtype: DTypeLike | DataTypeLike | None = None,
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
    return _read(tensor, None if dtype is None else _numpys(dtype), torch_rank, mesh_composer, cq_id)


def _numpys(dtype: Any) -> np.dtype[Any]:
    """Return NumPy's dtype for one of NumPy's, torch's or ours."""
    name = "" if isinstance(dtype, np.dtype) else _array_name(dtype)
    # Only a full name means the same everywhere: "torch.float" is not NumPy's "float".
    is_full = name in np.sctypeDict and np.dtype(name).name == name
    try:
        return np.dtype(name if is_full else dtype)
    except (TypeError, ValueError):
        raise ConversionError(f"dtype must be one that NumPy has, such as np.float32, got {show(dtype)}") from None


def _array_name(dtype: object) -> str:
    """Return what NumPy and torch call a dtype. They have no name for a block float."""
    ours = dtype_named(dtype)
    return name_of(dtype) if ours is None or is_block_float(ours) else numpy_dtype(ours).name


def _torchs(dtype: Any) -> torch.dtype:
    """Return torch's dtype for one of torch's, NumPy's or ours."""
    name = _array_name(dtype)
    loaded_torch = require("torch", extra="torch")
    found: torch.dtype | None = vars(loaded_torch).get(name)
    # torch's other names, such as "float", mean something else in NumPy.
    if found is None or not isinstance(found, loaded_torch.dtype) or name_of(found) != name:
        raise SpecError(f"dtype must be one that torch has, such as torch.float32, got {show(dtype)}")
    return found


@named_as("to_torch", defaults=_DEFAULT_COMPOSER)
@queued
def to_torch(
    tensor: BaseTensor,
    dtype: DataTypeLike | None = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: MeshToTensor | None = None,
    device: MeshDevice | None = None,
    cq_id: int | None = None,
) -> torch.Tensor:
    """Return the values in a new torch tensor, as `to_numpy` returns them in an array."""
    loaded_torch = require("torch", extra="torch")
    wanted = None if dtype is None else _torchs(dtype)
    kind = None if wanted is None else _DECODED_DTYPES.get(name_of(wanted))
    array = _read(tensor, kind, torch_rank, mesh_composer, cq_id)
    if wanted is not None and wanted.is_floating_point and kind is None:  # an fp8, which torch makes
        limits = loaded_torch.finfo(wanted)
        check_magnitudes(array, limits.max * (1 + limits.eps / 4), name_of(wanted))  # a little more only rounds
    return as_torch(array) if wanted is None else as_torch(array).to(wanted)


@named
def to_torch_with_padded_shape(tensor: BaseTensor) -> torch.Tensor:
    require("torch", extra="torch")
    stored, *others = host_storage(from_device(tensor)).distinct()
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
    shards = host_storage(tensor).shards
    if composer is None and len(shards) == 1:
        array = codec.decode(next(iter(shards.values())), tensor.spec, dtype=dtype)
    else:
        array = _compose(tensor, composer, dtype)
    if rank is None:
        return array
    extra = max(array.ndim - as_int(rank, "torch_rank"), 0)
    if any(size != 1 for size in array.shape[:extra]):
        raise SpecError(f"shape {list(array.shape)} has too few leading ones for torch_rank={rank}; raise it")
    return array.reshape(array.shape[extra:])


def _compose(tensor: BaseTensor, composer: MeshToTensor | None, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode each shard of a host tensor straight into its window of a new array."""
    grid, shards = plan_join(tensor, composer)
    whole = codec.empty(grid.whole_shape(tensor.shape), dtype)
    for cell, window in grid.views(whole).items():
        codec.decode(shards[cell], tensor.spec, window)
    return whole
