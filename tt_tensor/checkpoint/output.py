"""What a recipe yields, and the shape and spec that each device gets of it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from tt_tensor.arguments import expect, naming
from tt_tensor.checkpoint.target import Target
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.codec import Rounding, as_rounding
from tt_tensor.codec.routes import default_dtype
from tt_tensor.distributed.grid import resolve_dims
from tt_tensor.distributed.mapper import Split, TensorToMesh
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, TensorSpec, default_spec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import round_up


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


def even_split(mapper: TensorToMesh, shape: Sequence[int]) -> Split:
    """Split as `mapper` does, but refuse to leave devices empty."""
    dims = resolve_dims(mapper._config._dims, shape)
    for dim, devices in zip(dims, mapper._region.sizes, strict=True):
        if dim is not None and shape[dim] % devices:
            raise SpecError(
                f"dim {dim} of shape {list(shape)} has size {shape[dim]}, which {devices} devices do not divide; "
                f"pad it to {round_up(shape[dim], devices)}"
            )
    return mapper._split(shape)


def shard_spec(output: Output, shape: Sequence[int], target: Target) -> TensorSpec:
    """The spec of one device's part of `output`, whose shape is `shape`."""
    for name, kind in (("dtype", DataType), ("layout", Layout), ("memory_config", MemoryConfig)):
        if getattr(output, name) is not None:
            with naming("Output"):
                expect(getattr(output, name), kind, name)
    dtype = output.dtype or _default_dtype(output, target)
    if is_block_float(dtype) and output.layout is Layout.ROW_MAJOR:
        raise SpecError(f"{dtype.name.lower()} exists in tiles only; choose the tile layout, or bfloat16")
    return make_spec(shape, dtype, output.layout or default_spec(shape, dtype).layout, output.memory_config)


def rounding_of(output: Output, spec: TensorSpec, target: Target) -> Rounding:
    """Only block floats have a choice."""
    with naming("Output"):
        rounding = target.rounding if output.rounding is None else as_rounding(output.rounding)
    return rounding if is_block_float(spec.dtype) else "ttnn"


def _default_dtype(output: Output, target: Target) -> DataType:
    if output.weight.dtype.kind in "biu":
        return default_dtype(output.weight.dtype)
    may_be_blocks = output.weight.ndim >= 2 and output.layout is not Layout.ROW_MAJOR
    return target.dtype if may_be_blocks or not is_block_float(target.dtype) else DataType.BFLOAT16
