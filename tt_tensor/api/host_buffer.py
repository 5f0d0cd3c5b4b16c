"""A host tensor's stored bytes, as users get them."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tt_tensor.api.arrays import DLPACK_CPU, HAS_DLPACK_1
from tt_tensor.arguments import named
from tt_tensor.codec import Stored
from tt_tensor.core.storage import HostStorage
from tt_tensor.errors import SpecError
from tt_tensor.spec import MeshCoordinate, MeshShape


class HostBuffer:
    """The stored bytes of one shard, for `np.from_dlpack`, `torch.from_dlpack`, `np.asarray` or `bytes`.

    The bytes are read-only. `np.asarray` shares them, but DLPack gives a copy, because torch would write to the
    original. With `copy=False` torch shares them too, and a write then changes the tensor or kills the process.
    """

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    def __dlpack__(self, **options: Any) -> Any:
        """Give a copy, unless the consumer forbids one: torch ignores that the bytes are read-only."""
        if options.get("copy") is not False:
            return self._stored.copy().__dlpack__(stream=options.get("stream"))
        if not HAS_DLPACK_1 or (options.get("max_version") or (0, 0)) < (1, 0):
            raise BufferError("stored bytes are read-only, which DLPack before 1.0 cannot say; allow a copy")
        return self._stored.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._stored, dtype) if copy else np.asarray(self._stored.view(), dtype)

    def __bytes__(self) -> bytes:
        return self._stored.tobytes()

    def __len__(self) -> int:
        return self._stored.size

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> bytes: ...
    def __getitem__(self, index: int | slice) -> int | bytes:
        return self._stored[index].tobytes() if isinstance(index, slice) else self._stored.data[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._stored.data)

    def __repr__(self) -> str:
        return f"HostBuffer({len(self)} bytes)"


class DistributedHostBuffer:
    """The shards of a host tensor, by mesh coordinate."""

    def __init__(self, storage: HostStorage) -> None:
        self._storage = storage

    def shape(self) -> MeshShape:
        """Return the shape of the whole mesh: 1x1 for a plain tensor."""
        return self._storage.mesh_shape

    @named
    def is_local(self, coord: MeshCoordinate) -> bool:
        """Return True for every coordinate of the mesh, since there is one host."""
        self._inside(coord)
        return True

    @named
    def get_shard(self, coord: MeshCoordinate) -> HostBuffer | None:
        """Return the bytes at `coord`, or None if that device holds no shard."""
        stored = self._storage.shards.get(self._inside(coord))
        return None if stored is None else HostBuffer(stored)

    def _inside(self, coord: MeshCoordinate) -> MeshCoordinate:
        coord = coord if isinstance(coord, MeshCoordinate) else MeshCoordinate(coord)
        at = list(coord)
        sizes = list(self.shape())
        if len(at) != len(sizes) or any(index >= size for index, size in zip(at, sizes, strict=True)):
            raise SpecError(f"{at} is not on the mesh {sizes}; give one index below each of its sizes")
        return coord
