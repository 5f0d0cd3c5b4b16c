"""Splitting a fused projection into the heads of q, k and v, and joining heads again."""

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives

Shapes = list[tuple[int, ...]]
Heads = tuple[Tensor, Tensor, Tensor]


def _split(fused: Tensor, counts: list[int], groups: int) -> list[Tensor]:
    """Return [batch, heads, tokens, head size] for each count of heads.

    The columns come in `groups`, and each group has its share of the first kind of head, then of the second, and so on.
    """
    heads = fused.reshape(len(fused), fused.shape[-2], groups, sum(counts) // groups, -1)
    kinds = torch.split(heads, [count // groups for count in counts], dim=3)
    return [kind.flatten(2, 3).transpose(1, 2) for kind in kinds]


def _qkv(x: Tensor, kv: Tensor | None, q_heads: int, kv_heads: int, groups: int, transpose_k: bool) -> Heads:
    if kv is None:
        q, k, v = _split(x, [q_heads, kv_heads, kv_heads], groups)
    else:
        (q,), (k, v) = _split(x, [q_heads], 1), _split(kv, [kv_heads, kv_heads], groups)
    return q, k.mT if transpose_k else k, v


@gives("experimental.nlp_create_qkv_heads", moves=True)
def nlp_create_qkv_heads(
    x: Held, kv: Tensor | None, *, num_heads: int, num_kv_heads: int | None = None, transpose_k_heads: bool = True
) -> Heads:
    """Each core of a sharded input has whole heads of its own."""
    groups = x.shape[-1] // x.shard_width
    kv_heads = num_heads if num_kv_heads is None else num_kv_heads  # Whisper asks for none
    return _qkv(x.values(), kv, num_heads, kv_heads, groups, transpose_k_heads)


@gives("experimental.create_qkv_heads", moves=True)
def create_qkv_heads(
    x: Tensor, *, num_heads: int, num_kv_heads: int | None = None, transpose_k_heads: bool = True
) -> Heads:
    return create_qkv_heads_from_separate_tensors(
        x, None, num_heads=num_heads, num_kv_heads=num_kv_heads, transpose_k_heads=transpose_k_heads
    )


@gives("experimental.create_qkv_heads_from_separate_tensors", moves=True)
def create_qkv_heads_from_separate_tensors(
    x: Tensor, kv: Tensor | None, *, num_heads: int, num_kv_heads: int | None = None, transpose_k_heads: bool = True
) -> Heads:
    kv_heads = num_kv_heads or num_heads
    return _qkv(x, kv, num_heads, kv_heads, kv_heads, transpose_k_heads)


@gives("transformer.split_query_key_value_and_split_heads", moves=True)
def split_query_key_value_and_split_heads(
    x: Held,
    kv: Tensor | None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
    use_falcon7b_backend: bool = False,
) -> Heads:
    """A sharded input is read head by head. Any other has all of q, then k, then v."""
    kv_heads = num_kv_heads or num_heads
    groups = kv_heads if x.is_sharded and not use_falcon7b_backend else 1
    return _qkv(x.values(), kv, num_heads, kv_heads, groups, transpose_key)


@gives("experimental.split_query_key_value_and_split_heads", moves=True)
def split_bert_heads(x: Held, *, num_heads: int) -> Heads:
    return nlp_create_qkv_heads(x, None, num_heads=num_heads)


@gives("experimental.nlp_create_qkv_heads_falcon7b", "experimental.nlp_create_qkv_heads_vit", moves=True)
def split_fixed_heads(x: Tensor, *, result_shapes: Shapes) -> Heads:
    return _qkv(x, None, result_shapes[0][1], result_shapes[1][1], groups=1, transpose_k=False)


@gives("experimental.nlp_create_qkv_heads_segformer", moves=True)
def split_segformer_heads(x: Tensor, *, result_shapes: Shapes) -> tuple[Tensor, None, None]:
    """The kernel writes only q."""
    return _split(x, [result_shapes[0][1]], 1)[0], None, None


@gives("experimental.nlp_create_qkv_heads_decode", ignores="overlap_qk_coregrid", moves=True)
def nlp_create_qkv_heads_decode(
    x: Tensor,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    batch_offset: Tensor | None = None,
    slice_size: int | None = None,
) -> tuple[Tensor, ...]:
    """[1, 1, users, all heads] becomes three of [1, users, heads, head size]."""
    if batch_offset is not None and slice_size is not None:
        x = x.narrow(2, int(batch_offset.flatten()[0]), slice_size)
    counts = [num_heads, num_kv_heads or num_heads, num_kv_heads or num_heads]
    return torch.split(x.reshape(1, x.shape[2], sum(counts), -1), counts, dim=2)


@gives("experimental.nlp_concat_heads", "experimental.concatenate_heads", "transformer.concatenate_heads", moves=True)
def concatenate_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


@gives("experimental.nlp_concat_heads_decode")
def nlp_concat_heads_decode(x: Tensor, *, num_heads: int, result_shapes: Shapes) -> Tensor:
    """The result has a whole tile of users. Those that the input lacks are padding, which is zero here."""
    joined = x[:, :, :num_heads].flatten(2)
    return functional.pad(joined, (0, 0, 0, result_shapes[0][-2] - joined.shape[1]))
