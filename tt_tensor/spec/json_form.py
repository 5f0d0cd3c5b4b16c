"""The JSON that ttnn writes for cores, shard specs, memory configs and program configs."""

import enum
import functools
import json
from collections.abc import Callable
from typing import Any

from tt_tensor.arguments import as_flag, as_items, expect, show
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.spec.cores import CoreCoord, CoreRange, CoreRangeSet
from tt_tensor.spec.memory_config import (
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from tt_tensor.spec.program_config import (
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulProgramConfig,
)

# Fields of ttnn's program configs that ours lack, with the values that turn them off.
_UNSUPPORTED: dict[type, dict[str, object]] = {
    MatmulMultiCoreReuseMultiCastProgramConfig: {"allowed_worker_cores": None},
    MatmulMultiCoreReuseMultiCast1DProgramConfig: {
        "allowed_worker_cores": None,
        "hop_cores": [],
        "num_global_cb_receivers": 1,
        "stream_in1": False,
        "untilize_out": False,
    },
}


def to_text(value: object) -> str:
    return json.dumps(value, default=_plain, sort_keys=True, separators=(",", ":"))


def from_text(kind: type, text: str) -> Any:
    expect(text, str, "the text")
    try:
        return _READERS[kind](json.loads(text))
    except KeyError as error:
        problem = f"the key {error} is missing"
    except (TypeError, AttributeError):
        problem = "a field is missing, unknown or of the wrong type"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise FormatError(f"{problem}; pass a text that {kind.__name__}.to_json wrote")


def _plain(value: Any) -> object:
    match value:
        case enum.Enum():
            return value.value
        case MatmulProgramConfig():
            return value._fields() | _UNSUPPORTED[type(value)]
        case CoreCoord():
            return {"x": value.x, "y": value.y}
        case CoreRange():
            return {"start": value.start, "end": value.end}
        case CoreRangeSet():
            return value.ranges()
        case ShardSpec():
            return {"grid": value.grid, "shape": value.shape, "orientation": value.orientation}
        case NdShardSpec():
            return {
                "grid": value.grid,
                "shard_shape": value.shard_shape,
                "orientation": value.orientation,
                "shard_distribution_strategy": value.shard_distribution_strategy,
            }
    fields = {
        "memory_layout": value.memory_layout,
        "buffer_type": value.buffer_type,
        "shard_spec": None if value._given_as_nd else value.shard_spec,
        "nd_shard_spec": value.nd_shard_spec if value._given_as_nd else None,
        "created_with_nd_shard_spec": value._given_as_nd,
        "per_core_allocation": value._per_core,
        "range_lockstep_allocation": value._range_lockstep or None,
    }
    return {name: field for name, field in fields.items() if field is not None}


def _core(plain: Any) -> CoreCoord:
    return CoreCoord(plain["x"], plain["y"])


def _range(plain: Any) -> CoreRange:
    return CoreRange(_core(plain["start"]), _core(plain["end"]))


def _grid(plain: Any) -> CoreRangeSet:
    return CoreRangeSet([_range(part) for part in as_items(plain, "a grid")])


def _shards(plain: Any) -> ShardSpec:
    return ShardSpec(_grid(plain["grid"]), plain["shape"], ShardOrientation(plain["orientation"]))


def _nd_shards(plain: Any) -> NdShardSpec:
    if isinstance(plain["shard_shape"], str):
        raise SpecError("the shard shape is lost: ttnn 0.81.1 writes a message in place of an N-dimensional one")
    strategy = ShardDistributionStrategy(plain["shard_distribution_strategy"])
    return NdShardSpec(plain["shard_shape"], _grid(plain["grid"]), ShardOrientation(plain["orientation"]), strategy)


def _memory(plain: Any) -> MemoryConfig:
    given_as_nd, per_core, range_lockstep = (
        as_flag(plain.get(name, False), name)
        for name in ("created_with_nd_shard_spec", "per_core_allocation", "range_lockstep_allocation")
    )
    layout, flat, nd = TensorMemoryLayout(plain["memory_layout"]), None, None
    if given_as_nd:
        nd = _nd_shards(plain["nd_shard_spec"])
        if layout is not TensorMemoryLayout.ND_SHARDED:  # It came from a tensor, whose shards had a 2D form.
            flat = nd._as_2d()
    elif plain.get("shard_spec") is not None:
        flat = _shards(plain["shard_spec"])
    return MemoryConfig._of(layout, BufferType(plain["buffer_type"]), flat, nd, given_as_nd, per_core, range_lockstep)


def _program(kind: type, plain: Any) -> object:
    fields = plain | {"compute_with_storage_grid_size": _core(plain["compute_with_storage_grid_size"])}
    for name, off in _UNSUPPORTED[kind].items():
        if (given := fields.pop(name, off)) != off:
            raise SpecError(f"tt_tensor does not support {name}={show(given)}")
    return kind(**fields)


_READERS: dict[type, Callable[[Any], object]] = {
    CoreCoord: _core,
    CoreRange: _range,
    CoreRangeSet: _grid,
    ShardSpec: _shards,
    NdShardSpec: _nd_shards,
    MemoryConfig: _memory,
    **{kind: functools.partial(_program, kind) for kind in _UNSUPPORTED},
}
