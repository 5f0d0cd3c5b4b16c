"""Pools, and the other kernels that resample or rearrange an image."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import gives

Shapes = list[tuple[int, ...]]

_NO_EFFECT_ON_VALUES = """
    dram_slice_config applied_shard_scheme config_tensor_in_dram
    deallocate_input reallocate_halo_output reallocate_output
"""


def as_image(x: Tensor, batch: int, height: int, width: int, channels: int) -> Tensor:
    """Return torch's [batch, channels, height, width]. `x` may have spare pixels and channels at its end."""
    pixels = x.reshape(-1, x.shape[-1])[: batch * height * width, :channels]
    return pixels.reshape(batch, height, width, channels).permute(0, 3, 1, 2)


def as_result(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the image with its channels last. ttnn may put all its pixels in one dimension."""
    pixels = image.permute(0, 2, 3, 1)
    return (
        pixels.reshape(shape)
        if pixels.shape[-1] == shape[-1] and pixels.numel() == torch.Size(shape).numel()
        else pixels
    )


def sides(padding: Sequence[int]) -> tuple[int, int, int, int]:
    """Return torch's left, right, top and bottom. ttnn gives rows and columns, or top, bottom, left and right."""
    top, bottom, left, right = padding if len(padding) == 4 else (padding[0], padding[0], padding[1], padding[1])
    return left, right, top, bottom


def _windows_in(
    size: int, before: int, after: int, kernel: int, stride: int, dilation: int, ceil_mode: bool
) -> tuple[int, int]:
    """Return how many windows there are along one side, and how far the last reaches beyond the padding."""
    spare = before + size + after - dilation * (kernel - 1) - 1
    steps = spare // stride
    if ceil_mode and spare % stride and (steps + 1) * stride < before + size:
        steps += 1
    return steps + 1, steps * stride - spare


def _beyond(
    image: Tensor,
    padding: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> tuple[int, int, int, int]:
    """Return what to add to the padded image, so that it ends with its last window."""
    left, right, top, bottom = sides(padding)
    _, below = _windows_in(image.shape[2], top, bottom, kernel[0], stride[0], dilation[0], ceil_mode)
    _, beside = _windows_in(image.shape[3], left, right, kernel[1], stride[1], dilation[1], ceil_mode)
    return 0, beside, 0, below


@gives("max_pool2d", ignores=_NO_EFFECT_ON_VALUES)
def max_pool2d(
    x: Tensor,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool = False,
    *,
    result_shapes: Shapes,
) -> Tensor:
    image = as_image(x, batch_size, input_h, input_w, channels)
    beyond = _beyond(image, padding, kernel_size, stride, dilation, ceil_mode)
    padded = functional.pad(functional.pad(image, sides(padding), value=-torch.inf), beyond, value=-torch.inf)
    return as_result(torch.max_pool2d(padded, tuple(kernel_size), tuple(stride), 0, tuple(dilation)), result_shapes[0])


@gives("avg_pool2d", ignores=_NO_EFFECT_ON_VALUES)
def avg_pool2d(
    x: Tensor,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    result_shapes: Shapes,
) -> Tensor:
    image = as_image(x, batch_size, input_h, input_w, channels)
    beyond = _beyond(image, padding, kernel_size, stride, (1, 1), ceil_mode)

    def sums(values: Tensor, in_padding: float) -> Tensor:
        padded = functional.pad(functional.pad(values, sides(padding), value=in_padding), beyond)
        return functional.avg_pool2d(padded, tuple(kernel_size), tuple(stride), divisor_override=1)

    divisor = divisor_override or sums(torch.ones(1, 1, input_h, input_w), float(count_include_pad))
    return as_result(sums(image, 0) / divisor, result_shapes[0])


@gives("adaptive_avg_pool2d", ignores=_NO_EFFECT_ON_VALUES)
def adaptive_avg_pool2d(
    x: Tensor, batch: int, height: int, width: int, channels: int, output_size: Sequence[int], *, result_shapes: Shapes
) -> Tensor:
    image = as_image(x, batch, height, width, channels)
    return as_result(functional.adaptive_avg_pool2d(image, (output_size[0], output_size[1])), result_shapes[0])


@gives("adaptive_max_pool2d", ignores=_NO_EFFECT_ON_VALUES)
def adaptive_max_pool2d(
    x: Tensor, batch: int, height: int, width: int, channels: int, output_size: Sequence[int], *, result_shapes: Shapes
) -> Tensor:
    image = as_image(x, batch, height, width, channels)
    return as_result(functional.adaptive_max_pool2d(image, (output_size[0], output_size[1])), result_shapes[0])


@gives("upsample")
def upsample(
    x: Tensor, scale_factor: float | Sequence[float], *, mode: str = "nearest", result_shapes: Shapes
) -> Tensor:
    factors = list(map(float, scale_factor)) if isinstance(scale_factor, Sequence) else float(scale_factor)
    return as_result(functional.interpolate(x.permute(0, 3, 1, 2), scale_factor=factors, mode=mode), result_shapes[0])


@gives("grid_sample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    use_precomputed_grid: bool = False,
    batch_output_channels: bool = False,
) -> Tensor:
    """A cell of the grid may hold several points. Their samples lie side by side, in the width or in the channels."""
    if use_precomputed_grid:
        samples = _sampled_by_table(x, grid.reshape(*grid.shape[:2], -1, 2 if mode == "nearest" else 6))
    else:
        points = grid.reshape(*grid.shape[:2], -1, 2)
        image = functional.grid_sample(x.permute(0, 3, 1, 2), points, mode, padding_mode, align_corners)
        samples = image.permute(0, 2, 3, 1)
    return samples.reshape(*grid.shape[:3], -1) if batch_output_channels else samples


def _sampled_by_table(x: Tensor, table: Tensor) -> Tensor:
    """A point has a row and a column, as int16 in the bits of bfloat16, and then any weights of four pixels there."""
    rows, columns = (table[..., :2].contiguous().view(torch.int32) >> 16).unbind(-1)
    bordered = functional.pad(x, (0, 0, 1, 1, 1, 1))
    batches = torch.arange(len(x))[:, None, None]

    def pixels(down: int, right: int) -> Tensor:
        return bordered[
            batches, (rows + down + 1).clamp(0, x.shape[1] + 1), (columns + right + 1).clamp(0, x.shape[2] + 1)
        ]

    if table.shape[-1] == 2:
        return pixels(0, 0)
    corners = torch.stack([pixels(0, 0), pixels(0, 1), pixels(1, 0), pixels(1, 1)], -2)
    return (corners * table[..., 2:, None]).sum(-2)


@gives("fold", ignores="output_shape grid_size override_memory_config collapse_output", moves=True)
def fold(
    x: Held,
    stride_h: int,
    stride_w: int,
    use_transpose_as_fold: bool = False,
    *,
    padding: Sequence[int] = (0, 0),
    result_shapes: Shapes,
) -> Tensor:
    """Each patch of pixels becomes the channels of one.

    With `use_transpose_as_fold`, `x` is in torch's order, and only the first number of each side's padding counts.
    """
    left, right, top, bottom = sides(padding[:4])
    front, back = padding[4:] or (0, 0)
    if not use_transpose_as_fold:
        image = functional.pad(x.values().permute(0, 3, 1, 2), (left, right, top, bottom, front, back))
    elif x.is_sharded:
        image = functional.pad(x.values(), (left, left, top, top, 0, back))
    else:  # it is padded at the end to whole tiles, and then cut to the result
        _, rows, columns, _ = result_shapes[0]
        image = functional.pad(
            x.values(), (0, columns * stride_w - x.shape[3], 0, rows * stride_h - x.shape[2], 0, back)
        )
    patches = image.reshape(*image.shape[:2], -1, stride_h, image.shape[3] // stride_w, stride_w)
    return as_result(patches.permute(0, 3, 5, 1, 2, 4).flatten(1, 3), result_shapes[0])


@gives("experimental.convert_to_chw", moves=True)
def convert_to_chw(x: Tensor) -> Tensor:
    return x.mT


@gives("experimental.convert_to_hwc", moves=True)
def convert_to_hwc(x: Tensor, *, result_shapes: Shapes) -> Tensor:
    """`x` is [1, batch, channels, pixels]. The result's channels may be padded."""
    pixels = x.mT.flatten(0, 2)
    return functional.pad(pixels, (0, result_shapes[0][-1] - pixels.shape[-1]))


@gives("experimental.intimg")
def integral_image(x: Tensor) -> Tensor:
    return x.cumsum(1).cumsum(2)
