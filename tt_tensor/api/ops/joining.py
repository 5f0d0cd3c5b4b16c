"""The op that takes several tensors."""

from collections.abc import Sequence

from tt_tensor.api.device.reference import run_op
from tt_tensor.api.storage import HostStorage, Stored
from tt_tensor.api.tensor import Tensor, as_tt_tensor
from tt_tensor.arguments import as_index, named, show
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import concat as joining
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import CoreRangeSet, MemoryConfig, PlacementShard


@named
def concat(
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    groups: int = 1,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Join tensors of one dtype along `dim`, in the first one's layout. Mesh tensors join device by device.

    >>> tt.concat([tt.zeros([1, 2], tt.int32), tt.ones([1, 1], tt.int32)], dim=-1).to_list()
    [[0, 0, 1]]
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        got = "one tensor" if isinstance(tensors, Tensor) else show(tensors)
        raise SpecError(f"tensors must be a list of at least one tensor, got {got}")
    if as_index(groups, "groups") != 1:
        raise SpecError(f"groups={show(groups)} is not supported; slice the groups and join the slices")
    step = joining.concat([as_tt_tensor(tensor).spec for tensor in tensors], dim)

    def compute(*hosts: Tensor) -> Tensor:
        # Replicas joined with shards are shards, so the topology is that of the input that splits the most.
        leader = max(hosts, key=lambda host: sum(isinstance(p, PlacementShard) for p in host._topology.placements()))
        alike = all(
            (host._axes, host._topology.distribution_shape()) == (leader._axes, leader._topology.distribution_shape())
            for host in hosts
        )
        axes = leader._axes if alike or all(map(Tensor._is_whole, hosts)) else None
        storage = _joined([host._host() for host in hosts], step)
        return Tensor._of(step.spec, storage, leader._topology, axes)

    return run_op(compute, tensors, memory_config=memory_config, queue_id=queue_id, output_tensor=output_tensor)


def _joined(storages: list[HostStorage], step: Step) -> HostStorage:
    first = storages[0]
    for other in storages:
        if other.mesh_shape != first.mesh_shape or other.shards.keys() != first.shards.keys():
            raise SpecError(
                f"the tensors lie on different devices ({len(first.shards)} of {first.mesh_shape}, and "
                f"{len(other.shards)} of {other.mesh_shape}); distribute them over the same ones"
            )
    results: dict[tuple[int, ...], Stored] = {}
    shards = {}
    for at in first.shards:
        parts = [storage.shards[at] for storage in storages]
        key = tuple(map(id, parts))
        if key not in results:
            results[key] = step.run(*parts)
        shards[at] = results[key]
    return HostStorage(first.mesh_shape, shards)
