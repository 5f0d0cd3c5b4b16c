"""`Tensor`: `BaseTensor`, with its constructor, its `repr` and the method forms of the functions."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tt_tensor.api.arrays import as_array
from tt_tensor.api.convert import from_array, from_numbers, new_spec, to_numpy, to_torch, to_torch_with_padded_shape
from tt_tensor.api.host_buffer import DistributedHostBuffer
from tt_tensor.api.op_methods import OpMethods
from tt_tensor.arguments import named, show
from tt_tensor.codec import Stored
from tt_tensor.core import windows
from tt_tensor.core.tensor import (
    BaseTensor,
    axes_of,
    become,
    host_storage,
)
from tt_tensor.core.transfers import alias, download, extract_shard, from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import Queue, queued
from tt_tensor.distributed.composer import MeshToTensor
from tt_tensor.errors import ConversionError, DeviceError, SpecError
from tt_tensor.host_ops.clone import clone
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.spec import CoreCoord, DataType, Layout, MemoryConfig, MeshCoordinate, TensorSpec, Tile
from tt_tensor.spec.dtype import is_float, numpy_dtype

if TYPE_CHECKING:
    import torch

_PREFIX = "Tensor("
_SHARDS_SHOWN = 4
_OPTION_BY_TYPE: dict[type, str] = {MemoryConfig: "memory_config", Tile: "tile"}
_FORMS = "Tensor(tensor), Tensor(array, data_type, ...) or Tensor(data, shape, data_type, layout, ...)"


class Tensor(OpMethods):
    """Values stored as a Tenstorrent chip wants them, on the host or on an emulated device.

    On a mesh, `shape` and `spec` describe one device's shard.

    `Tensor(array, data_type)` converts as `from_numpy` does, and names the memory config `mem_config`.
    `Tensor(data, shape, data_type, layout)` takes numbers in row-major order. `Tensor(t)` and `copy.copy(t)` share a
    buffer, and `copy.deepcopy(t)` is `clone(t)`.

    Indexing takes integers, slices with any step, `...` and None, and iterating gives `t[0]`, `t[1]` and so on. `repr`
    follows `np.set_printoptions`, and shows the first four distinct shards. A host tensor can be pickled, but only
    `dump_tensor` writes a lasting format.
    """

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Take ttnn's forms: `Tensor(array, data_type, ...)` or `Tensor(values, shape, data_type, layout, ...)`."""
        become(self, _construct(*args, **kwargs))

    @named
    @queued
    def to(
        self,
        device: MeshDevice | Layout | None = None,
        mem_config: MemoryConfig | None = None,
        cq_id: Queue = None,
        *,
        target_layout: Layout | None = None,
    ) -> Tensor:
        """Return the tensor on a device, or in another layout. Unlike `to_device`, it keeps its memory config."""
        if isinstance(device, Layout):
            return to_layout(self, device)
        tensor = self if target_layout is None else to_layout(self, target_layout)
        if device is None and target_layout is not None:
            return tensor
        memory_config = tensor.memory_config() if mem_config is None else mem_config
        return to_device(tensor, cast("MeshDevice", device), memory_config, queue_id=cq_id)

    @named
    @queued
    def cpu(self, blocking: bool = True, cq_id: Queue = None) -> Tensor:
        """The same as `from_device`."""
        return from_device(self, blocking, queue_id=cq_id)

    def extract_shard(self, core: CoreCoord | int | None = None, *, core_id: int | None = None) -> Tensor:
        """Return what one core holds of a sharded tensor, as a host tensor. An int counts the cores in shard order.

        The shape is [1, 1, height, width] for a `ShardSpec`. For an `NdShardSpec` it is the shard shape, behind one
        more dimension if any core holds several shards. Values beyond the tensor's edge are undefined.
        """
        return extract_shard(self, core_id if core is None else core)

    @named
    def host_buffer(self) -> DistributedHostBuffer:
        """Return the stored bytes of each shard."""
        return DistributedHostBuffer(host_storage(self))

    def to_numpy(self, mesh_composer: MeshToTensor | None = None) -> NDArray[Any]:
        """The same as the function `to_numpy`."""
        return to_numpy(self, mesh_composer=mesh_composer)

    def to_torch(self, mesh_composer: MeshToTensor | None = None) -> torch.Tensor:
        """The same as the function `to_torch`."""
        return to_torch(self, mesh_composer=mesh_composer)

    def to_torch_with_padded_shape(self) -> torch.Tensor:
        """Return the values and their padding."""
        return to_torch_with_padded_shape(self)

    @named
    def to_list(self) -> Any:
        """Return the values as nested lists of Python numbers. A mesh tensor is put together, as by `to_numpy`.

        >>> tt.ones([1, 2], tt.bfloat8_b).to_list()
        [[1.0, 1.0]]
        """
        return self.to_numpy().tolist()

    @named
    def item(self) -> Any:
        """Return the only value, as a Python number.

        >>> tt.full([1, 1], 7, tt.int32).item()
        7
        """
        shape: Sequence[int] = self.shape
        if math.prod(shape) == 1:
            values = self.to_numpy()
            if values.size == 1:
                return values.item()
            shape = values.shape
        raise SpecError(f"the shape {list(shape)} has {math.prod(shape)} values; index one, or call to_list")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ConversionError("a tensor's values are decoded into a new array; leave out copy=False")
        return to_numpy(self, dtype, mesh_composer=None)

    def __repr__(self) -> str:
        return _describe(self)

    def __copy__(self) -> Tensor:
        return type(self)(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return clone(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Stored pickles name `_of`.
        return self._of, (self.spec, host_storage(self), self.tensor_topology(), axes_of(self))


def _construct(*args: Any, **kwargs: Any) -> BaseTensor:
    """Return the tensor that `Tensor(*args, **kwargs)` stands for."""
    if len(args) == 1 and not kwargs and isinstance(args[0], BaseTensor):
        return args[0] if args[0].device() is None else alias(args[0])
    form: Callable[..., BaseTensor] = _array_form
    if "shape" in kwargs or (len(args) > 1 and not isinstance(args[1], DataType | None)):
        form = _data_form
        kwargs = _named_by_type(args[4:], kwargs)
        args = args[:4]
    try:
        inspect.signature(form).bind(*args, **kwargs)
    except TypeError as error:
        raise SpecError(f"{error}; call {_FORMS}") from None
    return form(*args, **kwargs)


def _named_by_type(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """After the layout, ttnn's overloads leave out the device or the memory config; the types tell what is what."""
    options = dict(kwargs)
    for value in args:
        if value is None:
            continue
        name = "pad_value" if isinstance(value, numbers.Real) else _OPTION_BY_TYPE.get(type(value), "device")
        if name in options:
            raise SpecError(f"got {name} twice, once as {show(value)}; pass the options by name")
        options[name] = value
    return options


def _data_form(
    data: Sequence[float],
    shape: Sequence[int],
    data_type: DataType,
    layout: Layout,
    *,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    tile: Tile | None = None,
    pad_value: float = 0,
) -> BaseTensor:
    return from_numbers(BaseTensor, data, new_spec(shape, data_type, layout, memory_config, tile), device, pad_value)


def _array_form(
    tensor: Any,
    data_type: DataType | None = None,
    device: MeshDevice | None = None,
    layout: Layout | None = None,
    mem_config: MemoryConfig | None = None,
    tile: Tile | None = None,
    cq_id: int | None = None,
    pad_value: float | None = None,
    mesh_mapper: Any = None,
    preserve_nan_values: bool = False,
    col_tilize: bool = False,
    enable_bfloat_opt: bool = False,
) -> BaseTensor:
    host = from_array(
        BaseTensor,
        as_array(tensor),
        data_type,
        layout=layout,
        memory_config=mem_config,
        tile=tile,
        pad_value=pad_value,
        col_tilize=col_tilize,
        mesh_mapper=mesh_mapper,
        converting_device=device if enable_bfloat_opt and not preserve_nan_values else None,
    )
    return host if device is None else to_device(host, device, host.memory_config(), queue_id=cq_id)


def _describe(tensor: BaseTensor) -> str:
    spec = tensor.spec
    facts = f"shape={list(spec.shape)}, dtype={spec.dtype.name}, layout={spec.layout.name}"
    if tensor.device() is not None:
        facts += f", device={spec.memory_config.buffer_type.name}"
        try:
            tensor = download(tensor, counted=False)
        except DeviceError:
            return f"{_PREFIX}<freed>, {facts})"
    storage = host_storage(tensor)
    if len(storage.shards) > 1:
        facts += f", mesh={list(storage.mesh_shape)}"
    holders: dict[int, list[MeshCoordinate]] = {}
    for at in sorted(storage.shards):
        holders.setdefault(id(storage.shards[at]), []).append(at)
    if len(holders) == 1:
        return f"{_PREFIX}{_values(storage.distinct()[0], spec, _PREFIX)}, {facts})"
    lines = [f"{_PREFIX}{facts})"]
    for first, *replicas in itertools.islice(holders.values(), _SHARDS_SHOWN):
        label = f"  {list(first)} and {len(replicas)} more: " if replicas else f"  {list(first)}: "
        lines.append(label + _values(storage.shards[first], spec, label))
    if len(holders) > _SHARDS_SHOWN:
        lines.append(f"  ... and {len(holders) - _SHARDS_SHOWN} more shards")
    return "\n".join(lines)


def _values(stored: Stored, spec: TensorSpec, prefix: str) -> str:
    """Print a shard as NumPy would, and decode only the values that it shows."""
    if 0 in spec.shape:
        return "[]"
    options = np.get_printoptions()
    brief = math.prod(spec.shape) > options["threshold"]
    edge = options["edgeitems"]
    box = windows.logical_box(spec)
    # Of a long dimension, take both ends and one index more, which NumPy then prints as "...".
    ends = [(span[: edge + 1], span[len(span) - edge :]) if brief and len(span) > 2 * edge else (span,) for span in box]
    dtype = np.float32 if is_float(spec.dtype) else numpy_dtype(spec.dtype)
    shown = np.empty([sum(map(len, parts)) for parts in ends], dtype)
    for corner in itertools.product(*ends):
        if all(corner):
            window = tuple(slice(-len(span), None) if span.start else slice(len(span)) for span in corner)
            windows.read(stored, spec, corner, shown[window])
    shown = shown.reshape(shown.shape[len(box) - len(spec.shape) :])
    return np.array2string(shown, separator=", ", prefix=prefix, threshold=0 if brief else shown.size)
