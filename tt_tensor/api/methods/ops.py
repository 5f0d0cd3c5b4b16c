"""The methods of `Tensor` that reshape, pad, index, show and copy it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from tt_tensor import api
from tt_tensor.arguments import named_as
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import pad as growing
from tt_tensor.host_ops import slice as slicing
from tt_tensor.host_ops import unpad as shrinking
from tt_tensor.host_ops.step import Step, relabel
from tt_tensor.spec import Layout, MemoryConfig, TensorSpec, element_size

if TYPE_CHECKING:
    from tt_tensor.api.tensor import Tensor


class OpMethods:
    @property
    def _tensor(self) -> Tensor:
        return cast("Tensor", self)

    def reshape(self, *shape: int | Sequence[int], **options: Any) -> Tensor:
        """As the function `reshape`, with the sizes in one sequence or one by one.

        >>> tt.zeros([4, 6]).reshape(2, -1).shape
        Shape([2, 12])
        """
        sizes: Any = shape[0] if len(shape) == 1 and hasattr(shape[0], "__len__") else shape
        return api.ops.reshape(self._tensor, sizes, **options)

    @named_as("Tensor.pad")
    def pad(
        self,
        output_tensor_shape: Sequence[int],
        input_tensor_start: Sequence[int],
        pad_value: float,
        *,
        memory_config: MemoryConfig | None = None,
        queue_id: int | None = None,
        output_tensor: Tensor | None = None,
    ) -> Tensor:
        """Put the values at `input_tensor_start` in a larger padded shape.

        `shape` stays, and still counts from the corner: a start other than 0 moves values into the padding,
        where `unpad` finds them. The function `pad` grows `shape`.

        >>> padded = tt.zeros([3, 5]).pad([4, 8], [0, 0], 1.0)
        >>> padded.shape, padded.padded_shape
        (Shape([3, 5]), Shape([4, 8]))
        """
        return self._resize(
            lambda spec: growing.pad_storage(spec, output_tensor_shape, input_tensor_start, pad_value),
            memory_config,
            queue_id,
            output_tensor,
        )

    @named_as("Tensor.pad_to_tile")
    def pad_to_tile(
        self,
        pad_value: float,
        *,
        memory_config: MemoryConfig | None = None,
        queue_id: int | None = None,
        output_tensor: Tensor | None = None,
    ) -> Tensor:
        """Pad the last two dimensions of a row-major tensor to multiples of 32. A tiled one stays as it is.

        >>> tt.zeros([3, 40]).pad_to_tile(0.0).padded_shape
        Shape([32, 64])
        """
        return self._resize(
            lambda spec: growing.pad_to_tile(spec, pad_value),
            memory_config,
            queue_id,
            output_tensor,
        )

    @named_as("Tensor.unpad")
    def unpad(
        self,
        output_tensor_start: Sequence[int],
        output_tensor_end: Sequence[int],
        *,
        memory_config: MemoryConfig | None = None,
        queue_id: int | None = None,
        output_tensor: Tensor | None = None,
    ) -> Tensor:
        """Cut a box, which excludes its end, out of the padded shape.

        >>> tt.zeros([2], tt.int32).pad([4], [0], 7).unpad([1], [4]).to_list()
        [0, 7, 7]
        """
        return self._resize(
            lambda spec: shrinking.unpad(spec, output_tensor_start, output_tensor_end),
            memory_config,
            queue_id,
            output_tensor,
        )

    @named_as("Tensor.unpad_from_tile")
    def unpad_from_tile(
        self,
        output_tensor_shape: Sequence[int],
        *,
        memory_config: MemoryConfig | None = None,
        queue_id: int | None = None,
        output_tensor: Tensor | None = None,
    ) -> Tensor:
        """Cut this shape out of the padded one, from the corner.

        >>> tt.zeros([3, 40]).pad_to_tile(0.0).unpad_from_tile([3, 40]).padded_shape
        Shape([3, 40])
        """
        return self._resize(
            lambda spec: shrinking.unpad_from_tile(spec, output_tensor_shape),
            memory_config,
            queue_id,
            output_tensor,
        )

    @named_as("Tensor[...]")
    def __getitem__(self, key: Any) -> Tensor:
        """Index with integers, slices, `...` and `None`, as in NumPy.

        >>> tt.arange(6, dtype=tt.int32).reshape(2, 3)[-1, ::2].to_list()
        [3, 5]
        """
        return self._resize(lambda spec: slicing.index(spec, key))

    @named_as("iter")
    def __iter__(self) -> Iterator[Tensor]:
        if not self._tensor.shape:
            raise ScalarIterationError("a tensor of rank 0 has no rows; call item")
        return map(self.__getitem__, range(self._tensor.shape[0]))

    def _resize(self, plan: Callable[[TensorSpec], Step], *options: Any) -> Tensor:
        applying = api.ops.applying

        def plan_as_ttnn(spec: TensorSpec) -> Step:
            step = plan(applying.forgetting_memory(self._tensor))
            # ttnn's methods return tiles as they are, but reset the memory config of rows even if they add nothing.
            return relabel(spec) if step.relabels and spec.layout is Layout.TILE else step

        return applying.apply(self._tensor, plan_as_ttnn, *options)

    def element_size(self) -> int:
        """Return the bytes of one value. Block floats have no such size."""
        return element_size(self._tensor.dtype)

    def to_list(self) -> Any:
        """Return the values as nested lists of Python numbers. A mesh tensor is put together, as by `to_numpy`.

        >>> tt.ones([1, 2], tt.bfloat8_b).to_list()
        [[1.0, 1.0]]
        """
        return api.to_numpy(self._tensor).tolist()

    @named_as("Tensor.item")
    def item(self) -> Any:
        """Return the only value, as a Python number.

        >>> tt.full([1, 1], 7, tt.int32).item()
        7
        """
        shape: Sequence[int] = self._tensor.shape
        if math.prod(shape) == 1:
            values = api.to_numpy(self._tensor)
            if values.size == 1:
                return values.item()
            shape = values.shape
        raise SpecError(f"the shape {list(shape)} has {math.prod(shape)} values; index one, or call to_list")

    def __repr__(self) -> str:
        return api.ops.printing.describe(self._tensor)

    def __copy__(self) -> Tensor:
        return type(self._tensor)(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return api.ops.clone(self._tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        return tensor._of, (tensor._spec, tensor._host(), tensor._topology, tensor._axes)


class ScalarIterationError(SpecError, TypeError):
    """Also a `TypeError`, which is how Python tells that something is not iterable."""
