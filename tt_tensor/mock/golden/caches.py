"""Key-value caches: where a token lies in one, and the kernels that write there.

A paged cache is [blocks, heads, block size, head size], and a page table lists each user's blocks. A plain cache is the
same with one block for each user. Only the strips that hold the tokens in question are ever decoded.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives

Numbers = NDArray[np.int64]  # NumPy is several times as fast as torch on so few

_SKIP = 0xFFFFFFFF  # as a position or a block; the tensor that holds it may be signed


def is_wanted(numbers: Numbers) -> NDArray[np.bool_]:
    wanted: NDArray[np.bool_] = numbers & _SKIP != _SKIP
    return wanted


def positions_of(listed: Sequence[int], tensor: Tensor | None) -> Numbers:
    """A kernel takes each user's position from a tensor, or else from a list."""
    return np.array(listed, np.int64) if tensor is None else tensor.numpy().ravel()


def viewed(cache: Held, heads: int | None, block_size: int | None, head_size: int) -> Held:
    """Layers of several kinds may share a cache, and each reads its tiles in a shape of its own."""
    shape = cache.shape[0], heads or cache.shape[1], block_size or cache.shape[2], head_size
    return cache if shape == cache.shape else cache.viewed(shape)


def _strips_at(cache: Held, blocks: Numbers, positions: Numbers) -> Numbers:
    """Return the strip of each head at each position, as [heads, positions]. Each position has its own block."""
    count, heads, size = cache.shape[:3]
    if len(blocks) and not 0 <= blocks.min() <= blocks.max() < count:
        raise NoValues(f"which reaches beyond the {count} blocks of its cache")
    strips_in_block = cache.spec.padded_shape[2] // cache.strip_height
    return (blocks * heads + np.arange(heads)[:, None]) * strips_in_block + positions % size // cache.strip_height


def tokens_of(cache: Held, blocks: Numbers, start: int, stop: int, modulo: int | None = None) -> Tensor:
    """Return a range of one user's tokens, as [heads, tokens, head size]."""
    first = start - start % cache.strip_height
    positions = np.arange(first, stop, cache.strip_height)
    if modulo:
        positions %= modulo
    strips = cache.strips(_strips_at(cache, blocks[positions // cache.shape[2]], positions))
    return strips.flatten(1, 2)[:, start - first : stop - first]


def _write_tokens(cache: Held, blocks: Numbers, positions: Numbers, tokens: NDArray[np.float32]) -> None:
    """`tokens` is [heads, positions, head size]."""
    if not len(positions):
        return
    wanted = _strips_at(cache, blocks, positions)
    numbers = np.unique(wanted)
    strips = cache.strips(numbers)
    strips.numpy()[numbers.searchsorted(wanted), positions % cache.strip_height] = tokens
    cache.write_strips(numbers, strips)


@gives("fill_cache", "kv_cache.fill_cache_for_user_")
def fill_cache(cache: Held, x: Held, user: int, *, update_idx: int = 0) -> None:
    """Whole tiles are copied, with their padding."""
    tokens = x.values(padded=True).numpy()[0]
    positions = update_idx + np.arange(tokens.shape[1])
    _write_tokens(cache, np.full_like(positions, user), positions, tokens)


@gives("update_cache", "kv_cache.update_cache_for_token_")
def update_cache(cache: Held, x: Tensor, position: int, *, batch_offset: int = 0) -> None:
    """`x` is [1, heads, users, head size]."""
    users = np.arange(cache.shape[0])
    _write_tokens(cache, users, np.full_like(users, position), x.numpy()[0][:, batch_offset + users])


@gives("experimental.paged_fill_cache", ignores="mesh_coords")
def paged_fill_cache(
    cache: Held,
    x: Held,
    page_table: Tensor,
    *,
    batch_idx_tensor: Tensor | None = None,
    batch_idx: int = 0,
    block_size: int | None = None,
    cache_position_modulo: int | None = None,
    valid_seq_len_tensor: Tensor | None = None,
) -> None:
    """With a modulo the cache is a ring, which keeps only the last tokens."""
    view = viewed(cache, x.shape[1], block_size, x.shape[-1])
    tokens = x.values(padded=True).numpy()
    length = tokens.shape[2] if valid_seq_len_tensor is None else min(tokens.shape[2], int(valid_seq_len_tensor))
    ring = cache_position_modulo or length
    kept = np.arange(max(length - ring, 0), length)
    users = [batch_idx] if batch_idx_tensor is None else batch_idx_tensor.flatten().tolist()
    for user, own in zip(users, tokens, strict=True):
        blocks = page_table.numpy()[user, kept % ring // view.shape[2]]
        wanted = is_wanted(blocks)
        _write_tokens(view, blocks[wanted], kept[wanted] % ring, own[:, kept[wanted]])
    cache.stored = view.stored


@gives("experimental.paged_update_cache", ignores="mesh_coords")
def paged_update_cache(
    cache: Held,
    x: Tensor,
    *,
    update_idxs: Sequence[int] = (),
    update_idxs_tensor: Tensor | None = None,
    share_cache: bool | None = None,
    page_table: Tensor | None = None,
    block_size: int | None = None,
    num_kv_heads: int | None = None,
    cache_position_modulo: int | None = None,
) -> None:
    """`x` is [1, users, heads, head size]."""
    view = viewed(cache, num_kv_heads, block_size, x.shape[-1])
    positions = positions_of(update_idxs, update_idxs_tensor)[: x.shape[1]]
    users = np.flatnonzero(is_wanted(positions))
    positions = positions[users] % cache_position_modulo if cache_position_modulo else positions[users]
    if page_table is not None:
        blocks = page_table.numpy()[users, positions // view.shape[2]]
    elif len(users) and positions.max() >= view.shape[2]:
        raise NoValues(f"which writes beyond the {view.shape[2]} tokens of its cache")
    else:
        blocks = np.zeros_like(users) if share_cache else users
    _write_tokens(view, blocks, positions, x.numpy()[0, users, : view.shape[1]].swapaxes(0, 1))
    cache.stored = view.stored


@gives("experimental.paged_fused_update_cache", ignores="mesh_coords")
def paged_fused_update_cache(
    keys: Held,
    k: Tensor,
    values: Held,
    v: Tensor,
    *,
    update_idxs: Sequence[int] = (),
    update_idxs_tensor: Tensor | None = None,
    share_cache: bool | None = None,
    page_table: Tensor | None = None,
) -> None:
    for cache, x in ((keys, k), (values, v)):
        paged_update_cache(
            cache,
            x,
            update_idxs=update_idxs,
            update_idxs_tensor=update_idxs_tensor,
            share_cache=share_cache,
            page_table=page_table,
        )


@gives("experimental.nlp_kv_cache_load_slice", moves=True)
def load_slice(cache: Tensor, *, seq_len_start: int, seq_len_end: int) -> Tensor:
    return cache[:, :, seq_len_start:seq_len_end]
