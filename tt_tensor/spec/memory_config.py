"""Where a tensor's pages go on a chip: which memory, and interleaved or in shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from tt_tensor.arguments import as_flag, as_pair, call_form, expect, named
from tt_tensor.cached import cached_property
from tt_tensor.errors import SpecError
from tt_tensor.spec import hashing
from tt_tensor.spec.cores import CoreRangeSet
from tt_tensor.spec.json_form import JsonValue
from tt_tensor.spec.shape import Shape, as_matrix, as_shape
from tt_tensor.spec.value import Choice


class BufferType(Choice):
    """The memory that holds a buffer."""

    DRAM = 0
    L1 = 1
    L1_SMALL = 3
    TRACE = 4


class TensorMemoryLayout(Choice):
    """How pages are dealt out to banks or cores."""

    INTERLEAVED = 0
    HEIGHT_SHARDED = 2
    WIDTH_SHARDED = 3
    BLOCK_SHARDED = 4
    ND_SHARDED = 5


class ShardOrientation(Choice):
    """Whether shards walk a grid of cores row by row or column by column."""

    ROW_MAJOR = 0
    COL_MAJOR = 1


class ShardDistributionStrategy(Choice):
    """How N-dimensional shards meet cores: in turn, as a grid on a grid, or in runs."""

    ROUND_ROBIN_1D = 0
    GRID_2D = 1
    CONTIGUOUS_1D = 2


class ShardSpec(JsonValue):
    """Shards of a tensor seen as a matrix, at most one on each core of `grid`."""

    grid: CoreRangeSet
    _shape: tuple[int, int]
    orientation: ShardOrientation

    @named
    def __init__(
        self,
        grid: CoreRangeSet,
        shard_shape: Sequence[int],
        shard_orientation: ShardOrientation = ShardOrientation.ROW_MAJOR,
    ) -> None:
        self._freeze(
            grid=expect(grid, CoreRangeSet, "grid"),
            _shape=as_pair(shard_shape, "shard_shape"),
            orientation=expect(shard_orientation, ShardOrientation, "shard_orientation"),
        )

    @property
    def shape(self) -> list[int]:
        return list(self._shape)

    def num_cores(self) -> int:
        return self.grid.num_cores()

    def _folded(self) -> int:
        return hashing.fold(hashing.of_grid(self.grid), hashing.fold(*self._shape), self.orientation.value)

    def _plain(self) -> object:
        return {"grid": self.grid, "shape": self.shape, "orientation": self.orientation}

    @classmethod
    def _from_plain(cls, plain: Any) -> ShardSpec:
        return cls(CoreRangeSet._from_plain(plain["grid"]), plain["shape"], ShardOrientation(plain["orientation"]))


class NdShardSpec(JsonValue):
    """Shards cut along any dimensions; a core of `grid` may hold several."""

    shard_shape: Shape
    grid: CoreRangeSet
    orientation: ShardOrientation
    shard_distribution_strategy: ShardDistributionStrategy

    @named
    def __init__(
        self,
        shard_shape: Sequence[int],
        grid: CoreRangeSet,
        orientation: ShardOrientation = ShardOrientation.ROW_MAJOR,
        shard_distribution_strategy: ShardDistributionStrategy = ShardDistributionStrategy.ROUND_ROBIN_1D,
    ) -> None:
        self._freeze(
            shard_shape=as_shape(shard_shape, "shard_shape"),
            grid=expect(grid, CoreRangeSet, "grid"),
            orientation=expect(orientation, ShardOrientation, "orientation"),
            shard_distribution_strategy=expect(
                shard_distribution_strategy, ShardDistributionStrategy, "shard_distribution_strategy"
            ),
        )

    def num_cores(self) -> int:
        return self.grid.num_cores()

    def _folded(self) -> int:
        order = self.orientation.value, self.shard_distribution_strategy.value
        return hashing.fold(hashing.of_shape(self.shard_shape), hashing.of_grid(self.grid), *order)

    def _as_2d(self) -> ShardSpec:
        return ShardSpec(self.grid, as_matrix(self.shard_shape), self.orientation)

    def _plain(self) -> object:
        return {
            name: getattr(self, name) for name in ("grid", "shard_shape", "orientation", "shard_distribution_strategy")
        }

    @classmethod
    def _from_plain(cls, plain: Any) -> NdShardSpec:
        if isinstance(plain["shard_shape"], str):
            raise SpecError("the shard shape is lost: ttnn 0.81.1 writes a message in place of an N-dimensional one")
        grid = CoreRangeSet._from_plain(plain["grid"])
        strategy = plain["shard_distribution_strategy"]
        return cls(
            plain["shard_shape"], grid, ShardOrientation(plain["orientation"]), ShardDistributionStrategy(strategy)
        )


class MemoryConfig(JsonValue):
    """`MemoryConfig(memory_layout, buffer_type, shard_spec)`, or `MemoryConfig(buffer_type, nd_shard_spec)`.

    In a `TensorSpec`, a config also gains the other form of its shards, where one exists. Two configs are equal
    if their 2D forms are, whichever form they were given in.

    A file still records the form, so two equal specs can have different headers. An N-dimensional sharding has a 2D
    form only if each shard is a run of whole rows of the matrix, no core gets two, and its strategy is not
    `CONTIGUOUS_1D`. In DRAM, core (b, 0) means bank b. `L1_HEIGHT_SHARDED_MEMORY_CONFIG` and its two siblings leave the
    shards to an op, so no spec can hold them.

    `hash(config)` is ttnn's, which some loaders put in file names. The exception is a sharded config that you read from
    a tensor or a spec, which ttnn hashes differently from the equal config that made it. Here equal configs hash alike.

    `to_json` and `from_json` use ttnn's text. ttnn 0.81.1 writes a message where an N-dimensional shard shape belongs.
    tt_tensor writes the shape, and refuses that message with a `FormatError`.
    """

    memory_layout: TensorMemoryLayout
    buffer_type: BufferType
    shard_spec: ShardSpec | None
    nd_shard_spec: NdShardSpec | None
    _given_as_nd: bool
    _per_core: bool
    _range_lockstep: bool

    @overload
    def __init__(
        self, memory_layout: TensorMemoryLayout = ..., buffer_type: BufferType = ..., shard_spec: ShardSpec | None = ...
    ) -> None: ...
    @overload
    def __init__(self, buffer_type: BufferType, nd_shard_spec: NdShardSpec) -> None: ...
    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nd = "nd_shard_spec" in kwargs or (args and isinstance(args[0], BufferType))
        usage = "(memory_layout, buffer_type, shard_spec) or (buffer_type, nd_shard_spec)"
        config = call_form(_nd_config if nd else _flat_config, args, kwargs, usage)
        self.__dict__.update(config.__dict__)

    @staticmethod
    def _of(
        memory_layout: TensorMemoryLayout,
        buffer_type: BufferType,
        shard_spec: ShardSpec | None = None,
        nd_shard_spec: NdShardSpec | None = None,
        given_as_nd: bool = False,
        per_core: bool = False,
        range_lockstep: bool = False,
    ) -> MemoryConfig:
        """Hold exactly these fields, as a file or a JSON text stores them."""
        if given_as_nd and nd_shard_spec is None:
            raise SpecError("it is marked as made from an NdShardSpec, but has none")
        config = object.__new__(MemoryConfig)
        config._freeze(
            memory_layout=expect(memory_layout, TensorMemoryLayout, "memory_layout"),
            buffer_type=expect(buffer_type, BufferType, "buffer_type"),
            shard_spec=shard_spec,
            nd_shard_spec=nd_shard_spec,
            _given_as_nd=given_as_nd,
            _per_core=per_core,
            _range_lockstep=range_lockstep,
        )
        # Blocks that are dealt in turn may land on other cores than the same blocks laid on the grid.
        in_turn = (
            memory_layout is TensorMemoryLayout.BLOCK_SHARDED
            and nd_shard_spec is not None
            and nd_shard_spec.shard_distribution_strategy is not ShardDistributionStrategy.GRID_2D
            and given_as_nd
        )
        config.__dict__["_identity"] = (
            memory_layout,
            buffer_type,
            shard_spec or nd_shard_spec,
            in_turn,
            per_core,
            range_lockstep,
        )
        return config

    def __hash__(self) -> int:
        return self._hash_of_given_form

    @cached_property
    def _hash_of_given_form(self) -> int:
        """ttnn's hash, but of the 2D form alone where there are two, because equal values must hash alike."""
        nd = None if self.shard_spec else self.nd_shard_spec
        return self._folded(nd, nd is not None)

    def _folded(self, nd: NdShardSpec | None, given_as_nd: bool) -> int:
        shards = (form._folded() if form else 0 for form in (self.shard_spec, nd))
        flags = given_as_nd, self._per_core, self._range_lockstep
        return hashing.fold(self.memory_layout.value, self.buffer_type.value, *shards, *flags)

    def _with_shards(self, layout: TensorMemoryLayout, flat: ShardSpec | None, nd: NdShardSpec | None) -> MemoryConfig:
        return self._of(layout, self.buffer_type, flat, nd, self._given_as_nd, self._per_core, self._range_lockstep)

    def is_sharded(self) -> bool:
        return not self.interleaved

    @property
    def interleaved(self) -> bool:
        return self.memory_layout is TensorMemoryLayout.INTERLEAVED

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryConfig._of, self._key

    def __repr__(self) -> str:
        if self._given_as_nd:
            return f"MemoryConfig({self.buffer_type}, {self.nd_shard_spec})"
        shards = f", {self.shard_spec}" if self.shard_spec else ""
        return f"MemoryConfig({self.memory_layout}, {self.buffer_type}{shards})"

    def _plain(self) -> object:
        fields = {
            "memory_layout": self.memory_layout,
            "buffer_type": self.buffer_type,
            "shard_spec": None if self._given_as_nd else self.shard_spec,
            "nd_shard_spec": self.nd_shard_spec if self._given_as_nd else None,
            "created_with_nd_shard_spec": self._given_as_nd,
            "per_core_allocation": self._per_core,
            "range_lockstep_allocation": self._range_lockstep or None,
        }
        return {name: field for name, field in fields.items() if field is not None}

    @classmethod
    def _from_plain(cls, plain: Any) -> MemoryConfig:
        given_as_nd, per_core, range_lockstep = (
            as_flag(plain.get(name, False), name)
            for name in ("created_with_nd_shard_spec", "per_core_allocation", "range_lockstep_allocation")
        )
        layout = TensorMemoryLayout(plain["memory_layout"])
        flat = None
        nd = None
        if given_as_nd:
            nd = NdShardSpec._from_plain(plain["nd_shard_spec"])
            if layout is not TensorMemoryLayout.ND_SHARDED:  # It came from a tensor, whose shards had a 2D form.
                flat = nd._as_2d()
        elif plain.get("shard_spec") is not None:
            flat = ShardSpec._from_plain(plain["shard_spec"])
        return cls._of(layout, BufferType(plain["buffer_type"]), flat, nd, given_as_nd, per_core, range_lockstep)


class MemoryFields(NamedTuple):
    """All that a file stores of a memory config. Equal configs can differ in these."""

    memory_layout: TensorMemoryLayout
    buffer_type: BufferType
    shard_spec: ShardSpec | None
    nd_shard_spec: NdShardSpec | None
    given_as_nd: bool
    per_core: bool
    range_lockstep: bool

    def config(self) -> MemoryConfig:
        """Return the config that holds exactly these fields."""
        return MemoryConfig._of(*self)


def fields_of(memory: MemoryConfig) -> MemoryFields:
    return MemoryFields(*memory._key)


def is_ordinary(memory: MemoryConfig) -> bool:
    """Tell whether a config has neither one of Metal's allocation flags, nor shards that its layout ignores."""
    return not (memory._per_core or memory._range_lockstep or (memory.interleaved and memory.shard_spec))


def hash_in_ttnn(config: MemoryConfig) -> int:
    """Return ttnn's hash of any config. It tells a tensor's config from the equal one that the tensor was given."""
    return config._folded(config.nd_shard_spec, config._given_as_nd)


def _flat_config(
    memory_layout: TensorMemoryLayout = TensorMemoryLayout.INTERLEAVED,
    buffer_type: BufferType = BufferType.DRAM,
    shard_spec: ShardSpec | None = None,
) -> MemoryConfig:
    if shard_spec is not None:
        expect(shard_spec, ShardSpec, "shard_spec")
    return MemoryConfig._of(memory_layout, buffer_type, shard_spec)


def _nd_config(buffer_type: BufferType, nd_shard_spec: NdShardSpec) -> MemoryConfig:
    expect(nd_shard_spec, NdShardSpec, "nd_shard_spec")
    return MemoryConfig._of(TensorMemoryLayout.ND_SHARDED, buffer_type, None, nd_shard_spec, given_as_nd=True)


DRAM_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.INTERLEAVED, BufferType.DRAM)
L1_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.INTERLEAVED, BufferType.L1)
L1_HEIGHT_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.HEIGHT_SHARDED, BufferType.L1)
L1_WIDTH_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, BufferType.L1)
L1_BLOCK_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.BLOCK_SHARDED, BufferType.L1)
