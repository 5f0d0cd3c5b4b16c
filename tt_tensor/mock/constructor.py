"""The hook of `ttnn.Tensor(..., device)`, through which `from_torch` converts a tensor on its way to a device."""

from typing import Any

from tt_tensor.api.arrays import as_array
from tt_tensor.api.convert import from_array
from tt_tensor.api.tensor import Tensor
from tt_tensor.bridge.acceleration import MIN_ELEMENTS
from tt_tensor.bridge.calls import BLOCK_FLOATS, PassOn, convert, our_options
from tt_tensor.bridge.peer import is_tested_release
from tt_tensor.core.tensor import host_storage
from tt_tensor.errors import collected_warnings
from tt_tensor.mock.bindings import Args, Binding, Keywords
from tt_tensor.mock.calls import Operand, found_in
from tt_tensor.mock.memory import Grade, Shard
from tt_tensor.mock.shadow import Shadow
from tt_tensor.mock.traces import Traces

_AS_IN_FROM_TORCH = {"data_type": "dtype", "mem_config": "memory_config"}


class Constructor:
    def __init__(self, shadow: Shadow, traces: Traces) -> None:
        self._shadow = shadow
        self._traces = traces
        self._ttnn = shadow.ttnn

    def construct(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        """`Tensor(..., device)` runs as it is, for its addresses. The same conversion on the host gives the values."""
        others = [args[2:], *(value for name, value in keywords.items() if name != "data")]
        device = next(iter(found_in(others, self._ttnn.MeshDevice)), None)
        if device is None:
            binding.real(*args, **keywords)
            return
        self._traces.refuse_in_capture("ttnn.from_torch", device)
        call = f"ttnn.from_torch at {place}"
        dtype = getattr(keywords.get("data_type"), "name", "")
        may_use_chip = dtype == "FP8_E4M3" or (dtype in BLOCK_FLOATS and bool(keywords.get("enable_bfloat_opt")))
        options = self._our_options(keywords, at_any_size=may_use_chip)
        source = self._converted_by_us(keywords, options) if options is not None else None
        if source is None:
            options = None
            source = self._converted_by_ttnn(binding, args, keywords, device)
        # A mock would die of a kernel on only some chips. With sub-devices, ttnn itself would run none.
        if "mesh_mapper" in keywords and (_leaves_chips_out(source, device) or device.id() in self._shadow.divided):
            keywords = keywords | {"preserve_nan_values": True}  # which has ttnn convert on the host
        if not may_use_chip:  # a chip rounds to any other dtype as the host does
            binding.real(*args, **keywords)
        elif self._runs_a_typecast(binding, args, keywords):
            if options and dtype in BLOCK_FLOATS:
                source = self._converted_by_chip(keywords["tensor"], options)
            else:
                source = _approximate(source, call)
        self._shadow.upload(source, self._shadow.operand(args[0]), call)

    def _our_options(self, keywords: Keywords, *, at_any_size: bool) -> Keywords | None:
        """Translate the call that `from_torch` makes, unless ttnn converts it as fast, or may do so otherwise."""
        size = keywords["tensor"].numel() if hasattr(keywords.get("tensor"), "numel") else 0
        if size < (1 if at_any_size else MIN_ELEMENTS) or not is_tested_release():
            return None
        given = {_AS_IN_FROM_TORCH.get(name, name): value for name, value in keywords.items()}
        try:
            return our_options(self._ttnn, {name: given[name] for name in given.keys() - {"tensor", "device", "cq_id"}})
        except PassOn:
            return None

    def _converted_by_us(self, keywords: Keywords, options: Keywords) -> Operand | None:
        try:
            with collected_warnings():  # ttnn gives none
                return self._operand_of(convert(keywords["tensor"], options))
        except PassOn:
            return None

    def _converted_by_chip(self, source: Any, options: Keywords) -> Operand:
        named = ("layout", "memory_config", "tile", "pad_value", "col_tilize", "mesh_mapper")
        given: Keywords = {name: options.get(name) for name in named}
        with collected_warnings():
            return self._operand_of(
                from_array(Tensor, as_array(source), options["dtype"], rounding="typecast", **given)
            )

    def _operand_of(self, tensor: Tensor) -> Operand:
        return self._shadow.on_host(host_storage(tensor), tensor.spec, self._shadow.doubt.cause())

    def _runs_a_typecast(self, binding: Binding, args: Args, keywords: Keywords) -> bool:
        """Make the call, and watch it: whether the chip converts depends on the source, the tile and the memory."""
        graph = self._ttnn._ttnn.graph
        graph.begin_graph_capture(graph.RunMode.NORMAL)
        try:
            binding.real(*args, **keywords)
        finally:
            steps = graph.end_graph_capture()
        names = (step["params"]["name"] for step in steps if step["node_type"] == "function_start")
        return any("Typecast" in name for name in names) or not is_tested_release()  # another may call it otherwise

    def _converted_by_ttnn(self, binding: Binding, args: Args, keywords: Keywords, device: Any) -> Operand:
        twin = self._ttnn.Tensor.__new__(self._ttnn.Tensor)
        nowhere = {name: None if value is device else value for name, value in keywords.items()}
        binding.real(twin, *(None if value is device else value for value in args[1:]), **nowhere)
        return self._shadow.host_operand(twin)


def _approximate(source: Operand, call: str) -> Operand:
    cause = f"{call}, whose result a chip would round in its own way"
    source.buffer.write({at: Shard(each.stored, Grade.APPROXIMATE, cause) for at, each in source.shards().items()})
    return source


def _leaves_chips_out(source: Operand, device: Any) -> bool:
    return source.mesh_shape.mesh_size() > 1 and len(source.chips) < device.get_num_devices()
