import ctypes
import gc
import mmap
import os
import resource
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
import ttnn

import tt_tensor as tt
from conformance.suites.builders import memory_config, values
from support.real_ttnn import mapper, observed
from tt_tensor.api.files import parts_of
from tt_tensor.bridge import handover
from tt_tensor.core.tensor import host_storage

SOURCE = values((2, 64, 96), "float32", "small", 0)
GRID = {"buffer": "L1", "grid": [[0, 0, 1, 1]], "orientation": "COL_MAJOR"}
MEMORIES = [
    {"buffer": "L1"},
    GRID | {"layout": "HEIGHT_SHARDED", "shard": [32, 96]},
    GRID | {"layout": "BLOCK_SHARDED", "shard": [64, 64]},
    GRID | {"nd": [1, 32, 32]},
    GRID | {"nd": [1, 32, 96]},
]
MAPPERS = {
    "plain": None,
    "line": mapper((2, 4), -1, part=[8]),
    "replicas": mapper((2, 4), None, part=[8]),
    "grid": mapper((2, 4), 0, 2),
    "half replicas": mapper((2, 4), None, 1),
    "submesh": mapper((2, 4), 0, None, part=(2, 3), offset=(0, 1)),
}
FORMS = [(dtype.name, "TILE") for dtype in tt.DataType if dtype is not tt.fp8_e4m3]
FORMS += [(dtype.name, "ROW_MAJOR") for dtype in tt.DataType if not dtype.name.endswith("_B")]


def crosses_both_ways(theirs):
    ours = tt.from_ttnn(theirs)
    back = tt.to_ttnn(ours)
    assert observed(ours) == observed(theirs) == observed(back)
    assert back.memory_config() == theirs.memory_config()
    return ours, back


@pytest.mark.parametrize("placed", MAPPERS)
@pytest.mark.parametrize(("dtype", "layout"), FORMS)
def test_every_dtype_layout_and_mesh_crosses(dtype, layout, placed):
    options = {"layout": getattr(ttnn.Layout, layout), "mesh_mapper": MAPPERS[placed]}
    theirs = ttnn.from_torch(SOURCE, getattr(ttnn.DataType, dtype), **options)
    ours, back = crosses_both_ways(theirs)
    assert back.spec == theirs.spec
    if not dtype.endswith(("_B", "E4M3")):
        np.testing.assert_array_equal(tt.to_numpy(ours).astype(np.float32), SOURCE)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize(("dtype", "layout"), [("BFLOAT8_B", "TILE"), ("BFLOAT16", "ROW_MAJOR")])
def test_every_memory_config_crosses_to_the_same_file(dtype, layout, memory):
    def made(library):
        options = {"layout": getattr(library.Layout, layout), "memory_config": memory_config(library, memory)}
        return library.from_torch(SOURCE, getattr(library.DataType, dtype), **options)

    ours, back = crosses_both_ways(made(ttnn))
    assert ours.spec == made(tt).spec
    ttnn.dump_tensor("back.tensorbin", back)
    ttnn.dump_tensor("theirs.tensorbin", made(ttnn))
    assert Path("back.tensorbin").read_bytes() == Path("theirs.tensorbin").read_bytes()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ttnn.from_torch(torch.tensor(3.0)),
        lambda: ttnn.from_torch(torch.zeros(0, 5)),
        lambda: ttnn.from_torch(SOURCE).pad([3, 70, 100], [0, 0, 0], 7),
        lambda: ttnn.from_torch(SOURCE[:, :40, :40]).pad_to_tile(1).to(ttnn.TILE_LAYOUT),
        lambda: ttnn.from_torch(SOURCE, ttnn.bfloat4_b, tile=ttnn.Tile([16, 32], True)),
        lambda: ttnn.from_host_shards([ttnn.from_torch(part) for part in SOURCE], ttnn.MeshShape(1, 2)),
        lambda: ttnn.get_device_tensors(ttnn.from_torch(SOURCE, mesh_mapper=MAPPERS["grid"]))[5],
    ],
)
def test_unusual_tensors_cross(make):
    crosses_both_ways(make())


def test_every_fp8_code_crosses():
    codes = np.arange(256, dtype=np.uint8)
    ours = tt.from_numpy(codes.view(ml_dtypes.float8_e4m3fn), tt.fp8_e4m3)
    assert observed(tt.to_ttnn(ours)) == observed(ours)


def test_replicas_are_copied_once():
    ours = tt.from_ttnn(ttnn.from_torch(SOURCE, mesh_mapper=MAPPERS["half replicas"]))
    buffer = tt.to_ttnn(ours).host_buffer()
    addresses = {handover.shard_of(ttnn, buffer, at).ctypes.data for at in ours.tensor_topology().mesh_coords()}
    assert len(addresses) == len(host_storage(ours).distinct()) == 4


def test_ttnn_can_write_into_what_it_was_handed_and_ours_keeps_its_values(mesh):
    ours = tt.from_torch(SOURCE, mesh_mapper=tt.ShardTensorToMesh((2, 4), 1))
    theirs = tt.to_ttnn(ours)
    copy = tt.from_ttnn(theirs)
    shard = handover.shard_of(ttnn, theirs.host_buffer(), (0, 0))
    ttnn.copy_device_to_host_tensor(theirs.to(mesh), theirs)
    ctypes.memset(shard.ctypes.data, 1, shard.size)
    assert torch.equal(tt.to_torch(ours), SOURCE) and torch.equal(tt.to_torch(copy), SOURCE)


def test_no_file_descriptor_or_memory_is_left_behind():
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), int(Path("/proc/self/statm").read_text().split()[0]) * 4096

    ours = tt.zeros((1024, 1024), tt.float32)
    tt.to_ttnn(ours)
    descriptors, size = held()
    kept = [tt.to_ttnn(ours) for _ in range(50)]
    assert held()[0] == descriptors and held()[1] >= size + (190 << 20)
    del kept
    assert held()[1] < size + (20 << 20)
    assert "memfd:tt_tensor" not in Path("/proc/self/maps").read_text() and not os.listdir()


def test_a_ttnn_that_reads_its_files_instead_of_mapping_them_gets_the_bytes_too(monkeypatch):
    load = handover.load_file
    ours = tt.from_torch(SOURCE, tt.bfloat16)
    monkeypatch.setattr(handover, "load_file", lambda *args: ttnn.from_torch(ttnn.to_torch(load(*args))))
    assert observed(tt.to_ttnn(ours)) == observed(ours)


def test_a_mapping_of_only_a_part_of_the_file_is_not_replaced(monkeypatch):
    """Its neighbours in memory would be replaced with it."""
    parts = parts_of(tt.zeros((64, 64), tt.float32))
    size, descriptor = sum(map(len, parts)), handover._libc.memfd_create(b"tt_tensor", 1)
    os.ftruncate(descriptor, size)
    for length in (size, mmap.PAGESIZE):
        mapped = np.frombuffer(mmap.mmap(descriptor, length), np.uint8)
        monkeypatch.setattr(handover, "shard_of", lambda *_, mapped=mapped: mapped[len(parts[0]) :])
        found = handover._mapping_of(ttnn, ttnn.from_torch(SOURCE), parts[0], size)
        assert found == (mapped.ctypes.data if length == size else None)
    os.close(descriptor)


def test_a_lack_of_memory_is_an_error():
    ours, limits = tt.zeros((4096, 4096), tt.float32), resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + (16 << 20), limits[1]))
    try:
        with pytest.raises(tt.ConversionError, match="cannot hand"):
            tt.to_ttnn(ours)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.mark.parametrize("shape", [(32, 0), (0,)])
def test_an_empty_tensor_that_would_kill_ttnn_is_refused(shape):
    def empty(memory):
        return tt.from_torch(torch.zeros(shape), layout=tt.TILE_LAYOUT, memory_config=memory_config(tt, GRID | memory))

    with pytest.raises(tt.ConversionError, match="last dimension is 0"):
        tt.to_ttnn(empty({"nd": [32, 32]}))
    assert list(tt.to_ttnn(empty({"layout": "WIDTH_SHARDED", "shard": [32, 32]})).shape) == list(shape)


def test_what_cannot_cross_is_named(mesh):
    with pytest.raises(tt.DeviceError, match=r"from_ttnn: .*ttnn\.from_device"):
        tt.from_ttnn(ttnn.from_torch(SOURCE).to(mesh))
    with pytest.raises(tt.SpecError, match=r"from_ttnn: .*must be a ttnn\.Tensor"):
        tt.from_ttnn(tt.from_torch(SOURCE))
    with pytest.raises(tt.SpecError, match=r"to_ttnn: .*ttnn's"):
        tt.to_ttnn(ttnn.from_torch(SOURCE))


@pytest.mark.parametrize(
    "call",
    [
        lambda: tt.from_torch(SOURCE, ttnn.bfloat16),
        lambda: tt.from_torch(SOURCE, layout=ttnn.TILE_LAYOUT),
        lambda: tt.from_torch(SOURCE, memory_config=ttnn.L1_MEMORY_CONFIG),
        lambda: tt.from_torch(SOURCE, layout=tt.TILE_LAYOUT, tile=ttnn.Tile([16, 32])),
        lambda: tt.from_torch(SOURCE, mesh_mapper=MAPPERS["line"]),
        lambda: tt.from_torch(SOURCE, spec=ttnn.from_torch(SOURCE).spec),
        lambda: tt.as_tensor(SOURCE, ttnn.bfloat16, cache_file_name="w"),
        lambda: tt.as_tensor(SOURCE, mesh_mapper=ttnn.ReplicateTensorToMeshWrapper(MAPPERS["replicas"])),
        lambda: tt.zeros((2, 2), ttnn.bfloat16),
        lambda: tt.to_dtype(tt.from_torch(SOURCE), ttnn.bfloat16),
        lambda: tt.to_layout(tt.from_torch(SOURCE), ttnn.TILE_LAYOUT),
        lambda: tt.to_torch(ttnn.from_torch(SOURCE)),
        lambda: tt.dump_tensor("w.tensorbin", ttnn.from_torch(SOURCE)),
        lambda: tt.TensorSpec((2, 2), ttnn.bfloat16, tt.TILE_LAYOUT),
        lambda: tt.MemoryConfig(ttnn.TensorMemoryLayout.INTERLEAVED, ttnn.BufferType.L1),
    ],
)
def test_our_functions_say_when_they_are_given_one_of_ttnns_values(call):
    with pytest.raises(tt.Error, match="ttnn's"):
        call()
