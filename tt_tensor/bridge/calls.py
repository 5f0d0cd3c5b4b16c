"""The calls of ttnn's `from_torch` and `as_tensor` that tt_tensor can serve, and serving them.

A call that might give other bytes than ttnn's raises `PassOn`, and is counted under its reason.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tt_tensor.api.cache import Entry, Request, cache_mode_from, serve
from tt_tensor.api.create import from_torch
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named_as
from tt_tensor.bridge.files import require_chips
from tt_tensor.bridge.handover import from_ttnn, shard_of, to_ttnn
from tt_tensor.bridge.peer import (
    has_several_hosts,
    is_tested_release,
    our_dtype,
    our_layout,
    our_mapper,
    our_memory_config,
    our_spec,
    our_tile,
)
from tt_tensor.codec.dtypes import BFLOAT16_MAX
from tt_tensor.errors import CacheError, Error, collected_warnings
from tt_tensor.flattening import allow_flattening
from tt_tensor.serialization.paths import FileAccessError
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_float

FROM_TORCH = "from_torch"
AS_TENSOR = "as_tensor"

# Why a call went to ttnn.
TAKEN = ""  # it did not: tt_tensor served it
UNKNOWN_ARGUMENT = "an argument that tt_tensor does not know"
DIFFERS = "the installed ttnn differs"
_REFUSED = "one of the libraries refuses it"

BLOCK_FLOATS = ("BFLOAT8_B", "BFLOAT4_B")
_NARROW_FLOATS = (*BLOCK_FLOATS, "FP8_E4M3")
_FP8_MAX = 448
_SOURCE_DTYPES = {"float64", "float32", "float16", "bfloat16", "bool"}
_SOURCE_DTYPES |= {"int64", "int32", "int16", "int8", "uint32", "uint16", "uint8"}

_DESCRIBING = ("dtype", "layout", "memory_config", "mesh_mapper")
_NOT_DESCRIBING = {"tensor", "device", "cq_id", "queue_id"}
_UNMAPPED: dict[str, Any] = {"mesh_mapper": None}  # whatever our own `distribute` says
# With one host, both values of cache_dump_mode write the same file.
_AS_TENSOR_KEYWORDS = {*_DESCRIBING, "tensor", "device", "cache_file_name", "preprocess", "cache_dump_mode"}
HOW_TO_SET_THE_MODE = "Inside ttnn, set the mode with tt-tensor run --cache-mode, or with accelerate(cache_mode=)"

# The calls of the whole process, by function and reason. A Counter would slow the conversion of a small tensor.
calls: defaultdict[tuple[str, str], int] = defaultdict(int)


class PassOn(Exception):
    """The call is ttnn's to make. The argument says why, as the report prints it."""


def so_far() -> Counter[tuple[str, str]]:
    return Counter(calls.copy())


def describe(counted: Counter[tuple[str, str]]) -> list[str]:
    lines = []
    for function, title in ((AS_TENSOR, "as_tensor with a cache"), (FROM_TORCH, "from_torch")):
        reasons = {why: count for (name, why), count in counted.most_common() if name == function and why != TAKEN}
        lines.append(f"{title}: {counted[function, TAKEN]:,} taken over, {sum(reasons.values()):,} passed on to ttnn")
        lines += [f"  {count:>7,}  {why}" for why, count in reasons.items()]
    return lines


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
    kind = _kind(source)
    spec = options.get("spec")
    dtype = spec.dtype if spec else options.get("dtype")
    memory = spec.memory_config if spec else options.get("memory_config")
    sharded = memory is not None and memory.is_sharded()
    if (dtype is None and kind == "float64") or (dtype is DataType.FP8_E4M3 and (kind != "float32" or sharded)):
        raise PassOn(_REFUSED)
    pads_with_zero = repr(options.get("pad_value", 0.0)) == "0.0"  # and not -0.0
    if not pads_with_zero and not ("float" in kind and (dtype is None or is_float(dtype))):
        raise PassOn("a pad_value, which ttnn wraps or rounds among integers")
    torch_casts = kind in ("float64", "float16") or (kind == "float32" and sharded and dtype is not DataType.FLOAT32)
    if torch_casts and _has_nan(source):
        raise PassOn("NaN, whose bits ttnn leaves to torch")
    try:
        return from_torch(source, **_UNMAPPED | options)
    except Error:
        raise PassOn(_REFUSED) from None


def convert_for_warnings(ttnn: Any, source: Any, theirs: dict[str, Any]) -> Tensor | None:
    """ttnn wipes out values in silence. Where a call that was left to it could have, make it here too, which warns."""
    if not _may_lose_values(source, theirs):
        return None
    try:
        require_plain(source)
        options = our_options(ttnn, {name: theirs[name] for name in theirs.keys() - _NOT_DESCRIBING})
        with allow_flattening():
            return from_torch(source, **_UNMAPPED | options)
    except (PassOn, Error):
        return None


def require_plain(source: Any) -> None:
    if _kind(source) not in _SOURCE_DTYPES:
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
    if has_several_hosts(ttnn):
        raise PassOn("the mesh spans several hosts")


def _may_lose_values(source: Any, theirs: dict[str, Any]) -> bool:
    """Rule out the usual calls, in much less time than a conversion takes."""
    dtype = dtype_name(theirs)
    if dtype not in _NARROW_FLOATS and not _is_float64(getattr(source, "dtype", None)):
        return False
    if theirs.get("pad_value"):
        return True
    if "float" not in _kind(source) or 0 in source.shape:
        return False
    limit = _FP8_MAX if dtype == "FP8_E4M3" else BFLOAT16_MAX
    return not abs(source).max().item() <= limit  # NaN is not either


@functools.cache  # small tensors pass here, and NumPy is slow to name a dtype
def _is_float64(dtype: object) -> bool:
    return str(dtype).endswith("float64")


def _has_nan(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return math.isnan(source.max(initial=0))
    return math.isnan(source.detach().sum())  # also true of opposite infinities, which is harmless


def _kind(source: Any) -> str:
    """Return the dtype's name if this is a plain dense array. A subclass may mean anything."""
    import torch

    if type(source) is np.ndarray:
        return source.dtype.name if source.dtype.isbuiltin == 1 and min(source.strides, default=0) >= 0 else ""
    is_lazy = hasattr(type(source), "_tt_trace")
    known = is_lazy or type(source) in (torch.Tensor, torch.nn.Parameter)
    if known and source.layout is torch.strided and source.is_cpu and not (source.is_nested or source.is_neg()):
        return str(source.dtype).removeprefix("torch.")
    return ""


@named_as("ttnn.as_tensor")
def through_cache(
    ttnn: Any,
    their_from_torch: Callable[..., Any],
    warn_once: Callable[[str, str], None],
    given: dict[str, Any],
    *,
    converts_otherwise: bool,
    cache_mode: str | None,
    cache_overlay: str | None,
) -> Any:
    """Serve a call of ttnn's `as_tensor`, whose arguments are `given`, through the checked cache."""
    device = given.get("device")
    memory_config = given.get("memory_config")
    if given.keys() - _AS_TENSOR_KEYWORDS or (device is not None and memory_config is None):
        raise PassOn(UNKNOWN_ARGUMENT)
    theirs = {name: given.get(name) for name in _DESCRIBING}
    if isinstance(theirs["mesh_mapper"], ttnn.ReplicateTensorToMeshWrapper):
        theirs["mesh_mapper"] = None  # one plain copy serves every mesh
    ours = our_options(ttnn, theirs)
    converted: list[Tensor] = []

    def convert_source(source: Any) -> Tensor:
        try:
            if converts_otherwise:
                raise PassOn(DIFFERS)
            converted.append(convert(source, ours))
        except PassOn as reason:  # the cache is checked all the same
            calls[FROM_TORCH, str(reason)] += 1
            converted.append(from_ttnn(their_from_torch(source, **theirs)))
            convert_for_warnings(ttnn, source, theirs)
        return converted[0]

    request = Request(given["tensor"], given.get("preprocess"), convert_source, *map(ours.get, _DESCRIBING))
    entry = Entry.of(f"{given['cache_file_name']}", request.dtype, request.layout, cache_overlay)
    try:
        tensor = serve(entry, request, cache_mode_from(cache_mode))
        require_chips(ttnn, device, tensor)
    except CacheError as error:
        raise CacheError(f"{error}. {HOW_TO_SET_THE_MODE}") from None
    except FileAccessError as error:
        if not converted:
            raise
        warn_once(
            "unwritable", f"ttnn.as_tensor: {error}. Weights that are not in the cache are converted at each start"
        )
        tensor = converted[0]
    result = to_ttnn(tensor)
    return result if device is None else result.to(device, memory_config)


def can_cross(ttnn: Any, their_from_torch: Callable[..., Any]) -> bool:
    """Tell whether ttnn's tensors come back from tt_tensor as they were, which is all that checking its cache needs."""
    try:
        made = (their_from_torch(source, **options) for source, options in _cases(ttnn))
        return all(_observed(ttnn, to_ttnn(from_ttnn(tensor))) == _observed(ttnn, tensor) for tensor in made)
    except Exception:  # a later release may have changed any name
        return False


def first_difference(ttnn: Any, their_from_torch: Callable[..., Any]) -> str | None:
    """Convert a few tiny tensors with both libraries, and say which differs or fails, if any does."""
    case = "a tensor"
    try:
        for source, options in _cases(ttnn):
            case = f"{source.dtype} to {options['dtype'].name} in {options['layout'].name} layout"
            with allow_flattening(), collected_warnings():
                ours = to_ttnn(convert(source, our_options(ttnn, options)))
            if _observed(ttnn, ours) != _observed(ttnn, their_from_torch(source, **options)):
                return f"it converts {case} otherwise"
    except Exception as error:  # a later release may have changed any name
        return f"converting {case} failed ({' '.join(str(error).split())[:200]})"
    return None


def _cases(ttnn: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    import torch

    # Values at and beside the midpoints of each rounding, among neighbours of other exponents.
    draw = np.random.RandomState(0).randint
    shape = (40, 72)
    mantissas = ((draw(0, 1 << 23, shape) & (-1 << draw(15, 22, shape))) + draw(-1, 2, shape)) & 0x7FFFFF
    bits = draw(0, 2, shape) << 31 | draw(120, 128, shape) << 23 | mantissas
    wide = torch.from_numpy(bits.astype(np.uint32).view(np.float32))
    odd = wide.clone()
    odd[0, :4] = torch.from_numpy(np.array([np.nan, np.inf, -0.0, 1e-40], np.float32))

    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(2, 0))])
    shards = ttnn.ShardSpec(cores, [64, 32], ttnn.ShardOrientation.ROW_MAJOR)
    sharded = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.DRAM, shards)
    mapper = _mapper(ttnn)
    tiled = {"layout": ttnn.TILE_LAYOUT, "mesh_mapper": None}
    for dtype in (ttnn.bfloat8_b, ttnn.bfloat4_b):
        yield odd, tiled | {"dtype": dtype}
        yield wide, tiled | {"dtype": dtype, "memory_config": sharded}
        yield wide.bfloat16().T, tiled | {"dtype": dtype, "mesh_mapper": mapper}
    yield wide.half(), tiled | {"dtype": ttnn.bfloat8_b}
    yield wide, tiled | {"dtype": ttnn.bfloat8_b, "col_tilize": True}
    yield odd, tiled | {"dtype": ttnn.bfloat16, "pad_value": 0.3}
    yield odd, tiled | {"dtype": ttnn.bfloat16, "layout": ttnn.ROW_MAJOR_LAYOUT, "mesh_mapper": mapper}
    yield wide.bfloat16(), tiled | {"dtype": ttnn.float32}
    yield wide * 100, tiled | {"dtype": ttnn.int32}


def _mapper(ttnn: Any) -> Any:
    placements = ttnn.MeshMapperConfig([ttnn.PlacementReplicate(), ttnn.PlacementShard(-1)])
    try:
        return ttnn.create_mesh_mapper(ttnn.MeshShape(2, 2), placements)
    except TypeError:
        if is_tested_release():  # 0.77.0 makes no mapper without a device
            return None
        raise


def _observed(ttnn: Any, tensor: Any) -> list[object]:
    topology = tensor.tensor_topology()
    buffer = tensor.host_buffer()
    shards = (shard_of(ttnn, buffer, at) for at in topology.mesh_coords())
    return [tensor.spec, repr(topology), *(shard is not None and shard.tobytes() for shard in shards)]
