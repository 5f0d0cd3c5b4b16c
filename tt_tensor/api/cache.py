"""The checked cache: `as_tensor`, and what each cache mode does with a weight and its file.

`serve` decides. It loads the file if there is no weight to compare it with, and otherwise converts the weight and
makes the file agree, or raises. The bridge serves the real ttnn's `as_tensor` through it too.
"""

import errno
import math
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn, get_args

import numpy as np

from tt_tensor import activity
from tt_tensor.api import warm_start
from tt_tensor.api.create import from_torch
from tt_tensor.api.files import DumpTensorMode, parts_of, sweep_now_and_then, tensor_from, tensor_in, write_file
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import expect, in_call, named, naming, show
from tt_tensor.core.pedigree import note_home
from tt_tensor.core.sameness import difference_from_arguments, difference_from_shape, difference_from_tensor
from tt_tensor.core.tensor import axes_of, host_storage
from tt_tensor.core.transfers import to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, TensorToMesh, as_mapper
from tt_tensor.errors import CacheError, ConversionError, FormatError, SpecError, collected_warnings, warn
from tt_tensor.serialization.header import UnsupportedError, read_header
from tt_tensor.serialization.mapping import Bytes, guarded, map_file
from tt_tensor.serialization.paths import FileAccessError, FilePath, as_path, cache_file_name, make_folder
from tt_tensor.serialization.provenance import is_outdated
from tt_tensor.serialization.reader import parse_file, read_checked
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.serialization.trailer import Provenance, find_trailer
from tt_tensor.spec import DataType, Layout, MemoryConfig
from tt_tensor.spec.dtype import DataTypeLike, as_dtype
from tt_tensor.weights.lazy.trace import trace_of

CacheMode = Literal["check", "refresh", "load", "reuse"]

MODE_VARIABLE = "TT_TENSOR_CACHE_MODE"
OVERLAY_VARIABLE = "TT_TENSOR_CACHE_OVERLAY"
_REFRESH = 'run with the real weights and cache_mode="refresh"'
_IF_STALE = (
    'If the tensor is only a placeholder, pass cache_mode="load", or cache_mode="reuse" if missing files are to be '
    'made. If it is the real weight, the file is stale: pass cache_mode="refresh"'
)


class NothingToStoreError(CacheError, SpecError):
    """The source has no values, and the file that should have them is missing."""


class Entry(NamedTuple):
    """Where one tensor's cache file is read and written."""

    path: str  # as ttnn names it
    writable: str  # the same, or its place in an overlay

    @staticmethod
    def of(stem: FilePath, dtype: DataType | None, layout: Layout | None, overlay: FilePath | None) -> "Entry":
        path = cache_file_name(as_path(stem), dtype, layout)
        if (root := overlay_from(overlay)) is None:
            return Entry(path, path)
        # The whole path is repeated, since the caches of two models have files of the same names. Links are followed,
        # since one name can stand for two caches in turn, and two names for one.
        folder, name = os.path.split(path)
        writable, as_spelled = (
            os.path.join(root, resolve(folder).lstrip(os.sep), name) for resolve in (os.path.realpath, os.path.abspath)
        )
        if os.path.exists(as_spelled) and not os.path.exists(writable):
            raise CacheError(
                f"the overlay has {as_spelled}, but {folder} leads through a link, so that file may be for another "
                f"cache. If it is for this one, move it to {writable}, and otherwise delete it"
            )
        return Entry(path, writable)

    def found(self) -> str:
        """Return the file that counts: the overlay's hides the cache's."""
        return self.writable if self.writable != self.path and os.path.exists(self.writable) else self.path


class Request(NamedTuple):
    """What the caller of `as_tensor` asked for."""

    source: Any
    preprocess: Callable[[Any], Any] | None
    convert: Callable[[Any], Tensor]  # on the host
    dtype: DataType | None
    layout: Layout | None
    memory_config: MemoryConfig | None
    mapper: TensorToMesh | None


@named
@queued
def as_tensor(
    tensor: Any,
    dtype: DataTypeLike | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: FilePath | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: TensorToMesh | None = None,
    cache_dump_mode: DumpTensorMode = DumpTensorMode.DISTRIBUTED_GATHER,
    cache_mode: CacheMode | None = None,
    cache_overlay: FilePath | None = None,
) -> Tensor:
    """Convert `preprocess(tensor)` as `from_torch` does, through the file that ttnn names after `cache_file_name`.

    `cache_mode` is by default the variable TT_TENSOR_CACHE_MODE, or else "check":

    - "check" converts and compares. It writes a missing file, and raises a `CacheError` if the file differs.
    - "refresh" converts, and rewrites a file that differs.
    - "load" only reads the file. It is the mode for placeholders: `tensor` is not touched.
    - "reuse" is "load" where the file exists, and "check" where it does not.

    None or a meta tensor loads the file in any mode, unless `preprocess` supplies a weight to compare it with.
    Under a `.weights_complete` marker of `tt_transformers`, any torch tensor that is not lazy may be a placeholder. The
    file is then loaded, and no mode writes it, unless TT_TRANSFORMERS_FORCE_MODEL_LOAD is 1.

    `cache_overlay`, or else TT_TENSOR_CACHE_OVERLAY, names a folder that is read first and takes every write, so that
    the cache itself can be read-only.

    The file is `<cache_file_name>_dtype_<DTYPE>_layout_<LAYOUT>.tensorbin`, and missing folders are made. As in ttnn,
    `ReplicateTensorToMesh` caches one plain copy that serves any mesh, and `device` needs a `memory_config`.
    `cache_dump_mode` changes nothing, since there is one host.

    A comparison covers the spec, the mesh, the part that each device holds, and every stored byte. Mappers that give
    each device the same part count as equal. No `memory_config` means interleaved DRAM and no `mesh_mapper` a plain
    tensor, in every mode. With no `dtype`, "load" takes whichever the file has.

    Given None or a meta tensor, "check" and "refresh" still call `preprocess`, which may fetch the weight itself. That
    weight is compared with the file, and stored only if `tensor` was None. If they are left with a meta tensor, it must
    have the file's shape.

    "check" rebuilds a damaged file only if the new bytes match its checksum or, where that is lost, what is left of its
    shards. A file that is cut within its header counts as missing. A mesh file of ttnn 0.63 records no placement:
    "check" goes by its bytes, "refresh" rewrites it, and "load" refuses it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = tt.as_tensor(np.ones((2, 3)), tt.bfloat16, cache_file_name=f"{folder}/w")
    ...     tt.as_tensor(None, tt.bfloat16, cache_file_name=f"{folder}/w", cache_mode="load").shape
    Shape([2, 3])
    """
    dtype = None if dtype is None else as_dtype(dtype)
    mode = cache_mode_from(cache_mode)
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

    def convert(source: Any, device: MeshDevice | None = None) -> Tensor:
        return from_torch(source, dtype, layout=layout, device=device, memory_config=memory_config, mesh_mapper=mapper)

    if cache_file_name is None:
        return convert(tensor if preprocess is None else preprocess(tensor), device)
    if isinstance(mapper, ReplicateTensorToMeshWrapper):
        mapper = None  # as in ttnn: one plain copy serves every mesh
    entry = Entry.of(cache_file_name, dtype, layout, cache_overlay)
    result = serve(entry, Request(tensor, preprocess, convert, dtype, layout, memory_config, mapper), mode)
    return result if device is None else to_device(result, device, memory_config)


def cache_mode_from(given: object) -> str:
    mode = (os.environ.get(MODE_VARIABLE) or "check") if given is None else given
    if not isinstance(mode, str) or mode not in get_args(CacheMode):
        name = MODE_VARIABLE if given is None else "cache_mode"
        raise SpecError(f"{name} is {show(mode)}; it must be one of {', '.join(get_args(CacheMode))}")
    return mode


def overlay_from(given: object) -> str | None:
    if given is None:
        return os.environ.get(OVERLAY_VARIABLE) or None
    with naming("cache_overlay"):
        if folder := as_path(given):
            return folder
        raise SpecError("it is empty; pass a folder, or None")


def serve(entry: Entry, request: Request, mode: str) -> Tensor:
    """Return the host tensor that was asked for, once its file is known to hold it."""
    if mode == "load" or entry.writable != entry.path:
        activity.note("read_only", folder=os.path.dirname(os.path.abspath(entry.path)))
    path = entry.found()
    exists = os.path.exists(path)
    if mode == "load" or (mode == "reuse" and exists):
        return _load(path, request)
    source = preprocessed(request.source, request.preprocess, may_load=exists and mode != "refresh")
    # From a meta tensor, `preprocess` can return an ordinary tensor of garbage. That may be compared, but never stored.
    may_store = not is_meta(request.source)
    if is_placeholder(source) or not (exists or may_store):
        if not exists:
            _refuse_to_store(path, "None" if source is None and may_store else "a meta tensor")
        return _load(path, request, None if source is None else tuple(source.shape))

    marker = warm_start.doubting_marker(entry.path, source, exists=exists)
    if marker and not warm_start.is_load_forced():
        return _start_warm(path, request, source, marker, mode)
    may_replace = may_store and mode == "refresh"
    advice = _IF_STALE
    if marker and may_replace and not warm_start.may_be_weights(source):  # the variable may be another loader's
        may_replace = False
        advice = f"The tensor looks like a placeholder, as {marker} leads one to expect. If it is real, delete the file"
    fresh = _converted(path, request, source)
    trace = trace_of(source)
    with activity.using_file(path if exists else entry.writable):
        _reconcile(entry, fresh, trace.provenance() if trace else None, refresh=may_replace, advice=advice)
    note_home(host_storage(fresh).shards, entry.found())
    return fresh


def _converted(path: str, request: Request, source: Any) -> Tensor:
    """Convert the source, and name the file in what is said about its values."""
    try:
        with collected_warnings() as warnings:
            fresh = request.convert(source)
    except ConversionError as error:
        raise ConversionError(f"{path}: {error}") from None
    for message, category in warnings:
        warn(f"{path}: {message}", category)
    return fresh


def _refuse_to_store(path: str, what: str) -> NoReturn:
    activity.note_file(path, "refused")
    raise NothingToStoreError(
        f'{path} is missing, and {what} has no values to store: it only reads a file, as cache_mode="load" does. '
        "To make the file, run with the real weights"
    )


def _start_warm(path: str, request: Request, source: Any, marker: str, mode: str) -> Tensor:
    """Serve a source that may be a placeholder. Nothing is written."""
    doubt = warm_start.doubt_from(marker)
    with activity.using_file(path):
        if not os.path.exists(path):
            raise CacheError(f"{path} is missing, and {doubt}. To make the file, {warm_start.FORCE_A_LOAD}")
        if mode == "refresh":
            raise CacheError(f"{path} was left alone, since {doubt}. To refresh it, {warm_start.FORCE_A_LOAD}")
        shape = tuple(np.shape(source))
        remedy = f'set cache_mode="refresh", and {warm_start.FORCE_A_LOAD}'
        cached = _load(path, request, shape if math.prod(shape) else None, remedy)
        if not warm_start.looks_trained(source):
            warm_start.note_placeholder(marker, cached)
        elif difference := difference_from_tensor(cached, _converted(path, request, source)):
            message = f"{path} does not hold this tensor: {difference}. If the file is stale, {remedy}"
            if not warm_start.may_be_leftovers(marker, source):
                raise CacheError(f'{message}. If the tensor is only a placeholder, set cache_mode="reuse"')
            warn(in_call(f"{message}. It is used for now, since {doubt}"), UserWarning)
    return cached


def is_placeholder(source: Any) -> bool:
    return source is None or is_meta(source)


def is_meta(source: Any) -> bool:
    """torch's fake tensors are meta tensors that name another device."""
    return getattr(source, "is_meta", False) is True or getattr(source, "fake_mode", None) is not None


def preprocessed(source: Any, preprocess: Callable[[Any], Any] | None, *, may_load: bool) -> Any:
    """Return `preprocess(source)`, or None if it needs the values that a placeholder lacks.

    It is called for a placeholder too, since it may fetch the weight itself.
    """
    if preprocess is None:
        return source
    if not is_placeholder(source):
        return preprocess(source)
    try:
        result = preprocess(source)
    except Exception as error:
        if source is None and not isinstance(error, AttributeError | TypeError):  # perhaps a fetch that failed
            if not may_load:
                raise
            warn(in_call(f"preprocess(None) raised {show(error)}, so the file is compared with no weight"), UserWarning)
        return None
    return None if source is None and _is_numpys_none(result) else result


def _is_numpys_none(value: Any) -> bool:
    """NumPy takes None for an array of one object, or of one NaN."""
    if not isinstance(value, np.ndarray | np.generic) or value.size != 1:
        return False
    item = value.item()
    return item is None or bool(item != item)


def _load(path: str, request: Request, shape: tuple[int, ...] | None = None, remedy: str = _REFRESH) -> Tensor:
    with activity.using_file(path):
        try:
            cached = tensor_from(read_checked(path))
        except (FileAccessError, FormatError) as error:
            raise CacheError(f"{error}. Loading never writes; to make the file, {remedy}") from None
        asked = request.dtype, request.layout, request.memory_config, request.mapper
        if difference := difference_from_arguments(cached, *asked) or difference_from_shape(cached, shape):
            raise CacheError(f"{path} is not what was asked for: {difference}. Use another cache, or {remedy}")
    return cached


def _reconcile(entry: Entry, fresh: Tensor, provenance: Provenance | None, *, refresh: bool, advice: str) -> None:
    """Return once the entry holds `fresh`, or raise with its file untouched."""
    sweep_now_and_then(os.path.dirname(entry.writable))
    if not os.path.exists(entry.found()):
        try:
            _write(entry.writable, fresh, provenance, replace=False)
            return
        except FileAccessError as error:
            if error.errno != errno.EEXIST or not os.path.exists(entry.writable):
                raise
            # Another process was first, and its file is checked like any other.
    path = entry.found()
    with guarded():
        data = map_file(path)
        try:
            file = parse_file(path, data)
            file.verify()
        except FormatError as damage:
            _rebuild(entry.writable, data, fresh, provenance, damage, refresh=refresh)
            return
        cached = tensor_in(file)
        difference = difference_from_tensor(cached, fresh)
    if refresh and (difference or axes_of(cached) is None or is_outdated(file.provenance, provenance)):
        _write(entry.writable, fresh, provenance)
    elif difference:
        raise CacheError(f"{path} does not hold this tensor: {difference}. The file was left alone. {advice}")


def _rebuild(
    path: str, data: Bytes, fresh: Tensor, provenance: Provenance | None, damage: FormatError, *, refresh: bool
) -> None:
    """Replace a damaged file if it once held `fresh`, or if the mode is "refresh"."""
    unsupported = isinstance(damage, UnsupportedError)
    same = not unsupported and once_held(data, fresh)
    if not (same or refresh):
        why = "" if unsupported else ", as it was not made from this tensor"
        raise CacheError(f"{damage}. It was left alone{why}; to replace it, {_REFRESH}") from None
    if same and (trailer := find_trailer(data.data)):
        provenance = trailer.provenance
    _write(path, fresh, provenance)
    warn(in_call(f"{damage}. It was rebuilt"), UserWarning)


def once_held(damaged: Bytes, tensor: Tensor) -> bool:
    """Tell whether a damaged file was made from `tensor`: by its checksum, or else by what is left of its shards."""
    parts = parts_of(tensor)
    if trailer := find_trailer(damaged.data):
        return trailer.matches(parts)
    try:
        header, start = read_header(damaged.data)
    except FormatError:
        header, start = read_header(memoryview(parts[0]))
    storage = host_storage(tensor)
    if (header.spec.shape, header.mesh_shape) != (tensor.shape, storage.mesh_shape):
        return False
    if dict(header.offsets).keys() != storage.shards.keys():
        return False
    for at, offset in header.offsets:
        left = damaged[start + offset : start + offset + header.spec.nbytes]
        if not same_bytes(left, storage.shards[at][: left.size]):
            return False
    return True


def _write(path: str, tensor: Tensor, provenance: Provenance | None, *, replace: bool = True) -> None:
    folder = os.path.dirname(path) or "."
    make_folder(folder)
    with activity.writing_file(path), warm_start.adding_no_marker(folder):
        write_file(path, tensor, provenance, replace=replace)
