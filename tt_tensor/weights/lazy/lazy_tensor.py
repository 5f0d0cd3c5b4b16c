"""The lazy tensor. It has a CPU tensor's behaviour, views and in-place ops included, and no memory of its own."""

from __future__ import annotations

import copy
import enum
import functools
import threading
from collections.abc import Iterable
from typing import Any, SupportsIndex

import torch
from torch.utils import _pytree as pytree

from tt_tensor import activity
from tt_tensor.errors import ConversionError, FormatError
from tt_tensor.weights.lazy.graph import Call, Contents, Geometry, Leaf, Source, View, Write, evaluate, whole
from tt_tensor.weights.weight import Weight

# A deferred op keeps a copy of each ordinary tensor that it was given, since their owner may change them.
_MOST_COPIED_BYTES = 1 << 20
# Each deferred write costs a copy of the whole storage when it is run.
_MOST_WRITES = 8
_CPU = torch.device("cpu")
_DATA: Any = torch._C.TensorBase.__dict__["data"]


class Slot:
    """The storage that a tensor and its views share: a node, until something needs real memory that stays."""

    def __init__(self, content: Contents | torch.UntypedStorage, nbytes: int, sources: frozenset[Source]) -> None:
        self.content = content
        self.nbytes = nbytes
        self.sources = sources
        self._lock = threading.Lock()

    def pin(self) -> torch.UntypedStorage:
        with self._lock:
            if isinstance(self.content, Contents):
                self.content = evaluate(whole(self.content, self.nbytes)).clone().untyped_storage()
            return self.content


class LazyTensor(torch.Tensor):
    """A tensor made from a checkpoint's. The conversions of `tt_tensor` ask it for `_tt_values` and `_tt_sources`."""

    _slot: Slot

    # ttnn's bindings make an argument contiguous only if the name of its module says that it is torch's.
    __module__ = "torch"
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        result = _defer(op, args, kwargs or {})
        return _run_now(op, args, kwargs or {}) if result is NotImplemented else result

    @property
    def _tt_sources(self) -> frozenset[Source]:
        return self._slot.sources

    def _tt_values(self) -> torch.Tensor:
        """The values, for reading only. They are not kept."""
        content = self._slot.content
        geometry = Geometry.of(self)
        return evaluate(View(content, geometry)) if isinstance(content, Contents) else geometry.over(content)

    def _pinned(self) -> torch.Tensor:
        """An ordinary tensor that shares this one's memory from now on."""
        return Geometry.of(self).over(self._slot.pin())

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
        _become(self, other if isinstance(other, LazyTensor) else _holding(other, _sources_in([other])))

    def numpy(self, *, force: bool = False) -> Any:
        return self._pinned().requires_grad_(self.requires_grad).numpy(force=force)

    def tolist(self) -> Any:
        return self._tt_values().tolist()

    def __float__(self) -> float:
        return float(self._tt_values())

    def __int__(self) -> int:
        return int(self._tt_values())

    def __index__(self) -> int:
        return self._tt_values().__index__()

    def apply_(self, callable: Any) -> torch.Tensor:
        self._pinned().apply_(callable)
        return self

    def data_ptr(self) -> int:
        return self._pinned().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._slot.pin()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._pinned().__dlpack__(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._tt_values())

    def __format__(self, format_spec: str) -> str:
        return format(self._tt_values(), format_spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        slot = self._slot
        if id(slot) not in memo:
            content = slot.content if isinstance(slot.content, Contents) else slot.content.clone()  # type: ignore[no-untyped-call]
            memo[id(slot)] = Slot(content, slot.nbytes, slot.sources)
        twin = _wrap(memo[id(slot)], Geometry.of(self)).requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy({name: field for name, field in vars(self).items() if name != "_slot"}, memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Save an ordinary tensor, which loads without the checkpoint."""
        values = self._tt_values().clone()
        if isinstance(self, torch.nn.Parameter):
            values = torch.nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __copy__(self) -> torch.Tensor:
        return self.detach()


def lazy_tensor(weight: Weight) -> torch.Tensor:
    if flaw := weight.node.flaw():
        raise FormatError(flaw)
    _watch_data_assignments()
    dtype = getattr(torch, weight.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise ConversionError(f"torch {torch.__version__} has no dtype {weight.dtype.name}; upgrade it")
    for key, stored in weight.node.sources().items():
        activity.note_weight(key, stored.nbytes)
    slot = Slot(Leaf(weight), weight.nbytes, frozenset(map(Source, weight.node.sources().values())))
    return _wrap(slot, Geometry.of(torch.empty(weight.shape, dtype=dtype, device="meta")))


@functools.cache
def _watch_data_assignments() -> torch.library.Library:
    """`parameter.data = weight` takes the weight's memory without calling it, and would get a null pointer.

    torch first asks whether the two are compatible, so that is when the weight gets real memory. The kernel is for a
    dispatch key that ordinary tensors lack, and lasts as long as the library that is returned.
    """
    question = torch.ops.aten._has_compatible_shallow_copy_type.default

    def answer(tensor: torch.Tensor, data: torch.Tensor) -> Any:
        if isinstance(data, LazyTensor) and not isinstance(tensor, LazyTensor):
            with torch.inference_mode(False):
                _DATA.__set__(data, data._pinned())
        return question.decompose(tensor, data)

    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.impl(question, answer, "PythonTLSSnapshot")  # type: ignore[no-untyped-call]
    return library


def _wrap(slot: Slot, geometry: Geometry) -> LazyTensor:
    dtype, shape, strides, offset = geometry
    with torch.inference_mode(False):  # or else torch refuses to tie a view to its base
        tensor = LazyTensor._make_wrapper_subclass(LazyTensor, shape, strides, offset, dtype=dtype, device=_CPU)
    torch._C._set_throw_on_mutable_data_ptr(tensor)  # C++ that asks for its memory would get a null pointer
    tensor._slot = slot
    return tensor


def _holding(real: torch.Tensor, sources: frozenset[Source]) -> LazyTensor:
    """Wrap values that are already there, so that what is made from them still knows its sources."""
    storage = real.untyped_storage()
    return _wrap(Slot(storage, storage.nbytes(), sources), Geometry.of(real))


def _become(tensor: LazyTensor, other: LazyTensor) -> None:
    _DATA.__set__(tensor, other)
    tensor._slot = other._slot


def _tensors_in(arguments: Any) -> list[torch.Tensor]:
    return [item for item in pytree.tree_leaves(arguments) if isinstance(item, torch.Tensor)]


def _is_plain(value: object) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor):
        return False
    return (
        value.is_cpu and value.layout is torch.strided and not (value.is_quantized or value.is_conj() or value.is_neg())
    )


def _sources_in(tensors: Iterable[torch.Tensor]) -> frozenset[Source]:
    holders = (tensor.untyped_storage() if _is_plain(tensor) else tensor for tensor in tensors)
    return frozenset().union(*(getattr(holder, "_tt_sources", ()) for holder in holders))


def _meta(tensor: torch.Tensor) -> torch.Tensor:
    nbytes = tensor._slot.nbytes if isinstance(tensor, LazyTensor) else tensor.untyped_storage().nbytes()
    return Geometry.of(tensor).over(torch.empty(nbytes, dtype=torch.uint8, device="meta").untyped_storage())


class _Kind(enum.Enum):
    COMPOSITE = enum.auto()  # made of other ops; it arrives whole only in inference mode
    VIEW = enum.auto()  # another geometry over the same storage
    RESHAPE_IN_PLACE = enum.auto()  # the same, for the tensor that it is given
    CALL = enum.auto()  # one new tensor, from the arguments alone
    WRITE = enum.auto()  # as a call, into its first argument
    BLANK = enum.auto()  # uses no value of its first argument
    NOW = enum.auto()


_REARRANGEMENTS = {
    "_to_copy",
    "cat",
    "clone",
    "constant_pad_nd",
    "copy_",
    "fill_",
    "flip",
    "index",
    "index_select",
    "repeat",
    "roll",
    "stack",
    "zero_",
}
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_FLAGGING_VIEWS = {"_conj", "_neg_view"}  # They set a flag, which a geometry cannot hold.
_RESHAPES_IN_PLACE = {"as_strided_", "squeeze_", "t_", "transpose_", "unsqueeze_"}


@functools.cache
def _kind_of(op: Any) -> _Kind:
    name = op.overloadpacket.__name__
    schema = op._schema
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return _Kind.COMPOSITE
    if op.namespace != "aten" or name in _FLAGGING_VIEWS or any(argument.is_out for argument in schema.arguments):
        return _Kind.NOW
    if name in _RESHAPES_IN_PLACE:
        return _Kind.RESHAPE_IN_PLACE
    if op.is_view or name in _UNDECLARED_VIEWS:
        return _Kind.VIEW
    if name.endswith("_like") or name.startswith("new_"):
        return _Kind.BLANK
    by_value = torch.Tag.pointwise in op.tags and torch.Tag.nondeterministic_seeded not in op.tags
    if (by_value or name in _REARRANGEMENTS) and [str(result.type) for result in schema.returns] == ["Tensor"]:
        return _Kind.WRITE if schema.is_mutable else _Kind.CALL
    return _Kind.NOW


def _shared_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an op writes to, or whose storage its result shares."""
    name = op.overloadpacket.__name__
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
    if name in _UNDECLARED_VIEWS or name in ("set_", "is_set_to"):
        return list(given.values())
    # Batch norm updates its running statistics without declaring it.
    names = [each.name for each in op._schema.arguments if each.alias_info or each.name.startswith("running_")]
    return [given.get(name) for name in names]


def _defer(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the op's result without reading a value, or NotImplemented if it must run now."""
    kind = _kind_of(op)
    first = args[0] if args else None
    if kind is _Kind.COMPOSITE:
        return op.decompose(*args, **kwargs)
    if kind is _Kind.BLANK and isinstance(first, LazyTensor):
        return op(torch.empty_like(_meta(first), device="cpu"), *args[1:], **kwargs)
    if kind is _Kind.VIEW and isinstance(first, LazyTensor):
        views = op(_meta(first), *args[1:], **kwargs)
        return pytree.tree_map_only(torch.Tensor, lambda view: _wrap(first._slot, Geometry.of(view)), views)
    if kind is _Kind.RESHAPE_IN_PLACE and isinstance(first, LazyTensor):
        _become(first, _wrap(first._slot, Geometry.of(op(_meta(first), *args[1:], **kwargs))))
        return first
    tensors = _tensors_in((args, kwargs))
    if kind not in (_Kind.CALL, _Kind.WRITE) or not _can_wait(tensors, kwargs):
        return NotImplemented
    if kind is _Kind.WRITE and not _can_write_later(tensors):
        return NotImplemented
    meta_args, meta_kwargs = pytree.tree_map_only(torch.Tensor, _meta, (args, kwargs))
    try:
        result = op(*meta_args, **meta_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    except Exception:  # It needs values, or its arguments are wrong. The real op will tell which.
        return NotImplemented
    in_floats = result.is_floating_point() or any(isinstance(each, float) for each in args)
    if in_floats and "dtype" not in kwargs and not any(each.is_floating_point() for each in tensors):
        return NotImplemented  # It computes in torch's default dtype, which may change.
    arguments = pytree.tree_map_only(torch.Tensor, _frozen, (args, kwargs))
    sources = _sources_in(tensors)
    if isinstance(first, LazyTensor) and kind is _Kind.WRITE:
        first._slot.content = Write(op, arguments, first._slot.nbytes)
        first._slot.sources = sources
        return first
    geometry = Geometry.of(result)
    return _wrap(Slot(Call(op, arguments, geometry), geometry.span().stop, sources), geometry)


def _can_wait(tensors: list[torch.Tensor], kwargs: dict[str, Any]) -> bool:
    others = [
        each for each in tensors if not (isinstance(each, LazyTensor) and isinstance(each._slot.content, Contents))
    ]
    stays = torch.device(kwargs.get("device") or "cpu").type == "cpu" and not kwargs.get("pin_memory")
    return stays and all(map(_is_plain, others)) and sum(each.nbytes for each in others) <= _MOST_COPIED_BYTES


def _can_write_later(tensors: list[torch.Tensor]) -> bool:
    """Not if an operand shares the target's storage: only the real op knows what it makes of an overlap."""
    target, *slots = (getattr(tensor, "_slot", None) for tensor in tensors)
    return target is not None and target not in slots and target.content.writes < _MOST_WRITES


def _frozen(tensor: torch.Tensor) -> Any:
    """What a tensor holds now, safe from later writes."""
    if isinstance(tensor, LazyTensor) and isinstance(tensor._slot.content, Contents):
        return View(tensor._slot.content, Geometry.of(tensor))
    return tensor.detach().clone()


def _run_now(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Read the values and run the op. Only the tensors that it writes to, or shares memory with, stay in memory."""
    tensors = _tensors_in((args, kwargs))
    shared = _tensors_in(_shared_arguments(op, args, kwargs))
    sources = _sources_in(tensors)
    slots = {id(tensor._slot.pin()): tensor._slot for tensor in shared if isinstance(tensor, LazyTensor)}
    given = {id(tensor): tensor for tensor in tensors}
    real = {key: tensor._tt_values() if isinstance(tensor, LazyTensor) else tensor for key, tensor in given.items()}
    real_args, real_kwargs = pytree.tree_map_only(torch.Tensor, lambda tensor: real[id(tensor)], (args, kwargs))
    borrowed = [real[key].untyped_storage() for key, tensor in given.items() if isinstance(tensor, LazyTensor)]
    results = op(*real_args, **real_kwargs)

    def wrapped(result: torch.Tensor) -> torch.Tensor:
        if not _is_plain(result):
            return result
        storage = result.untyped_storage()
        if slot := slots.get(id(storage)):
            slot.nbytes = storage.nbytes()
            return _wrap(slot, Geometry.of(result))
        return _holding(result.clone() if any(storage is other for other in borrowed) else result, sources)

    written = shared if op._schema.is_mutable else []
    for tensor in written:
        if isinstance(tensor, LazyTensor):
            _become(tensor, wrapped(real[id(tensor)]))  # type: ignore[arg-type]  # The op may have resized it.
            tensor._slot.sources = sources
        elif _is_plain(tensor):  # such as a weight that is copied into zeros, to pad it
            vars(tensor.untyped_storage())["_tt_sources"] = sources
    originals = {id(real[id(tensor)]): tensor for tensor in shared}
    return pytree.tree_map_only(torch.Tensor, lambda t: originals[id(t)] if id(t) in originals else wrapped(t), results)
