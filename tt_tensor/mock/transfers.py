"""The hooks of the calls that carry values between the host and a device."""

from typing import Any

from tt_tensor.errors import DeviceError
from tt_tensor.mock.bindings import Args, Binding, Keywords
from tt_tensor.mock.calls import found_in
from tt_tensor.mock.kernels import Kernels, replacing
from tt_tensor.mock.shadow import Shadow
from tt_tensor.mock.traces import Traces


class Transfers:
    def __init__(self, shadow: Shadow, traces: Traces, kernels: Kernels) -> None:
        self._shadow = shadow
        self._traces = traces
        self._kernels = kernels
        self._ttnn = shadow.ttnn
        self._real_cpu = self._ttnn.Tensor.cpu

    def upload(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        """The call sends its one host tensor to a device: into its result, or into its other tensor."""
        hosts, targets = self._by_place(binding, [args, *keywords.values()])
        devices = found_in([args, *keywords.values()], self._ttnn.MeshDevice) + [each.device() for each in targets]
        if not hosts:  # it is on a device already, and may change its layout there
            return self._kernels.run(binding, args, keywords, place)
        if not devices:
            return binding.real(*args, **keywords)
        self._traces.refuse_in_capture(binding.name, devices[0])
        result = binding.real(*args, **keywords)
        self._send(hosts[0], targets[0] if targets else result, f"{binding.name} at {place}")
        return result

    def download(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        """The call brings its one device tensor to the host: into its result, or into its other tensor."""
        targets, sources = self._by_place(binding, [args, *keywords.values()])
        if not sources:
            return binding.real(*args, **keywords)
        self._traces.refuse_in_capture(binding.name, sources[0].device())
        result = binding.real(*args, **keywords)
        host = targets[0] if targets else result
        self._shadow.download(self._shadow.operand(sources[0]), host, f"a read at {place}")
        return result

    def read(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        """The call works on the host, and would fetch a device tensor by itself. It gets the host's copy."""

        def on_host(tensor: Any) -> Any:
            if not self._shadow.is_on_device(tensor):
                return tensor
            self._traces.refuse_in_capture(binding.name, tensor.device())
            host = self._real_cpu(tensor)
            is_text = binding.attribute == "__repr__"
            self._shadow.download(self._shadow.operand(tensor), host, f"a read at {place}", is_text=is_text)
            return host

        keywords = {name: replacing(value, self._ttnn.Tensor, on_host) for name, value in keywords.items()}
        return binding.real(*replacing(args, self._ttnn.Tensor, on_host), **keywords)

    def show(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        """A debugger or pytest may print any tensor, so a freed one is no error."""
        if self._shadow.is_on_device(args[0]) and not self._shadow.memory.is_live(args[0]):
            return f"ttnn.Tensor(<not allocated>, shape={args[0].shape}, dtype={args[0].dtype})"
        return self.read(binding, args, keywords, place)

    def load(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        given = dict(zip(("file_name", "device"), args, strict=False)) | keywords
        if given.get("device") is None:
            return binding.real(*args, **keywords)
        host = binding.real(given["file_name"], None)
        self._shadow.lean_on(host, given["file_name"])
        return host.to(given["device"], host.memory_config())

    def distribute(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        given = dict(zip(("tensor", "mapper", "mesh_device"), args, strict=False)) | keywords
        device = given.pop("mesh_device", None)
        host = self.read(binding, (), given, place)
        return host if device is None else host.to(device, host.memory_config())

    def _send(self, host: Any, target: Any, call: str) -> None:
        self._shadow.upload(self._shadow.host_operand(host), self._shadow.operand(target), call)

    def _by_place(self, binding: Binding, arguments: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return the tensors on the host, and those on a device."""
        tensors = found_in(arguments, self._ttnn.Tensor)
        on_host = [tensor for tensor in tensors if not self._shadow.is_on_device(tensor)]
        if len(tensors) == 2 and len(on_host) != 1:  # ttnn would die
            raise DeviceError(
                f"{binding.name}: both tensors are on {'the host' if on_host else 'a device'}; "
                "give one on the host and one on a device"
            )
        return on_host, [tensor for tensor in tensors if self._shadow.is_on_device(tensor)]
