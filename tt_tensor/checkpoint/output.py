"""What a recipe yields."""

from dataclasses import KW_ONLY, dataclass

from tt_tensor.checkpoint.weight import Weight
from tt_tensor.distributed import TensorToMesh
from tt_tensor.spec import DataType, Layout, MemoryConfig


@dataclass(frozen=True)
class Output:
    """One cache file: `name` is what `as_tensor` takes as `cache_file_name`, and the rest are its arguments too.

    With no `dtype` or `layout`, the weight gets those of a conversion with no recipe.
    """

    name: str
    weight: Weight
    dtype: DataType | None = None
    _: KW_ONLY
    layout: Layout | None = None
    mesh_mapper: TensorToMesh | None = None
    memory_config: MemoryConfig | None = None
