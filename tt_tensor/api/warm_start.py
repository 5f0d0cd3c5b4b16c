"""Telling when a weight may be a placeholder.

Once `tt_transformers` has filled a cache, it leaves a marker there. A later start finds the marker, skips the
checkpoint, and passes `torch.empty` for each weight. Such a tensor holds whatever its memory held before, which can be
another weight. So its values never prove it real, and `as_tensor` writes nothing under a marker on their word alone.

A loader may also find a marker wanting, and read the checkpoint after all. So a start counts as warm only once it has
passed a plain placeholder for a trained weight. Until then, a file that differs from its tensor is stale.
"""

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tt_tensor import activity, codec
from tt_tensor.api.arrays import as_array
from tt_tensor.core.tensor import BaseTensor, host_storage
from tt_tensor.errors import CacheError
from tt_tensor.serialization.paths import MARKER
from tt_tensor.weights.lazy.trace import trace_of

_FORCING_VARIABLES = ("TT_TRANSFORMERS_FORCE_MODEL_LOAD", "GPT_OSS_FORCE_MODEL_LOAD")
FORCE_A_LOAD = (
    f"run once with {_FORCING_VARIABLES[0]}=1 (for gpt-oss, {_FORCING_VARIABLES[1]}=1), so that the model reads its "
    "checkpoint"
)

# The models also cache their empty keys and values, in files named after the size that this start asks for.
_KEYS_OR_VALUES = re.compile(r"(^|[_.])(kv|k|v)_?cache")
_SAMPLED = 1024
_LEAST_WEIGHT, _LARGEST_WEIGHT = 1e-30, 1e9
_FRESH_FROM = 1 << 25  # the bytes from which glibc takes new pages from the system, which are zero
_CLOCK_TICK_NS = 20_000_000
_FEW_NAMES = 1024
_NS_PER_NAME = 20_000  # between two listings of a larger folder, which keeps them to a small share of the time


class _Listing(NamedTuple):
    """What a folder held. Listing it again for each of its files would take quadratic time."""

    marker: str | None
    names: int
    changed: int  # the folder's time
    taken: int

    @property
    def is_worth_repeating(self) -> bool:
        """A folder's time does not show a second change within one tick of the clock."""
        is_cheap = self.names < _FEW_NAMES or time.time_ns() - self.taken > self.names * _NS_PER_NAME
        return self.taken - self.changed < _CLOCK_TICK_NS and is_cheap


_listings: dict[str, _Listing] = {}
_started_warm: set[str] = set()  # the markers under which this process has passed a placeholder


def doubting_marker(path: str, source: Any, *, exists: bool) -> str | None:
    """Return the marker that may have made a loader pass a placeholder as `source`, for the cache file `path`."""
    is_torchs = hasattr(source, "untyped_storage")  # no loader makes its placeholders with NumPy
    marker = _marker_over(path, closely=exists or is_torchs)
    if marker is None or trace_of(source) is not None:
        return None
    if not exists and _is_empty_kv_cache(path, source):
        return None
    return marker if is_torchs or not may_be_weights(source) else None


def doubt_from(marker: str) -> str:
    return f"{marker} tells a model to skip its checkpoint, and to pass placeholders"


def note_placeholder(marker: str, cached: BaseTensor) -> None:
    """Note that an untrained tensor stood for `cached`. If that looks trained, the loader skipped its checkpoint."""
    if marker not in _started_warm and looks_trained(_first_shard(cached)):
        _started_warm.add(marker)


def may_be_leftovers(marker: str, source: Any) -> bool:
    """Tell whether `source` may be a placeholder that got the memory of a freed tensor. A large one gets new memory."""
    return marker in _started_warm and as_array(source).nbytes < _FRESH_FROM


def require_no_placeholder(path: str, on_host: Callable[[], BaseTensor]) -> None:
    """Refuse to dump a tensor that a marker above `path` may have had made from placeholders."""
    marker = _marker_over(path, closely=os.path.exists(path))
    if marker is None or is_load_forced():
        return
    values = _first_shard(on_host())
    if not _is_empty_kv_cache(path, values) and (marker in _started_warm or not looks_trained(values)):
        activity.note_file(path, "refused")
        raise CacheError(
            f"{path} was not written, since {doubt_from(marker)}, and this tensor may be one. Write it to another "
            f"folder, or {FORCE_A_LOAD}"
        )


def is_load_forced() -> bool:
    """Tell whether the loaders were told to read the checkpoint in spite of a marker."""
    return any(os.environ.get(name) == "1" for name in _FORCING_VARIABLES)


def may_be_weights(source: Any) -> bool:
    """Return False for what memory usually holds before it is written: mostly zeros, or bits that are no weights."""
    sample = _magnitudes(source)
    set_values = sample[sample != 0]
    are_tame = np.all((set_values > _LEAST_WEIGHT) & (set_values < _LARGEST_WEIGHT))
    return bool(are_tame) and 4 * set_values.size >= sample.size


def looks_trained(source: Any) -> bool:
    """As `may_be_weights`, but mostly one value does not count: a model may add 1 to its placeholder."""
    _, counts = np.unique(_magnitudes(source), return_counts=True)
    return may_be_weights(source) and bool(4 * counts.max(initial=0) < 3 * counts.sum())


@contextlib.contextmanager
def adding_no_marker(folder: str) -> Iterator[None]:
    """Keep a folder's listing through a block that writes a tensor into it."""
    folder = os.path.abspath(folder)
    listing = _listings.get(folder)
    is_current = listing is not None and listing.changed == _time_of(folder)
    yield
    if listing is not None and is_current:
        _listings[folder] = listing._replace(names=listing.names + 1, changed=_time_of(folder))


def _is_empty_kv_cache(path: str, source: Any) -> bool:
    return bool(_KEYS_OR_VALUES.search(os.path.basename(path))) and not as_array(source).any()


def _first_shard(tensor: BaseTensor) -> NDArray[Any]:
    return codec.values(host_storage(tensor).distinct()[0], tensor.spec)


def _magnitudes(source: Any) -> NDArray[np.float64]:
    array = as_array(source)
    # An odd step does not stay in one column.
    sample = array.flat[:: array.size // _SAMPLED | 1]
    with np.errstate(all="ignore"):
        return np.abs(sample.astype(np.float64))


def _marker_over(path: str, *, closely: bool) -> str | None:
    folders = _folder_and_parents(os.path.dirname(os.path.abspath(path)))
    return next(filter(None, (_marker_in(folder, closely=closely) for folder in folders)), None)


@functools.lru_cache(maxsize=256)
def _folder_and_parents(folder: str) -> tuple[str, ...]:
    """A marker also speaks for the folders below it, since some models have one for each layer."""
    return folder, *map(str, Path(folder).parents)


def _marker_in(folder: str, *, closely: bool) -> str | None:
    changed = _time_of(folder)
    listing = _listings.get(folder)
    if listing is None or listing.changed != changed or (closely and listing.is_worth_repeating):
        try:
            names = os.listdir(folder)
        except OSError:
            names = []
        marker = min((os.path.join(folder, name) for name in names if name.startswith(MARKER)), default=None)
        listing = _listings[folder] = _Listing(marker, len(names), changed, time.time_ns())
    return listing.marker


def _time_of(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0
