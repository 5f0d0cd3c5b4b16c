"""Tensors of one value, or of none in particular."""

from collections.abc import Sequence

from tt_tensor.api.conversion.placing import new_spec, placed
from tt_tensor.api.device import allocate_tensor_on_device, copy_host_to_device_tensor
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_indices, as_number, expect, named
from tt_tensor.core import filling
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import as_tt_tensor
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig
from tt_tensor.spec.tensor_layout import layout_for


@named
@queued
def zeros(
    shape: Sequence[int],
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
        return placed(Tensor, spec, filling.full(spec, value), device)
    spec = as_tt_tensor(optional_tensor).spec
    asked = (as_indices(shape, "shape"), dtype, layout, device, memory_config)
    present = (spec.shape, spec.dtype, spec.layout, optional_tensor.device(), spec.memory_config)
    for wanted, found in zip(asked, present, strict=True):
        if wanted is not None and wanted != found:
            raise SpecError(f"{wanted} was asked for, and optional_tensor has {found}; make them agree")
    stored = filling.full(spec, value)
    if isinstance(optional_tensor._storage, HostStorage):
        # The parts of a split stay distinct buffers.
        optional_tensor._storage = optional_tensor._storage.map(lambda _: stored[:])
    else:
        copy_host_to_device_tensor(placed(Tensor, spec, stored, None), optional_tensor)
    return optional_tensor


@named
@queued
def empty(
    shape: Sequence[int],
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
    dtype: DataType | None = None,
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
        made._topology, made._axes = tensor._topology, tensor._axes
    return made


def _defaults_from(
    tensor: Tensor,
    dtype: DataType | None,
    layout: Layout | None,
    device: MeshDevice | None,
    memory_config: MemoryConfig | None,
) -> tuple[DataType, Layout, MeshDevice | None, MemoryConfig | None]:
    dtype = tensor.dtype if dtype is None else expect(dtype, DataType, "dtype")
    layout = layout_for(dtype, tensor.layout) if layout is None else layout
    if not isinstance(tensor._storage, HostStorage):
        device = tensor.device() if device is None else device
        memory_config = tensor.memory_config() if memory_config is None else memory_config
    return dtype, layout, device, memory_config
