"""Rules for the ops that only make, move or convert values. Our host ops compute them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tt_tensor import codec, library
from tt_tensor.api import Tensor
from tt_tensor.bridge.peer import our_dtype, our_layout
from tt_tensor.codec import AnyRounding, Stored
from tt_tensor.core import rearrange
from tt_tensor.core.chip import rounding_of, rounding_of_clone, rounding_of_tilize
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import assemble, host_storage
from tt_tensor.mock.calls import RESHAPES, Call, NoValues, Operand, Rule
from tt_tensor.mock.memory import Grade
from tt_tensor.spec import TILE_SIZE, DataType, Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tile import FACE_SIZE

# ttnn has acted on these already: they say where a result goes, or how its kernel works.
_SETTLED = {"memory_config", "sub_core_grids", "use_multicore", "sparse_grad"}
_SETTLED |= {"output_tensor", "optional_output_tensor", "optional_tensor", "out"}

# The ops that change at most a tensor's dtype, layout and memory, each with the op that it rounds like.
_CONVERSIONS = {
    "Tensor.to": "to_layout",
    "assign": "copy",
    "clone": "clone",
    "copy": "copy",
    "experimental.typecast": "copy",
    "interleaved_to_sharded": "copy",
    "move": "copy",
    "reallocate": "copy",
    "reshard": "copy",
    "sharded_to_interleaved": "copy",
    "tilize": "to_layout",
    "tilize_with_val_padding": "to_layout",
    "tilize_with_zero_padding": "to_layout",
    "to_device": "copy",
    "to_layout": "to_layout",
    "to_memory_config": "to_memory_config",
    "typecast": "typecast",
    "untilize": "to_layout",
}


def _tensor_of(call: Call, operand: Operand) -> Tensor:
    return assemble(Tensor, operand.spec, HostStorage(operand.mesh_shape, call.read(operand)))


def _unpacked(call: Call, operand: Operand) -> Tensor:
    """Block floats move as bfloat16, which holds them exactly, so that they are rounded once, at the end."""
    tensor = _tensor_of(call, operand)
    return library.to_dtype(tensor, DataType.BFLOAT16) if is_block_float(tensor.dtype) else tensor


def _arrangement(spec: TensorSpec) -> tuple[object, ...]:
    return tuple(spec.padded_shape), spec.tensor_layout.page_config


def respecified(stored: Stored, old: TensorSpec, new: TensorSpec, rounding: AnyRounding = "ttnn") -> Stored:
    """Return the same values in the bytes of `new`."""
    if _arrangement(old) == _arrangement(new):
        return stored if old.dtype is new.dtype else codec.recode(stored, old, new, rounding)
    return codec.encode(codec.values(stored, old).reshape(tuple(new.shape)), new, rounding=rounding)


def _has_same_values(stored: Stored, spec: TensorSpec, other: Stored, other_spec: TensorSpec) -> bool:
    if spec.dtype is other_spec.dtype and (stored is other or not is_block_float(spec.dtype)):
        return True
    before = codec.decode(stored, spec, dtype=np.float64)
    after = codec.decode(other, other_spec, dtype=np.float64)
    return np.array_equal(before.ravel(), after.ravel(), equal_nan=True)


def _rounds_as_recorded(name: str, old: TensorSpec, new: TensorSpec) -> bool:
    """Whether a simulated chip has confirmed how this op rounds. docs/chip.md has what is left open."""
    if DataType.FP8_E4M3 in (old.dtype, new.dtype):
        return False
    if name in ("to_layout", "tilize", "tilize_with_zero_padding"):  # Blackhole chooses between two ways to bfloat8_b
        has_two_ways = old.dtype is DataType.BFLOAT16 and new.dtype is DataType.BFLOAT8_B
        return old.layout is Layout.ROW_MAJOR and new.layout is Layout.TILE and not has_two_ways
    return name in ("typecast", "transpose", "clone", "copy", "to_memory_config")


def _may_round_unseen(call: Call, old: TensorSpec, new: TensorSpec) -> bool:
    """Whether a chip may give block floats other neighbours than we do: its padding, or the values of a column."""
    if not call.operands:
        return False
    source = call.operands[0]
    if not is_block_float(source.spec.dtype):
        has_loose_padding = any(shard.grade is Grade.EXACT_BUT_PADDING for shard in source.shards().values())
        shares_with_padding = old.layout is Layout.TILE and (1, *new.shape)[-1] % FACE_SIZE != 0
        return is_block_float(new.dtype) and has_loose_padding and shares_with_padding
    widens = new.shape[-1] != source.spec.shape[-1]
    has_odd_tiles = any(each.spec.padded_shape[-1] // TILE_SIZE % 2 for each in call.operands)
    if call.name == "ttnn.repeat_interleave":
        return widens
    return has_odd_tiles and (call.name == "ttnn.roll" or (call.name == "ttnn.concat" and widens))


def _rounding(call: Call, like: str, old: TensorSpec) -> AnyRounding:
    if like == "clone":
        return rounding_of_clone(call.keywords.get("compute_kernel_config"))
    return rounding_of_tilize(old) if like == "to_layout" else rounding_of(like)


def _store(call: Call, result: Operand, moved: Tensor, grade: Grade = Grade.EXACT_BUT_PADDING) -> None:
    """Put a host op's result into the spec that ttnn chose."""
    old, new = moved.spec, result.spec
    if [size for size in old.shape if size != 1] != [size for size in new.shape if size != 1]:
        raise NoValues(f"whose result has the shape {list(new.shape)}, where tt_tensor's has {list(old.shape)}")
    before = host_storage(moved)
    name = call.name.removeprefix("ttnn.")
    rounding = _rounding(call, _CONVERSIONS.get(name, "regroup"), old)
    after = before.map(lambda stored: respecified(stored, old, new, rounding))
    pairs = zip(before.distinct(), after.distinct(), strict=True)
    if _may_round_unseen(call, old, new) or not (
        _rounds_as_recorded(name, old, new) or all(_has_same_values(was, old, now, new) for was, now in pairs)
    ):
        grade = Grade.APPROXIMATE
    if len(after.shards) == 1:  # made once, for all chips
        call.store(result, dict.fromkeys(result.chips, after.distinct()[0]), grade)
    else:
        call.store(result, {chip: after.shards[chip] for chip in result.chips}, grade)


def _is_untouched(source: Operand, result: Operand) -> bool:
    return source.buffer is result.buffer and source.spec == result.spec


def _same_values(call: Call) -> None:
    """The result differs from the source at most in its dtype, layout and memory."""
    (result,) = call.results
    source = next((each for each in call.operands if each.buffer is not result.buffer), call.operands[0])
    if _is_untouched(source, result):
        call.keep(result)
    else:
        _store(call, result, _tensor_of(call, source))


def _via_the_host(call: Call) -> None:
    """ttnn fetches the tensor, converts it on the host, and sends it back."""
    (source,), (result,) = call.operands, call.results
    converted = host_storage(_tensor_of(call, source)).map(lambda each: respecified(each, source.spec, result.spec))
    call.store(result, converted.shards, Grade.EXACT_BUT_PADDING)


def _to_layout(call: Call) -> None:
    source, (result,) = call.operands[0], call.results
    pad_value = call.args[5] if len(call.args) > 5 else call.keywords.get("pad_value")
    if pad_value and source.spec.layout is not result.spec.layout is Layout.TILE:
        _store(call, result, library.to_layout(_tensor_of(call, source), Layout.TILE, pad_value=pad_value))
    else:
        _same_values(call)


def _reshape(call: Call) -> None:
    source, (result,) = call.operands[0], call.results
    shape, old_volume = tuple(result.spec.shape), np.prod(source.spec.shape)
    takes_in_padding = np.prod(shape) > old_volume
    made_by_a_kernel = any(shard.grade is Grade.EXACT_BUT_PADDING for shard in source.shards().values())
    grade = Grade.APPROXIMATE if takes_in_padding and made_by_a_kernel else Grade.EXACT_BUT_PADDING
    if source.buffer is not result.buffer:
        padded_shape = None if np.prod(shape) == old_volume else tuple(result.spec.padded_shape)
        moved = library.reshape(_unpacked(call, source), shape, padded_shape, pad_value=call.keywords.get("pad_value"))
        _store(call, result, moved, grade)
    elif grade is Grade.APPROXIMATE:
        call.store(result, call.read(source), grade)
    else:
        call.keep(result)


def _ours(call: Call, value: Any) -> Any:
    """Translate an argument."""
    if isinstance(value, Operand):
        return _unpacked(call, value)
    if isinstance(value, list | tuple):
        return [_ours(call, item) for item in value]
    translations: dict[str, Callable[[Any], Any]] = {"Shape": list, "DataType": our_dtype, "Layout": our_layout}
    translate = translations.get(type(value).__name__)
    return translate(value) if translate else value


def _host_op(function: Callable[..., Any], *left_out: str) -> Rule:
    """Our op takes ttnn's arguments."""

    def rule(call: Call) -> None:
        keywords = {name: value for name, value in call.keywords.items() if name not in {*_SETTLED, *left_out}}
        keywords = {name: _ours(call, value) for name, value in keywords.items() if value is not None}
        moved = function(*_ours(call, call.args), **keywords)
        grade = Grade.APPROXIMATE if "reduce" in keywords else Grade.EXACT_BUT_PADDING
        for result, tensor in zip(call.results, moved if isinstance(moved, list) else [moved], strict=True):
            if _changes_nothing(call, result):
                call.keep(result)
            else:
                _store(call, result, tensor, grade)

    return rule


def _changes_nothing(call: Call, result: Operand) -> bool:
    """ttnn returns the input itself for a slice of all of it, and the like. Its bytes stay in their file, then."""
    if not call.operands or call.operands[0].buffer is not result.buffer:
        return False
    # A `pad` that stays within the last tiles fills their padding in place.
    has_grown = np.prod(result.spec.shape) > np.prod(call.operands[0].spec.shape)
    is_written = call.name == "ttnn.fill_implicit_tile_padding" or call.keywords.keys() & {"output_tensor", "out"}
    return not (has_grown or is_written)


def _filling(value_of: Callable[[Call], float]) -> Rule:
    """Only `full` is known to round its value on the host."""

    def rule(call: Call) -> None:
        (result,), value = call.results, value_of(call)
        stored = rearrange.full(result.spec, value)
        first = codec.decode(stored, result.spec, np.empty([1] * len(result.spec.shape))) if stored.size else value
        is_exact = call.name == "ttnn.full" or first == value
        grade = Grade.EXACT_BUT_PADDING if is_exact else Grade.APPROXIMATE
        call.store(result, dict.fromkeys(result.chips, stored), grade)

    return rule


def _fill_value(call: Call) -> float:
    value: float = call.args[1] if len(call.args) > 1 else call.keywords["fill_value"]
    return value


def _from_buffer(buffer: Any, shape: Any, dtype: DataType, device: Any = None, layout: Any = None, *_: Any) -> Tensor:
    return library.from_buffer(buffer, shape, dtype, None, layout)


def _pad(input_tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    """Given a shape and a start, an op on a device grows the shape, where the host's would grow only the padding."""
    if len(args) + len(keywords) == 2:
        return library.pad(input_tensor, *args, **keywords)
    given = dict(zip(("output_padded_shape", "input_tensor_start", "value"), args, strict=False)) | keywords
    sizes = zip(given["input_tensor_start"], input_tensor.shape, given["output_padded_shape"], strict=True)
    return library.pad(input_tensor, [(start, room - size - start) for start, size, room in sizes], given["value"])


def _never_written(call: Call) -> None:
    """What a buffer holds at first is unknown, and no rule could do better."""
    for result in call.results:
        result.buffer.forget(result.chips)
        call.keep(result)


_HOST_OPS = (
    "bitcast",
    "chunk",
    "concat",
    "expand",
    "fill_implicit_tile_padding",
    "gather",
    "mesh_partition",
    "narrow",
    "permute",
    "repeat",
    "repeat_interleave",
    "roll",
    "scatter",
    "slice",
    "split",
    "stack",
    "transpose",
    "untilize_with_unpadding",
)

MOVERS: dict[str, Rule] = {
    **{f"ttnn.{name}": _same_values for name in _CONVERSIONS},
    **{f"ttnn.{name}": _host_op(getattr(library, name)) for name in _HOST_OPS},
    **dict.fromkeys(RESHAPES, _reshape),
    "ttnn.to_layout": _to_layout,
    "ttnn.experimental.quantize_weights_via_host": _via_the_host,
    "ttnn.experimental_to_single_device": _same_values,
    "ttnn.tilize_with_val_padding": _host_op(library.tilize_with_val_padding, "dtype"),
    "ttnn.pad": _host_op(_pad),
    "ttnn.arange": _host_op(library.arange, "device"),
    "ttnn.from_buffer": _host_op(_from_buffer),
    **dict.fromkeys(["ttnn.zeros", "ttnn.zeros_like"], _filling(lambda _: 0)),
    **dict.fromkeys(["ttnn.ones", "ttnn.ones_like"], _filling(lambda _: 1)),
    **dict.fromkeys(["ttnn.full", "ttnn.full_like", "ttnn.fill"], _filling(_fill_value)),
    **dict.fromkeys(["ttnn.empty", "ttnn.empty_like", "ttnn.allocate_tensor_on_device"], _never_written),
}
