"""What runs in the place of ttnn's `from_torch` and `as_tensor`."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tt_tensor.api.files.checked_cache import cache_mode_from
from tt_tensor.api.files.placeholders import is_meta, is_placeholder, preprocessed
from tt_tensor.bridge import converting
from tt_tensor.bridge.caching import through_cache
from tt_tensor.bridge.comparing import first_difference
from tt_tensor.bridge.converting import UNKNOWN_ARGUMENT, PassOn
from tt_tensor.bridge.crossing import to_ttnn
from tt_tensor.bridge.tally import AS_TENSOR, FROM_TORCH, TAKEN, calls
from tt_tensor.errors import CacheError, Error, warn
from tt_tensor.serialization.paths import cache_file_name

_SMALL = FROM_TORCH, "a small tensor"
_ABSENT: Any = object()
# ttnn is slow at block floats of any size. At other dtypes it is slow only once its memory comes fresh from the system.
_PLAIN_DTYPES_LATER = 512


class Takeover:
    """Each call gives ttnn's result, or is ttnn's own call with the arguments as they came."""

    def __init__(
        self, ttnn: Any, theirs: dict[str, Callable[..., Any]], min_elements: int, **cache_options: Any
    ) -> None:
        self._ttnn, self._theirs = ttnn, theirs
        self._min_elements, self._cache_options = min_elements, cache_options
        self._lock = threading.Lock()
        self._compared = False
        self._warned: set[str] = set()
        self.difference: str | None = None

    def compare(self, their_from_torch: Callable[..., Any]) -> None:
        """Compare with the installed ttnn, once, and step aside if it differs."""
        with self._lock:
            if not self._compared:
                self.difference, self._compared = first_difference(self._ttnn, their_from_torch), True
                if self.difference:
                    warn(stepping_aside(self.difference), UserWarning)

    def functions(self) -> dict[str, Callable[..., Any]]:
        their_from_torch, their_as_tensor = self._theirs[FROM_TORCH], self._theirs[AS_TENSOR]
        min_elements, signature = self._min_elements, inspect.signature(their_as_tensor)

        @functools.wraps(their_from_torch)
        def from_torch(*args: Any, **options: Any) -> Any:
            # Inference makes small tensors all the time, so they come first and get no further call.
            source = args[0] if args else options.get("tensor")
            try:
                size = source.numel()  # type: ignore[union-attr]
            except AttributeError:
                size = source.size if isinstance(source, np.ndarray) else 0
            if size < min_elements or (size < min_elements * _PLAIN_DTYPES_LATER and not _packs(args, options)):
                calls[_SMALL] += 1
            elif (result := self._attempt(FROM_TORCH, self._from_torch, args, options)) is not _ABSENT:
                return result
            return their_from_torch(*args, **options)

        @functools.wraps(their_as_tensor)
        def as_tensor(*args: Any, **options: Any) -> Any:
            if options.get("cache_file_name") is not None:  # without one, ttnn only calls from_torch
                result = self._attempt(AS_TENSOR, functools.partial(self._as_tensor, signature), args, options)
                if result is not _ABSENT:
                    return result
            return their_as_tensor(*args, **options)

        return {FROM_TORCH: from_torch, AS_TENSOR: as_tensor}

    def _attempt(self, name: str, ours: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        why = TAKEN
        try:
            self.compare(self._theirs[FROM_TORCH])
            if self.difference:
                raise PassOn("the installed ttnn differs")
            converting.require_one_host(self._ttnn)
            return ours(args, options)
        except PassOn as reason:
            why = str(reason)
            if name == AS_TENSOR:
                self._leave_unchecked(args, options, why)
            return _ABSENT
        finally:
            calls[name, why] += 1

    def _from_torch(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = dict(zip(("tensor", "dtype"), args, strict=False)) | keywords
        if len(given) != len(args) + len(keywords):
            raise PassOn(UNKNOWN_ARGUMENT)
        source, device = given.pop("tensor", None), given.pop("device", None)
        converting.require_plain(source)
        if device is not None:
            converting.require_host_conversion(self._ttnn, device, given)
        if self._min_elements and converting.dtype_name(given) == "FP8_E4M3":
            raise PassOn("fp8, whose hand-over costs as much as ttnn's conversion")
        tensor = converting.convert(source, converting.our_options(self._ttnn, given))
        try:
            result = to_ttnn(tensor)
        except Error:
            raise PassOn("the result could not be handed over") from None
        return result if device is None else result.to(device, result.memory_config())

    def _as_tensor(self, signature: inspect.Signature, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError:
            raise PassOn(UNKNOWN_ARGUMENT) from None
        given = {"layout": signature.parameters["layout"].default} | bound.arguments
        return through_cache(self._ttnn, self._theirs[FROM_TORCH], self._warn_once, given, **self._cache_options)

    def _leave_unchecked(self, args: tuple[Any, ...], options: dict[str, Any], why: str) -> None:
        """Warn, and keep ttnn from storing what must not be stored: it calls `preprocess` only to make a file."""
        stem, preprocess = f"{options['cache_file_name']}", options.get("preprocess")
        if not self.difference:  # which has had its warning
            self._warn_once(why, f"ttnn.as_tensor uses {stem} unchecked; the cause is: {why}")
        mode = cache_mode_from(self._cache_options["cache_mode"])
        dtype = args[1] if len(args) > 1 else options.get("dtype")

        def guarded(source: Any) -> Any:
            path = cache_file_name(stem, dtype, options.get("layout", self._ttnn.ROW_MAJOR_LAYOUT))
            only_loads = mode == "load" or (mode == "reuse" and os.path.exists(path)) or is_meta(source)
            weight = None if only_loads else preprocessed(source, preprocess, may_load=False)
            if is_placeholder(weight):
                raise CacheError(
                    f"ttnn.as_tensor: ttnn has no usable file for {stem}, which was only to be loaded (it was left to "
                    f"ttnn; the cause is: {why}). To make the file, run with the real weights in another cache mode"
                )
            return weight

        options["preprocess"] = guarded

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warn(message, UserWarning)


def _packs(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return converting.dtype_name({"dtype": args[1]} if len(args) > 1 else options) in converting.BLOCK_FLOATS


def stepping_aside(difference: str) -> str:
    return f"tt_tensor leaves the installed ttnn as it is, slow and with its cache unchecked in any mode: {difference}"
