"""Convolutions. An image is [batch, height, width, channels], often with its pixels in one dimension."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor import codec
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.activations import activated
from tt_tensor.mock.golden.held import decoded, tiled_spec
from tt_tensor.mock.golden.pools import as_image, as_result, sides
from tt_tensor.mock.golden.table import gives
from tt_tensor.spec import DataType

Shapes = list[tuple[int, ...]]

_NO_EFFECT_ON_VALUES = "slice_config dram_slice_config return_output_dim return_weights_and_bias"


def _as_prepared(matrices: Tensor, conv_config: Any) -> Tensor:
    """ttnn packs weights on the host, as matrices with a column for each output channel."""
    if (dtype := getattr(conv_config, "weights_dtype", None)) is None:
        return matrices
    spec = tiled_spec(tuple(matrices.shape), DataType[dtype.name])
    return decoded(codec.encode(matrices.numpy(), spec), spec)


def _finished(
    padded: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    conv_config: Any,
) -> Tensor:
    """`weight` is [outputs, inputs of a group, height, width]."""
    weight = _as_prepared(weight.reshape(groups, len(weight) // groups, -1).mT, conv_config).mT.reshape(weight.shape)
    if bias is not None:
        bias = _as_prepared(bias.reshape(1, -1)[:, : len(weight)], conv_config)[0]
    result = functional.conv2d(padded, weight, bias, tuple(stride), 0, tuple(dilation), groups)
    return activated(result, getattr(conv_config, "activation", None))


def _expect_shape(weight: Tensor, *shape: int) -> None:
    if weight.shape != shape:
        raise NoValues(f"whose weight has the shape {list(weight.shape)}, and was not prepared in this run")


@gives("conv2d", ignores=_NO_EFFECT_ON_VALUES)
def conv2d(
    x: Tensor,
    weight: Tensor,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    bias_tensor: Tensor | None = None,
    conv_config: Any = None,
    result_shapes: Shapes,
) -> Tensor:
    """The image may have more channels than the weight, to fill a row of memory."""
    channels = min(in_channels, weight.shape[1] * groups)
    _expect_shape(weight, out_channels, channels // groups, *kernel_size)
    mode = getattr(conv_config, "padding_mode", None)
    padded = functional.pad(
        as_image(x, batch_size, input_height, input_width, channels),
        sides(padding),
        "constant" if mode is None or mode.name == "Zeros" else mode.name.lower(),
    )
    return as_result(_finished(padded, weight, bias_tensor, stride, dilation, groups, conv_config), result_shapes[0])


@gives("conv1d", ignores=_NO_EFFECT_ON_VALUES)
def conv1d(
    x: Tensor,
    weight: Tensor,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_length: int,
    kernel_size: int,
    stride: int = 1,
    padding: int | Sequence[int] = 0,
    dilation: int = 1,
    groups: int = 1,
    bias_tensor: Tensor | None = None,
    conv_config: Any = None,
    result_shapes: Shapes,
) -> Tensor:
    before, after = (padding, padding) if isinstance(padding, int) else padding
    return conv2d(
        x,
        weight.reshape(*weight.shape[:2], 1, -1),
        in_channels=in_channels,
        out_channels=out_channels,
        batch_size=batch_size,
        input_height=1,
        input_width=input_length,
        kernel_size=(1, kernel_size),
        stride=(1, stride),
        padding=(0, 0, before, after),
        dilation=(1, dilation),
        groups=groups,
        bias_tensor=bias_tensor,
        conv_config=conv_config,
        result_shapes=result_shapes,
    )


@gives("conv_transpose2d", ignores=_NO_EFFECT_ON_VALUES)
def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    output_padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    bias_tensor: Tensor | None = None,
    conv_config: Any = None,
    mirror_kernel: bool = True,
    result_shapes: Shapes,
) -> Tensor:
    """ttnn spreads the image out with zeros, and convolves that with the mirrored weight."""
    _expect_shape(weight, in_channels, out_channels // groups, *kernel_size)
    weight = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    spread = torch.zeros(batch_size, in_channels, (input_height - 1) * stride[0] + 1, (input_width - 1) * stride[1] + 1)
    spread[:, :, :: stride[0], :: stride[1]] = as_image(x, batch_size, input_height, input_width, in_channels)
    down, across = (step * (size - 1) for step, size in zip(dilation, kernel_size, strict=True))
    left, right, top, bottom = sides(padding)
    border = across - left, across - right + output_padding[1], down - top, down - bottom + output_padding[0]
    weight = weight.flip(2, 3) if mirror_kernel else weight
    result = _finished(functional.pad(spread, border), weight, bias_tensor, (1, 1), dilation, groups, conv_config)
    return as_result(result, result_shapes[0])


@gives("experimental.prepare_conv3d_weights", moves=True)
def prepare_conv3d_weights(weight: Tensor, *, groups: int = 1, C_in_block: int = 0, alignment: int = 32) -> Tensor:
    """Return a matrix whose rows go by block of inputs, then by place in the kernel, then by input."""
    own = torch.eye(groups).repeat_interleave(len(weight) // groups, 0)
    dense = (weight[:, None] * own[..., None, None, None, None]).flatten(1, 2).flatten(2)
    dense = functional.pad(dense, (0, 0, 0, -dense.shape[1] % alignment))
    blocks = torch.unflatten(dense, 1, (-1, C_in_block or dense.shape[1]))
    return blocks.permute(1, 3, 2, 0).flatten(0, 2)


@gives("experimental.conv3d", ignores="output_channels")
def conv3d(
    x: Tensor,
    weight: Tensor,
    *,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    padding_mode: str = "zeros",
    groups: int = 1,
    bias_tensor: Tensor | None = None,
    config: Any = None,
) -> Tensor:
    """`x` is [batch, depth, height, width, channels]. The weight is torch's, or prepared with the config's blocks."""
    if weight.ndim == 2:
        blocks = weight.reshape(-1, *kernel_size, getattr(config, "C_in_block", 0) or x.shape[-1], weight.shape[1])
        weight = blocks.permute(5, 0, 4, 1, 2, 3).flatten(1, 2)
        groups = 1
    border = [side for size in reversed(padding) for side in (size, size)]
    volume = x[..., : weight.shape[1] * groups].movedim(-1, 1)
    padded = functional.pad(volume, border, "constant" if padding_mode == "zeros" else padding_mode)
    result = functional.conv3d(padded, weight, None, tuple(stride), 0, tuple(dilation), groups).movedim(1, -1)
    return result if bias_tensor is None else result + bias_tensor.flatten()[: len(weight)]
