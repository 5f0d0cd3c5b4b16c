"""Which calls of `ttnn.from_torch` are known to give the same result in tt_tensor, and that result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tt_tensor.api import Tensor, from_torch
from tt_tensor.bridge.peer import is_tested_release
from tt_tensor.bridge.translating import our_dtype, our_layout, our_mapper, our_memory_config, our_spec, our_tile
from tt_tensor.errors import Error
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_float

BLOCK_FLOATS = ("BFLOAT8_B", "BFLOAT4_B")
_SOURCES = {"float64", "float32", "float16", "bfloat16", "bool"}
_SOURCES |= {"int64", "int32", "int16", "int8", "uint32", "uint16", "uint8"}


class PassOn(Exception):
    """The call is ttnn's to make. The argument says why, as the report prints it."""


UNKNOWN_ARGUMENT = "an argument that tt_tensor does not know"
_REFUSED = "one of the libraries refuses it"


def our_options(ttnn: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Translate the keywords of a call that describe the result."""
    kinds: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "dtype": (ttnn.DataType, our_dtype),
        "layout": (ttnn.Layout, our_layout),
        "memory_config": (ttnn.MemoryConfig, our_memory_config),
        "spec": (ttnn.TensorSpec, our_spec),
        "tile": (ttnn.Tile, our_tile),
        "mesh_mapper": ((ttnn.CppTensorToMesh, ttnn.ReplicateTensorToMeshWrapper), functools.partial(our_mapper, ttnn)),
        "pad_value": (int | float, float),
        "col_tilize": (bool, bool),
        "preserve_nan_values": (bool, bool),
        "enable_bfloat_opt": (bool, bool),
    }
    given = {name: value for name, value in options.items() if value is not None}
    if not all(name in kinds and isinstance(value, kinds[name][0]) for name, value in given.items()):
        raise PassOn(UNKNOWN_ARGUMENT)
    try:
        return {name: kinds[name][1](value) for name, value in given.items()}
    except (Error, AttributeError, OverflowError):
        raise PassOn(UNKNOWN_ARGUMENT) from None


def convert(source: Any, options: dict[str, Any]) -> Tensor:
    """Return what ttnn would make of `source` on the host, given `our_options`."""
    require_plain(source)
    kind, spec = _kind(source), options.get("spec")
    dtype, memory = (spec.dtype, spec.memory_config) if spec else (options.get("dtype"), options.get("memory_config"))
    sharded = memory is not None and memory.is_sharded()
    if (dtype is None and kind == "float64") or (dtype is DataType.FP8_E4M3 and (kind != "float32" or sharded)):
        raise PassOn(_REFUSED)
    pads_with_zero = repr(options.get("pad_value", 0.0)) == "0.0"
    if not pads_with_zero and not ("float" in kind and (dtype is None or is_float(dtype))):
        raise PassOn("a pad_value, which ttnn wraps or rounds among integers")
    torch_casts = kind in ("float64", "float16") or (kind == "float32" and sharded and dtype is not DataType.FLOAT32)
    if torch_casts and _has_nan(source):
        raise PassOn("NaN, whose bits ttnn leaves to torch")
    try:
        unmapped: dict[str, Any] = {"mesh_mapper": None}  # whatever our own `distribute` says
        return from_torch(source, **unmapped | options)
    except Error:
        raise PassOn(_REFUSED) from None


def require_plain(source: Any) -> None:
    if _kind(source) not in _SOURCES:
        raise PassOn("the source is no plain tensor on the CPU")


def dtype_name(theirs: dict[str, Any]) -> str | None:
    """Return the name of the dtype that a call asks for, by itself or in a spec."""
    return getattr(getattr(theirs.get("spec"), "dtype", theirs.get("dtype")), "name", None)


def require_host_conversion(ttnn: Any, device: Any, theirs: dict[str, Any]) -> None:
    """Pass on what ttnn may convert on `device`, since a chip rounds otherwise.

    The tested releases pack block floats on the host. Of another, only opening a device could tell.
    """
    if not isinstance(device, ttnn.MeshDevice):
        raise PassOn(UNKNOWN_ARGUMENT)
    if dtype_name(theirs) not in BLOCK_FLOATS or theirs.get("enable_bfloat_opt") or not is_tested_release():
        raise PassOn("ttnn may convert it on the chip")


def require_one_host(ttnn: Any) -> None:
    if ttnn.distributed_context_is_initialized() and int(ttnn.distributed_context_get_size()) > 1:
        raise PassOn("the mesh spans several hosts")


def _has_nan(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return math.isnan(source.max(initial=0))
    return math.isnan(source.detach().sum())  # also true of opposite infinities, which is harmless


def _kind(source: Any) -> str:
    """Return the dtype's name if this is a plain dense array. A subclass may mean anything."""
    import torch

    if type(source) is np.ndarray:
        return source.dtype.name if source.dtype.isbuiltin == 1 and min(source.strides, default=0) >= 0 else ""
    known = type(source) in (torch.Tensor, torch.nn.Parameter) or hasattr(type(source), "_tt_sources")  # or lazy
    if known and source.layout is torch.strided and source.is_cpu and not (source.is_nested or source.is_neg()):
        return str(source.dtype).removeprefix("torch.")
    return ""
