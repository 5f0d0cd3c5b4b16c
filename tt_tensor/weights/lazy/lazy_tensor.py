"""The lazy tensor. It has a CPU tensor's behaviour, views and in-place ops included, and no memory of its own."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

import torch
from torch.utils import _pytree as pytree

from tt_tensor import activity
from tt_tensor.errors import ConversionError, FormatError
from tt_tensor.serialization.mapping import guarded
from tt_tensor.weights.lazy import graph, ops
from tt_tensor.weights.lazy.geometry import Geometry
from tt_tensor.weights.lazy.graph import Contents, View
from tt_tensor.weights.lazy.ops import Kind
from tt_tensor.weights.lazy.trace import UNTRACED, Trace, imprint, joined, ordinary_trace, trace_before_write
from tt_tensor.weights.weight import Weight

# A deferred op keeps a copy of each ordinary tensor that it was given, since their owner may change them.
_MOST_COPIED_BYTES = 1 << 20
# Each deferred write costs a copy of the whole storage when it is run.
_MOST_WRITES = 8
_CPU = torch.device("cpu")
_DATA: Any = torch._C.TensorBase.__dict__["data"]


class Slot:
    """The storage that a tensor and its views share: a node, until something needs real memory that stays.

    `lock` is held to replace the content, so that no thread's write is lost.
    """

    def __init__(self, content: Contents | torch.UntypedStorage, trace: Trace = UNTRACED) -> None:
        self.content = content
        self.lock = threading.RLock()
        self._trace = trace  # of a storage; a node knows its own
        self._saved: tuple[Contents, weakref.ref[torch.UntypedStorage]] | None = None

    @property
    def nbytes(self) -> int:
        content = self.content
        return content.geometry.nbytes if isinstance(content, Contents) else content.nbytes()

    def trace(self, geometry: Geometry) -> Trace:
        content = self.content
        return graph.trace_of_view(View(content, geometry)) if isinstance(content, Contents) else self._trace

    def pin(self, adding: Trace | None = None) -> torch.UntypedStorage:
        """Give it real memory. `adding` is the trace of what may be written there."""
        with self.lock:
            if isinstance(self.content, Contents):
                self._trace = self.content.trace
                self.content = _storage_with(self.content)
            if adding is not None:
                self._trace = joined([self._trace, adding])
            return self.content

    def to_save(self) -> torch.UntypedStorage:
        """One storage for all of its views while they are being saved, so that tied weights stay tied."""
        with self.lock:
            if not isinstance(self.content, Contents):
                return self.content
            storage = self._saved[1]() if self._saved and self._saved[0] is self.content else None
            if storage is None:
                storage = _storage_with(self.content)
                self._saved = self.content, weakref.ref(storage)
            return storage

    def __deepcopy__(self, memo: dict[int, Any]) -> Slot:
        content = self.content
        return Slot(content if isinstance(content, Contents) else copy.copy(content), self._trace)


def _storage_with(node: Contents) -> torch.UntypedStorage:
    with guarded():
        return node.geometry.allocate().copy_(graph.evaluate(graph.whole(node))).untyped_storage()


class LazyTensor(torch.Tensor):
    """A tensor made from a checkpoint's. Our conversions use the methods whose names start with `_tt`."""

    # ttnn's bindings make an argument contiguous only if the name of its module says that it is torch's.
    __module__ = "torch"
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        result = _defer(op, args, kwargs or {})
        return _run_now(op, args, kwargs or {}) if result is NotImplemented else result

    @property
    def _slot(self) -> Slot:
        """It hangs on the empty storage that torch gave this tensor. The tensor's own attributes are the user's."""
        slot: Slot = vars(super().untyped_storage())["slot"]
        return slot

    def _tt_trace(self) -> Trace:
        return self._slot.trace(Geometry.of(self))

    @contextlib.contextmanager
    def _tt_borrowed(self) -> Iterator[torch.Tensor]:
        """The values, for reading within the block. It ends with an error if the checkpoint changed meanwhile."""
        with guarded():
            yield _values_of(self)

    def _tt_values(self) -> torch.Tensor:
        """The values, for reading only. They are not kept, and no longer depend on the checkpoint."""
        with self._tt_borrowed() as values:
            may_be_mapped = not values.untyped_storage().resizable()
            return values.clone() if may_be_mapped else values

    def _exposed(self) -> torch.Tensor:
        """An ordinary tensor that shares this one's memory from now on, where we do not see what is written."""
        return Geometry.of(self).over(self._slot.pin(UNTRACED))

    def _dressed(self, values: torch.Tensor) -> torch.Tensor:
        """Make a new tensor the parameter or buffer that this one is, with its attributes."""
        attributes = dict(vars(self))
        if attributes.pop("_is_param", False):
            values = torch.nn.Parameter(values, self.requires_grad)
        vars(values).update(attributes)
        return values.requires_grad_(self.requires_grad)

    # What follows goes around the dispatcher in torch, straight to memory that this tensor lacks.

    @property
    def data(self) -> torch.Tensor:
        return _wrap(self._slot, Geometry.of(self))

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        if not other.is_cpu:
            raise ConversionError(
                f"a lazy tensor cannot move to {other.device} in place; use its `to`, or load eagerly"
            )
        if not isinstance(other, LazyTensor):
            other = _holding(other, joined([_trace_of(other), UNTRACED]))
        _DATA.__set__(self, other)

    def numpy(self, *, force: bool = False) -> Any:
        return self._exposed().requires_grad_(self.requires_grad).numpy(force=force)

    def tolist(self) -> Any:
        return self._tt_values().tolist()

    def __float__(self) -> float:
        return float(self._tt_values())

    def __complex__(self) -> complex:
        return complex(self._tt_values())

    def __int__(self) -> int:
        return int(self._tt_values())

    def __index__(self) -> int:
        return self._tt_values().__index__()

    def apply_(self, callable: Any) -> torch.Tensor:
        self._exposed().apply_(callable)
        return self

    def map_(self, other: torch.Tensor, callable: Any) -> torch.Tensor:
        self._exposed().map_(other._tt_values() if isinstance(other, LazyTensor) else other, callable)
        return self

    def data_ptr(self) -> int:
        return self._exposed().data_ptr()

    const_data_ptr = data_ptr

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._slot.pin(UNTRACED)

    def is_shared(self) -> bool:
        content = self._slot.content
        return not isinstance(content, Contents) and bool(content.is_shared())

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._exposed().requires_grad_(self.requires_grad).__dlpack__(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._dressed(self._tt_values()))

    def __format__(self, format_spec: str) -> str:
        return format(self._dressed(self._tt_values()), format_spec)

    def __copy__(self) -> torch.Tensor:
        return self._dressed(self.data)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if isinstance(self, torch.nn.Parameter):  # torch gives each its own storage, and drops its attributes
            return torch.nn.Parameter(self.data.clone(), self.requires_grad)
        if not self.is_leaf:
            raise RuntimeError("as in torch, only graph leaves can be deep-copied; detach this tensor first")
        twin = memo[id(self)] = _wrap(copy.deepcopy(self._slot, memo), Geometry.of(self))
        twin.requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Save an ordinary tensor, which loads without the checkpoint."""
        ordinary = self._dressed(Geometry.of(self).over(self._slot.to_save()))
        return ordinary.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def lazy_tensor(weight: Weight) -> torch.Tensor:
    if flaw := weight.node.flaw():
        raise FormatError(flaw)
    _watch_data_assignments()
    _watch_torchscript()
    dtype = getattr(torch, weight.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise ConversionError(f"torch {torch.__version__} has no dtype {weight.dtype.name}; upgrade it")
    for key, stored in weight.node.sources().items():
        activity.note_weight(key, stored.nbytes)
    geometry = Geometry.of(torch.empty(weight.shape, dtype=dtype, device="meta"))
    return _wrap(Slot(graph.Leaf(weight, geometry)), geometry)


@functools.cache
def _watch_data_assignments() -> torch.library.Library:
    """`parameter.data = weight` takes the weight's memory without calling it, and would get a null pointer.

    torch first asks whether the two are compatible, so that is when the weight gets real memory. The kernel gives
    torch's own answer, and lasts as long as the library that is returned.
    """
    question = torch.ops.aten._has_compatible_shallow_copy_type.default

    def answer(tensor: torch.Tensor, data: torch.Tensor) -> Any:
        if isinstance(data, LazyTensor) and not isinstance(tensor, LazyTensor):
            _give_memory(data)
        return question.decompose(tensor, data)

    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    # The first key is the usual way in. Dispatch modes, `no_dispatch` and inference mode each skip some of them.
    for key in ("PythonTLSSnapshot", "AutogradCPU", "Python", "BackendSelect"):
        library.impl(question, answer, key)  # type: ignore[no-untyped-call]
    return library


@functools.cache
def _watch_torchscript() -> None:
    """TorchScript saves a tensor straight from its memory. Any tensor may be a constant of a graph, so all get some."""

    def with_memory(save: Callable[..., Any]) -> Callable[..., Any]:
        def saving(*args: Any, **kwargs: Any) -> Any:
            for tensor in [each for each in gc.get_objects() if type(each) is LazyTensor]:
                _give_memory(tensor)
            return save(*args, **kwargs)

        return saving

    for owner in (torch._C.ScriptModule, torch._C.ScriptFunction):
        for name in dir(owner):
            if name.lstrip("_").startswith("save"):
                setattr(owner, name, with_memory(getattr(owner, name)))


def _give_memory(tensor: LazyTensor) -> None:
    """Put its values where torch's C++ looks for them."""
    storage = tensor.untyped_storage()[:]  # another object on the same memory, or it would refer to itself
    vars(storage)["slot"] = tensor._slot
    imprint(storage, tensor._tt_trace())
    with torch.inference_mode(False):
        _DATA.__set__(tensor, Geometry.of(tensor).over(storage))


def _wrap(slot: Slot, geometry: Geometry) -> LazyTensor:
    dtype, shape, strides, offset = geometry
    with torch.inference_mode(False):  # or else torch refuses to tie a view to its base
        tensor = LazyTensor._make_wrapper_subclass(LazyTensor, shape, strides, offset, dtype=dtype, device=_CPU)
    vars(torch.Tensor.untyped_storage(tensor))["slot"] = slot
    torch._C._set_throw_on_mutable_data_ptr(tensor)  # C++ that asks for its memory would get a null pointer
    return tensor


def _holding(real: torch.Tensor, trace: Trace) -> LazyTensor:
    """Wrap values that are already there, so that what is made from them still knows its sources."""
    return _wrap(Slot(real.untyped_storage(), trace), Geometry.of(real))


def _is_plain(value: object) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor):
        return False
    return (
        value.is_cpu and value.layout is torch.strided and not (value.is_quantized or value.is_conj() or value.is_neg())
    )


def _is_deferred(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, LazyTensor) and isinstance(tensor._slot.content, Contents)


def _values_of(tensor: LazyTensor) -> torch.Tensor:
    content = tensor._slot.content
    geometry = Geometry.of(tensor)
    return graph.evaluate(View(content, geometry)) if isinstance(content, Contents) else geometry.over(content)


def _trace_of(tensor: torch.Tensor, op: Any = None) -> Trace:
    """The trace of an operand. Zeros that are joined to a weight are padding."""
    if isinstance(tensor, LazyTensor):
        return tensor._tt_trace()
    if not _is_plain(tensor):
        return UNTRACED
    trace = ordinary_trace(tensor)
    is_padding = op is not None and ops.name_of(op) in ops.JOINS and not trace.sources and not tensor.bool().any()
    return Trace() if is_padding else trace


def _meta(tensor: torch.Tensor) -> torch.Tensor:
    nbytes = tensor._slot.nbytes if isinstance(tensor, LazyTensor) else tensor.untyped_storage().nbytes()
    return Geometry.of(tensor).over(torch.empty(nbytes, dtype=torch.uint8, device="meta").untyped_storage())


def _defer(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the op's result without reading a value, or NotImplemented if it must run now."""
    kind = ops.kind_of(op)
    if kind is Kind.COMPOSITE:
        return op.decompose(*args, **kwargs)
    if kind is Kind.CALL:
        node = _node_for(op, args, kwargs)
        return NotImplemented if node is None else _wrap(Slot(node), node.geometry)
    first = args[0] if args else None
    if not isinstance(first, LazyTensor):
        return NotImplemented
    if kind is Kind.BLANK:
        return op(torch.empty_like(_meta(first), device="cpu"), *args[1:], **kwargs)
    if kind is Kind.VIEW:
        views = op(_meta(first), *args[1:], **kwargs)
        return pytree.tree_map_only(torch.Tensor, lambda view: _wrap(first._slot, Geometry.of(view)), views)
    if kind is Kind.RESHAPE_IN_PLACE:
        _DATA.__set__(first, _wrap(first._slot, Geometry.of(op(_meta(first), *args[1:], **kwargs))))
        return first
    if kind is Kind.WRITE:
        with first._slot.lock:
            if _can_write_later(first, (args[1:], kwargs)) and (node := _node_for(op, args, kwargs)):
                first._slot.content = node
                return first
    return NotImplemented


def _can_write_later(target: LazyTensor, operands: Any) -> bool:
    """Not if values may overlap, in the target or with an operand: only the real op knows what it makes of that."""
    slot = target._slot
    if any(isinstance(each, LazyTensor) and each._slot is slot for each in ops.tensors_in(operands)):
        return False
    is_expanded = any(size > 1 and not stride for size, stride in zip(target.shape, target.stride(), strict=True))
    return isinstance(slot.content, Contents) and slot.content.writes < _MOST_WRITES and not is_expanded


def _node_for(op: Any, args: Any, kwargs: dict[str, Any]) -> Contents | None:
    """The node of a call or a write, if it can wait."""
    result = _predict(op, args, kwargs)
    if result is None:
        return None
    arguments = pytree.tree_map_only(torch.Tensor, lambda tensor: _frozen(tensor, op), (args, kwargs))
    given = ops.by_name(op, *arguments)
    if ops.name_of(op) == "constant_pad_nd":
        return graph.Pad(given["self"], given["pad"], given.get("value", 0), result)
    if ops.name_of(op) in ops.JOINS:
        return graph.Join(given["tensors"], given.get("dim", 0), result, stacks=ops.name_of(op) == "stack")
    own_trace = Trace(untraced=ops.adds_untraced_values(op, args, kwargs))
    if ops.kind_of(op) is Kind.WRITE:
        return graph.Write(op, arguments, own_trace)
    node_type = graph.Elementwise if ops.is_elementwise(op, args, kwargs, result.dtype) else graph.Call
    return node_type(op, arguments, result, own_trace)


def _predict(op: Any, args: Any, kwargs: dict[str, Any]) -> Geometry | None:
    """The geometry of the op's result, or None if it must run now."""
    tensors = ops.tensors_in((args, kwargs))
    in_memory = [each for each in tensors if not _is_deferred(each)]
    if not all(map(_is_plain, in_memory)) or sum(each.nbytes for each in in_memory) > _MOST_COPIED_BYTES:
        return None
    if torch.device(kwargs.get("device") or "cpu").type != "cpu" or kwargs.get("pin_memory"):
        return None
    meta_args, meta_kwargs = pytree.tree_map_only(torch.Tensor, _meta, (args, kwargs))
    try:
        result = op(*meta_args, **meta_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    except Exception:  # It needs values, or its arguments are wrong. The real op will tell which.
        return None
    in_floats = result.is_floating_point() or any(isinstance(each, float) for each in args)
    if in_floats and "dtype" not in kwargs and not any(each.is_floating_point() for each in tensors):
        return None  # It computes in torch's default dtype, which may change.
    return Geometry.of(result) if ops.cpu_agrees(op, args, kwargs, result.dtype) else None


def _frozen(tensor: torch.Tensor, op: Any) -> View:
    """What a tensor holds now, safe from later writes."""
    if not isinstance(tensor, LazyTensor):
        return graph.whole(graph.Constant(tensor, _trace_of(tensor, op)))
    content = tensor._slot.content
    if isinstance(content, Contents):
        return View(content, Geometry.of(tensor))
    return graph.whole(graph.Constant(_values_of(tensor), tensor._tt_trace()))  # another thread has just pinned it


def _run_now(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Read the values and run the op. Only the tensors that it writes to, or shares memory with, stay in memory."""
    given = {id(tensor): tensor for tensor in ops.tensors_in((args, kwargs))}
    shared = ops.shared_arguments(op, args, kwargs)
    written = shared if ops.writes(op) else []
    slots = {id(tensor._slot.pin()): tensor._slot for tensor in shared if isinstance(tensor, LazyTensor)}
    trace = _trace_of_result(op, args, kwargs, written)
    with guarded():
        lazy = {key: tensor for key, tensor in given.items() if isinstance(tensor, LazyTensor)}
        real = given | {key: graph.with_gaps(_values_of(tensor), Geometry.of(tensor)) for key, tensor in lazy.items()}
        borrowed = [real[key].untyped_storage() for key in lazy]
        real_args, real_kwargs = pytree.tree_map_only(torch.Tensor, lambda tensor: real[id(tensor)], (args, kwargs))
        results = op(*real_args, **real_kwargs)

        def wrapped(result: torch.Tensor) -> torch.Tensor:
            if not _is_plain(result):
                return result
            storage = result.untyped_storage()
            if slot := slots.get(id(storage)):
                return _wrap(slot, Geometry.of(result))
            return _holding(result.clone() if any(storage is other for other in borrowed) else result, trace)

        for tensor in written:
            if isinstance(tensor, LazyTensor):
                _DATA.__set__(tensor, wrapped(real[id(tensor)]))  # The op may have resized it.
                tensor._slot.pin(trace)
            elif _is_plain(tensor):  # such as a weight that is copied into zeros, to pad it
                imprint(tensor.untyped_storage(), trace)
        originals = {id(real[id(tensor)]): tensor for tensor in shared}
        return pytree.tree_map_only(
            torch.Tensor, lambda result: originals[id(result)] if id(result) in originals else wrapped(result), results
        )


def _trace_of_result(op: Any, args: Any, kwargs: dict[str, Any], written: list[torch.Tensor]) -> Trace:
    traces = [Trace(untraced=ops.adds_untraced_values(op, args, kwargs))]
    for tensor in ops.tensors_in((args, kwargs)):
        if not (_is_plain(tensor) and any(tensor is each for each in written)):
            traces.append(_trace_of(tensor, op))
        elif ops.name_of(op) != "copy_" or tensor.nbytes != tensor.untyped_storage().nbytes():
            traces.append(trace_before_write(tensor.untyped_storage()))
    return joined(traces)
