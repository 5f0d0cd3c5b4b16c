"""Command queues, and the count of what went through them."""

import numbers
from dataclasses import dataclass

from tt_tensor.device.arguments import whole_number
from tt_tensor.errors import DeviceError
from tt_tensor.spec.value import show

MAX_QUEUES = 2


@dataclass(frozen=True, repr=False)
class QueueId:
    """Names a command queue. A plain int does as well."""

    _number: int

    def __post_init__(self) -> None:
        whole_number(self._number, "the queue", "QueueId", 0, 255)

    def __int__(self) -> int:
        return int(self._number)

    def __repr__(self) -> str:
        return f"QueueId({self._number})"


Queue = QueueId | int | None


def check_queue(queue: Queue, queues: int, call: str) -> None:
    if queue is None or (isinstance(queue, QueueId | numbers.Integral) and 0 <= int(queue) < queues):
        return
    advice = "0, or open the device with num_command_queues=2" if queues == 1 else "0 or 1"
    raise DeviceError(f"{call}: the device has no command queue {show(queue)}; use {advice}")


@dataclass(frozen=True)
class TransferStats:
    """Bytes that went from the host to a device's chips, and back. A replica counts once for each chip."""

    bytes_written: int = 0
    bytes_read: int = 0

    def __sub__(self, earlier: "TransferStats") -> "TransferStats":
        if not isinstance(earlier, TransferStats):
            return NotImplemented
        return TransferStats(self.bytes_written - earlier.bytes_written, self.bytes_read - earlier.bytes_read)
