"""`as_tensor`: conversion through a weight cache that cannot go stale unnoticed."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args

from tt_tensor.api.creation import from_torch
from tt_tensor.api.files import tensor_files
from tt_tensor.api.files.dump_and_load import DumpTensorMode
from tt_tensor.api.files.repair import once_held
from tt_tensor.api.files.tensor_files import read_file, sweep_once, tensor_in, write_cache
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import expect, named, show
from tt_tensor.core.sameness import difference_from_arguments, difference_from_tensor
from tt_tensor.core.transfers import to_device
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, TensorToMesh, as_mapper
from tt_tensor.errors import CacheError, FormatError, SpecError, warn
from tt_tensor.serialization import FileAccessError, Provenance, sweep_leftovers
from tt_tensor.serialization.mapping import Bytes, map_file
from tt_tensor.serialization.paths import FilePath, as_path, make_folder
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.trailer import find_trailer
from tt_tensor.spec import DataType, Layout, MemoryConfig

if TYPE_CHECKING:
    from tt_tensor.api.device import MeshDevice

CacheMode = Literal["check", "refresh", "load"]

_MODE_VARIABLE = "TT_TENSOR_CACHE_MODE"
_REFRESH = 'run with the real weights and cache_mode="refresh"'


@named
def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: FilePath | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: TensorToMesh | None = None,
    cache_dump_mode: DumpTensorMode = DumpTensorMode.DISTRIBUTED_GATHER,
    cache_mode: CacheMode | None = None,
) -> Tensor:
    """Convert `preprocess(tensor)` as `from_torch` does, through the file that ttnn names after `cache_file_name`.

    `cache_mode` is by default the variable TT_TENSOR_CACHE_MODE, or else "check":

    - "check" converts and compares. It writes a missing file, and raises a `CacheError` if the file differs.
    - "refresh" converts, and rewrites a file that differs.
    - "load" only reads the file. It is the mode for placeholders: `tensor` is not touched, and may be None.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = tt.as_tensor(np.ones((2, 3)), tt.bfloat16, cache_file_name=f"{folder}/w")
    ...     tt.as_tensor(None, tt.bfloat16, cache_file_name=f"{folder}/w", cache_mode="load").shape
    Shape([2, 3])
    """
    mode = _mode(cache_mode)
    expect(cache_dump_mode, DumpTensorMode, "cache_dump_mode")
    for name, value, kind in (
        ("dtype", dtype, DataType),
        ("layout", layout, Layout),
        ("memory_config", memory_config, MemoryConfig),
    ):
        if value is not None:
            expect(value, kind, name)
    if preprocess is not None and not callable(preprocess):
        raise SpecError(f"preprocess must be a function or None, got {show(preprocess)}")
    if device is not None and memory_config is None:
        raise SpecError("a device needs a memory_config; pass one, such as DRAM_MEMORY_CONFIG")
    mapper = None if mesh_mapper is None else as_mapper(mesh_mapper)

    def convert(device: MeshDevice | None = None) -> Tensor:
        source = tensor if preprocess is None else preprocess(tensor)
        if source is None and cache_file_name is not None:
            raise SpecError('as_tensor: got None to convert; to only read the cache file, pass cache_mode="load"')
        return from_torch(source, dtype, layout=layout, device=device, memory_config=memory_config, mesh_mapper=mapper)

    if cache_file_name is None:
        return convert(device)
    path = tensor_files.cache_file_name(as_path(cache_file_name), dtype, layout)
    if isinstance(mapper, ReplicateTensorToMeshWrapper):
        mapper = None  # as in ttnn: one plain copy serves every mesh
    if mode == "load":
        result = _load(path)
        if difference := difference_from_arguments(result, dtype, layout, memory_config, mapper):
            raise CacheError(f"{path} is not what was asked for: {difference}. Use another cache, or {_REFRESH}")
    else:
        result = convert()
        _reconcile(path, result, refresh=mode == "refresh")
    return result if device is None else to_device(result, device, memory_config)


def _mode(given: object) -> str:
    name, mode = "cache_mode", given
    if given is None:
        name, mode = _MODE_VARIABLE, os.environ.get(_MODE_VARIABLE) or "check"
    if not isinstance(mode, str) or mode not in get_args(CacheMode):
        raise SpecError(f"{name} is {show(mode)}; it must be one of {', '.join(get_args(CacheMode))}")
    return mode


def _load(path: str) -> Tensor:
    try:
        cached, file = read_file(path)
        file.verify()
    except (FileAccessError, FormatError) as error:
        raise CacheError(f'as_tensor: {error}. cache_mode="load" never writes; to make the file, {_REFRESH}') from None
    return cached


def _reconcile(path: str, fresh: Tensor, *, refresh: bool) -> None:
    """Return once the file at `path` holds `fresh`, or raise with the file untouched."""
    sweep_once(os.path.dirname(path))
    if not os.path.exists(path):
        try:
            _write(path, fresh, replace=False)
            return
        except FileAccessError as error:
            if error.errno != errno.EEXIST or not os.path.exists(path):
                raise
            # Another process was first, and its file is checked like any other.
    data = map_file(path)
    try:
        file = parse_file(path, data)
        file.verify()
    except FormatError as damage:
        _rebuild(path, data, fresh, damage, refresh=refresh)
        return
    cached = tensor_in(file)
    difference = difference_from_tensor(cached, fresh)
    if refresh and (difference or cached._axes is None):
        _write(path, fresh)
    elif difference:
        raise CacheError(
            f"{path} does not hold this tensor: {difference}. The file was left alone. If it is stale, "
            'pass cache_mode="refresh"; if the tensor is only a placeholder, pass cache_mode="load"'
        )


def _rebuild(path: str, data: Bytes, fresh: Tensor, damage: FormatError, *, refresh: bool) -> None:
    same = once_held(data, fresh)
    if not (same or refresh):
        raise CacheError(
            f"{damage}. It was left alone, as it was not made from this tensor; to replace it, {_REFRESH}"
        ) from None
    trailer = find_trailer(data.data) if same else None
    _write(path, fresh, trailer.provenance if trailer else None)
    warn(f"as_tensor: {damage}. It was rebuilt", UserWarning)


def _write(path: str, tensor: Tensor, provenance: Provenance | None = None, *, replace: bool = True) -> None:
    folder = os.path.dirname(path) or "."
    make_folder(folder)
    sweep_leftovers(folder)
    write_cache(path, tensor, provenance, replace=replace)
