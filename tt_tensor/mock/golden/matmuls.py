"""Matrix products. A weight is decoded in bands that fit the processor's cache, and never whole."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tt_tensor import codec
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.activations import activated
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives
from tt_tensor.spec import Layout

_BAND_VALUES = 3 << 16
_BAND_WIDTH = 2048
# With many rows the arithmetic takes longer than the decoding, and it is faster on large bands.
_MANY_ROWS = 128
_LARGE_BAND_VALUES = 1 << 21


def product(x: Tensor, weight: Held) -> Tensor:
    shape = weight.shape
    if len(shape) < 2 or math.prod(shape[:-2]) > 1 or weight.spec.layout is not Layout.TILE or not x.numel():
        return x @ weight.values()
    if x.shape[-1] != shape[-2]:
        raise NoValues(f"which multiplies {list(x.shape)} by {list(shape)}, and so computes on padding")
    return _product_with_matrix(x, weight, 0)


def _product_with_matrix(x: Tensor, weight: Held, matrix: int) -> Tensor:
    """A model that serves one user fills the other 31 rows of a tile alike. Such a run of rows is multiplied once."""
    rows = x.numpy().reshape(-1, x.shape[-1])
    bits, is_new = rows.view(np.uint32), np.ones(len(rows), bool)
    is_new[1:] = (bits[1:] != bits[:-1]).any(axis=1)
    if is_new.all():
        result = _product_in_bands(rows, weight, matrix)
    else:
        result = _product_in_bands(rows[is_new], weight, matrix)[is_new.cumsum() - 1]
    return torch.from_numpy(result.reshape(*x.shape[:-1], -1))


def _product_in_bands(rows: NDArray[np.float32], weight: Held, matrix: int) -> NDArray[np.float32]:
    (depth, width), (tile_height, tile_width) = weight.shape[-2:], weight.spec.page_shape
    strips = weight.spec.padded_shape[-2] // tile_height
    tiles = weight.tiles()[matrix * strips : (matrix + 1) * strips]
    values = _LARGE_BAND_VALUES if len(rows) >= _MANY_ROWS else _BAND_VALUES
    across = min(width, _BAND_WIDTH)
    down = max(values // across // tile_height, 1) * tile_height
    scratch = np.empty(min(down, depth) * across, np.float32)
    result = np.zeros((len(rows), width), np.float32)
    for top in range(0, depth, down):
        factor = torch.from_numpy(rows[:, top : top + down])
        own = tiles[top // tile_height : (top + down) // tile_height]
        for left in range(0, width, across):
            sums = result[:, left : left + across]
            band = scratch[: factor.shape[1] * sums.shape[1]].reshape(-1, sums.shape[1])
            window = own[:, left // tile_width : math.ceil((left + across) / tile_width)]
            codec.decode_window(window.reshape(len(own), -1), weight.spec, (0, 0), band)
            torch.from_numpy(sums).addmm_(factor, torch.from_numpy(band))
    return result


@gives("matmul", "linear")
def linear(
    a: Tensor,
    b: Held,
    *,
    bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
    program_config: Any = None,
    core_grid: Any = None,
) -> Tensor:
    a = a.mT.contiguous() if transpose_a and a.ndim > 1 else a
    result = a @ b.values().mT if transpose_b and len(b.shape) > 1 else product(a, b)
    if bias is not None:
        result = result + bias
    if program_config is None:
        return activated(result, activation)
    result = activated(result, getattr(program_config, "fused_activation", None))
    return activated(result, activation) if core_grid is None else result


@gives("addmm")
def addmm(
    addend: Tensor, a: Tensor, b: Held, *, alpha: float = 1.0, beta: float = 1.0, program_config: Any = None
) -> Tensor:
    result = alpha * linear(a, b, program_config=program_config)
    return result + beta * addend if beta else result


@gives("matmul_batched_weights")
def matmul_batched_weights(a: Tensor, weights: list[Held], *, program_config: Any = None) -> list[Tensor]:
    return [linear(a, weight, program_config=program_config) for weight in weights]


@gives("experimental.minimal_matmul")
def minimal_matmul(a: Tensor, b: Held, *, bias_tensor: Tensor | None = None, fused_activation: Any = None) -> Tensor:
    return linear(a, b, bias=bias_tensor, activation=fused_activation)


@gives("experimental.minimal_matmul_split")
def minimal_matmul_split(
    a: Tensor, b: Held, *, chunks: int, dim: int = -1, bias_tensor: Tensor | None = None, fused_activation: Any = None
) -> tuple[Tensor, ...]:
    return linear(a, b, bias=bias_tensor, activation=fused_activation).chunk(chunks, dim)


@gives("experimental.dit_minimal_matmul_addcmul_fused")
def matmul_addcmul(
    a: Tensor,
    b: Held,
    scalar: float,
    addcmul_input_tensor1: Tensor,
    addcmul_input_tensor2: Tensor,
    *,
    bias_tensor: Tensor | None = None,
) -> Tensor:
    return addcmul_input_tensor1 + scalar * linear(a, b, bias=bias_tensor) * addcmul_input_tensor2


@gives("sparse_matmul")
def sparse_matmul(
    a: Tensor,
    b: Held,
    *,
    sparsity: Tensor,
    nnz: int | None = None,
    is_input_a_sparse: bool = False,
    is_input_b_sparse: bool = True,
    program_config: Any = None,
) -> Tensor:
    """`b` holds a matrix for each expert. Only the pairs that `sparsity` marks are multiplied, and the rest is zero."""
    experts, matrices = math.prod(b.shape[:-2]), a.reshape(-1, *a.shape[-2:])
    if nnz is not None and nnz != sparsity.count_nonzero():
        raise NoValues("whose nnz is not the number of marks in its sparsity, which would hang a chip")
    if is_input_a_sparse:  # then it has a matrix for each expert too
        inputs = torch.unflatten(matrices, 0, (-1, experts))
        outer = tuple(a.shape[:-2])
    else:
        inputs = matrices[:, None].expand(-1, experts, -1, -1)
        outer = (*a.shape[:-2], *b.shape[:-2])
    is_marked = sparsity.reshape(inputs.shape[:2]) != 0
    result = torch.zeros(*inputs.shape[:-1], b.shape[-1])
    for expert in is_marked.any(0).nonzero().flatten().tolist():
        rows = inputs[is_marked[:, expert], expert]
        products = _product_with_matrix(rows, b, expert)
        result[is_marked[:, expert], expert] = activated(products, getattr(program_config, "fused_activation", None))
    return result.reshape(*outer, *result.shape[-2:])


@gives("experimental.attn_matmul", "experimental.group_attn_matmul")
def attention_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a` is [1, heads, users, depth], and `b` has a matrix for each user and each group of heads."""
    by_group = torch.unflatten(a[0].transpose(0, 1), 1, (b.shape[1], -1))
    return (by_group @ b).flatten(1, 2).transpose(0, 1)[None]


@gives("experimental.attn_matmul_from_cache")
def attention_matmul_from_cache(a: Tensor, cache: Tensor, *, num_tokens: int, transpose_hw: bool) -> Tensor:
    b = cache[:, :, : math.ceil(num_tokens / 32) * 32]
    return attention_matmul(a, b.mT if transpose_hw else b)


@gives("dram_prefetcher", ignores="tensors num_layers enable_performance_mode")
def prefetch() -> tuple[None]:
    """It streams weights to products that name them too. Its own result means nothing."""
    return (None,)
