"""What happens when torch calls an op on a device tensor."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from tt_tensor.arguments import named_as
from tt_tensor.errors import ConversionError, DeviceError
from tt_tensor.host_ops.clone import clone
from tt_tensor.lock import LOCK
from tt_tensor.torch_device.device_tensor import (
    Backing,
    DeviceTensor,
    backing_of,
    read,
    seen_as,
    shows_its_backing,
    store,
    wrap,
)
from tt_tensor.torch_device.ops import HOST_OPS

aten = torch.ops.aten


def dispatch(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if op in HOST_OPS:
        return named_as(str(op))(_on_host)(op, HOST_OPS[op], args, kwargs)
    if op in PLUMBING:
        return PLUMBING[op](*args, **kwargs)
    # In inference mode, ops that torch defines through others arrive whole.
    result = op.decompose(*args, **kwargs)
    if result is not NotImplemented:
        return result
    if op.is_view or op is aten._unsafe_view.default:
        return _view(op, args, kwargs)
    raise _unregistered(op)


def _unregistered(op: OpOverload) -> DeviceError:
    if op.is_view or torch.Tag.inplace_view in op.tags:
        return DeviceError(
            f"{op} changes a view in a way that the tt device and its op registry cannot; use a form that returns a "
            "plain view, such as t() for t_()"
        )
    return DeviceError(
        f"{op} is not in the tt device's op registry; add it with @tt_tensor.torch_device.register_op(torch.ops.{op}), "
        "or move the tensors to the CPU"
    )


def _on_host(op: OpOverload, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run `function` on CPU copies of the device tensors, and put its results and changes on the device."""
    mutated = _mutated(op, args, kwargs)
    home = _common_device(tree_leaves((args, kwargs)), mutated)
    copies: dict[Backing, torch.Tensor] = {}
    stand_ins: dict[int, torch.Tensor] = {}

    def stand_in(tensor: torch.Tensor) -> torch.Tensor:
        backing = backing_of(tensor)
        if backing not in copies:
            values = backing.read(counted=False)
            # A clone can be resized, so an op that tries that gets our error below, and not torch's.
            copies[backing] = values.clone() if mutated else values
        return stand_ins.setdefault(id(tensor), seen_as(tensor, copies[backing]))

    # A whole buffer is written back, so threads that change different views of it must take turns.
    with LOCK if mutated else contextlib.nullcontext():
        host_args, host_kwargs = tree_map_only(DeviceTensor, stand_in, (args, kwargs))
        try:
            result = function(*host_args, **host_kwargs)
        except NotImplementedError as error:  # how torch says that a CPU kernel lacks a dtype
            raise ConversionError(
                f"its registered function cannot take these tensors ({error}); convert them to another dtype, "
                "or replace the function with register_op"
            ) from error
        for tensor in mutated:
            if stand_ins[id(tensor)].shape != tensor.shape:
                raise DeviceError(
                    f"the tt device cannot resize a tensor from {list(tensor.shape)} to "
                    f"{list(stand_ins[id(tensor)].shape)}; pass an output of that shape, or none"
                )
        for backing in dict.fromkeys(map(backing_of, mutated)):
            backing.write(copies[backing], counted=False)

    returned = op._schema.returns
    if mutated and returned and all(value.alias_info is not None for value in returned):
        return mutated[0] if len(returned) == 1 else tuple(mutated)
    if len(returned) == 1 and isinstance(returned[0].type, torch.TensorType) and not torch.is_tensor(result):
        raise DeviceError(f"its registered function returned {type(result).__name__}; return a CPU tensor")
    if not returned:
        return None
    return tree_map_only(torch.Tensor, lambda values: store(values, home), result)


def _mutated(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    written = [
        args[place] if place < len(args) else kwargs.get(parameter.name)
        for place, parameter in enumerate(op._schema.arguments)
        if parameter.alias_info is not None and parameter.alias_info.is_write
    ]
    return [value for value in tree_leaves(written) if isinstance(value, torch.Tensor)]


def _common_device(values: Sequence[object], mutated: Sequence[torch.Tensor]) -> Backing:
    """torch does not check this. As on other devices, a CPU tensor of rank 0 counts as a number."""
    tensors = [value for value in values if isinstance(value, torch.Tensor) and (value.dim() or not value.is_cpu)]
    devices = dict.fromkeys(str(tensor.device) for tensor in [*tensors, *mutated])
    if len(devices) > 1:
        raise DeviceError(f"the tensors are on {' and '.join(devices)}; move them to one device with .to()")
    return backing_of(tensors[0])


def _view(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Let torch work out the new shape, strides and offset on a tensor with no data."""
    base, *others = args
    backing = backing_of(base)
    backing.check_alive()

    def over_backing(view: torch.Tensor) -> torch.Tensor:
        if view.is_neg() or view.layout != torch.strided:
            raise _unregistered(op)
        return wrap(backing, view.shape, view.stride(), int(view.storage_offset()), view.dtype)

    # A view is an inference tensor if its base is, whatever the mode.
    with torch.inference_mode(base.is_inference()):
        flat = torch.empty(backing.nbytes // base.dtype.itemsize, dtype=base.dtype, device="meta")
        views = op(flat.as_strided(base.shape, base.stride(), base.storage_offset()), *others, **kwargs)
        return tree_map_only(torch.Tensor, over_backing, views)


@named_as("copy_")
def copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    crosses = source.device != target.device
    values = read(source, counted=crosses) if isinstance(source, DeviceTensor) else source
    if not isinstance(target, DeviceTensor):
        return target.copy_(values)
    is_activation = source.is_cpu and not isinstance(source, torch.nn.Parameter)
    if is_activation and source.requires_grad and torch.is_grad_enabled():
        source.register_hook(_refuse_partial_gradient)  # type: ignore[no-untyped-call]
    backing = backing_of(target)
    with LOCK:
        if (
            shows_its_backing(target)
            and values.shape == target.shape
            and values.dtype == target.dtype
            and values.is_cpu
        ):
            whole = values
        else:
            whole = backing.read(counted=False)
            seen_as(target, whole).copy_(values)
        backing.write(whole, counted=crosses)
    return target


def _refuse_partial_gradient(_gradient: torch.Tensor) -> NoReturn:
    raise DeviceError(
        "this gradient would lack the part that goes through the tt device, which is for inference only; compute it "
        "on the CPU, or detach() the tensor before you move it"
    )


def _clone(tensor: torch.Tensor, **options: Any) -> Any:
    """A clone of a whole tensor keeps its spec, so that a copy of a model keeps its block floats."""
    if not shows_its_backing(tensor) or options.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
        return _through_factories(aten.clone.default)(tensor, **options)
    backing = backing_of(tensor)
    return wrap(Backing(clone(backing.tensor), backing.dtype, backing.mesh), tensor.shape)


def _to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> Any:
    """A copy that does not block would ask for pinned memory, of which there is none."""
    return _through_factories(aten._to_copy.default)(tensor, **options)


def _through_factories(op: OpOverload) -> Callable[..., Any]:
    """torch's own kernel for `op`, which only allocates, fills and copies."""
    # Calling a key that has no kernel crashes the process.
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    if not op.has_kernel_for_dispatch_key(key):
        key = torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional
    return functools.partial(op._op_dk, key)


_LIKE_ANOTHER = "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones new_full"

PLUMBING: dict[OpOverload, Callable[..., Any]] = {
    aten.copy_.default: copy,
    aten.clone.default: _clone,
    aten._to_copy.default: _to_copy,
    aten._local_scalar_dense.default: lambda tensor: read(tensor, counted=True).item(),
    **{op: _through_factories(op) for op in (getattr(aten, name).default for name in _LIKE_ANOTHER.split())},
}
