"""The loader of the ttnn after 0.81.1: we refuse the revisions that it refuses, and write nothing that it refuses."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.tensorbin import counting, file_bytes, join, split
from tt_tensor.core.tensor import host_storage
from tt_tensor.serialization import Trailer, UnsupportedError, open_file

WRITTEN_BY_TTNN = Path(__file__).parents[1] / "conformance" / "files"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.tensorbin"


def complaint(data):
    """A plain model of that loader's two rules about a topology."""
    root, _ = split(data)
    offsets = {tuple(shard["at"]["values"]): shard["location"][1]["offset"] for shard in root["shards"]}
    topology = root["topology"]
    listed = [tuple(at["values"]) for at in topology["coordinates"]]
    if set(offsets) - set(listed):
        return "a shard is not covered"
    positions = itertools.product(*map(range, topology["distribution"]["values"]))
    groups = {}
    for at, position in zip(listed, positions, strict=True):
        group = tuple(index for index, axis in zip(position, topology["placements"], strict=True) if axis["sharded"])
        if at in offsets and groups.setdefault(group, offsets[at]) != offsets[at]:
            return "replicas differ"
    return None


def shard_values(tensor):
    return [tt.to_numpy(shard).tobytes() for shard in tt.get_device_tensors(tensor)]


def dumped(path, tensor):
    tt.dump_tensor(path, tensor)
    assert complaint(path.read_bytes()) is None
    loaded = tt.load_tensor(path)
    assert shard_values(loaded) == shard_values(tensor)
    return loaded


@pytest.mark.parametrize("revision", [2, 2**32 - 1])
def test_a_later_revision_is_refused_whatever_else_it_changed(path, revision):
    root, payload = split(file_bytes(tt.from_numpy(counting(3))))
    path.write_bytes(join(root | {"revision": 1}, payload))
    assert tt.to_numpy(tt.load_tensor(path)).tolist() == [0, 1, 2]
    for change in ({}, {"spec": None}):
        path.write_bytes(join(root | {"revision": revision} | change, payload))
        with pytest.raises(UnsupportedError, match=f"w.tensorbin: it has revision {revision} .*upgrade"):
            tt.load_tensor(path)


def test_damage_that_reads_as_a_later_revision_is_damage(path):
    root, payload = split(file_bytes(tt.from_numpy(counting(3))))
    sound, flipped = (join(root | {"revision": revision}, payload) for revision in (1, 3))
    path.write_bytes(flipped + Trailer.of([sound]).encode())
    with pytest.raises(tt.FormatError, match="checksum") as caught:
        open_file(path)
    assert not isinstance(caught.value, UnsupportedError)


def test_every_sample_is_written_again_in_a_form_that_it_loads(path):
    samples = sorted(WRITTEN_BY_TTNN.glob("0.[678]*.tensorbin"))
    assert any(
        sample.name.startswith("0.63") and len(host_storage(tt.load_tensor(sample)).shards) > 1 for sample in samples
    )
    for sample in samples:
        dumped(path, tt.load_tensor(sample))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"placements": [{"sharded": False, "dim": -1}]}, "replicas differ"),
        ({"coordinates": [{"values": [0, 0]}, {"values": [1, 0]}]}, "a shard is not covered"),
    ],
)
def test_a_topology_that_the_shards_belie_is_not_written_nor_replaced_by_a_guess(path, change, fault):
    root, payload = split(file_bytes(tt.from_numpy(counting(4, 4), mesh_mapper=tt.ShardTensorToMesh((1, 2), 1))))
    path.write_bytes(join(root | {"topology": root["topology"] | change}, payload))
    assert complaint(path.read_bytes()) == fault
    with pytest.raises(tt.SpecError, match="composer"):
        tt.to_numpy(dumped(path, tt.load_tensor(path)))


def test_one_device_of_a_replicated_tensor_was_written_to(path):
    device = tt.open_mesh_device(tt.MeshShape(1, 2))
    try:
        tensor = tt.from_numpy(counting(32, 32), device=device)
        tt.copy_host_to_device_tensor(tt.from_numpy(-counting(32, 32)), tt.get_device_tensors(tensor)[1])
        assert len(set(shard_values(dumped(path, tensor)))) == 2
    finally:
        tt.close_mesh_device(device)


@pytest.mark.parametrize("second", [1, 2])
def test_host_shards_on_a_mesh_of_one_axis(path, second):
    halves = [tt.from_numpy(np.int32([value])) for value in (1, second)]
    dumped(path, tt.from_host_shards(halves, tt.MeshShape([2])))
    dumped(path, tt.from_host_shards([halves[0]] * 2, tt.MeshShape([2])))
