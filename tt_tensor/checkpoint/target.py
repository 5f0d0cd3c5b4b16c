"""The hardware that a cache is for, and what a recipe asks to be stored on it."""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tt_tensor.arguments import as_int, expect, named, naming, show, suggest
from tt_tensor.codec import Rounding, as_rounding
from tt_tensor.codec.dtypes import default_dtype
from tt_tensor.device.boards import BOARDS, Board, smallest_board_for
from tt_tensor.distributed.grid import resolve_dims
from tt_tensor.distributed.mapper import Split, TensorToMesh, dims_of, split_by
from tt_tensor.distributed.region import region_of
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.serialization.provenance import Origin
from tt_tensor.spec import (
    BufferType,
    DataType,
    Layout,
    MemoryConfig,
    MeshShape,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    default_spec,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div, round_up
from tt_tensor.weights.weight import Weight

MeshArgument = MeshShape | Sequence[int] | str | None
DTypeArgument = DataType | str | None

WEIGHT_DTYPES = ("bfloat8_b", "bfloat4_b", "bfloat16", "float32")
_LONGEST_LINE = 8


class Target:
    """What a recipe converts for: a `board`'s name, a `mesh`, and a default `dtype` and `rounding` for weights.

    The default mesh is a line through the board's chips, or Galaxy's 8x4. The default board is the smallest
    Wormhole board that holds the mesh, and None if the mesh is larger than any.
    """

    def __init__(
        self,
        board: str | None = None,
        mesh: MeshArgument = None,
        dtype: DTypeArgument = None,
        *,
        rounding: Rounding | None = None,
    ) -> None:
        self.rounding: Rounding = "ttnn" if rounding is None else as_rounding(rounding)
        self.dtype: DataType = DataType.BFLOAT8_B if dtype is None else dtype_named(dtype, WEIGHT_DTYPES)
        if self.dtype.name.lower() not in WEIGHT_DTYPES:
            names = ", ".join(WEIGHT_DTYPES)
            raise SpecError(f"{self.dtype.name.lower()} cannot be the dtype of all weights; use {names}, or a recipe")
        chosen = None if board is None else _board_named(board)
        self.mesh: MeshShape = _default_mesh(chosen) if mesh is None else _as_mesh(mesh)
        if chosen and not chosen.holds(self.mesh):
            raise SpecError(
                f"{chosen.name} has {mesh_text(chosen.mesh)} chips, which do not make a {mesh_text(self.mesh)} mesh; "
                "choose a larger board or a smaller mesh"
            )
        chosen = chosen or _smallest_board(self.mesh)
        self.board: str | None = chosen.name if chosen else None

    @property
    def num_devices(self) -> int:
        return math.prod(self.mesh)

    @named
    def dram_width_sharded(self, height: int, width: int) -> MemoryConfig:
        """Return the config that spreads one device's `height` x `width` matrix over its DRAM banks, in whole tiles."""
        height, width = (as_int(size, "each size", low=1) for size in (height, width))
        banks = require_board(self).dram_banks
        shard = ShardSpec(
            rectangle(banks, 1), (height, round_up(ceil_div(width, banks), 32)), ShardOrientation.ROW_MAJOR
        )
        return MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, BufferType.DRAM, shard)

    def __repr__(self) -> str:
        fields = f"board={self.board!r}, mesh={mesh_text(self.mesh)!r}, dtype={self.dtype.name.lower()!r}"
        return f"Target({fields})" if self.rounding == "ttnn" else f"Target({fields}, rounding={self.rounding!r})"


@dataclass(frozen=True)
class Output:
    """One cache file: `name` is what `as_tensor` takes as `cache_file_name`, and the rest are its arguments too.

    With no `dtype`, `layout` or `rounding` (which is `from_numpy`'s), it gets those of a conversion with no recipe.
    """

    name: str
    weight: Weight
    dtype: DataType | None = None
    _: KW_ONLY
    layout: Layout | None = None
    mesh_mapper: TensorToMesh | None = None
    memory_config: MemoryConfig | None = None
    rounding: Rounding | None = None


@dataclass(frozen=True)
class RuledOutput(Output):
    """An output of a TOML recipe. `excerpt` is enough of the recipe to make it again."""

    excerpt: str = ""


def board_for(target: Target) -> Board | None:
    return BOARDS[target.board] if target.board else None


def require_board(target: Target) -> Board:
    board = board_for(target)
    if board is None:
        raise SpecError(f"this depends on the board, and none holds a {mesh_text(target.mesh)} mesh")
    return board


def aimed_at(origin: Origin, target: Target) -> Origin:
    """Return `origin` with the fields that record a target."""
    return origin._replace(
        board=target.board or "", mesh=mesh_text(target.mesh), dtype=target.dtype.name.lower(), rounding=target.rounding
    )


def dtype_named(name: Any, offered: Sequence[str] = ()) -> DataType:
    """For an unknown name, suggest one of `offered`, or else of all."""
    if isinstance(name, DataType):
        return name
    names = {dtype.name.lower(): dtype for dtype in DataType}
    if isinstance(name, str) and name.strip().lower() in names:
        return names[name.strip().lower()]
    spelled_out = re.sub(r"(?i)^bfp?(?=\d)", "bfloat", name) if isinstance(name, str) else name  # bfp8 is no fp8
    raise SpecError(f"there is no dtype {show(name)}{suggest(spelled_out, offered or names)}")


def mesh_text(mesh: Sequence[int]) -> str:
    return "x".join(map(str, mesh))


def even_split(mapper: TensorToMesh, shape: Sequence[int]) -> Split:
    """Split as `mapper` does, but refuse to leave devices empty."""
    dims = resolve_dims(dims_of(mapper), shape)
    for dim, devices in zip(dims, region_of(mapper).sizes, strict=True):
        if dim is not None and shape[dim] % devices:
            raise SpecError(
                f"dim {dim} of shape {list(shape)} has size {shape[dim]}, which {devices} devices do not divide; "
                f"pad it to {round_up(shape[dim], devices)}"
            )
    return split_by(mapper, shape)


def shard_spec(output: Output, shape: Sequence[int], target: Target) -> TensorSpec:
    """The spec of one device's part of `output`, whose shape is `shape`."""
    for name, kind in (("dtype", DataType), ("layout", Layout), ("memory_config", MemoryConfig)):
        if getattr(output, name) is not None:
            with naming("Output"):
                expect(getattr(output, name), kind, name)
    layout = Layout.ROW_MAJOR if _suits_rows(output) else output.layout
    dtype = output.dtype or _default_dtype(output.weight, layout, target)
    if is_block_float(dtype) and layout is Layout.ROW_MAJOR:
        raise SpecError(f"{dtype.name.lower()} exists in tiles only; choose the tile layout, or bfloat16")
    return make_spec(shape, dtype, layout or default_spec(shape, dtype).layout, output.memory_config)


def is_doubled_by_tiles(shape: Sequence[int]) -> bool:
    """Whether padding to whole tiles gives more than twice as many values."""
    *outer, height, width = (1, 1, *shape)
    return math.prod(outer) * round_up(height, 32) * round_up(width, 32) > 2 * math.prod(shape)


def _suits_rows(output: Output) -> bool:
    """A convolution's weight ends in its small kernel. A block float or a sharded memory config asks for tiles."""
    if output.layout is not None or (output.dtype is not None and is_block_float(output.dtype)):
        return False
    if output.memory_config is not None and output.memory_config.is_sharded():
        return False
    return output.weight.ndim >= 3 and is_doubled_by_tiles(output.weight.shape)


def rounding_of(output: Output, spec: TensorSpec, target: Target) -> Rounding:
    """Only block floats have a choice."""
    with naming("Output"):
        rounding = target.rounding if output.rounding is None else as_rounding(output.rounding)
    return rounding if is_block_float(spec.dtype) else "ttnn"


def _board_named(name: object) -> Board:
    if isinstance(name, str) and name.lower() in BOARDS:
        return BOARDS[name.lower()]
    raise SpecError(f"there is no board {show(name)}{suggest(name, BOARDS)}")


def _as_mesh(mesh: MeshArgument) -> MeshShape:
    if isinstance(mesh, str):
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX,]\s*(\d{1,9})\s*", mesh)
        shape = MeshShape(map(int, match.groups())) if match else None
    else:
        shape = as_mesh_shape(mesh)
    if shape is None or len(shape) != 2:
        raise SpecError(f"the mesh {show(mesh)} is not rows by columns, such as 1x8")
    return shape


def _default_mesh(board: Board | None) -> MeshShape:
    chips = board.chips if board else 1
    return MeshShape(board.mesh) if board and chips > _LONGEST_LINE else MeshShape(1, chips)


def _smallest_board(mesh: MeshShape) -> Board | None:
    try:
        return smallest_board_for(mesh)
    except DeviceError:
        return None


def _default_dtype(weight: Weight, layout: Layout | None, target: Target) -> DataType:
    if weight.dtype.kind in "biu":
        return default_dtype(weight.dtype)
    may_be_blocks = weight.ndim >= 2 and layout is not Layout.ROW_MAJOR
    return target.dtype if may_be_blocks or not is_block_float(target.dtype) else DataType.BFLOAT16
