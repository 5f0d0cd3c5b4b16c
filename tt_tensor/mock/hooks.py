"""Which hook each of ttnn's native functions gets, and the hooks of those that manage a device."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tt_tensor.core.chip import as_on_chip
from tt_tensor.device.boards import Board
from tt_tensor.errors import DeviceError
from tt_tensor.mock import bindings
from tt_tensor.mock.bindings import Args, Binding, Keywords
from tt_tensor.mock.calls import found_in
from tt_tensor.mock.constructor import Constructor
from tt_tensor.mock.files import Files
from tt_tensor.mock.findings import RunningCall, note_once, place_in_program
from tt_tensor.mock.kernels import Kernels, replacing
from tt_tensor.mock.shadow import Shadow
from tt_tensor.mock.traces import Traces
from tt_tensor.mock.transfers import Transfers

Handler = Callable[[Binding, Args, Keywords, str], Any]

# These touch no values on a device: they describe a tensor, hold or regroup it, or work on the host alone.
_DESCRIBING = """
    buffer_address buffer_aligned_page_size buffer_num_pages buffer_page_size buffer_unique_id device device_coords
    devices element_size experimental_per_core_buffer_address get_dtype get_layout get_tile host_buffer is_allocated
    is_per_core_allocated is_range_lockstep_allocated is_sharded logical_volume memory_config storage_type
    tensor_topology update_tensor_topology volume pad pad_to_tile unpad unpad_from_tile
"""
_HARMLESS = """
    ComplexTensor.__getitem__ _is_tile_native_fold_supported _sampling_topk_would_route_to_large_indices
    allocate_tensor_on_host cb_descriptor_from_sharded_tensor combine_device_tensors compute_address_slots
    create_matmul_attributes from_host_shards get_device_tensors get_memory_config
    get_optimal_worker_cores_for_sharded_tensor get_usable_topology p2p_compute_intermediate_tensor_spec
    reduce_to_root_tensor_spec
"""
_NEED_NO_HOOK = {f"ttnn.Tensor.{name}" for name in _DESCRIBING.split()} | {f"ttnn.{name}" for name in _HARMLESS.split()}
_HOLDS_TENSORS = re.compile(r"(?<!\.Tensor)\.__init__$|\.create_descriptor$|\.get_backing_tensor$")
_STREAMS = re.compile(r"\.(H2D|D2H)(Socket|StreamService)\.(read|write|forward)")
_BY_ADDRESS = re.compile(r"\.(read_from_core|read_reg|read_dram_umd|read_device_chunk|write_to_core\w*)$")
_DEVICE_TYPES = re.compile(r"\bMesh(Device|Event)\b")
_CHANGES_DEVICES = re.compile(r"\.MeshDevice\.(clear|create|quiesce|remove|reset|reshape)|\.set_fabric_config$")

_TRACE_FUNCTIONS = ("begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace")
_WAITS = ("synchronize_device", "record_event", "event_synchronize")
_CLOSES = ("close_mesh_device", "close_device", "CloseDevice", "CloseDevices")
_SUB_DEVICE_SWITCHES = ("load_sub_device_manager", "clear_loaded_sub_device_manager", "set_sub_device_stall_group")


class Hooks:
    """Making one changes the imported ttnn for good."""

    def __init__(self, ttnn: Any, board: Board, folder: Path) -> None:
        self.shadow = Shadow(ttnn, folder)
        self._lock = threading.RLock()
        self._ttnn = ttnn
        self._board = board
        self._running = RunningCall(folder)
        self._traces = Traces(self.shadow)
        self._kernels = Kernels(self.shadow, self._traces)
        self._has_sub_devices = False

        special = self._special_handlers()
        found = bindings.native_bindings(ttnn)
        if missing := sorted(special.keys() - {binding.name for binding in found}):
            raise AttributeError(f"it has no {missing[0]}")
        self.handlers = {binding: handler for binding in found if (handler := self._handler(binding, special))}
        bindings.replace(ttnn, dict.fromkeys(self.handlers, self._call))

    def _special_handlers(self) -> dict[str, Handler]:
        transfers, files = Transfers(self.shadow, self._traces, self._kernels), Files(self.shadow, self._lock)
        groups: dict[Handler, tuple[str, ...]] = {
            Constructor(self.shadow, self._traces).construct: ("Tensor.__init__",),
            transfers.upload: ("Tensor.to", "to_device", "copy_host_to_device_tensor"),
            transfers.download: ("Tensor.cpu", "from_device", "copy_device_to_host_tensor"),
            transfers.read: (
                "Tensor.item",
                "Tensor.to_list",
                "Tensor.to_numpy",
                "Tensor.to_torch",
                "Tensor.to_torch_with_padded_shape",
                "aggregate_tensor",
                "dump_tensor_flatbuffer",
            ),
            transfers.show: ("Tensor.__repr__",),
            transfers.load: ("load_tensor_flatbuffer",),
            transfers.distribute: ("distribute_tensor",),
            files.dump_overlapped: ("dump_overlapped_tensors",),
            files.load_overlapped: ("load_overlapped_tensors",),
            self._begin_graph: ("begin_graph_capture",),
            self._end_graph: ("end_graph_capture", "end_graph_capture_to_file"),
            self._deallocate: ("Tensor.deallocate", "deallocate"),
            self._trace: (*_TRACE_FUNCTIONS, "is_trace_capture_active"),
            self._wait: _WAITS,
            self._skip_wait: ("wait_for_event",),
            self._close: _CLOSES,
            self._switch_sub_devices: tuple(f"MeshDevice.{name}" for name in _SUB_DEVICE_SWITCHES),
        }
        return {f"ttnn.{name}": handler for handler, names in groups.items() for name in names}

    def _handler(self, binding: Binding, special: dict[str, Handler]) -> Handler | None:
        """What we have not heard of counts as a kernel, whose results are unknown."""
        if binding.name in special:
            return special[binding.name]
        if binding.is_op:
            return self._kernels.run
        name = binding.name.replace(".quasar.", ".")
        if _STREAMS.search(name):
            return self._refuse_stream
        if _BY_ADDRESS.search(name):
            return self._refuse_address
        if not bindings.handles_tensors(binding):
            return self._watch if _works_on_a_device(binding) else None
        if name in _NEED_NO_HOOK or _HOLDS_TENSORS.search(name):
            return None
        return self._kernels.run

    def _call(self, binding: Binding, args: Args, keywords: Keywords) -> Any:
        handler = self.handlers[binding]
        place = place_in_program()
        if handler != self._deallocate and binding.attribute not in ("__init__", "__repr__"):
            self._refuse_freed(binding, found_in([args, *keywords.values()], self._ttnn.Tensor))
        if self._has_sub_devices:
            args = self._on_whole_chips(args)
            keywords = {name: self._on_whole_chips(value) for name, value in keywords.items()}
        with self._lock, as_on_chip(self._board):
            outer = self._running.replace(f"{binding.name} at {place}")
            try:
                return handler(binding, args, keywords, place)
            finally:
                self._running.replace(outer)

    def _refuse_freed(self, binding: Binding, tensors: list[Any]) -> None:
        for tensor in tensors:
            if self.shadow.is_on_device(tensor) and not self.shadow.memory.is_live(tensor):
                raise DeviceError(
                    f"{binding.name}: the tensor of shape {list(tensor.shape)} is not allocated. It was deallocated, "
                    "perhaps through a view that shared its buffer, or its device was closed"
                )

    def _deallocate(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        tensors = found_in([args, *keywords.values()], self._ttnn.Tensor)
        live = [each for each in tensors if self.shadow.is_on_device(each) and self.shadow.memory.is_live(each)]
        if not live:
            binding.real(*args, **keywords)
            return
        buffer, device = self.shadow.memory.buffer_of(live[0]), live[0].device()
        binding.real(*args, **keywords)
        forced = args[1] if len(args) > 1 else keywords.get("force", binding.name == "ttnn.deallocate")
        self.shadow.memory.after_freeing(buffer, device, forced=forced)

    def _trace(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        return getattr(self._traces, binding.attribute)(*args, **keywords)

    def _begin_graph(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        binding.real(*args, **keywords)
        self.shadow.graph_captures.append(self._ttnn.graph.RunMode.NO_DISPATCH in (*args, *keywords.values()))

    def _end_graph(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        del self.shadow.graph_captures[-1:]
        return binding.real(*args, **keywords)

    def _wait(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        for device in found_in([args, *keywords.values()], self._ttnn.MeshDevice):
            self._traces.refuse_in_capture(binding.name, device)
        return binding.real(*args, **keywords)

    def _skip_wait(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        """A mock dies in it. Every call is done when it returns, so no queue has anything to wait for."""

    def _watch(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        """The call touches no value. It is hooked so that the report can name it, should ttnn crash there."""
        return binding.real(*args, **keywords)

    def _close(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        given = [list(each.values()) if isinstance(each, dict) else each for each in (*args, *keywords.values())]
        devices = found_in(given, self._ttnn.MeshDevice)
        ids = [each.id() for device in devices for each in (device, *device.get_submeshes())]
        result = binding.real(*args, **keywords)
        for device_id in ids:
            self._traces.close(device_id)
            self.shadow.memory.close(device_id)
        return result

    def _switch_sub_devices(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        """A mock dies as it loads sub-devices. They only share out a chip's cores, and change no value."""
        if binding.attribute == "clear_loaded_sub_device_manager":
            self.shadow.divided.discard(args[0].id())
        if binding.attribute == "load_sub_device_manager":
            self.shadow.divided.add(args[0].id())
            self._has_sub_devices = True
            note_once("caveat", text="sub-devices were not loaded: each op was checked against all cores of its chips")

    def _on_whole_chips(self, argument: Any) -> Any:
        return replacing(argument, self._ttnn.SubDeviceId, lambda _: self._ttnn.SubDeviceId(0))

    def _refuse_stream(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        raise DeviceError(f"{binding.name} needs a kernel that runs, and a mock has none; use to_device or from_device")

    def _refuse_address(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        raise DeviceError(
            f"{binding.name}: a mock keeps tensors, and no bytes by address; use to_device or from_device"
        )


def _works_on_a_device(binding: Binding) -> bool:
    if _CHANGES_DEVICES.search(binding.name):
        return True
    return not isinstance(binding.owner, type) and bindings.signature_names(binding, _DEVICE_TYPES)
