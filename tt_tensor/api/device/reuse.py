"""Bringing a tensor to the form that a program wants, and leaving it alone if it has it."""

from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_flag, expect, named
from tt_tensor.core.applying import run
from tt_tensor.core.respec import with_spec
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import as_tt_tensor
from tt_tensor.core.transfers import download, from_device, upload
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.queues import queued
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.spec import Layout, TensorSpec


@named
@queued
def to_spec(tensor: Tensor, spec: TensorSpec, device: MeshDevice | None = None) -> Tensor:
    """Return `tensor` with the dtype, layout and memory config of `spec`: on `device`, or else where it is.

    If it is all that already, it is returned itself, and no byte moves.

    >>> device, spec = tt.open_device(0), tt.default_spec([32, 32], tt.bfloat16)
    >>> weight = tt.to_spec(tt.from_numpy(np.ones((32, 32))), spec, device)
    >>> tt.to_spec(weight, spec, device) is weight
    True
    """
    home = as_tt_tensor(tensor).device()
    if expect(spec, TensorSpec, "spec").shape != tensor.shape:
        raise SpecError(
            f"the spec has shape {list(spec.shape)} and the tensor {list(tensor.shape)}; reshape it first. "
            "On a mesh, both describe one shard"
        )
    if home is not None:
        tensor._on_device()
    if device is None or as_device(device) is home:
        return tensor if tensor.spec == spec else run(lambda host: [with_spec(host, spec)], [tensor])[0]
    host = tensor if home is None else _without_replicas(download(tensor))
    return upload(with_spec(host, spec), device)


@named
@queued
def to_host(tensor: Tensor, untilize: bool = False) -> Tensor:
    """Return `tensor` on the host, and with `untilize` in row-major layout. If it is that already, it is returned."""
    host = from_device(tensor)
    return to_layout(host, Layout.ROW_MAJOR) if as_flag(untilize, "untilize") and host.layout is Layout.TILE else host


def _without_replicas(host: Tensor) -> Tensor:
    """Make a plain tensor of one that is the same everywhere, so that a mesh of any shape can take it."""
    distinct = host._host().distinct()
    same = len(distinct) == 1 and host._is_whole()
    return Tensor._of(host.spec, HostStorage.single(distinct[0])) if same else host
