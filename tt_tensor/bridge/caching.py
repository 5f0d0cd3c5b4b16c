"""A call of `ttnn.as_tensor`, served by the checked cache."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from tt_tensor import activity
from tt_tensor.api import Tensor
from tt_tensor.api.files.checked_cache import Request, cache_mode_from, serve
from tt_tensor.api.files.entries import Entry
from tt_tensor.api.files.tensor_files import parts_of
from tt_tensor.arguments import named_as
from tt_tensor.bridge import converting
from tt_tensor.bridge.converting import UNKNOWN_ARGUMENT, PassOn
from tt_tensor.bridge.crossing import from_ttnn, to_ttnn
from tt_tensor.bridge.handover import load_file
from tt_tensor.bridge.tally import FROM_TORCH, calls
from tt_tensor.device.boards import BOARDS
from tt_tensor.errors import CacheError
from tt_tensor.serialization import FileAccessError, open_file

_DESCRIBING = ("dtype", "layout", "memory_config", "mesh_mapper")
# With one host, both values of cache_dump_mode write the same file.
_KNOWN = {*_DESCRIBING, "tensor", "device", "cache_file_name", "preprocess", "cache_dump_mode"}
_WHERE = "Inside ttnn, set the mode with tt-tensor run --cache-mode, or with accelerate(cache_mode=)"


@named_as("ttnn.as_tensor")
def through_cache(
    ttnn: Any,
    their_from_torch: Callable[..., Any],
    warn_once: Callable[[str, str], None],
    given: dict[str, Any],
    *,
    cache_mode: str | None,
    cache_overlay: str | None,
) -> Any:
    device, memory_config = given.get("device"), given.get("memory_config")
    if given.keys() - _KNOWN or (device is not None and memory_config is None):
        raise PassOn(UNKNOWN_ARGUMENT)
    theirs = {name: given.get(name) for name in _DESCRIBING}
    if isinstance(theirs["mesh_mapper"], ttnn.ReplicateTensorToMeshWrapper):
        theirs["mesh_mapper"] = None  # one plain copy serves every mesh
    ours = converting.our_options(ttnn, theirs)
    converted: list[Tensor] = []

    def convert(source: Any) -> Tensor:
        try:
            converted.append(converting.convert(source, ours))
        except PassOn as reason:  # the cache is checked all the same
            calls[FROM_TORCH, str(reason)] += 1
            converted.append(from_ttnn(their_from_torch(source, **theirs)))
        return converted[0]

    request = Request(given["tensor"], given.get("preprocess"), convert, *map(ours.get, _DESCRIBING))
    entry = Entry.of(f"{given['cache_file_name']}", request.dtype, request.layout, cache_overlay)
    before = _identity(entry.found())
    try:
        tensor = serve(entry, request, cache_mode_from(cache_mode))
    except CacheError as error:
        raise (CacheError(f"{error}. {_WHERE}") if "cache_mode=" in str(error) else error) from None
    except FileAccessError as error:
        if not converted:
            raise
        warn_once(
            "unwritable", f"ttnn.as_tensor: {error}. Weights that are not in the cache are converted at each start"
        )
        result = to_ttnn(converted[0])
    else:
        if device is not None and not converted:
            _require_same_chips(entry.found(), device)
        result = _mapped(ttnn, entry.found(), before, tensor)
    return result if device is None else result.to(device, memory_config)


def _require_same_chips(path: str, device: Any) -> None:
    """A model pads and splits its weights to suit the chip, and a file that is only loaded cannot be compared."""
    provenance = open_file(path).provenance
    try:
        board = BOARDS[json.loads(provenance.target if provenance else "")["board"]]
    except (ValueError, TypeError, KeyError, RecursionError):  # it does not say
        return
    if (board.arch.name, board.dram_banks) != (device.arch().name, device.dram_grid_size().x):
        activity.note_file(path, "refused")
        raise CacheError(
            f"{path} was made for the board {board.name}, which has other chips than this device. Use another cache, "
            'or run with the real weights and cache_mode="check" to compare the file with them. ' + _WHERE
        )


def _mapped(ttnn: Any, path: str, checked: object, tensor: Tensor) -> Any:
    """Spare a copy by letting ttnn map the file, if that is still the one that was checked or written."""
    with contextlib.suppress(RuntimeError):  # the errors of both libraries
        identity = _identity(path)
        if identity and (identity == checked or _was_written_from(path, tensor)):
            mapped = load_file(ttnn, path)
            if _identity(path) == identity:
                return mapped
    return to_ttnn(tensor)


def _was_written_from(path: str, tensor: Tensor) -> bool:
    trailer = open_file(path).trailer
    return trailer is not None and trailer.matches(parts_of(tensor))


def _identity(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
