"""Running a host op's step on each shard of a tensor, wherever the tensor is."""

from collections.abc import Callable, Sequence

from tt_tensor.api.device.reference import run_op
from tt_tensor.api.storage import HostStorage
from tt_tensor.api.tensor import Axes, Tensor, as_tt_tensor
from tt_tensor.host_ops import specs
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import MemoryConfig, TensorSpec


def apply(
    tensor: Tensor,
    plan: Callable[[TensorSpec], Step],
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Check the arguments by planning, and only then touch the data."""
    spec = as_tt_tensor(tensor).spec
    step = plan(spec)

    def compute(host: Tensor) -> Tensor:
        # An empty result needs no work, and NumPy cannot view every empty shape.
        storage = host._host().map(step.run if step.spec.nbytes else lambda stored: stored[:0])
        return Tensor._of(step.spec, storage, host._topology, _axes_after(host, step.dims))

    return run_op(compute, [tensor], memory_config=memory_config, queue_id=queue_id, output_tensor=output_tensor)


def forgetting_memory(tensor: Tensor) -> TensorSpec:
    """Return the spec to plan from where ttnn's host op resets the memory config. On a device it stays."""
    return specs.in_dram(tensor.spec) if isinstance(tensor._storage, HostStorage) else tensor.spec


def _axes_after(tensor: Tensor, dims: Sequence[int | None] | None) -> Axes:
    if tensor._axes is None or dims is None:
        return tensor._axes
    axes = tuple(None if dim is None else dims[dim] for dim in tensor._axes)
    # An axis of one device splits nothing, so it can lose its dimension.
    changes = zip(tensor._axes, axes, tensor._topology.distribution_shape(), strict=True)
    return None if any(old is not None and new is None and devices > 1 for old, new, devices in changes) else axes
