"""Making tensors from arrays, from numbers, or of one value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.api.arrays import as_array, as_bytes, borrowed
from tt_tensor.api.convert import DEFAULT_MAPPER, from_array, from_numbers, new_spec, placed
from tt_tensor.api.device import allocate_tensor_on_device
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_indices, as_int, as_number, expect, named, named_as, renamed
from tt_tensor.codec import Rounding, as_rounding
from tt_tensor.codec.boxes import Box
from tt_tensor.core import rearrange
from tt_tensor.core.pedigree import note_flattened, note_trace
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    as_tt_tensor,
    become,
    host_storage,
    storage_of,
    with_storage,
)
from tt_tensor.core.transfers import copy_host_to_device_tensor, to_device
from tt_tensor.core.windows import encode_bands
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import Queue, check_queue, queued, queues_of
from tt_tensor.distributed.mapper import TensorToMesh
from tt_tensor.errors import SpecError, count_precision_warnings
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import DataTypeLike, as_dtype, is_float
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.weights.lazy.trace import trace_of

_ARANGE_LIMIT = 2**62  # so that no difference of two bounds overflows 64 bits


@named_as("from_numpy", defaults=DEFAULT_MAPPER)
def from_numpy(
    tensor: Any,
    dtype: DataTypeLike | None = None,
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
    memory config together. `rounding="search"` gives each group of a block float the better of two exponents,
    which loses less, but no longer gives ttnn's bytes.

    With a `device`, a `mesh_mapper` and `enable_bfloat_opt`, ttnn makes block floats on the chip, unless
    `preserve_nan_values` is set. They are then rounded as by `typecast` on a device, which truncates to `bfloat4_b`.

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
    if queue_id is not None:  # what `queued` does, without the time of its wrapper
        check_queue(queue_id, queues_of(device))
    if tensor is None:
        return None  # type: ignore[return-value]  # as ttnn, for an absent bias; callers need not check for it
    trace = trace_of(tensor)
    warned = count_precision_warnings()
    with borrowed(tensor) as values:
        host = from_array(
            Tensor,
            as_array(values),
            dtype,
            layout=layout,
            memory_config=memory_config,
            tile=tile,
            pad_value=pad_value,
            col_tilize=col_tilize,
            mesh_mapper=mesh_mapper,
            spec=spec,
            rounding=as_rounding(rounding),
            converting_device=device if enable_bfloat_opt and not preserve_nan_values and rounding == "ttnn" else None,
        )
    if count_precision_warnings() != warned:
        note_flattened(host_storage(host).distinct())
    if trace is not None:
        note_trace(host_storage(host).distinct(), trace)
    return host if device is None else to_device(host, device, host.memory_config(), queue_id=cq_id)


from_torch = named_as("from_torch", defaults=DEFAULT_MAPPER)(
    renamed(from_numpy, "from_torch", "Convert a torch tensor, as `from_numpy` converts an array.")
)


@named
@queued
def zeros(
    shape: Sequence[int],
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Return a tensor of zeros: by default bfloat16, and row-major unless the dtype is a block float.

    >>> tt.zeros([2], tt.int32).to_list()
    [0, 0]
    """
    return full(shape, 0, dtype, layout, device, memory_config)


@named
@queued
def ones(
    shape: Sequence[int],
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """As `full` with the value 1.

    >>> tt.ones([2]).to_list()
    [1.0, 1.0]
    """
    return full(shape, 1, dtype, layout, device, memory_config)


@named
@queued
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    """Return a tensor of `fill_value`, or fill `optional_tensor` and return that. The defaults are those of `zeros`.

    As in ttnn, the padding holds `fill_value` too, except in a block float.

    >>> tt.full([2], 1.009).to_list()
    [1.0078125, 1.0078125]
    """
    value = as_number(fill_value, "fill_value")
    if optional_tensor is None:
        spec = new_spec(shape, dtype, layout, memory_config)
        return placed(Tensor, spec, rearrange.full(spec, value), device)
    spec = as_tt_tensor(optional_tensor).spec
    dtype = None if dtype is None else as_dtype(dtype)
    asked = (as_indices(shape, "shape"), dtype, layout, device, memory_config)
    present = (spec.shape, spec.dtype, spec.layout, optional_tensor.device(), spec.memory_config)
    for wanted, found in zip(asked, present, strict=True):
        if wanted is not None and wanted != found:
            raise SpecError(f"{wanted} was asked for, and optional_tensor has {found}; make them agree")
    stored = rearrange.full(spec, value)
    storage = storage_of(optional_tensor)
    if isinstance(storage, HostStorage):
        # Each part of a split gets a view of its own, since parts that are one object count as replicas.
        become(optional_tensor, with_storage(optional_tensor, storage.map(lambda _: stored[:])))
    else:
        copy_host_to_device_tensor(placed(Tensor, spec, stored, None), optional_tensor)
    return optional_tensor


@named
@queued
def empty(
    shape: Sequence[int],
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Return a tensor whose values are undefined. On a device it is only allocated.

    >>> tt.empty([2, 3]).shape
    Shape([2, 3])
    """
    if device is None:
        return full(shape, 0, dtype, layout, None, memory_config)
    return allocate_tensor_on_device(new_spec(shape, dtype, layout, memory_config), device)


@named
@queued
def zeros_like(
    tensor: Tensor,
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    """As `full_like` with the value 0.

    >>> tt.zeros_like(tt.arange(2)).to_list()
    [0.0, 0.0]
    """
    return full_like(tensor, 0, dtype, layout, device, memory_config, optional_tensor)


@named
@queued
def ones_like(
    tensor: Tensor,
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    """As `full_like` with the value 1.

    >>> tt.ones_like(tt.arange(2)).to_list()
    [1.0, 1.0]
    """
    return full_like(tensor, 1, dtype, layout, device, memory_config, optional_tensor)


@named
@queued
def full_like(
    tensor: Tensor,
    fill_value: float,
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    """As `full`, with the shape, dtype and layout of `tensor`, and its device and memory config if it is on one.

    >>> tt.full_like(tt.arange(2), 7, tt.uint8).to_list()
    [7, 7]
    """
    shape = as_tt_tensor(tensor).shape
    if optional_tensor is None:
        dtype, layout, device, memory_config = _defaults_from(tensor, dtype, layout, device, memory_config)
    return full(shape, fill_value, dtype, layout, device, memory_config, optional_tensor)


@named
@queued
def empty_like(
    tensor: Tensor,
    *,
    dtype: DataTypeLike | None = None,
    layout: Layout | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """As `empty`, with the defaults of `full_like`. On the device of `tensor`, it has that tensor's topology.

    >>> tt.empty_like(tt.arange(2)).shape
    Shape([2])
    """
    dtype, layout, device, memory_config = _defaults_from(as_tt_tensor(tensor), dtype, layout, device, memory_config)
    made = empty(tensor.shape, dtype, layout, device, memory_config)
    if device is not None and device is tensor.device():
        return with_storage(tensor, storage_of(made), made.spec)
    return made


def _defaults_from(
    tensor: Tensor,
    dtype: DataTypeLike | None,
    layout: Layout | None,
    device: MeshDevice | None,
    memory_config: MemoryConfig | None,
) -> tuple[DataType, Layout, MeshDevice | None, MemoryConfig | None]:
    dtype = tensor.dtype if dtype is None else as_dtype(dtype)
    layout = layout_for(dtype, tensor.layout) if layout is None else layout
    if tensor.device() is not None:
        device = tensor.device() if device is None else device
        memory_config = tensor.memory_config() if memory_config is None else memory_config
    return dtype, layout, device, memory_config


@named
@queued
def arange(
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
    *,
    dtype: DataTypeLike | None = None,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """Return the integers of `range(end)` or `range(start, end, step)`.

    The default dtype is bfloat16, which rounds those above 256.

    >>> tt.arange(9, 1, -3, dtype=tt.int32).to_list()
    [9, 6, 3]
    """
    if end is None:
        start, end = None, start
    start = as_int(0 if start is None else start, "start", -_ARANGE_LIMIT, _ARANGE_LIMIT)
    end = as_int(end, "end", -_ARANGE_LIMIT, _ARANGE_LIMIT)
    step = as_int(step, "step", -_ARANGE_LIMIT, _ARANGE_LIMIT)
    if step == 0 or (end - start) * step < 0:
        raise SpecError(f"a step of {step} does not lead from {start} to {end}; give one that does")
    numbers = range(start, end, step)
    spec = new_spec([len(numbers)], dtype, layout, memory_config)

    def values(band: Box) -> NDArray[Any]:
        part = numbers[band[-1].start : band[-1].stop]
        exact = np.arange(len(part), dtype=np.int64)[np.newaxis] * part.step + part.start
        return exact.astype(np.float32) if is_float(spec.dtype) else exact

    return placed(Tensor, spec, encode_bands(spec, values), device)


@named
@queued
def from_buffer(
    buffer: Any,
    shape: Sequence[int],
    dtype: DataTypeLike,
    device: MeshDevice | None = None,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Return a tensor of the numbers in `buffer`, a list or an array, taken in row-major order.

    >>> tt.from_buffer([1, 2, 3, 4], [2, 2], tt.uint8).to_list()
    [[1, 2], [3, 4]]
    """
    return from_numbers(Tensor, buffer, new_spec(shape, dtype, layout, memory_config), device)


@named
def from_bytes(data: Any, spec: TensorSpec) -> Tensor:
    """Return the host tensor whose stored bytes are `data`, such as a kernel's output. They are copied.

    `data` is a bytes-like object, or an array of any dtype whose memory is taken in row-major order.

    >>> tt.from_bytes(bytes.fromhex("803f0040"), tt.TensorSpec([2], tt.bfloat16, tt.ROW_MAJOR_LAYOUT)).to_list()
    [1.0, 2.0]
    """
    if isinstance(data, Tensor):
        raise SpecError("got a tensor as the data; pass its to_bytes()")
    source = as_bytes(data)
    if source.size != expect(spec, TensorSpec, "spec").nbytes:
        raise SpecError(f"got {source.size:,} bytes, and {spec} takes {spec.nbytes:,}; pass all of one shard's pages")
    stored = codec.allocate(spec.nbytes)
    codec.copy(source, stored)
    return placed(Tensor, spec, codec.freeze(stored), None)
