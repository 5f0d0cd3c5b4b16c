"""ttnn's overloads of `Tensor(...)`."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from tt_tensor.api.conversion.arrays import as_array
from tt_tensor.api.conversion.importing import convert
from tt_tensor.api.conversion.placing import from_numbers, new_spec
from tt_tensor.arguments import show
from tt_tensor.core.tensor import BaseTensor
from tt_tensor.core.transfers import alias
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, Tile

_NAMES: dict[type, str] = {MemoryConfig: "memory_config", Tile: "tile"}
_FORMS = "Tensor(tensor), Tensor(array, data_type, ...) or Tensor(data, shape, data_type, layout, ...)"


def construct(*args: Any, **kwargs: Any) -> BaseTensor:
    """Return the tensor that `Tensor(*args, **kwargs)` stands for."""
    if len(args) == 1 and not kwargs and isinstance(args[0], BaseTensor):
        return args[0] if args[0].device() is None else alias(args[0])
    form: Callable[..., BaseTensor] = _from_array
    if "shape" in kwargs or (len(args) > 1 and not isinstance(args[1], DataType | None)):
        form, args, kwargs = _from_data, args[:4], _named_by_type(args[4:], kwargs)
    try:
        inspect.signature(form).bind(*args, **kwargs)
    except TypeError as error:
        raise SpecError(f"{error}; call {_FORMS}") from None
    return form(*args, **kwargs)


def _named_by_type(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """After the layout, ttnn's overloads leave out the device or the memory config; the types tell what is what."""
    named = dict(kwargs)
    for value in args:
        if value is None:
            continue
        name = "pad_value" if isinstance(value, numbers.Real) else _NAMES.get(type(value), "device")
        if name in named:
            raise SpecError(f"got {name} twice, once as {show(value)}; pass the options by name")
        named[name] = value
    return named


def _from_data(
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


def _from_array(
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
    return convert(
        BaseTensor,
        as_array(tensor),
        data_type,
        None,
        tile,
        pad_value,
        layout,
        device,
        mem_config,
        mesh_mapper,
        cq_id,
        col_tilize,
    )
