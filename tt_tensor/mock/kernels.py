"""The hook of every kernel: ttnn runs it on the mock, and then a rule gives its values."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from tt_tensor.errors import DeviceError
from tt_tensor.mock.bindings import Binding
from tt_tensor.mock.calls import RESHAPES, Call, Rule, found_in, operands_in
from tt_tensor.mock.findings import note_lack, note_once
from tt_tensor.mock.golden import table
from tt_tensor.mock.golden.prepared import see_through_preparation
from tt_tensor.mock.golden.rule import compute
from tt_tensor.mock.golden.signatures import Signature
from tt_tensor.mock.movers import MOVERS
from tt_tensor.mock.shadow import Shadow
from tt_tensor.mock.traces import Traces

# ttnn dies where any other op gets a tensor on the host.
_TAKE_HOST_TENSORS = {
    *RESHAPES,
    "ttnn.conv1d",
    "ttnn.conv2d",
    "ttnn.conv_transpose2d",
    "ttnn.empty_like",
    "ttnn.experimental.conv3d",
    "ttnn.experimental.prepare_conv3d_weights",
    "ttnn.full_like",
    "ttnn.ones_like",
    "ttnn.to_dtype",
    "ttnn.to_layout",
    "ttnn.typecast",
    "ttnn.zeros_like",
}
# On a device, these copy from the host.
_UPLOADS = {"ttnn.arange", "ttnn.from_buffer", "ttnn.full", "ttnn.ones", "ttnn.zeros"}


def rule_for(binding: Binding, call: Call) -> Rule | None:
    """Return what gives the values of a kernel."""
    if golden := table.USERS.get(call.name):
        return _rule_of(golden, binding)
    slices_by_tensors = call.name == "ttnn.slice" and operands_in([call.args[1:], call.keywords.get("starts")])
    if call.name in MOVERS and not slices_by_tensors:
        return MOVERS[call.name]
    return _rule_of(table.OURS[call.name], binding) if call.name in table.OURS else None


@functools.cache
def _rule_of(golden: table.Golden, binding: Binding) -> Rule:
    return functools.partial(compute, golden, _signature_of(binding))


@functools.cache
def _signature_of(binding: Binding) -> Signature:
    return Signature(binding.real.__nb_signature__)  # type: ignore[attr-defined]


@functools.cache
def _parameters(binding: Binding) -> list[list[str]]:
    return [each.names for each in _signature_of(binding).overloads] if binding.is_op else []


def replacing(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Return an argument in which each `kind` is changed, however deep it lies in lists and tuples."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(replacing(item, kind, change) for item in value)
    return value


class Kernels:
    def __init__(self, shadow: Shadow, traces: Traces) -> None:
        self._shadow, self._traces, self._ttnn = shadow, traces, shadow.ttnn
        self._name_chips = self._ttnn.MeshCoordinate, self._ttnn.MeshProgramDescriptor

    def run(self, binding: Binding, args: tuple[Any, ...], keywords: dict[str, Any], place: str) -> Any:
        shadow, tensor_class = self._shadow, self._ttnn.Tensor
        given = args[1:] if binding.is_op else args  # an op is an object, and comes first
        arguments = [*given, *keywords.values()]
        tensors = found_in(arguments, tensor_class)
        # An op may free its inputs, so they are described before it runs.
        operands = {id(tensor): shadow.operand(tensor) for tensor in tensors if shadow.is_on_device(tensor)}
        hosts = [tensor for tensor in tensors if id(tensor) not in operands]
        self._refuse(binding, hosts, arguments)
        held = {operand.buffer: dict(operand.buffer.shards) for operand in operands.values()}

        is_partial = any(len(operand.chips) < operand.mesh_shape.mesh_size() for operand in operands.values())
        only_copies = binding.name == "ttnn.experimental_to_single_device"
        if is_partial or (found_in(arguments, self._name_chips) and not only_copies):
            with self._sparing_the_mock(binding.name):
                returned = binding.real(*args, **keywords)
        else:
            returned = binding.real(*args, **keywords)

        outputs = found_in(returned, tensor_class)
        results = [shadow.operand(tensor) for tensor in outputs if shadow.is_on_device(tensor)]
        if not operands and not results:
            return returned
        operands |= {id(tensor): shadow.host_operand(tensor) for tensor in hosts}

        def described(value: Any) -> Any:
            return replacing(value, tensor_class, lambda tensor: operands[id(tensor)])

        named = {name: described(value) for name, value in keywords.items()}
        inputs = [operands[id(tensor)] for tensor in tensors]
        call = Call(
            binding.name, place, described(given), named, inputs, results, returned is None, _parameters(binding)
        )
        made_on_host = [each for each in outputs if not shadow.is_on_device(each) and id(each) not in operands]
        if held and (made_on_host or not (binding.is_op or outputs or returned is None)):
            shadow.give_unknown(made_on_host, str(call), f"{call}, which reads the board by itself")
        if left := see_through_preparation(call):
            self._compute(left, rule_for(binding, left), held)
        return returned

    def _compute(self, call: Call, rule: Rule | None, held: dict[Any, Any]) -> None:
        """A result may have taken the place of an input that the op freed. Its values are still needed."""
        if self._shadow.is_dry or self._traces.record(call, rule):
            return
        freed = [buffer for buffer in held if buffer.allocation.freed]
        for buffer in freed:
            buffer.shards.update(held[buffer])
        note_lack(call, call.compute(rule, self._shadow.doubt.cause()))
        for buffer in freed:
            buffer.shards.clear()

    def _refuse(self, binding: Binding, hosts: list[Any], arguments: list[Any]) -> None:
        if hosts and binding.is_op and binding.name not in _TAKE_HOST_TENSORS:
            raise DeviceError(
                f"{binding.name}: the tensor of shape {list(hosts[0].shape)} is on the host; call ttnn.to_device first"
            )
        if binding.name in _UPLOADS:
            for device in found_in(arguments, self._ttnn.MeshDevice):
                self._traces.refuse_in_capture(binding.name, device)

    @contextlib.contextmanager
    def _sparing_the_mock(self, name: str) -> Iterator[None]:
        """A mock dies when it dispatches to only some of its chips. Then ttnn checks the call, and dispatches none."""
        note_once("caveat", text=f"{name} ran on only some chips, so its results have no address and take no memory")
        graph = self._ttnn._ttnn.graph
        graph.begin_graph_capture(graph.RunMode.NO_DISPATCH)
        try:
            yield
        finally:
            graph.end_graph_capture()
