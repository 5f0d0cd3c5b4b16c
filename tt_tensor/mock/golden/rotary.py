"""Rotary position embeddings. Llama's turn neighbouring pairs, and Hugging Face's the two halves of a head."""

import torch
from torch import Tensor

from tt_tensor.mock.golden.table import gives
from tt_tensor.spec import TILE_SIZE


@gives("experimental.rotate_half")
def rotate_half(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _for_prefill(table: Tensor, x: Tensor) -> Tensor:
    return table[..., : x.shape[-2], :]


def _for_decode(table: Tensor, x: Tensor) -> Tensor:
    """`x` is [1, users, heads, head size]. Each user has a tile of the table, whose first row serves all heads."""
    return table[:, : x.shape[1], :1]


@gives("experimental.rotary_embedding")
def rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, token_index: int | None, *, result_shapes: list[tuple[int, ...]]
) -> Tensor:
    """The result's rows are rounded up to whole tiles."""
    rows = slice(x.shape[-2]) if token_index is None else slice(token_index, token_index + 1)
    turned = x * cos[..., rows, :] + rotate_half(x) * sin[..., rows, :]
    return torch.nn.functional.pad(turned, (0, 0, 0, result_shapes[0][-2] - x.shape[-2]))


@gives("experimental.rotary_embedding_hf")
def rotary_embedding_hf(x: Tensor, cos: Tensor, sin: Tensor, *, is_decode_mode: bool = False) -> Tensor:
    fitted = _for_decode if is_decode_mode else _for_prefill
    return x * fitted(cos, x) + rotate_half(x) * fitted(sin, x)


@gives("experimental.rotary_embedding_llama")
def rotary_embedding_llama(
    x: Tensor, cos: Tensor, sin: Tensor, turn: Tensor, *, is_decode_mode: bool = False
) -> Tensor:
    """The first tile of `turn` is a matrix, which is applied to each 32 columns."""
    matrix = turn.reshape(-1, turn.shape[-1])[:TILE_SIZE, :TILE_SIZE]
    turned = (x.reshape(-1, TILE_SIZE) @ matrix).reshape(x.shape)
    fitted = _for_decode if is_decode_mode else _for_prefill
    return x * fitted(cos, x) + turned * fitted(sin, x)


@gives("experimental.rotary_embedding_llama_fused_qk")
def rotary_embedding_llama_fused_qk(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, turn: Tensor) -> tuple[Tensor, ...]:
    """The tables have the users of q, and then those of k."""
    users = q.shape[1]
    return (
        rotary_embedding_llama(q, cos, sin, turn, is_decode_mode=True),
        rotary_embedding_llama(k, cos[:, users:], sin[:, users:], turn, is_decode_mode=True),
    )
