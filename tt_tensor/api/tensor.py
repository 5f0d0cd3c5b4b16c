"""`Tensor`: `BaseTensor`, with its constructor, its `repr` and the method forms of the functions."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike, NDArray

from tt_tensor.api import description
from tt_tensor.api.arrays import DLPACK_CPU, as_array, as_capsule
from tt_tensor.api.convert import from_array, from_numbers, new_spec, to_numpy, to_torch, to_torch_with_padded_shape
from tt_tensor.api.host_buffer import DistributedHostBuffer
from tt_tensor.api.op_methods import OpMethods
from tt_tensor.arguments import named, named_as, show
from tt_tensor.core.handoff import share_with_loaders
from tt_tensor.core.placement import held_coordinates, true_grid
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    BaseTensor,
    axes_of,
    become,
    host_storage,
    storage_of,
)
from tt_tensor.core.transfers import alias, extract_shard, from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import Queue, queued
from tt_tensor.distributed.composer import MeshToTensor
from tt_tensor.errors import ConversionError, SpecError
from tt_tensor.host_ops.clone import clone
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import CoreCoord, DataType, Layout, MemoryConfig, Shape, Tile
from tt_tensor.spec.dtype import DataTypeLike, name_of

if TYPE_CHECKING:
    import torch

_OPTION_BY_TYPE: dict[type, str] = {MemoryConfig: "memory_config", Tile: "tile"}
_FORMS = "Tensor(tensor), Tensor(array, data_type, ...) or Tensor(data, shape, data_type, layout, ...)"

share_with_loaders()


class Tensor(OpMethods):
    """Values stored as a Tenstorrent chip wants them, on the host or on an emulated device.

    On a mesh, `shape` and `spec` describe one device's shard, and `global_shape` the whole. As in ttnn, a tensor is
    always true and has no `len`.

    `Tensor(array, data_type)` converts as `from_numpy` does, and names the memory config `mem_config`.
    `Tensor(data, shape, data_type, layout)` takes numbers in row-major order. `Tensor(t)` and `copy.copy(t)` share a
    buffer, and `copy.deepcopy(t)` is `clone(t)`.

    Indexing takes integers, slices with any step, `...` and None, and iterating gives `t[0]`, `t[1]` and so on. `repr`
    fits a screen, unless `np.set_printoptions` asks for more, and a notebook draws a picture too. A host tensor can be
    pickled, but only `dump_tensor` writes a lasting format.

    `np.asarray`, `np.from_dlpack` and `torch.from_dlpack` give a copy of the values, as `to_numpy` does. NumPy's DLPack
    has no bfloat16 or fp8, so use `np.asarray` for those.
    """

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Take ttnn's forms: `Tensor(array, data_type, ...)` or `Tensor(values, shape, data_type, layout, ...)`."""
        become(self, _construct(*args, **kwargs))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    @named
    def global_shape(self) -> Shape:
        """The shape of the whole tensor, which is that of `to_numpy`.

        >>> tensor = tt.from_numpy(np.ones((8, 3)), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 4), dim=0))
        >>> tensor.shape, tensor.global_shape
        (Shape([2, 3]), Shape([8, 3]))
        """
        if (grid := true_grid(self)) is not None:
            return Shape(grid.whole_shape(self.shape))
        if (count := len(held_coordinates(self))) > 1:
            raise SpecError(
                f"nothing says for certain how the {count} shards of shape {list(self.shape)} fit together; "
                "join them with aggregate_tensor and a composer"
            )
        return self.shape

    @property
    def nbytes(self) -> int:
        """The stored bytes of all shards, with their padding and shared exponents. Replicas count once."""
        if (grid := true_grid(self)) is not None:
            return math.prod(grid.parts) * self.spec.nbytes
        storage = storage_of(self)
        return len(storage.distinct() if isinstance(storage, HostStorage) else storage.coords) * self.spec.nbytes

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

    @named
    def to_bytes(self) -> bytes:
        """Return the stored bytes, page after page and with their padding. `from_bytes` is the inverse.

        Of a tensor that is split over a mesh, take one shard with `get_device_tensors` first.

        >>> tt.ones([2], tt.bfloat16).to_bytes().hex()
        '803f803f'
        """
        first, *others = host_storage(from_device(self)).distinct()
        if self.nbytes > first.size or not all(same_bytes(first, other) for other in others):
            count = len(held_coordinates(self))
            raise SpecError(f"the tensor has {count} shards; take them one by one with get_device_tensors")
        return first.tobytes()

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

    @named_as("Tensor.__dlpack__")
    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise _ExportError("a tensor's values are decoded into a new array; leave out copy=False")
        if stream is not None or dl_device not in (None, DLPACK_CPU):
            raise _ExportError("a tensor's values are decoded on the CPU; take them there, and then move them")
        return as_capsule(to_numpy(self, mesh_composer=None), max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __repr__(self) -> str:
        return description.as_text(self)

    def _repr_html_(self) -> str:
        return description.as_html(self)

    def __copy__(self) -> Tensor:
        return type(self)(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return clone(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Stored pickles name `_of`.
        return self._of, (self.spec, host_storage(self), self.tensor_topology(), axes_of(self))


class _ExportError(ConversionError, BufferError):
    """DLPack asks for a `BufferError`."""


def _construct(*args: Any, **kwargs: Any) -> BaseTensor:
    """Return the tensor that `Tensor(*args, **kwargs)` stands for."""
    if len(args) == 1 and not kwargs and isinstance(args[0], BaseTensor):
        return args[0] if args[0].device() is None else alias(args[0])
    form: Callable[..., BaseTensor] = _array_form
    if "shape" in kwargs or (len(args) > 1 and not (isinstance(args[1], DataType | None) or name_of(args[1]))):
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
    data_type: DataTypeLike,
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
    data_type: DataTypeLike | None = None,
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
