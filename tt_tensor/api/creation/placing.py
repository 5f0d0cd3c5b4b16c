"""What all constructors do first and last: settle the spec, and put the bytes where they were asked for."""

from collections.abc import Sequence

from tt_tensor.api.device import MeshDevice, to_device
from tt_tensor.api.storage import HostStorage, Stored
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_indices, expect
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_spec import make_spec


def new_spec(
    shape: Sequence[int],
    dtype: DataType | None,
    layout: Layout | None,
    memory_config: MemoryConfig | None,
    tile: Tile | None = None,
) -> TensorSpec:
    """The default is bfloat16, in rows unless the dtype exists only in tiles."""
    dtype = DataType.BFLOAT16 if dtype is None else expect(dtype, DataType, "dtype")
    if layout is None:
        layout = Layout.TILE if is_block_float(dtype) else Layout.ROW_MAJOR
    return make_spec(as_indices(shape, "shape"), dtype, layout, memory_config, tile)


def placed(spec: TensorSpec, stored: Stored, device: MeshDevice | None) -> Tensor:
    tensor = Tensor._of(spec, HostStorage.single(stored))
    return tensor if device is None else to_device(tensor, device, spec.memory_config)
