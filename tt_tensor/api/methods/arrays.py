"""The methods that give a tensor's values to other libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike, NDArray

from tt_tensor import api
from tt_tensor.errors import ConversionError

if TYPE_CHECKING:
    import torch

    from tt_tensor.api.tensor import Tensor
    from tt_tensor.distributed import MeshToTensor


class ArrayMethods:
    def to_numpy(self, mesh_composer: MeshToTensor | None = None) -> NDArray[Any]:
        return api.to_numpy(cast("Tensor", self), mesh_composer=mesh_composer)

    def to_torch(self, mesh_composer: MeshToTensor | None = None) -> torch.Tensor:
        return api.to_torch(cast("Tensor", self), mesh_composer=mesh_composer)

    def to_torch_with_padded_shape(self) -> torch.Tensor:
        """Return the values and their padding."""
        return api.conversion.exporting.to_torch_with_padded_shape(cast("Tensor", self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ConversionError("a tensor's values are decoded into a new array; leave out copy=False")
        return api.to_numpy(cast("Tensor", self), dtype)
