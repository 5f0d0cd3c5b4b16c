"""Command queues, and the count of what went through them."""

import functools
import inspect
import numbers
from dataclasses import dataclass
from typing import Any, cast

from tt_tensor.arguments import F, as_device_number, named, show, showing
from tt_tensor.errors import DeviceError

MAX_QUEUES = 2
_KEYWORDS = ("queue_id", "cq_id")


@dataclass(frozen=True, repr=False)
class QueueId:
    """Names a command queue. A plain int does as well."""

    _number: int

    @named
    def __post_init__(self) -> None:
        as_device_number(self._number, "the queue", 0, 255)

    def __int__(self) -> int:
        return int(self._number)

    def __repr__(self) -> str:
        return f"QueueId({self._number})"


Queue = QueueId | int | None


def queues_of(holder: object) -> int:
    """Return how many command queues a device has, or the device of a buffer or a tensor. Anything else has all."""
    return getattr(holder, "_queues", MAX_QUEUES)


def check_queue(queue: Queue, queues: int) -> None:
    if queue is None or (isinstance(queue, QueueId | numbers.Integral) and 0 <= int(queue) < queues):
        return
    advice = "0, or open the device with num_command_queues=2" if queues == 1 else "0 or 1"
    raise DeviceError(f"the device has no command queue {show(queue)}; use {advice}")


def queued(function: F) -> F:
    """Let a function that can touch a device take its command queue by both of ttnn's names.

    The emulated device does all work at once, so the queue only has to exist. A name that the function has itself is
    left to it.
    """
    code = inspect.unwrap(function).__code__
    lacking = [name for name in _KEYWORDS if name not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for name in lacking:
            if (queue := kwargs.pop(name, None)) is not None:
                given = (*args, *kwargs.values())
                check_queue(queue, min(map(queues_of, given), default=MAX_QUEUES))
        return function(*args, **kwargs)

    return showing(cast(F, call), lacking)


@dataclass(frozen=True)
class TransferStats:
    """Bytes that went from the host to a device's chips, and back. A replica counts once for each chip."""

    bytes_written: int = 0
    bytes_read: int = 0

    def __sub__(self, earlier: "TransferStats") -> "TransferStats":
        if not isinstance(earlier, TransferStats):
            return NotImplemented
        return TransferStats(self.bytes_written - earlier.bytes_written, self.bytes_read - earlier.bytes_read)
