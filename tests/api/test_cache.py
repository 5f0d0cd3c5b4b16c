import os

import numpy as np
import pytest

import tt_tensor as tt
from support.one_weight_cache import PLACEHOLDER, WEIGHT, line
from support.tensorbin import file_bytes, join, replace, split
from tt_tensor.serialization import open_file

MODES = ["check", "refresh", "load"]
MESH = tt.MeshShape(2, 4)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "layers.0.w_dtype_None_layout_ROW_MAJOR.tensorbin"),
        ({"dtype": tt.bfloat16, "layout": tt.TILE_LAYOUT}, "layers.0.w_dtype_BFLOAT16_layout_TILE.tensorbin"),
        ({"dtype": tt.bfloat8_b, "layout": None}, "layers.0.w_dtype_BFLOAT8_B_layout_None.tensorbin"),
    ],
)
def test_the_file_has_ttnns_name_and_bytes_and_then_a_trailer(cache, options, name):
    made = tt.as_tensor(WEIGHT, cache_file_name=cache.folder / "new" / "layers.0.w", **options)
    path = cache.folder / "new" / name
    plain = file_bytes(tt.from_numpy(WEIGHT, **{"layout": tt.ROW_MAJOR_LAYOUT} | options))
    assert os.listdir(path.parent) == [name]
    assert path.read_bytes()[: open_file(path).trailer.body_size] == plain == file_bytes(made)
    loaded = tt.as_tensor(None, cache_file_name=str(path.parent / "layers.0.w"), cache_mode="load", **options)
    assert file_bytes(loaded) == plain


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("by_ttnn", [False, True])
def test_a_good_file_is_never_rewritten(cache, mode, by_ttnn):
    made = cache.get(mesh_mapper=line(4))
    if by_ttnn:
        tt.dump_tensor(cache.path, made, checksum=False)
    before = cache.state()
    np.testing.assert_array_equal(tt.to_numpy(cache.get(WEIGHT, mode, mesh_mapper=line(4))), WEIGHT)
    assert cache.state() == before


def test_a_stale_file_of_ttnns_is_noticed(cache):
    tt.dump_tensor(cache.path, cache.get(mesh_mapper=line(4)), checksum=False)
    changed = WEIGHT.copy()
    changed[-1, -1] = 0
    cache.refuses(r"other values in the shard at \[0, 3\]", changed, mesh_mapper=line(4))


def test_a_torch_source_is_preprocessed_once(cache):
    torch = pytest.importorskip("torch")
    calls = []
    for _ in range(2):
        made = cache.get(torch.from_numpy(WEIGHT), preprocess=lambda source: calls.append(1) or source.T)
        np.testing.assert_array_equal(tt.to_numpy(made), WEIGHT.T)
    assert len(calls) == 2
    cache.refuses("other values", WEIGHT, preprocess=lambda source: -source.T)


def test_load_touches_neither_the_source_nor_the_folder(cache):
    cache.get()
    (cache.folder / ".tt-tensor-0.partial").touch()
    before = cache.state()
    np.testing.assert_array_equal(tt.to_numpy(cache.get(object(), "load", preprocess=pytest.fail)), WEIGHT)
    assert cache.state() == before


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"dtype": tt.bfloat16}, "the dtype .*BFLOAT16, not .*FLOAT32"),
        ({"layout": tt.TILE_LAYOUT}, "the layout .*TILE"),
    ],
)
@pytest.mark.parametrize("mode", ["check", "load"])
def test_a_file_under_the_wrong_name_is_refused(cache, other, message, mode):
    cache.folder.mkdir()
    tt.dump_tensor(cache.path, tt.from_numpy(WEIGHT, **other))
    cache.refuses(message, WEIGHT, mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_sharded_memory_config_matches_itself(cache, mode):
    grid = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 0))])
    flat = tt.MemoryConfig(tt.TensorMemoryLayout.WIDTH_SHARDED, tt.BufferType.L1, tt.ShardSpec(grid, [16, 16]))
    for config in (flat, tt.MemoryConfig(tt.BufferType.L1, tt.NdShardSpec([8, 32], grid))):
        made = cache.get(WEIGHT, "refresh", memory_config=config)
        before = cache.state()
        assert cache.get(WEIGHT, mode, memory_config=config).spec == made.spec
        assert cache.state() == before


@pytest.mark.parametrize("mode", MODES)
def test_mappers_that_act_alike_share_a_file(cache, mode):
    cache.get(mesh_mapper=line(4))
    before = cache.state()
    for mapper in (line(4, -1), tt.ShardTensor2dMesh((1, 4), (1, 4), (0, 1))):
        np.testing.assert_array_equal(tt.to_numpy(cache.get(WEIGHT, mode, mesh_mapper=mapper)), WEIGHT)
    assert cache.state() == before


def test_another_placement_is_noticed_though_every_byte_agrees(cache):
    cache.get(np.ones((4, 2)), mesh_mapper=line(2, 0))
    cache.refuses("placements", np.ones((2, 4)), mesh_mapper=line(2, 1))


def test_load_takes_a_split_that_leaves_devices_empty(cache):
    with pytest.warns(UserWarning, match="only 6"):
        cache.get(WEIGHT[:, :12], mesh_mapper=line(8))
    np.testing.assert_array_equal(tt.to_numpy(cache.get(None, "load", mesh_mapper=line(8))), WEIGHT[:, :12])


def test_a_mesh_file_with_no_topology_is_checked_by_its_bytes(cache):
    root, payload = split(file_bytes(cache.get(mesh_mapper=line(4))))
    replace(cache.path, join(root | {"topology": None}, payload))
    np.testing.assert_array_equal(tt.to_numpy(cache.get(mesh_mapper=line(4))), WEIGHT)
    cache.refuses("other values", PLACEHOLDER, mesh_mapper=line(4))
    cache.refuses("does not record how", None, "load", mesh_mapper=line(4))
    cache.get(WEIGHT, "refresh", mesh_mapper=line(4))
    np.testing.assert_array_equal(tt.to_numpy(cache.get(None, "load", mesh_mapper=line(4))), WEIGHT)


@pytest.mark.parametrize("mode", MODES)
def test_a_replicated_weight_is_one_plain_copy_for_any_mesh(cache, mode):
    cache.get(mesh_mapper=tt.ReplicateTensorToMesh(MESH), memory_config=tt.L1_MEMORY_CONFIG)
    assert open_file(cache.path).header.mesh_shape == [1, 1]
    device = tt.open_mesh_device(tt.MeshShape(1, 2))
    try:
        mapper = tt.ReplicateTensorToMesh(device)
        tensor = cache.get(WEIGHT, mode, mesh_mapper=mapper, device=device, memory_config=tt.L1_MEMORY_CONFIG)
        assert (tensor.device(), tensor.memory_config()) == (device, tt.L1_MEMORY_CONFIG)
        assert [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)] == [WEIGHT.tolist()] * 2
    finally:
        tt.close_mesh_device(device)


@pytest.mark.parametrize("mode", MODES)
def test_with_no_cache_file_it_only_converts(mode):
    tensor = tt.as_tensor(WEIGHT, preprocess=np.negative, mesh_mapper=tt.ReplicateTensorToMesh(MESH), cache_mode=mode)
    assert [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)] == [(-WEIGHT).tolist()] * 8


def test_none_with_no_cache_file_gives_none_as_in_ttnn():
    assert tt.as_tensor(None, tt.bfloat16) is None


def test_the_variable_sets_the_default_mode_and_the_argument_wins(cache, monkeypatch):
    cache.get()
    monkeypatch.setenv("TT_TENSOR_CACHE_MODE", "load")
    np.testing.assert_array_equal(tt.to_numpy(cache.get(PLACEHOLDER)), WEIGHT)
    cache.refuses("other values", PLACEHOLDER, "check")
    monkeypatch.setenv("TT_TENSOR_CACHE_MODE", "")
    cache.refuses("other values", PLACEHOLDER)
    monkeypatch.setenv("TT_TENSOR_CACHE_MODE", "laod")
    with pytest.raises(tt.SpecError, match="TT_TENSOR_CACHE_MODE is 'laod'; it must be one of check, refresh, load"):
        cache.get()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor": None}, 'cache_mode="load"'),
        ({"dtype": "float"}, "dtype must be"),
        ({"layout": 1}, "layout must be"),
        ({"memory_config": "L1"}, "memory_config must be"),
        ({"device": object()}, "needs a memory_config"),
        ({"preprocess": 3}, "preprocess must be"),
        ({"mesh_mapper": MESH}, "as the mapper"),
        ({"cache_dump_mode": 1}, "cache_dump_mode must be"),
        ({"cache_mode": ["load"]}, "cache_mode is"),
        ({"cache_file_name": 3}, "no file name"),
    ],
)
def test_bad_arguments_write_nothing(cache, options, message):
    with pytest.raises(tt.SpecError, match=f"as_tensor: .*{message}"):
        tt.as_tensor(**{"tensor": WEIGHT, "cache_file_name": cache.folder / "w"} | options)
    assert not cache.folder.exists()


def test_a_file_in_place_of_the_folder_is_named(cache):
    cache.folder.write_text("notes")
    with pytest.raises(tt.Error, match=r"cannot make the folder .*cache"):
        cache.get()
    assert cache.folder.read_text() == "notes"
