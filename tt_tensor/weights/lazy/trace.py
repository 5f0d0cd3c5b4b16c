"""What a tensor's values were made from: which tensors of a checkpoint, and whether anything else went into them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.serialization.trailer import Provenance

if TYPE_CHECKING:
    import torch

    from tt_tensor.weights.lazy.sources import Source

# An ordinary tensor's storage is hashed for each write and each use, so only a few, large ones are followed.
_MOST_WRITES = 8
_LEAST_SHARE = 1 / 8
_LAZY_TENSORS = "tt_tensor.weights.lazy.lazy_tensor"


class Trace(NamedTuple):
    """`untraced` means that the sources alone do not decide the values.

    A Python number or an ordinary tensor may have come from any checkpoint, and nothing tells it from a constant.
    """

    sources: frozenset[Source] = frozenset()
    untraced: bool = False

    def provenance(self) -> Provenance:
        """What a cache file records. No one checkpoint can vouch for a key that came from two files."""
        by_place = {(source.key, source.file.path): source for source in self.sources}
        fingerprints = {key: by_place[key, path].fingerprint() for key, path in sorted(by_place)}
        is_mixed = len({(source.key, source.file) for source in self.sources}) > len(fingerprints)
        return Record(Origin.of_code(), fingerprints, "", self.untraced or is_mixed).provenance()


UNTRACED = Trace(untraced=True)


def joined(traces: Iterable[Trace]) -> Trace:
    parts = list(traces)
    return Trace(frozenset().union(*(part.sources for part in parts)), any(part.untraced for part in parts))


def trace_of(value: Any) -> Trace | None:
    """Return what `value` was made from, or None if no lazy tensor is known to have gone into it."""
    loaded_torch = sys.modules.get("torch")
    if loaded_torch is None or _LAZY_TENSORS not in sys.modules:  # a small conversion has no time for a look
        return None
    if hasattr(type(value), "_tt_trace"):
        trace: Trace = value._tt_trace()
    elif type(value) in (loaded_torch.Tensor, loaded_torch.nn.Parameter) and value.layout is loaded_torch.strided:
        trace = ordinary_trace(value)
    else:
        return None
    return trace if trace.sources else None


class _Imprint(NamedTuple):
    """What lazy tensors wrote into an ordinary storage. Other writes to it cannot be seen, so its hash must tell."""

    trace: Trace
    writes: int
    digest: int | None

    def trace_now(self, storage: torch.UntypedStorage) -> Trace:
        is_intact = self.digest is not None and self.digest == _digest(storage)
        return self.trace if is_intact else self.trace._replace(untraced=True)


def ordinary_trace(tensor: torch.Tensor) -> Trace:
    storage = tensor.untyped_storage()
    found: _Imprint | None = getattr(storage, "_tt_imprint", None)
    if found is None:
        return UNTRACED
    if tensor.nbytes < storage.nbytes() * _LEAST_SHARE:
        return found.trace._replace(untraced=True)
    return found.trace_now(storage)


def trace_before_write(storage: torch.UntypedStorage) -> Trace:
    """The trace of all of an ordinary storage. Zeros count as padding."""
    found: _Imprint | None = getattr(storage, "_tt_imprint", None)
    if found is None:
        return Trace(untraced=bool(_bytes_of(storage).any()))
    return found.trace_now(storage)


def imprint(storage: torch.UntypedStorage, trace: Trace) -> None:
    """Note that an ordinary storage now holds values of this trace."""
    writes = getattr(storage, "_tt_imprint", _Imprint(trace, 0, None)).writes + 1
    digest = None if trace.untraced or writes > _MOST_WRITES else _digest(storage)
    vars(storage)["_tt_imprint"] = _Imprint(trace, writes, digest)


def _digest(storage: torch.UntypedStorage) -> int:
    return xxhash.xxh3_64_intdigest(_bytes_of(storage).data)


def _bytes_of(storage: torch.UntypedStorage) -> NDArray[np.uint8]:
    """`Tensor.numpy` would forbid the owner to resize it."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr()))
