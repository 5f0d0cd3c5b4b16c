"""Kernels that pick rows or windows out of a tensor, or write them into one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tt_tensor import codec
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives
from tt_tensor.spec import TILE_SIZE, Layout


@gives("embedding", ignores="padding_idx embeddings_type", moves=True)
def embedding(indices: Tensor, weight: Held, *, result_shapes: list[tuple[int, ...]]) -> Tensor:
    table = codec.values(weight.stored, weight.spec).reshape(-1, weight.shape[-1])
    rows = indices.long().flatten().numpy()
    if rows.size and not 0 <= rows.min() <= rows.max() < len(table):
        raise NoValues(f"which looks up a row beyond the {len(table):,} of its table")
    return torch.from_numpy(table[rows].astype(np.float32)).reshape(result_shapes[0])


@gives("slice", ignores="slice_dim num_devices", moves=True)
def slice_by_tensors(x: Held, starts: Tensor, ends: Tensor) -> Tensor:
    """Each chip may have bounds of its own. Other slices are left to our host op."""
    corner = starts.flatten().tolist()
    if x.spec.layout is Layout.TILE and any(start % TILE_SIZE for start in corner[-2:]):
        raise NoValues("which starts inside a tile, where its kernel cannot")
    return x.values()[tuple(map(slice, corner, ends.flatten().tolist()))]


def _slice_of_rows(x: Tensor, num_slices: int, slice_index: int) -> Tensor:
    return x.view(num_slices, -1, x.shape[-1])[slice_index]


@gives("interleaved_to_sharded_partial", ignores="grid shard_shape shard_scheme shard_orientation", moves=True)
def interleaved_to_sharded_partial(x: Tensor, num_slices: int, slice_index: int) -> Tensor:
    return _slice_of_rows(x, num_slices, slice_index)


@gives("sharded_to_interleaved_partial", moves=True)
def sharded_to_interleaved_partial(x: Tensor, whole: Tensor, num_slices: int, slice_index: int) -> Tensor:
    _slice_of_rows(whole, num_slices, slice_index).copy_(x.flatten(0, -2))
    return whole


@gives("experimental.slice_write", moves=True)
def slice_write(x: Tensor, whole: Tensor, start: Sequence[int], end: Sequence[int], step: Sequence[int]) -> Tensor:
    """`x` may have its rows in one dimension, and spare rows and columns at its end. ttnn may move `whole`."""
    window = whole[tuple(map(slice, start, end, step))]
    rows = x.reshape(-1, x.shape[-1])[: window.shape[:-1].numel(), : window.shape[-1]]
    window.copy_(rows.reshape(window.shape))
    return whole


@gives("nonzero")
def nonzero(x: Tensor, *, result_shapes: list[tuple[int, ...]]) -> list[Tensor]:
    """The count, and four indices for each find. What follows them is padding."""
    found = x.reshape((1, 1, 1, *x.shape)[-4:]).nonzero()
    parts = torch.tensor([len(found)]), found.flatten()
    return [
        torch.nn.functional.pad(part, (0, shape[-1] - len(part)))
        for part, shape in zip(parts, result_shapes, strict=True)
    ]


@gives("experimental.fast_reduce_nc")
def fast_reduce_nc(x: Tensor, *, dims: Sequence[int], result_shapes: list[tuple[int, ...]]) -> Tensor:
    """The result's shape takes in the padding."""
    sums = x.sum(tuple(dims), keepdim=True)
    rows, columns = result_shapes[0][-2:]
    return torch.nn.functional.pad(sums, (0, columns - sums.shape[-1], 0, rows - sums.shape[-2]))
