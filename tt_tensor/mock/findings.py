"""What the processes of a run tell its report. Each finding is an event of `activity`, and is told once."""

import functools
import mmap
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from tt_tensor import activity
from tt_tensor.mock.calls import Call

_RUNNING = "running-"
_RUNNING_BYTES = 1024

_told: set[tuple[object, ...]] = set()


def note_once(kind: str, **fields: str) -> None:
    if (key := (kind, *fields.values())) not in _told:
        _told.add(key)
        activity.note(kind, **fields)


def note_lack(call: Call, lack: str | None) -> None:
    """A kernel gave unknown values of its own, and not because an input had them."""
    if lack and call.targets() and (call.name, lack) not in _told:
        _told.add((call.name, lack))
        activity.note("no values", name=call.name, place=call.place, why=lack)


def place_in_program() -> str:
    """Return the innermost line of the stack that is neither ttnn's nor ours."""
    frame: FrameType = sys._getframe(1)
    folders = _folders_of("tt_tensor") + (_folders_of("ttnn") if "ttnn" in sys.modules else ())
    while frame.f_back and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@functools.cache
def _folders_of(package: str) -> tuple[str, ...]:
    """An editable install has two, one for its compiled module and one for its sources."""
    return tuple(os.path.join(folder, "") for folder in sys.modules[package].__path__)


class RunningCall:
    """The call that a process is in, kept in a mapped file, which costs nothing to write and outlasts a crash."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open()
        os.register_at_fork(after_in_child=self._open)

    def _open(self) -> None:
        self._call = ""
        self._text: mmap.mmap | bytearray = bytearray(_RUNNING_BYTES)
        if self._folder.is_dir():  # a process may outlive its run
            with open(self._folder / f"{_RUNNING}{os.getpid()}", "w+b") as file:
                file.write(self._text)
                file.flush()
                self._text = mmap.mmap(file.fileno(), _RUNNING_BYTES)

    def replace(self, call: str) -> str:
        """Return the call that was running, since a hook may call ttnn itself."""
        outer = self._call
        self._call = call
        text = os.fsencode(call)[: _RUNNING_BYTES - 1] + b"\0"
        self._text[: len(text)] = text
        return outer


def calls_cut_short(folder: Path) -> list[str]:
    """Return the calls in which processes of the run have ended."""
    texts = (path.read_bytes().partition(b"\0")[0] for path in sorted(folder.glob(f"{_RUNNING}*")))
    return [os.fsdecode(text) for text in texts if text]


class Doubt:
    """The first value that left the board without being exact.

    From then on it may be anywhere: in torch, in NumPy, in a number, in another process. So nothing that the host
    makes counts as exact any longer, in any process of the run.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "doubt"
        self._cause = ""

    def cause(self) -> str:
        if not self._cause and self._path.exists():
            self._cause = os.fsdecode(self._path.read_bytes()) or "another process read an inexact value"
        return self._cause

    def arise(self, cause: str) -> None:
        if not self.cause():
            self._cause = cause
            self._path.write_bytes(os.fsencode(cause))


class Peaks:
    """The most DRAM and L1 that tensors took between two calls."""

    def __init__(self, ttnn: Any) -> None:
        self._view = ttnn._ttnn.device.GetMemoryView  # as it is before it gets a hook
        self._kinds = ttnn.BufferType
        self._most_l1 = 0
        self._most_dram: dict[int, int] = {}  # in a bank, by device
        self._dram_at_most: dict[int, int] = {}

    def after_allocating(self, tensor: Any) -> None:
        device, memory = tensor.device(), tensor.memory_config()
        if memory.buffer_type == self._kinds.L1:
            self._measure_l1(device)
        elif memory.buffer_type == self._kinds.DRAM:
            # Measuring takes as long as an op. Mostly a bound shows that there is no new peak.
            banks = 1 if memory.is_sharded() else device.dram_grid_size().x
            added = (tensor.buffer_num_pages() // banks + 1) * tensor.buffer_aligned_page_size()
            at_most = self._dram_at_most[device.id()] = self._dram_at_most.get(device.id(), 0) + added
            if at_most > self._most_dram.get(device.id(), 0):
                self._measure_dram(device)

    def _measure_l1(self, device: Any) -> None:
        view = self._view(device, self._kinds.L1)
        if view.total_bytes_allocated_per_bank > self._most_l1:
            self._most_l1 = view.total_bytes_allocated_per_bank
            activity.note("l1", used=self._most_l1, size=view.total_bytes_per_bank)

    def _measure_dram(self, device: Any) -> None:
        view = self._view(device, self._kinds.DRAM)
        used = self._dram_at_most[device.id()] = view.total_bytes_allocated_per_bank
        self._most_dram[device.id()] = max(used, self._most_dram.get(device.id(), 0))
        by_chip = dict.fromkeys(device.get_device_ids(), used * view.num_banks)
        activity.note_dram(by_chip, view.total_bytes_per_bank * view.num_banks)
