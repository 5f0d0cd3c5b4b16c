"""Attention over a key-value cache: one new token for each user, or a chunk of a prompt.

Latent attention has no cache of values. It takes the first columns of its keys for them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.caches import Numbers, is_wanted, positions_of, tokens_of, viewed
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives

_MOST_SCORES = 1 << 24  # at a time


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float | None, mask: Tensor | None, sinks: Tensor | None) -> Tensor:
    """Each of q, k and v is [heads, tokens, head size]. These kernels scale the mask and the sinks with the scores."""
    scores = (q.reshape(len(k), -1, q.shape[-1]) @ k.mT).reshape(*q.shape[:2], -1)
    if mask is not None:
        scores += mask
    if sinks is not None:
        scores = torch.cat([scores, sinks.reshape(-1, 1, 1).expand(*q.shape[:2], 1)], -1)
    weights = (scores * (q.shape[-1] ** -0.5 if scale is None else scale)).softmax(-1)[..., : k.shape[1]]
    return (weights.reshape(len(k), -1, k.shape[1]) @ v).reshape(*q.shape[:2], -1)


def _in_geometry(cache: Held, geometry: Any, head_size: int) -> Held:
    return cache if geometry is None else viewed(cache, geometry.num_kv_heads, geometry.block_size, head_size)


@gives(
    "transformer.scaled_dot_product_attention_decode",
    "transformer.paged_scaled_dot_product_attention_decode",
    "transformer.flash_multi_latent_attention_decode",
    "transformer.paged_flash_multi_latent_attention_decode",
)
def decode(
    q: Tensor,
    keys: Held,
    values: Held | None,
    *,
    head_dim_v: int | None = None,
    page_table_tensor: Tensor | None = None,
    is_causal: bool = True,
    attn_mask: Tensor | None = None,
    cur_pos: Sequence[int] = (),
    cur_pos_tensor: Tensor | None = None,
    attention_sink: Tensor | None = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    share_cache: bool | None = None,
    paged_cache_geometry: Any = None,
    cache_position_modulo: int | None = None,
) -> Tensor:
    """`q` is [1, users, heads, head size]. The kernel skips a user at position -1, whose result is zero here."""
    _, users, heads, head_size = q.shape
    keys = _in_geometry(keys, paged_cache_geometry, head_size)
    values = values and _in_geometry(values, paged_cache_geometry, head_size)
    if page_table_tensor is not None:
        table = page_table_tensor.numpy()
    elif share_cache or keys.shape[0] == 1:
        table = np.zeros((users, 1), np.int64)
    else:
        table = np.arange(users)[:, None]
    capacity = table.shape[1] * keys.shape[2]
    positions = positions_of(cur_pos, cur_pos_tensor) if is_causal else np.full(users, capacity - 1)
    if len(positions) < users:
        raise NoValues(f"which has {len(positions)} positions for {users} users")
    sinks = None if attention_sink is None else attention_sink.reshape(-1, attention_sink.shape[-1])[:heads, 0]

    result = torch.zeros(1, users, heads, head_dim_v or (values or keys).shape[-1])
    for user in np.flatnonzero(is_wanted(positions[:users])).tolist():
        stop = int(positions[user]) + 1
        start = max(stop - (sliding_window_size or cache_position_modulo or stop), 0)
        k = tokens_of(keys, table[user], start, stop, cache_position_modulo)
        v = k if values is None else tokens_of(values, table[user], start, stop, cache_position_modulo)
        mask = None if attn_mask is None else attn_mask[user % len(attn_mask), 0, :heads, None, start:stop]
        result[0, user] = _attend(q[0, user, :, None], k, v[..., :head_dim_v], scale, mask, sinks)[:, 0]
    return result


@gives("transformer.chunked_scaled_dot_product_attention", "transformer.chunked_flash_mla_prefill")
def chunked_prefill(
    q: Tensor,
    keys: Held,
    *,
    input_tensor_v: Held | None = None,
    head_dim_v: int | None = None,
    page_table_tensor: Tensor,
    chunk_start_idx: int | None = None,
    chunk_start_idx_tensor: Tensor | None = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    attention_sink: Tensor | None = None,
    paged_cache_geometry: Any = None,
) -> Tensor:
    """`q` is [users, heads, tokens, head size]. The cache holds those tokens already, and all before them."""
    _, heads, tokens, head_size = q.shape
    keys = _in_geometry(keys, paged_cache_geometry, head_size)
    values = input_tensor_v and _in_geometry(input_tensor_v, paged_cache_geometry, head_size)
    first = (chunk_start_idx or 0) if chunk_start_idx_tensor is None else int(chunk_start_idx_tensor)
    stop = min(first + tokens, page_table_tensor.shape[1] * keys.shape[2])
    step = max(_MOST_SCORES // (heads * stop), 1)

    def for_user(own: Tensor, blocks: Numbers) -> Tensor:
        k = tokens_of(keys, blocks, 0, stop)
        v = k[..., :head_dim_v] if values is None else tokens_of(values, blocks, 0, stop)
        parts = []
        for start in range(0, tokens, step):
            part = own[:, start : start + step]
            age = first + start + torch.arange(part.shape[1])[:, None] - torch.arange(stop)
            mask = torch.where((age >= 0) & (age < (sliding_window_size or first + tokens)), 0.0, -torch.inf)
            parts.append(_attend(part, k, v, scale, mask, attention_sink))
        return torch.cat(parts, 1)

    return torch.stack([for_user(own, blocks) for own, blocks in zip(q, page_table_tensor.numpy(), strict=False)])
