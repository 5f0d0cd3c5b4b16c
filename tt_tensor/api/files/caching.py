"""`as_tensor`: conversion through a weight cache that cannot go stale unnoticed."""

from collections.abc import Callable
from typing import Any

from tt_tensor.api.creation import from_torch
from tt_tensor.api.files.checked_cache import CacheMode, Request, cache_mode_from, mapped, serve
from tt_tensor.api.files.dump_and_load import DumpTensorMode
from tt_tensor.api.files.entries import Entry
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import expect, named, show
from tt_tensor.core.transfers import to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, TensorToMesh, as_mapper
from tt_tensor.errors import SpecError
from tt_tensor.serialization.paths import FilePath
from tt_tensor.spec import DataType, Layout, MemoryConfig


@named
@queued
def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: MeshDevice | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: FilePath | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: TensorToMesh | None = None,
    cache_dump_mode: DumpTensorMode = DumpTensorMode.DISTRIBUTED_GATHER,
    cache_mode: CacheMode | None = None,
    cache_overlay: FilePath | None = None,
) -> Tensor:
    """Convert `preprocess(tensor)` as `from_torch` does, through the file that ttnn names after `cache_file_name`.

    `cache_mode` is by default the variable TT_TENSOR_CACHE_MODE, or else "check":

    - "check" converts and compares. It writes a missing file, and raises a `CacheError` if the file differs.
    - "refresh" converts, and rewrites a file that differs.
    - "load" only reads the file. It is the mode for placeholders: `tensor` is not touched.
    - "reuse" is "load" where the file exists, and "check" where it does not.

    None or a meta tensor loads the file in any mode, unless `preprocess` supplies a weight to compare it with.
    `cache_overlay`, or else TT_TENSOR_CACHE_OVERLAY, names a folder that is read first and takes every write, so that
    the cache itself can be read-only.

    The file is `<cache_file_name>_dtype_<DTYPE>_layout_<LAYOUT>.tensorbin`, and missing folders are made. As in ttnn,
    `ReplicateTensorToMesh` caches one plain copy that serves any mesh, and `device` needs a `memory_config`.
    `cache_dump_mode` changes nothing, since there is one host.

    A comparison covers the spec, the mesh, the part that each device holds, and every stored byte. Mappers that give
    each device the same part count as equal. No `memory_config` means interleaved DRAM and no `mesh_mapper` a plain
    tensor, in every mode. With no `dtype`, "load" takes whichever the file has.

    Given None or a meta tensor, "check" and "refresh" still call `preprocess`, which may fetch the weight itself. That
    weight is compared with the file, and stored only if `tensor` was None. If they are left with a meta tensor, it must
    have the file's shape.

    "check" rebuilds a damaged file only if the new bytes match its checksum or, where that is lost, what is left of its
    shards. A file that is cut within its header counts as missing. A mesh file of ttnn 0.63 records no placement:
    "check" goes by its bytes, "refresh" rewrites it, and "load" refuses it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = tt.as_tensor(np.ones((2, 3)), tt.bfloat16, cache_file_name=f"{folder}/w")
    ...     tt.as_tensor(None, tt.bfloat16, cache_file_name=f"{folder}/w", cache_mode="load").shape
    Shape([2, 3])
    """
    mode = cache_mode_from(cache_mode)
    expect(cache_dump_mode, DumpTensorMode, "cache_dump_mode")
    for name, value, kind in (
        ("dtype", dtype, DataType),
        ("layout", layout, Layout),
        ("memory_config", memory_config, MemoryConfig),
    ):
        if value is not None:
            expect(value, kind, name)
    if preprocess is not None and not callable(preprocess):
        raise SpecError(f"preprocess must be a function or None, got {show(preprocess)}")
    if device is not None and memory_config is None:
        raise SpecError("a device needs a memory_config; pass one, such as DRAM_MEMORY_CONFIG")
    mapper = None if mesh_mapper is None else as_mapper(mesh_mapper)

    def convert(source: Any, device: MeshDevice | None = None) -> Tensor:
        return from_torch(source, dtype, layout=layout, device=device, memory_config=memory_config, mesh_mapper=mapper)

    if cache_file_name is None:
        return convert(tensor if preprocess is None else preprocess(tensor), device)
    if isinstance(mapper, ReplicateTensorToMeshWrapper):
        mapper = None  # as in ttnn: one plain copy serves every mesh
    entry = Entry.of(cache_file_name, dtype, layout, cache_overlay)
    result = serve(entry, Request(tensor, preprocess, convert, dtype, layout, memory_config, mapper), mode)
    return result if device is None else to_device(mapped(entry, result), device, memory_config)
