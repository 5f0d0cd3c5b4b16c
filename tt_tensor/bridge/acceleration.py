"""`accelerate`: what runs in the place of ttnn's `from_torch`, `as_tensor`, dump and load, and how it is undone.

`ttnn.from_torch` is an object that calls a function. Only that function is swapped, so every name for the object
sees the change and its undoing, and so do `ttnn.distribute`, command queues and ttnn's debugging modes.
"""

import contextlib
import functools
import inspect
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tt_tensor.api import warm_start
from tt_tensor.api.cache import (
    MODE_VARIABLE,
    OVERLAY_VARIABLE,
    CacheMode,
    cache_mode_from,
    is_meta,
    is_placeholder,
    overlay_from,
    preprocessed,
)
from tt_tensor.arguments import as_int, named
from tt_tensor.bridge.calls import (
    AS_TENSOR,
    BLOCK_FLOATS,
    DIFFERS,
    FROM_TORCH,
    HOW_TO_SET_THE_MODE,
    TAKEN,
    UNKNOWN_ARGUMENT,
    PassOn,
    calls,
    can_cross,
    convert,
    convert_for_warnings,
    describe,
    dtype_name,
    first_difference,
    our_options,
    require_host_conversion,
    require_one_host,
    require_plain,
    so_far,
    through_cache,
)
from tt_tensor.bridge.files import DUMP, LOAD, file_functions, remember_losses, remember_trace
from tt_tensor.bridge.handover import to_ttnn
from tt_tensor.bridge.peer import import_ttnn, is_stand_in
from tt_tensor.errors import CacheError, Error, warn
from tt_tensor.flattening import allow_flattening, allow_flattening_everywhere
from tt_tensor.serialization.paths import FilePath, cache_file_name
from tt_tensor.weights.lazy.trace import trace_of

MIN_ELEMENTS = 1 << 15
# ttnn is slow at block floats of any size. At other dtypes it is slow only from this many times `min_elements`, where
# its memory comes fresh from the system.
_PLAIN_DTYPES_FACTOR = 512

_SMALL = FROM_TORCH, "a small tensor"
_PASSED_ON: Any = object()

_originals: dict[str, Callable[..., Any]] = {}
_installed: list[dict[str, Callable[..., Any]]] = []  # the last one is in force
# By a function's name, what is called in its place, with the function and then its arguments. `run --mock` sets these.
wrappers: dict[str, Callable[..., Any]] = {}


class Takeover:
    """Each call gives ttnn's result, or is ttnn's own call with the arguments as they came."""

    def __init__(
        self, ttnn: Any, theirs: dict[str, Callable[..., Any]], min_elements: int, **cache_options: Any
    ) -> None:
        self._ttnn = ttnn
        self._theirs = theirs
        self._min_elements = min_elements
        self._cache_options = cache_options
        self._lock = threading.Lock()
        self._compared = False
        self._warned: set[str] = set()
        self._can_check = True
        self.difference: str | None = None

    def compare(self, their_from_torch: Callable[..., Any]) -> None:
        """Compare with the installed ttnn, once, and leave the conversions to it if it differs."""
        with self._lock:
            if not self._compared:
                self.difference = first_difference(self._ttnn, their_from_torch)
                self._can_check = not self.difference or can_cross(self._ttnn, their_from_torch)
                self._compared = True
                if self.difference:
                    warn(stepping_aside(self.difference), UserWarning)

    def functions(self) -> dict[str, Callable[..., Any]]:
        """Return what takes the place of each of ttnn's functions."""
        their_from_torch = self._theirs[FROM_TORCH]
        their_as_tensor = self._theirs[AS_TENSOR]
        min_elements = self._min_elements
        min_plain_elements = min_elements * _PLAIN_DTYPES_FACTOR
        signature = inspect.signature(their_as_tensor)

        @functools.wraps(their_from_torch)
        def from_torch(*args: Any, **options: Any) -> Any:
            # Inference makes small tensors all the time, so they come first.
            source = args[0] if args else options.get("tensor")
            try:
                size = source.numel()  # type: ignore[union-attr]
            except AttributeError:
                size = source.size if isinstance(source, np.ndarray) else 0
            trace = trace_of(source)
            result = _PASSED_ON
            if size < min_elements or (size < min_plain_elements and not _asks_for_block_float(args, options)):
                calls[_SMALL] += 1
            else:
                result = self._attempt(FROM_TORCH, self._from_torch, args, options)
            if result is _PASSED_ON:
                if trace is not None:
                    options.pop("tensor", None)
                    source = _unkept_values(source)
                    args = (source, *args[1:])
                result = their_from_torch(*args, **options)
                given = {"dtype": args[1], **options} if len(args) > 1 else options
                if (ours := convert_for_warnings(self._ttnn, source, given)) is not None:
                    remember_losses(ours, result)
            if trace is not None:
                remember_trace(result, trace)
            return result

        @functools.wraps(their_as_tensor)
        def as_tensor(*args: Any, **options: Any) -> Any:
            if options.get("cache_file_name") is not None:  # without one, ttnn only calls from_torch
                result = self._attempt(AS_TENSOR, functools.partial(self._as_tensor, signature), args, options)
                if result is not _PASSED_ON:
                    return result
            return their_as_tensor(*args, **options)

        return {FROM_TORCH: from_torch, AS_TENSOR: as_tensor} | file_functions(self._ttnn, self._theirs)

    def _attempt(self, name: str, ours: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        why = TAKEN
        try:
            self.compare(self._theirs[FROM_TORCH])
            if self.difference and not (name == AS_TENSOR and self._can_check):
                raise PassOn(DIFFERS)
            require_one_host(self._ttnn)
            with allow_flattening():
                return ours(args, options)
        except PassOn as reason:
            why = str(reason)
            if name == AS_TENSOR:
                self._leave_to_ttnn(args, options, why)
            return _PASSED_ON
        finally:
            calls[name, why] += 1

    def _from_torch(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = dict(zip(("tensor", "dtype"), args, strict=False)) | keywords
        if len(given) != len(args) + len(keywords):
            raise PassOn(UNKNOWN_ARGUMENT)
        source = given.pop("tensor", None)
        device = given.pop("device", None)
        require_plain(source)
        if device is not None:
            require_host_conversion(self._ttnn, device, given)
        if self._min_elements and dtype_name(given) == "FP8_E4M3":
            raise PassOn("fp8, whose hand-over costs as much as ttnn's conversion")
        tensor = convert(source, our_options(self._ttnn, given))
        try:
            result = to_ttnn(tensor)
        except Error:
            raise PassOn("the result could not be handed over") from None
        if device is not None:
            result = result.to(device, result.memory_config())
        remember_losses(tensor, result)
        return result

    def _as_tensor(self, signature: inspect.Signature, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError:
            raise PassOn(UNKNOWN_ARGUMENT) from None
        given = {"layout": signature.parameters["layout"].default} | bound.arguments
        options: dict[str, Any] = self._cache_options | {"converts_otherwise": bool(self.difference)}
        return through_cache(self._ttnn, self._theirs[FROM_TORCH], self._warn_once, given, **options)

    def _leave_to_ttnn(self, args: tuple[Any, ...], options: dict[str, Any], why: str) -> None:
        """Keep ttnn from using a file that was to be compared, and from storing what must not be stored."""
        dtype = args[1] if len(args) > 1 else options.get("dtype")
        layout = options.get("layout", self._ttnn.ROW_MAJOR_LAYOUT)
        path = cache_file_name(f"{options['cache_file_name']}", dtype, layout)
        exists = os.path.exists(path)
        mode = cache_mode_from(self._cache_options["cache_mode"])
        preprocess = options.get("preprocess")

        def refuse(problem: str) -> NoReturn:
            raise CacheError(f"ttnn.as_tensor: the call is left to ttnn (the cause is: {why}), and {problem}")

        def may_be_placeholder(source: Any) -> bool:
            if is_placeholder(source):
                return True
            return not warm_start.is_load_forced() and bool(warm_start.doubting_marker(path, source, exists=exists))

        if overlay_from(self._cache_options["cache_overlay"]):
            refuse(f"ttnn cannot use an overlay for {path}; give the model a cache that it may write")
        only_loads = mode == "load" or (mode == "reuse" and exists)
        source = args[0] if args else options.get("tensor")
        if exists and not only_loads and (mode == "refresh" or not may_be_placeholder(source)):
            refuse(
                f'ttnn cannot compare {path} with its weight. To trust the file, set cache_mode="reuse", and to make '
                f"it again, delete it. {HOW_TO_SET_THE_MODE}"
            )

        def guarded(source: Any) -> Any:
            """ttnn calls this only to make the file."""
            weight = None if only_loads or is_meta(source) else preprocessed(source, preprocess, may_load=False)
            if may_be_placeholder(weight):
                refuse(
                    f"ttnn has no usable file {path}, which was only to be loaded. To make it, run with the real "
                    "weights in another cache mode"
                )
            return weight

        options["preprocess"] = guarded

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warn(message, UserWarning)


def _unkept_values(source: Any) -> Any:
    """A lazy tensor would keep the values that ttnn took from it, for as long as it lives."""
    return source._tt_values() if hasattr(type(source), "_tt_values") else source


def _asks_for_block_float(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return dtype_name({"dtype": args[1]} if len(args) > 1 else options) in BLOCK_FLOATS


def stepping_aside(difference: str) -> str:
    return f"tt_tensor leaves every conversion to the installed ttnn, which is slower: {difference}"


class Acceleration:
    """What `accelerate` returns: it counts calls and undoes the change, also as a context manager."""

    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()
        self._takeover: Takeover | None = None
        self._start = so_far()
        self._final: Counter[tuple[str, str]] | None = None

    @property
    def active(self) -> bool:
        """False once it is undone, or if it leaves every conversion to ttnn."""
        return self._final is None and self._takeover is not None and not self._takeover.difference

    @property
    def taken_over(self) -> int:
        """How many calls tt_tensor served."""
        return sum(count for (_, why), count in self._calls().items() if why == TAKEN)

    @property
    def passed_on(self) -> dict[str, int]:
        """How many calls went to ttnn, for each reason."""
        reasons: Counter[str] = Counter()
        for (_, why), count in self._calls().items():
            reasons[why] += count
        return {why: count for why, count in reasons.most_common() if why != TAKEN}

    def report(self) -> str:
        """Return the counts as lines of text."""
        lines = describe(self._calls())
        if self._takeover and self._takeover.difference:
            lines.insert(0, stepping_aside(self._takeover.difference))
        return "\n".join(lines)

    def undo(self) -> None:
        """Give ttnn its own functions back. Tensors that were made meanwhile stay valid."""
        self._undoing.close()
        self._final = self._calls()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def _calls(self) -> Counter[tuple[str, str]]:
        return so_far() - self._start if self._final is None else self._final

    def _set_variable(self, name: str, value: str | None) -> None:
        if value:
            self._undoing.callback(os.environ.__setitem__, name, os.environ.get(name, ""))
            os.environ[name] = value

    def _install(self, ttnn: Any, min_elements: int, *, compare_now: bool, **cache_options: Any) -> None:
        try:
            operations = {name: getattr(ttnn.operations.core, name) for name in (FROM_TORCH, AS_TENSOR)}
            if not _installed:
                _originals.update({name: operation.function for name, operation in operations.items()})
                _originals.update({name: getattr(ttnn._ttnn.tensor, name) for name in (DUMP, LOAD)})
        except AttributeError as error:
            raise Error(
                f"the installed ttnn's functions are built otherwise ({error}), so its cache cannot be checked; "
                "upgrade tt_tensor, or run ttnn without it"
            ) from None
        self._takeover = Takeover(ttnn, dict(_originals), min_elements, **cache_options)
        if compare_now:
            self._takeover.compare(_originals[FROM_TORCH] if _installed else ttnn.from_torch)
        functions = self._takeover.functions()
        _installed.append(functions)
        self._undoing.callback(_swap, ttnn, operations)
        self._undoing.callback(_installed.remove, functions)
        _swap(ttnn, operations)


@named
def accelerate(
    *, cache_mode: CacheMode | None = None, cache_overlay: FilePath | None = None, min_elements: int = MIN_ELEMENTS
) -> Acceleration:
    """Send the conversions of the real ttnn's `from_torch` and `as_tensor` through tt_tensor, and check its cache.

    `cache_mode` and `cache_overlay` are those of `tt_tensor.as_tensor`. `from_torch` stays with ttnn for block floats
    of fewer than `min_elements` values, for other dtypes up to 512 times that, and for any call that is not known to
    give the same bytes. If a few tiny conversions differ from the installed ttnn's, this warns, and ttnn converts.

    Every file that ttnn dumps gets a checksum, and every file that it loads is tested and copied into memory.

    These calls reach ttnn as they came:

    - `from_torch` of a small tensor, or to fp8, where ttnn is as fast. `min_elements=0` removes these limits.
    - `from_torch` with a `device`, where ttnn may convert on the chip and round otherwise. The exception is a block
      float without `enable_bfloat_opt`, on ttnn 0.81.1 and 0.77.0.
    - A call with an unknown argument or a subclass of `torch.Tensor`, which could mean anything.
    - A `pad_value` with an integer source or dtype, which ttnn wraps.
    - NaN in float16, float64 or sharded float32, whose bits ttnn leaves to torch.
    - What either library refuses, so that the error is ttnn's.
    - Any call on a mesh of several hosts, since the hosts write a file together.

    Such a call still gets a `PrecisionWarning` if it wipes out values, as inside `allow_flattening()`.

    `as_tensor` with a cache is taken over at any size, and its file is checked even where ttnn converts. An unknown
    argument or several hosts send it to ttnn, which cannot compare a file with its weight. An existing file is then
    refused, unless the mode is "reuse" or "load", or the weight is a placeholder.

    The call imports ttnn and makes it look for chips. Under the stand-in, it only sets the cache options.
    """
    cache_mode_from(cache_mode)
    overlay = overlay_from(cache_overlay)
    overlay = overlay and os.path.abspath(overlay)  # the program may change its folder
    min_elements = as_int(min_elements, "min_elements", limit=2**63)
    ttnn = import_ttnn()
    acceleration = Acceleration()
    if is_stand_in(ttnn):  # it is fast already, and only the options are left to honour
        acceleration._set_variable(MODE_VARIABLE, cache_mode)
        acceleration._set_variable(OVERLAY_VARIABLE, overlay)
    else:
        acceleration._install(ttnn, min_elements, compare_now=True, cache_mode=cache_mode, cache_overlay=overlay)
    return acceleration


def install_at_import(acceleration: Acceleration, ttnn: Any) -> bool:
    """Do what `accelerate()` does, for a program that has only just imported ttnn, and may yet choose its chips.

    Comparing with ttnn makes it look for chips, so that waits for the first call that could be taken over.
    Return False, and do nothing, if `acceleration` was undone meanwhile.
    """
    if acceleration._final is not None:
        return False
    allow_flattening_everywhere()
    acceleration._install(ttnn, MIN_ELEMENTS, compare_now=False, cache_mode=None, cache_overlay=None)
    return True


def _swap(ttnn: Any, operations: dict[str, Any]) -> None:
    """Give ttnn the functions that are in force: the last ones installed, or else its own."""
    functions = dict(_installed[-1] if _installed else _originals)
    for name, wrapper in wrappers.items():
        functions[name] = _wrapped(functions[name], wrapper)
    for name in (DUMP, LOAD):
        setattr(ttnn._ttnn.tensor, name, functions[name])
    for name, operation in operations.items():
        operation.function = functions[name]
        # In its debugging modes, ttnn calls wrappers that it made of the function.
        operation._slow_operation = None
        if hasattr(operation, "__post_init__"):
            operation.__post_init__()


def _wrapped(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return wrapper(function, *args, **keywords)

    return call
