"""Traces. A mock dies in ttnn's own capture, so each op runs at once, and its values are computed at each replay."""

import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from tt_tensor.errors import DeviceError
from tt_tensor.mock.calls import Call, Rule
from tt_tensor.mock.findings import note_lack, place_in_program
from tt_tensor.mock.memory import Buffer, unknown
from tt_tensor.mock.shadow import Shadow


@dataclass
class _Trace:
    device: int
    steps: list[tuple[Call, Rule | None, str]] = field(default_factory=list)  # with the doubt of their time
    ended_at: int = 0  # the count of allocations


def _as_it_is_now(value: Any) -> Any:
    """A program may change a config after the capture, and ttnn's cannot be copied."""
    if not type(value).__name__.endswith(("ProgramConfig", "Conv2dConfig", "Conv3dConfig", "WithParam")):
        return value
    fields = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return SimpleNamespace(**{name: _as_it_is_now(each) for name, each in fields.items() if not callable(each)})


class Traces:
    """The methods without an underscore that take a `mesh_device` stand in for ttnn's functions."""

    def __init__(self, shadow: Shadow) -> None:
        self._shadow, self._memory = shadow, shadow.memory
        self._numbers = itertools.count()
        self._traces: dict[int, _Trace] = {}
        self._capturing: dict[int, int] = {}  # the number of a trace, by its device

    def begin_trace_capture(self, mesh_device: Any, *, cq_id: Any = None) -> Any:
        self.refuse_in_capture("ttnn.begin_trace_capture", mesh_device)
        number = self._capturing[mesh_device.id()] = next(self._numbers)
        self._traces[number] = _Trace(mesh_device.id())
        mesh_device.set_program_cache_misses_allowed(False)  # a chip cannot load a kernel during a capture
        return self._shadow.ttnn.MeshTraceId(number)

    def end_trace_capture(self, mesh_device: Any, trace_id: Any, *, cq_id: Any = None) -> None:
        if self._capturing.get(mesh_device.id()) != int(trace_id):
            raise DeviceError(f"ttnn.end_trace_capture: {trace_id!r} is not being captured on this device")
        self._traces[self._capturing.pop(mesh_device.id())].ended_at = self._memory.count
        mesh_device.set_program_cache_misses_allowed(True)

    def execute_trace(self, mesh_device: Any, trace_id: Any, *, cq_id: Any = None, blocking: bool = True) -> None:
        self.refuse_in_capture("ttnn.execute_trace", mesh_device)
        trace = self._traces.get(int(trace_id))
        if trace is None or trace.device != mesh_device.id():
            raise DeviceError(f"ttnn.execute_trace: this device has no {trace_id!r}; capture it first")
        self._memory.sweep(mesh_device)
        written = self._replay(trace)
        cause = f"the replay at {place_in_program()}, which overwrote a tensor that was allocated after its capture"
        self._memory.overwrite_dram(trace.device, written, trace.ended_at, cause)

    def release_trace(self, mesh_device: Any, trace_id: Any) -> None:
        if self._capturing.get(mesh_device.id()) == int(trace_id):
            self.end_trace_capture(mesh_device, trace_id)
        self._traces.pop(int(trace_id), None)

    def is_trace_capture_active(self, device: Any) -> bool:
        return device.id() in self._capturing

    def refuse_in_capture(self, name: str, device: Any) -> None:
        if self._capturing and device.id() in self._capturing:
            raise DeviceError(
                f"{name}: a chip cannot do this while a trace is being captured; "
                "do it before begin_trace_capture or after end_trace_capture"
            )

    def record(self, call: Call, rule: Rule | None) -> bool:
        """Keep the call for the replays, if its device is in a capture."""
        tensors = [each for each in (*call.results, *call.operands) if not each.on_host]
        number = self._capturing.get(tensors[0].buffer.allocation.site.device)
        if number is None:
            return False
        call.keywords = {name: _as_it_is_now(value) for name, value in call.keywords.items()}
        self._traces[number].steps.append((call, rule, self._shadow.doubt.cause()))
        inputs = {operand.buffer for operand in call.operands}
        for result in call.results:
            if result.buffer not in inputs:
                result.buffer.write(dict.fromkeys(result.chips, unknown(f"{call}, in a trace that has not been run")))
        return True

    def close(self, device_id: int) -> None:
        self._capturing.pop(device_id, None)
        self._traces = {number: trace for number, trace in self._traces.items() if trace.device != device_id}

    def _replay(self, trace: _Trace) -> set[range]:
        """Return the addresses of DRAM that it has written."""
        written = set()
        uses = [[each.buffer for each in (*call.operands, *call.results)] for call, _, _ in trace.steps]
        last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
        seen: set[Buffer] = set()
        for step, (call, rule, doubt) in enumerate(trace.steps):
            for operand in call.operands:
                if operand.buffer not in seen:
                    operand.buffer.shards.update(self._memory.successor(operand.buffer).shards)
            seen.update(uses[step])
            before = [result.buffer.shards.get(result.chips[0]) for result in call.results]
            note_lack(call, call.compute(rule, doubt))
            for result, shard in zip(call.results, before, strict=True):
                if result.buffer.shards.get(result.chips[0]) is not shard:  # a view writes nothing
                    written.add(result.buffer.allocation.in_dram)
            for buffer in uses[step]:
                if buffer.allocation.freed and last_use[buffer] == step:
                    buffer.shards.clear()
        return written
