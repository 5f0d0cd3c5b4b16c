"""What an op is, and running one on each shard of its inputs.

An op plans a `Step` from the specs of its inputs. `apply` runs it wherever they are. On a device, that means reading
the inputs, computing on the host as a chip would, and writing the result.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from tt_tensor.arguments import F, expect, in_call, named_as, show, showing
from tt_tensor.codec import Stored
from tt_tensor.core import specs
from tt_tensor.core.chip import as_on_chip, is_on_chip
from tt_tensor.core.pedigree import are_flattened, note_flattened
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    Axes,
    BaseTensor,
    T,
    as_tt_tensor,
    assemble,
    axes_of,
    become,
    device_storage,
    host_storage,
    is_whole,
)
from tt_tensor.core.transfers import check_same_kind, download, in_memory, overwrite, upload, with_spec
from tt_tensor.device.mesh_device import MeshDevice, board_of
from tt_tensor.device.pages import paging_of
from tt_tensor.device.queues import Queue, check_queue, queues_of
from tt_tensor.errors import DeviceError, SpecError, count_precision_warnings
from tt_tensor.flattening import may_flatten
from tt_tensor.spec import Layout, MemoryConfig, PlacementShard, TensorSpec


class QueueOptions(TypedDict, total=False):
    queue_id: Queue
    cq_id: Queue


class MemoryOptions(QueueOptions, total=False):
    """The keywords of an op that has `output_tensor` among its own arguments."""

    memory_config: MemoryConfig | None


class OutputOptions(QueueOptions, total=False):
    """The keywords of an op that has `memory_config` among its own arguments."""

    output_tensor: Any  # a tensor of the input's class, or a list of them


class Options(MemoryOptions, OutputOptions):
    """The keywords that every op takes. As `**options: Unpack[Options]`, they let a type checker refuse any other."""


_SHARED = ("memory_config", "queue_id", "output_tensor", "cq_id")


class Step(NamedTuple):
    """An op whose arguments are checked, ready to run on each shard."""

    spec: TensorSpec
    run: Callable[..., Stored]
    """From the stored bytes of each input to those of the result, read-only."""
    dims: Sequence[int | None] | None = None
    """Which dimension each of the input's becomes (None: it is gone). Left out if all stay in place."""
    device_memory: MemoryConfig | None = None
    """Where the result goes on a device by default. Left out if it follows the shards of the first input."""

    @property
    def relabels(self) -> bool:
        return self.run is _unchanged


def relabel(spec: TensorSpec, dims: Sequence[int | None] | None = None) -> Step:
    """Return the step that moves no data."""
    return Step(spec, _unchanged, dims)


def _unchanged(stored: Stored) -> Stored:
    return stored


def chain(first: Step, second: Step) -> Step:
    """Return one step after the other. At most one of them may move dimensions."""
    dims = second.dims if first.dims is None else first.dims
    return Step(second.spec, lambda stored: second.run(first.run(stored)), dims)


def op(function: F, name: str | None = None) -> F:
    """Make a function a public op: its errors are named, and its `**options` are the keywords that `run` takes."""
    return showing(named_as(name or function.__name__)(function), _SHARED)


def method(function: F) -> F:
    """As `op`, for a method of `Tensor`."""
    return op(function, f"Tensor.{function.__name__}")


def apply(plan: Callable[..., Step], *inputs: T, **options: Any) -> T:
    """Return the result of `plan(*specs)`. Planning checks the arguments, before any data is touched."""
    return apply_each(lambda *given: [plan(*given)], *inputs, **options)[0]


def apply_each(plan: Callable[..., Sequence[Step]], *inputs: T, **options: Any) -> list[T]:
    """As `apply`, for an op with several results."""
    device = as_tt_tensor(inputs[0]).device()
    if device is not None and not is_on_chip():
        with as_on_chip(board_of(device)):
            return apply_each(plan, *inputs, **options)
    steps = plan(*(as_tt_tensor(tensor).spec for tensor in inputs))
    memory_is_given = options.get("memory_config") is not None or options.get("output_tensor") is not None

    def compute(*hosts: T) -> list[T]:
        results = [_on_each_shard(step, hosts) for step in steps]
        if memory_is_given or device is None:
            return results
        return [_as_a_kernel(inputs[0], step, result) for step, result in zip(steps, results, strict=True)]

    return run(compute, inputs, **options)


def run(
    compute: Callable[..., list[T]],
    inputs: Sequence[T],
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: Queue = None,
    output_tensor: T | Sequence[T] | None = None,
    cq_id: Queue = None,
    **unknown: object,
) -> list[T]:
    """Return `compute(*inputs)`, which sees host tensors only, where the inputs are.

    The results go into `output_tensor` if it is given, and otherwise take `memory_config`. A real kernel moves
    nothing to or from the host, so none of this counts in `transfer_stats`.
    """
    if unknown:
        raise TypeError(in_call(f"got an unexpected keyword argument {min(unknown)!r}"))
    outputs: Any = output_tensor if isinstance(output_tensor, list | tuple) else [output_tensor]
    device = _common_device(inputs if output_tensor is None else [*inputs, *outputs])
    for queue in (queue_id, cq_id):
        check_queue(queue, queues_of(inputs[0]))
    if device is None:
        results = _noting_losses(compute, inputs)
    else:
        read = functools.cache(functools.partial(download, counted=False))  # an input may be given many times
        with as_on_chip(board_of(device)):
            results = _noting_losses(compute, list(map(read, inputs)))

    if output_tensor is None:
        if memory_config is not None:
            results = [with_spec(result, in_memory(result.spec, memory_config)) for result in results]
        return results if device is None else [upload(result, device, counted=False) for result in results]

    if len(outputs) != len(results):
        raise SpecError(f"there are {len(results)} results and {len(outputs)} output tensors; give one for each")
    for result, output in zip(results, outputs, strict=True):
        check_same_kind(result, output, "output_tensor")
        if memory_config is not None and in_memory(output.spec, memory_config) != output.spec:
            raise SpecError(
                f"memory_config is {show(memory_config)}, but output_tensor has {output.memory_config()!r}; "
                "leave one of them out"
            )
    for result, output in zip(results, outputs, strict=True):
        if device is None:
            become(output, with_spec(result, output.spec))
        else:
            overwrite(output, result, counted=False)
    return list(outputs)


def _noting_losses(compute: Callable[..., list[T]], hosts: Sequence[T]) -> list[T]:
    """Return `compute(*hosts)`, and note if it or its inputs lost values, so that a dump can name its file."""
    if not may_flatten():
        return compute(*hosts)
    warned = count_precision_warnings()
    results = compute(*hosts)
    if count_precision_warnings() != warned or any(are_flattened(host_storage(host).distinct()) for host in hosts):
        for result in results:
            note_flattened(host_storage(result).distinct())
    return results


def with_output(options: Mapping[str, Any], output: BaseTensor | None) -> dict[str, Any]:
    """Return `options` with `output`, for an op that has a name of its own for `output_tensor`."""
    if output is not None and options.get("output_tensor") is not None:
        raise SpecError("the output tensor is given twice; leave out output_tensor")
    return dict(options) if output is None else {**options, "output_tensor": output}


def stays_in_place(tensor: BaseTensor, options: Mapping[str, Any]) -> bool:
    """Check the shared keywords, and tell whether they let the result share the buffer of a device tensor."""
    for keyword in ("queue_id", "cq_id"):
        check_queue(options.get(keyword), queues_of(tensor))
    memory = options.get("memory_config")
    elsewhere = memory is not None and expect(memory, MemoryConfig, "memory_config") != tensor.memory_config()
    return not elsewhere and options.get("output_tensor") is None and options.keys() <= set(_SHARED)


def forgetting_memory(tensor: BaseTensor) -> TensorSpec:
    """Return the spec to plan from where ttnn's host op resets the memory config. On a device it stays."""
    return specs.in_dram(tensor.spec) if tensor.device() is None else tensor.spec


def resize(tensor: T, plan: Callable[[TensorSpec], Step], **options: Any) -> T:
    """Apply a plan as ttnn's methods do: tiles that need nothing stay as they are; rows lose their memory config."""

    def as_ttnn(spec: TensorSpec) -> Step:
        step = plan(forgetting_memory(tensor))
        return relabel(spec) if step.relabels and spec.layout is Layout.TILE else step

    return apply(as_ttnn, tensor, **options)


def _common_device(tensors: Sequence[BaseTensor]) -> MeshDevice | None:
    places = dict.fromkeys(as_tt_tensor(tensor).device() for tensor in tensors)
    if len(places) > 1:
        where = " and ".join("the host" if place is None else f"{place!r} with id {place.id()}" for place in places)
        raise DeviceError(f"the tensors are on {where}; bring them together with to_device or from_device")
    return next(iter(places), None)


def _on_each_shard(step: Step, hosts: Sequence[T]) -> T:
    storages = [host_storage(host) for host in hosts]
    first = storages[0]
    for other in storages[1:]:
        if other.mesh_shape != first.mesh_shape or other.shards.keys() != first.shards.keys():
            raise SpecError(
                f"the tensors lie on different devices ({len(first.shards)} of {first.mesh_shape}, and "
                f"{len(other.shards)} of {other.mesh_shape}); distribute them over the same ones"
            )
    made: dict[tuple[int, ...], Stored] = {}  # so that replicas stay one buffer
    shards = {}
    for at in first.shards:
        parts = [storage.shards[at] for storage in storages]
        if (key := tuple(map(id, parts))) not in made:
            # An empty result needs no work, and NumPy cannot view every empty shape.
            made[key] = step.run(*parts) if step.spec.nbytes else parts[0][:0]
        shards[at] = made[key]
    # Replicas joined with shards are shards, so the topology is that of the input that splits the most.
    leader = max(
        hosts, key=lambda host: sum(isinstance(p, PlacementShard) for p in host.tensor_topology().placements())
    )
    axes = axes_after(leader, step.dims) if _lie_alike(hosts) else None
    return assemble(type(leader), step.spec, HostStorage(first.mesh_shape, shards), leader.tensor_topology(), axes)


def _as_a_kernel(source: BaseTensor, step: Step, result: T) -> T:
    """Give a result the memory that ttnn's kernels choose. Where the board has no such shards, it stays as planned."""
    try:
        spec = in_memory(step.spec, step.device_memory or specs.following_shards(source.spec, step.spec))
        if spec != step.spec:
            paging_of(board_of(device_storage(source).device), spec)
    except (SpecError, DeviceError):
        return result
    return with_spec(result, spec)


def _lie_alike(hosts: Sequence[BaseTensor]) -> bool:
    ways = {(axes_of(host), host.tensor_topology().distribution_shape()) for host in hosts}
    return len(ways) == 1 or all(is_whole(host) for host in hosts)


def axes_after(tensor: BaseTensor, dims: Sequence[int | None] | None) -> Axes:
    """Return the axes of a result in which each dimension of `tensor` has become the one in `dims`."""
    before = axes_of(tensor)
    if before is None or dims is None:
        return before
    axes = tuple(None if dim is None else dims[dim] for dim in before)
    # An axis of one device splits nothing, so it can lose its dimension.
    changes = zip(before, axes, tensor.tensor_topology().distribution_shape(), strict=True)
    return None if any(old is not None and new is None and devices > 1 for old, new, devices in changes) else axes
