"""`accelerate`, and how it is undone.

`ttnn.from_torch` is an object that calls a function. Only that function is swapped, so every name for the object
sees the change and its undoing, and so do `ttnn.distribute`, command queues and ttnn's debugging modes.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from tt_tensor.api.files.checked_cache import MODE_VARIABLE, CacheMode, cache_mode_from
from tt_tensor.api.files.entries import OVERLAY_VARIABLE, overlay_from
from tt_tensor.arguments import as_int, named
from tt_tensor.bridge import tally
from tt_tensor.bridge.peer import import_ttnn, is_stand_in
from tt_tensor.bridge.takeover import Takeover, stepping_aside
from tt_tensor.bridge.tally import AS_TENSOR, FROM_TORCH, TAKEN
from tt_tensor.errors import warn
from tt_tensor.serialization.paths import FilePath

MIN_ELEMENTS = 1 << 15

_originals: dict[str, Callable[..., Any]] = {}
_installed: list[dict[str, Callable[..., Any]]] = []  # the last one is in force


class Acceleration:
    """What `accelerate` returns: it counts calls and undoes the change, also as a context manager."""

    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()
        self._takeover: Takeover | None = None
        self._start = tally.so_far()
        self._final: Counter[tuple[str, str]] | None = None

    @property
    def active(self) -> bool:
        """False once it is undone, or if it stepped aside."""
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
        aside = [stepping_aside(self._takeover.difference)] if self._takeover and self._takeover.difference else []
        return "\n".join(aside + tally.describe(self._calls()))

    def undo(self) -> None:
        """Give ttnn its own functions back. Tensors that were made meanwhile stay valid."""
        self._undoing.close()
        self._final = self._calls()

    def __enter__(self) -> "Acceleration":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def _calls(self) -> Counter[tuple[str, str]]:
        return tally.so_far() - self._start if self._final is None else self._final

    def _install(self, ttnn: Any, compare_now: bool, min_elements: int = MIN_ELEMENTS, **cache_options: Any) -> None:
        try:
            operations = {name: getattr(ttnn.operations.core, name) for name in (FROM_TORCH, AS_TENSOR)}
            if not _installed:
                _originals.update({name: operation.function for name, operation in operations.items()})
        except AttributeError as error:
            warn(stepping_aside(f"its functions are built otherwise ({error})"), UserWarning)
            return
        self._takeover = Takeover(ttnn, dict(_originals), min_elements, **cache_options)
        if compare_now:
            self._takeover.compare(_originals[FROM_TORCH] if _installed else ttnn.from_torch)
        if not self._takeover.difference:
            functions = self._takeover.functions()
            _installed.append(functions)
            self._undoing.callback(_swap, operations)
            self._undoing.callback(_installed.remove, functions)
            _swap(operations)


@named
def accelerate(
    *, cache_mode: CacheMode | None = None, cache_overlay: FilePath | None = None, min_elements: int = MIN_ELEMENTS
) -> Acceleration:
    """Send the conversions of the real ttnn's `from_torch` and `as_tensor` through tt_tensor, and check its cache.

    `cache_mode` and `cache_overlay` are those of `tt_tensor.as_tensor`. `from_torch` stays with ttnn for block floats
    of fewer than `min_elements` values, for other dtypes up to 512 times that, and for any call that is not known to
    give the same bytes. If a few tiny conversions differ from the installed ttnn's, this warns and changes nothing.

    These calls reach ttnn as they came:

    - `from_torch` of a small tensor, or to fp8, where ttnn is as fast. `min_elements=0` removes these limits.
    - `from_torch` with a `device`, where ttnn may convert on the chip and round otherwise. The exception is a block
      float without `enable_bfloat_opt`, on ttnn 0.81.1 and 0.77.0.
    - A call with an unknown argument or a subclass of `torch.Tensor`, which could mean anything.
    - A `pad_value` with an integer source or dtype, which ttnn wraps.
    - NaN in float16, float64 or sharded float32, whose bits ttnn leaves to torch.
    - What either library refuses, so that the error is ttnn's.
    - Any call on a mesh of several hosts, since the hosts write a file together.

    `as_tensor` with a cache is taken over at any size, and its file is checked even where ttnn converts. If an unknown
    argument or several hosts send it to ttnn, a warning says that the file is unchecked.

    The call imports ttnn and makes it look for chips. Under the stand-in, it only sets the cache options.
    """
    cache_mode_from(cache_mode)
    overlay = overlay_from(cache_overlay)
    min_elements = as_int(min_elements, "min_elements", limit=2**63)
    ttnn, acceleration = import_ttnn(), Acceleration()
    if is_stand_in(ttnn):  # it is fast already, and only the options are left to honour
        variables = {name: value for name, value in ((MODE_VARIABLE, cache_mode), (OVERLAY_VARIABLE, overlay)) if value}
        for name, value in variables.items():
            acceleration._undoing.callback(os.environ.__setitem__, name, os.environ.get(name, ""))
            os.environ[name] = value
    else:
        acceleration._install(ttnn, True, min_elements, cache_mode=cache_mode, cache_overlay=overlay)
    return acceleration


def _swap(operations: dict[str, Any]) -> None:
    for name, function in (_installed[-1] if _installed else _originals).items():
        operation = operations[name]
        operation.function = function
        # In its debugging modes, ttnn calls wrappers that it made of the function.
        operation._slow_operation = None
        getattr(operation, "__post_init__", lambda: None)()
