"""Between one array and the shards of a host tensor, in one pass over the values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.codec import Stored
from tt_tensor.codec.buffers import CACHE_LINE
from tt_tensor.codec.losses import check_range
from tt_tensor.core.joining import plan_join
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import BaseTensor, T
from tt_tensor.distributed.composer import MeshToTensor
from tt_tensor.distributed.grid import Cell
from tt_tensor.distributed.mapper import Split, TensorToMesh, as_mapper
from tt_tensor.errors import ConversionError
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import numpy_dtype
from tt_tensor.spec.value import round_up
from tt_tensor.threads import share_out, threads_for


def encode_shards(
    kind: type[T],
    array: NDArray[Any],
    mapper: TensorToMesh,
    spec_for: Callable[[tuple[int, ...]], TensorSpec],
    encode: Callable[[NDArray[Any], TensorSpec, Stored], object],
) -> T:
    """Make a mesh tensor by calling `encode(view, spec, out)` once for each distinct slice of `array`."""
    split = as_mapper(mapper)._split(array.shape)
    spec, views = spec_for(split.grid.shard_shape(array.shape)), split.grid.views(array)
    # One block for all: small buffers get no huge pages, and their page faults can cost more than the conversion.
    step = round_up(spec.nbytes, CACHE_LINE)
    block = codec.allocate(step * len(views))
    shards = {cell: block[index * step :][: spec.nbytes] for index, cell in enumerate(views)}
    try:
        share_out(lambda cell: encode(views[cell], spec, shards[cell]), list(views), threads_for(block.nbytes))
    except ConversionError:
        check_range(array, numpy_dtype(spec.dtype))  # a dtype that holds one shard may not hold the next
        raise
    return mesh_tensor(kind, spec, split, {cell: codec.freeze(stored) for cell, stored in shards.items()})


def mesh_tensor(kind: type[T], spec: TensorSpec, split: Split, shards: dict[Cell, Stored]) -> T:
    storage = HostStorage(split.mesh_shape, {at: shards[cell] for at, cell in split.cells.items()})
    return kind._of(spec, storage, split.topology, split.grid.dims)


def compose_array(tensor: BaseTensor, composer: MeshToTensor | None, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode each shard of a host tensor straight into its window of a new array."""
    grid, shards = plan_join(tensor, composer)
    whole = codec.empty(grid.whole_shape(tensor.shape), dtype)
    for cell, window in grid.views(whole).items():
        codec.decode(shards[cell], tensor.spec, window)
    return whole
