"""A stand-in for a GPU: torch's meta device, made to hold values. It refuses what a GPU would, and counts copies."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

FAR = torch.device("meta")
aten = torch.ops.aten


class FarTensor(torch.Tensor):
    sent = 0  # bytes, from the CPU
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=FAR, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, dict(kwargs or {}))


class FarDevice(TorchDispatchMode):
    """Within it, tensors that are made on the meta device are far ones."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, dict(kwargs or {}))


class FarPool(ThreadPoolExecutor):
    """A new thread is outside any mode, so each task enters its own."""

    def submit(self, task, *args):
        def run():
            with FarDevice():
                return task(*args)

        return super().submit(run)


def _run(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    far = [tensor for tensor in tensors if isinstance(tensor, FarTensor)]
    near = [tensor for tensor in tensors if not tensor.is_meta and tensor.ndim]
    if len(far) < sum(tensor.is_meta for tensor in tensors):  # the outline of a model, which has no values
        return op(*args, **kwargs)
    is_far = bool(far)
    if op is aten.copy_.default:
        is_far = isinstance(args[0], FarTensor)
    elif kwargs.get("device") is not None:
        is_far = kwargs["device"] == FAR
        kwargs["device"] = torch.device("cpu")
    elif far and near and not (op is aten.index.Tensor and isinstance(args[0], FarTensor)):
        raise RuntimeError(f"{op} got tensors on two devices")
    if is_far:
        FarTensor.sent += sum(tensor.nbytes for tensor in near)
    plain_args, plain_kwargs = tree_map_only(FarTensor, lambda tensor: tensor.held, (args, kwargs))
    result = op(*plain_args, **plain_kwargs)
    if args and result is plain_args[0] and op._schema.is_mutable:
        return args[0]
    return tree_map_only(torch.Tensor, FarTensor, result) if is_far else result
