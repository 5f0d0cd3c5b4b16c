"""Norms, among them those whose statistics are gathered from several chips, and softmax with a mask."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.activations import activated
from tt_tensor.mock.golden.collectives import TRANSPORT
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.rotary import rotary_embedding_llama
from tt_tensor.mock.golden.table import gives
from tt_tensor.spec import TILE_SIZE, Layout


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """A row-major weight comes as rows of 32. Of a tiled one, only the first row counts."""
    if weight is not None:
        x = x * weight.flatten()[: x.shape[-1]]
    if bias is not None:
        x = x + bias.flatten()[: x.shape[-1]]
    return x


def _sum(x: Tensor, residual: Tensor | None) -> Tensor:
    return x if residual is None else x + residual


@gives("layer_norm", ignores="recip_tensor")
def layer_norm(
    x: Tensor,
    *,
    epsilon: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual_input_tensor: Tensor | None = None,
) -> Tensor:
    return _affine(functional.layer_norm(_sum(x, residual_input_tensor), x.shape[-1:], eps=epsilon), weight, bias)


@gives("experimental.dit_rms_norm_unary_fused")
def rms_norm_with_activation(
    x: Tensor,
    *,
    epsilon: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual_input_tensor: Tensor | None = None,
    activation: Any = None,
) -> Tensor:
    normal = functional.rms_norm(_sum(x, residual_input_tensor), x.shape[-1:], eps=epsilon)
    return activated(_affine(normal, weight, bias), activation)


@gives("batch_norm", ignores="momentum")
def batch_norm(
    x: Tensor,
    *,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Each of the other tensors is [1, channels, 1, 1]."""
    normal = (x - running_mean) * torch.rsqrt(running_var + eps)
    return _affine(normal.movedim(1, -1), weight, bias).movedim(-1, 1)


@gives("group_norm", ignores="input_mask negative_mask inplace num_out_blocks use_welford reciprocals")
def group_norm(
    x: Held, *, num_groups: int, epsilon: float, weight: Held | None = None, bias: Held | None = None
) -> Tensor:
    """`x` is [batch, 1, pixels, channels]. A row-major weight holds each core's channels, padded to whole tiles."""
    channels = x.shape[-1]

    def unpacked(parameter: Held | None) -> Tensor | None:
        if parameter is None:
            return None
        if parameter.spec.layout is Layout.TILE or x.shard_width >= channels:
            return parameter.values()
        return parameter.values().reshape(channels // x.shard_width, -1)[:, : x.shard_width]

    normal = functional.group_norm(x.values().movedim(-1, 1), num_groups, eps=epsilon).movedim(1, -1)
    return _affine(normal, unpacked(weight), unpacked(bias))


def _in_tiles(statistics: list[Tensor]) -> Tensor:
    """Each statistic takes the first column of a tile of its own."""
    return torch.cat([functional.pad(each[..., None], (0, TILE_SIZE - 1)) for each in statistics], -1)


def _statistics(x: Held, residual: Tensor | None, powers: tuple[int, ...]) -> Tensor:
    """Return sums of powers. The kernel for a sharded input gives means, and adds the residual to its input."""
    values = _sum(x.values(), residual)
    if x.is_sharded and residual is not None:
        x.write(values)
    reduce = torch.mean if x.is_sharded else torch.sum
    return _in_tiles([reduce(values**power, -1) for power in powers])


def _means(x: Held, stats: Tensor, count: int) -> tuple[Tensor, ...]:
    """Return the `count` statistics as means over all chips."""
    means = torch.unflatten(stats[..., ::TILE_SIZE], -1, (-1, count)).mean(-2)[..., : x.shape[-2], :]
    return (means if x.is_sharded else means / x.shape[-1]).chunk(count, -1)


@gives("rms_norm_pre_all_gather", "experimental.wan_fused_rmsnorm_pre_allgather", ignores="use_2d_core_grid")
def rms_norm_pre_all_gather(x: Held, *, residual_input_tensor: Tensor | None = None) -> Tensor:
    return _statistics(x, residual_input_tensor, (2,))


@gives("rms_norm_post_all_gather", ignores="use_2d_core_grid")
def rms_norm_post_all_gather(
    x: Held, stats: Tensor, *, epsilon: float, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    (mean_square,) = _means(x, stats, 1)
    return _affine(x.values() * torch.rsqrt(mean_square + epsilon), weight, bias)


@gives("layer_norm_pre_all_gather", ignores="recip_tensor")
def layer_norm_pre_all_gather(
    x: Held, *, residual_input_tensor: Tensor | None = None, program_config: Any = None
) -> Tensor:
    if getattr(program_config, "use_welford", False):
        return mean_and_variance(_sum(x.values(), residual_input_tensor))
    return _statistics(x, residual_input_tensor, (1, 2) if x.is_sharded else (2, 1))


@gives("layer_norm_post_all_gather")
def layer_norm_post_all_gather(
    x: Held,
    stats: Tensor,
    *,
    epsilon: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    program_config: Any = None,
) -> Tensor:
    if getattr(program_config, "use_welford", False):
        return _affine(layer_norm_by_variances(x.values(), stats, epsilon=epsilon), weight, bias)
    first, second = _means(x, stats, 2)
    mean, mean_square = (first, second) if x.is_sharded else (second, first)
    return _affine((x.values() - mean) * torch.rsqrt(mean_square - mean**2 + epsilon), weight, bias)


@gives("experimental.dit_layernorm_pre_allgather", ignores="recip_tensor")
def mean_and_variance(x: Tensor) -> Tensor:
    return _in_tiles([x.mean(-1), x.var(-1, correction=0)])


@gives("experimental.dit_layernorm_post_allgather")
def layer_norm_by_variances(
    x: Tensor, stats: Tensor, *, epsilon: float, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """The weight and the bias may have a row for each batch."""
    means, variances = stats[..., :: 2 * TILE_SIZE], stats[..., TILE_SIZE :: 2 * TILE_SIZE]
    variance = variances.mean(-1, keepdim=True) + means.var(-1, correction=0, keepdim=True)
    normal = (x - means.mean(-1, keepdim=True)) * torch.rsqrt(variance + epsilon)
    if weight is None or bias is None or weight.ndim < 3 or weight.shape[-1] != x.shape[-1]:
        return _affine(normal, weight, bias)
    return normal * weight[..., :1, :] + bias[..., :1, :]


@gives("experimental.wan_fused_rmsnorm_post_allgather")
def rms_norm_into_heads(
    x: Held,
    stats: Tensor,
    *,
    epsilon: float,
    num_heads_per_device: int = 1,
    weight: Tensor | None = None,
    transformation_mat: Tensor | None = None,
    rope_cos: Tensor | None = None,
    rope_sin: Tensor | None = None,
) -> Tensor:
    normal = rms_norm_post_all_gather(x, stats, epsilon=epsilon, weight=weight)
    heads = normal.reshape(-1, x.shape[-2], num_heads_per_device, x.shape[-1] // num_heads_per_device).transpose(1, 2)
    if transformation_mat is None or rope_cos is None or rope_sin is None:
        return heads
    return rotary_embedding_llama(heads, rope_cos, rope_sin, transformation_mat)


@gives("fused_rms_minimal", ignores=f"stats {TRANSPORT}", across_chips=True)
def rms_norm_across_chips(
    parts: list[Tensor],
    *,
    epsilon: float,
    weight: list[Tensor] | None = None,
    residual_input_tensor: list[Tensor] | None = None,
) -> list[Tensor]:
    """The kernel leaves the sum with the residual in the residual."""
    if residual_input_tensor is not None:
        parts = [residual.add_(part) for residual, part in zip(residual_input_tensor, parts, strict=True)]
    scale = torch.rsqrt(torch.cat(parts, -1).square().mean(-1, keepdim=True) + epsilon)
    return [_affine(part * scale, None if weight is None else weight[chip], None) for chip, part in enumerate(parts)]


def _masked_softmax(x: Tensor, scale: float | None, mask: Held | None, is_causal: bool) -> Tensor:
    """A mask has a matrix for each batch. Only a causal one has more than a row, and heads may lie below each other."""
    scores = x if scale is None else x * scale
    if mask is None:
        return scores.softmax(-1)
    width, added = x.shape[-1], mask.values()
    if mask.spec.layout is Layout.ROW_MAJOR and added.shape[-1] != width:  # it comes as rows of 32
        added = added.reshape(len(added), 1, -1)
    added = added.reshape(-1, *added.shape[-2:])[..., :width]
    if not is_causal:
        if added.shape[1] > TILE_SIZE and len(added) > 1:
            raise NoValues("whose mask is higher than a tile but not causal, so that a chip would misread it")
        added = added[:, :1]
    by_mask = scores.reshape(len(added), -1, added.shape[1], width)
    return (by_mask + added[:, None]).softmax(-1).reshape(x.shape)


@gives("scale_mask_softmax", "scale_mask_softmax_in_place")
def scale_mask_softmax(x: Tensor, scale: float | None, mask: Held | None, *, is_causal_mask: bool = False) -> Tensor:
    return _masked_softmax(x, scale, mask, is_causal_mask)


@gives("scale_causal_mask_hw_dims_softmax_in_place")
def scale_causal_mask_softmax(x: Tensor, scale: float | None, mask: Held | None) -> Tensor:
    return _masked_softmax(x, scale, mask, is_causal=True)


@gives("transformer.attention_softmax", "transformer.attention_softmax_")
def attention_softmax(
    x: Tensor, *, head_size: int | None = None, attention_mask: Held | None = None, causal_mask: bool | None = False
) -> Tensor:
    return _masked_softmax(x, None if head_size is None else head_size**-0.5, attention_mask, bool(causal_mask))
