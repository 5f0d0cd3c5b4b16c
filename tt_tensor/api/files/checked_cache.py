"""What each cache mode does with a weight and its file. Both libraries' `as_tensor` end here."""

import contextlib
import errno
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from tt_tensor import activity
from tt_tensor.api.files.entries import Entry
from tt_tensor.api.files.placeholders import is_meta, is_placeholder, preprocessed
from tt_tensor.api.files.repair import once_held
from tt_tensor.api.files.tensor_files import read_file, sweep_now_and_then, tensor_in, write_cache
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import in_call, show
from tt_tensor.core.sameness import difference_from_arguments, difference_from_shape, difference_from_tensor
from tt_tensor.distributed.mapper import TensorToMesh
from tt_tensor.errors import CacheError, FormatError, SpecError, warn
from tt_tensor.serialization import FileAccessError, Provenance, UnsupportedError
from tt_tensor.serialization.mapping import Bytes, is_mapped, map_file
from tt_tensor.serialization.paths import make_folder
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.sources import is_outdated, provenance_of
from tt_tensor.serialization.trailer import find_trailer
from tt_tensor.spec import DataType, Layout, MemoryConfig

CacheMode = Literal["check", "refresh", "load", "reuse"]

MODE_VARIABLE = "TT_TENSOR_CACHE_MODE"
_REFRESH = 'run with the real weights and cache_mode="refresh"'


class Request(NamedTuple):
    source: Any
    preprocess: Callable[[Any], Any] | None
    convert: Callable[[Any], Tensor]  # on the host
    dtype: DataType | None
    layout: Layout | None
    memory_config: MemoryConfig | None
    mapper: TensorToMesh | None


class NothingToStoreError(CacheError, SpecError):
    """The source has no values, and the file that should have them is missing."""


def cache_mode_from(given: object) -> str:
    name, mode = "cache_mode", given
    if given is None:
        name, mode = MODE_VARIABLE, os.environ.get(MODE_VARIABLE) or "check"
    if not isinstance(mode, str) or mode not in get_args(CacheMode):
        raise SpecError(f"{name} is {show(mode)}; it must be one of {', '.join(get_args(CacheMode))}")
    return mode


def serve(entry: Entry, request: Request, mode: str) -> Tensor:
    """Return the host tensor that was asked for, once its file is known to hold it."""
    path = entry.found()
    exists = os.path.exists(path)
    if mode == "load" or (mode == "reuse" and exists):
        return _load(path, request)
    source = preprocessed(request.source, request.preprocess, may_load=exists and mode != "refresh")
    # torch can give an ordinary tensor of garbage for a meta operand, so what came of one is only compared.
    may_store = not is_meta(request.source)
    if not is_placeholder(source) and (exists or may_store):
        fresh = request.convert(source)
        with activity.using_file(path if exists else entry.writable):
            _reconcile(entry, fresh, provenance_of(source), refresh=may_store and mode == "refresh")
        return fresh
    if not exists:
        activity.note_file(path, "refused")
        what = "None" if source is None and may_store else "a meta tensor"
        raise NothingToStoreError(
            f'{path} is missing, and {what} has no values to store: it only reads a file, as cache_mode="load" does. '
            "To make the file, run with the real weights"
        )
    return _load(path, request, None if source is None else tuple(source.shape))


def mapped(entry: Entry, tensor: Tensor) -> Tensor:
    """Return a served tensor on its file's bytes, which the emulated device keeps without a copy."""
    if not all(map(is_mapped, tensor._host().distinct())):
        with contextlib.suppress(FileAccessError, FormatError):  # another process may have replaced it since
            cached, _ = read_file(entry.found())
            if not difference_from_tensor(cached, tensor):
                return tensor._with(cached._host())
    return tensor


def _load(path: str, request: Request, shape: tuple[int, ...] | None = None) -> Tensor:
    with activity.using_file(path):
        try:
            cached, file = read_file(path)
            file.verify()
        except (FileAccessError, FormatError) as error:
            raise CacheError(f"{error}. Loading never writes; to make the file, {_REFRESH}") from None
        asked = request.dtype, request.layout, request.memory_config, request.mapper
        if difference := difference_from_arguments(cached, *asked) or difference_from_shape(cached, shape):
            raise CacheError(f"{path} is not what was asked for: {difference}. Use another cache, or {_REFRESH}")
    return cached


def _reconcile(entry: Entry, fresh: Tensor, provenance: Provenance | None, *, refresh: bool) -> None:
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
    data = map_file(path)
    try:
        file = parse_file(path, data)
        file.verify()
    except FormatError as damage:
        _rebuild(entry.writable, data, fresh, provenance, damage, refresh=refresh)
        return
    cached = tensor_in(file)
    difference = difference_from_tensor(cached, fresh)
    if refresh and (difference or cached._axes is None or is_outdated(file.provenance, provenance)):
        _write(entry.writable, fresh, provenance)
    elif difference:
        raise CacheError(
            f"{path} does not hold this tensor: {difference}. The file was left alone. If it is stale, pass "
            'cache_mode="refresh". If the tensor is only a placeholder, pass cache_mode="load", '
            'or cache_mode="reuse" if missing files are to be made'
        )


def _rebuild(
    path: str, data: Bytes, fresh: Tensor, provenance: Provenance | None, damage: FormatError, *, refresh: bool
) -> None:
    later = isinstance(damage, UnsupportedError)
    same = not later and once_held(data, fresh)
    if not (same or refresh):
        why = "" if later else ", as it was not made from this tensor"
        raise CacheError(f"{damage}. It was left alone{why}; to replace it, {_REFRESH}") from None
    trailer = find_trailer(data.data) if same else None
    _write(path, fresh, trailer.provenance if trailer else provenance)
    warn(in_call(f"{damage}. It was rebuilt"), UserWarning)


def _write(path: str, tensor: Tensor, provenance: Provenance | None, *, replace: bool = True) -> None:
    with activity.writing_file(path):
        make_folder(os.path.dirname(path) or ".")
        write_cache(path, tensor, provenance, replace=replace)
