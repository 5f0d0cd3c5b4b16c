"""The same values under another shape, or in another order."""

from collections.abc import Sequence

from tt_tensor.api.ops.applying import apply
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import permute as permuting
from tt_tensor.host_ops import reshape as reshaping
from tt_tensor.host_ops import squeeze as squeezing
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import CoreRangeSet, MemoryConfig, TensorSpec


@named
def reshape(
    input_tensor: Tensor,
    shape: Sequence[int] | None = None,
    padded_shape: Sequence[int] | None = None,
    *,
    logical_shape: Sequence[int] | None = None,
    pad_value: float | None = None,
    reshape_tile_mode: object = None,
    sub_core_grids: CoreRangeSet | None = None,
    skip_padding_fill: bool = False,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return the same values, in the same order, under `shape`. One size may be -1.

    The buffer is shared unless tiles or padding must move. With `padded_shape`, the logical shape (which ttnn then
    calls `logical_shape`) may take in some padding or leave out some values.

    >>> tt.reshape(tt.arange(6, dtype=tt.int32, layout=tt.TILE_LAYOUT), [2, -1]).to_list()
    [[0, 1, 2], [3, 4, 5]]
    """

    def plan(spec: TensorSpec) -> Step:
        named = [each for each in (shape, logical_shape) if each is not None]
        if len(named) != 1:
            raise SpecError(f"got {len(named)} logical shapes; give one, as shape")
        if padded_shape is None:
            return reshaping.reshape(spec, named[0], 0 if pad_value is None else pad_value)
        return reshaping.reshape_padded(spec, named[0], padded_shape, 0 if pad_value is None else pad_value)

    return apply(input_tensor, plan, memory_config, queue_id, output_tensor)


@named
def squeeze(
    input_tensor: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those in `dim`. A larger dimension stays.

    >>> tt.squeeze(tt.zeros([1, 3, 1]), [0, 1]).shape
    Shape([3, 1])
    """
    return apply(input_tensor, lambda spec: squeezing.squeeze(spec, dim), memory_config, queue_id, output_tensor)


@named
def unsqueeze(
    input_tensor: Tensor,
    dim: int,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Insert a dimension of size 1, which becomes the result's `dim`.

    >>> tt.unsqueeze(tt.zeros([3, 5]), -1).shape
    Shape([3, 5, 1])
    """
    return apply(input_tensor, lambda spec: squeezing.unsqueeze(spec, dim), memory_config, queue_id, output_tensor)


@named
def unsqueeze_to_4D(
    tensor: Tensor,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Put dimensions of size 1 in front until there are four.

    >>> tt.unsqueeze_to_4D(tt.zeros([3, 5])).shape
    Shape([1, 1, 3, 5])
    """
    return apply(tensor, squeezing.unsqueeze_to_4d, memory_config, queue_id, output_tensor)


@named
def permute(
    input_tensor: Tensor,
    dims: Sequence[int],
    pad_value: float = 0.0,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Make `dims[i]` the result's dimension `i`. A block float whose last dimension moves is rounded again.

    >>> tt.permute(tt.zeros([2, 3, 5]), [2, 0, 1]).shape
    Shape([5, 2, 3])
    """
    return apply(
        input_tensor,
        lambda spec: permuting.permute(spec, dims, pad_value),
        memory_config,
        queue_id,
        output_tensor,
    )


@named
def transpose(
    input_tensor: Tensor,
    dim1: int,
    dim2: int,
    pad_value: float = 0.0,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Swap two dimensions. A block float whose last dimension moves is rounded again.

    >>> tt.transpose(tt.Tensor([1, 2, 3, 4], [2, 2], tt.int32, tt.TILE_LAYOUT), 0, 1).to_list()
    [[1, 3], [2, 4]]
    """
    return apply(
        input_tensor,
        lambda spec: permuting.transpose(spec, dim1, dim2, pad_value),
        memory_config,
        queue_id,
        output_tensor,
    )
