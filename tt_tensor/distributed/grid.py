"""A tensor cut into equal shards along the axes of a distribution."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tt_tensor.errors import SpecError
from tt_tensor.native import _native

Cell = tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """Axis `i` has `sizes[i]` positions. It splits dimension `dims[i]`, or holds replicas if that is None."""

    rank: int
    dims: tuple[int | None, ...]
    sizes: tuple[int, ...]

    @property
    def parts(self) -> tuple[int, ...]:
        """How many shards lie along each dimension of the tensor."""
        parts = dict(zip(self.dims, self.sizes, strict=True))
        return tuple(parts.get(dim, 1) for dim in range(self.rank))

    def shard_shape(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(size // parts for size, parts in zip(whole, self.parts, strict=True))

    def whole_shape(self, shard: Sequence[int]) -> tuple[int, ...]:
        return tuple(size * parts for size, parts in zip(shard, self.parts, strict=True))

    def cells(self) -> list[Cell]:
        """For each position, row by row, the index of its shard along each dimension of the tensor."""
        axes = [self.dims.index(dim) if dim in self.dims else None for dim in range(self.rank)]
        positions = itertools.product(*map(range, self.sizes))
        return [tuple(0 if axis is None else position[axis] for axis in axes) for position in positions]

    def views(self, whole: NDArray[Any]) -> dict[Cell, NDArray[Any]]:
        """The view of `whole` that each cell covers. Read them to split a tensor; fill them to join one."""
        parts = self.parts
        return dict(zip(itertools.product(*map(range, parts)), _native.partition(whole, parts), strict=True))


def resolve_dims(dims: Sequence[int | None], shape: Sequence[int]) -> tuple[int | None, ...]:
    """Count negative `dims` from the end of `shape`, and refuse one that is absent or comes twice."""
    rank = len(shape)
    resolved: list[int | None] = []
    for dim in dims:
        if dim is not None and not -rank <= dim < rank:
            way_out = f"pass a dim from {-rank} to {rank - 1}" if rank else "a scalar can only be replicated"
            raise SpecError(f"a tensor of shape {list(shape)} has no dim {dim}; {way_out}")
        if dim is not None and dim % rank in resolved:
            raise SpecError(
                f"{list(dims)} names dim {dim % rank} of shape {list(shape)} twice; give each mesh axis a dim "
                "of its own, or treat the mesh as one line with ShardTensorToMesh and ConcatMeshToTensor"
            )
        resolved.append(None if dim is None else dim % rank)
    return tuple(resolved)
