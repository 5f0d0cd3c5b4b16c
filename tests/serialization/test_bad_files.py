"""Each defect has its own message, and no damage gives anything but a usable tensor or a FormatError."""

import functools
import subprocess
import sys
import textwrap

import flatbuffers
import numpy as np
import pytest

import tt_tensor as tt
from support.tensorbin import counting, every_field, file_bytes, frame, join, split
from tt_tensor.api.files import tensor_in
from tt_tensor.serialization import flatbuffer, header, schema
from tt_tensor.serialization.reader import parse_file


@pytest.fixture
def load(tmp_path):
    def load(data):
        path = tmp_path / "weight.tensorbin"
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        return tt.load_tensor(path)

    return load


def two_shards():
    mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0)
    return file_bytes(tt.from_numpy(counting(4, 32), tt.bfloat16, layout=tt.TILE_LAYOUT, mesh_mapper=mapper))


def changed(data, path, value):
    root, payload = split(data)
    *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    functools.reduce(lambda table, step: table[step], steps, root)[last] = value
    return join(root, payload)


CORE = {"x": 0, "y": 0}
GRID = {"ranges": [{"first": CORE, "last": CORE}]}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("spec", None, "Root table has no spec"),
        ("spec.layout.page", None, "Layout table has no page"),
        ("spec.shape", [2, 33], "has 2048 bytes, where BFLOAT16 of the padded shape .32, 64. takes 4096"),
        ("spec.shape", [0, 32], "has 2048 bytes, where .* takes 0"),
        ("spec.shape", [2**32 - 64] * 3, r"2\*\*64 bytes"),
        ("spec.layout.dtype", "FLOAT32", "takes 4096"),
        ("spec.layout.alignment", [0, 32], "alignment"),
        ("spec.layout.alignment", [1], "must be a multiple"),
        ("spec.layout.page.1.tile.height", 7, "no tile is 7x32"),
        ("spec.layout.page.1.tile.face_height", 8, "faces of"),
        ("spec.layout.memory.buffer", "SYSTEM_MEMORY", "no memory of a chip"),
        ("spec.layout.memory.given_as_nd", True, "NdShardSpec"),
        ("spec.layout.memory.shard_2d", {"grid": GRID, "height": 32, "width": 32, "logical": True}, "ttnn 0.63"),
        ("spec.layout.memory.shard_2d", {"grid": GRID}, "is empty"),
        ("mesh.values", [1, 1], r"shard at \[0, 1\] is not on the mesh \[1, 1\]"),
        ("mesh.values", [2], "not on the mesh"),
        ("mesh.values", [0, 2], "MeshShape"),
        ("mesh.values", [], "mesh"),
        ("mesh.values", [2**32 - 1] * 32, "limit is 4096"),
        ("shards", [], "lists no shard"),
        ("shards.1.at.values", [0, 0], r"two shards at \[0, 0\]"),
        ("shards.1.location.1.offset", 2046, "overlap"),
        ("shards.1.location.1.offset", 2049, "middle of a value"),
        ("shards.1.location.1.offset", 2**64 - 2, "cut short"),
        ("shards.1.location.1.size", 2047, "has 2047 bytes"),
        ("shards.1.location.1.size", 2**64 - 1, "takes 2048"),
        ("topology.placements", [], "0 placements"),
        ("topology.distribution.values", [3], "2 coordinates for the distribution .3."),
    ],
)
def test_an_inconsistent_header_is_named_with_its_file(load, path, value, message):
    with pytest.raises(tt.FormatError, match=f"weight.tensorbin: .*{message}"):
        load(changed(two_shards(), path, value))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut short: it has 0 bytes"),
        (b"\xff" * 8 + b"\x05" + bytes(100), r"\.bin format of ttnn 0\.62"),
        (b"version 1 of some text file\n" * 9, "no .tensorbin file"),
        (bytes(4096), "header of 0 bytes is damaged"),
        (frame(b"", b"", 64)[:40], "header ends at byte 72, and the file at 40"),
        (frame(b"", bytes(8), 60), "no multiple of 8"),
    ],
)
def test_other_files_are_refused(load, data, message):
    with pytest.raises(tt.FormatError, match=message):
        load(data)


def test_an_unknown_dtype_points_to_a_newer_ttnn(load):
    data, other = (changed(two_shards(), "spec.layout.dtype", name) for name in ("FLOAT32", "INT8"))
    with pytest.raises(tt.FormatError, match=r"dtype has the unknown code 9.*newer ttnn"):
        load(bytes(a if a == b else 9 for a, b in zip(data, other, strict=True)))


def test_an_identifier_and_unknown_fields_are_ignored(load, monkeypatch):
    root, payload = split(two_shards())
    writer = flatbuffer._Writer()
    unknown = schema.Field("unknown", "uint", 5, required=False, limit=None)
    monkeypatch.setitem(schema.TABLES, "Root", [*schema.TABLES["Root"], unknown])
    writer.builder.Finish(writer.table("Root", root | {"revision": 1, "unknown": 7}), b"TTNB")
    monkeypatch.undo()
    buffer = bytes(writer.builder.Output())
    assert flatbuffers.util.BufferHasIdentifier(buffer, 0, b"TTNB")
    assert file_bytes(load(frame(buffer, payload))) == two_shards()


def test_every_cut_is_noticed():
    data = np.frombuffer(two_shards(), np.uint8)
    for size in range(data.size):
        with pytest.raises(tt.FormatError, match="cut short"):
            parse_file("f", data[:size])


@pytest.mark.parametrize("which", range(2))
def test_any_changed_header_byte_gives_a_usable_tensor_or_a_format_error(which):
    data = np.frombuffer(file_bytes(every_field()[which]), np.uint8)
    outcomes = set()
    for at in range(8 + int.from_bytes(data[:8], "little")):
        for mask in (0x01, 0x04, 0xFF):
            damaged = data.copy()
            damaged[at] ^= mask
            try:
                tensor = tensor_in(parse_file("f", damaged))
            except tt.FormatError:
                outcomes.add("refused")
                continue
            outcomes.add("usable")
            for shard in tt.get_device_tensors(tensor):
                assert tt.to_numpy(shard).shape == tuple(tensor.shape)
    assert outcomes == {"refused", "usable"}


def test_the_header_may_have_16_mib_and_no_more(load):
    root, payload = split(two_shards())
    buffer = flatbuffer.build(root)
    assert header.MAX_SIZE == 16 * 2**20
    assert file_bytes(load(frame(buffer, payload, header.MAX_SIZE))) == two_shards()
    with pytest.raises(tt.FormatError, match="over the limit of 16777216"):
        load(frame(buffer, payload, header.MAX_SIZE + 8))


def test_the_rank_may_be_32_and_no_more(load):
    data = file_bytes(tt.from_numpy(np.ones((1,) * 32, np.float32)))
    assert len(load(data).shape) == 32
    root, payload = split(data)
    root["spec"]["shape"].append(1)
    with pytest.raises(tt.FormatError, match="shape has 33 entries, and the limit is 32"):
        load(join(root, payload))


def test_a_dimension_must_stay_below_2_to_the_32_when_padded(load):
    rows = file_bytes(tt.from_numpy(np.ones((0, 1), np.uint8)))
    assert load(changed(rows, "spec.shape", [0, 2**32 - 1])).shape == [0, 2**32 - 1]
    tiles = file_bytes(tt.from_numpy(np.ones((0, 1), np.uint8), layout=tt.TILE_LAYOUT))
    with pytest.raises(tt.FormatError, match="padded shape"):
        load(changed(tiles, "spec.shape", [0, 2**32 - 1]))


@pytest.mark.parametrize("zero_at", range(3))
@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("dtype", [tt.uint8, tt.float32, tt.bfloat8_b])
def test_an_empty_tensor_is_refused_if_no_array_can_have_its_shape(load, zero_at, devices, dtype):
    mapper = tt.ShardTensorToMesh(tt.MeshShape(1, devices), (zero_at + 1) % 3)
    empty = file_bytes(tt.from_numpy(np.ones((0, 0, 0)), dtype, mesh_mapper=mapper))

    def with_sizes(*sizes):
        return load(changed(empty, "spec.shape", [*sizes[:zero_at], 0, *sizes[zero_at:]]))

    largest = with_sizes(2**30 // devices, 2**30 - 32)
    assert tt.to_numpy(largest).size == 0 and "shape" in repr(largest).lower()
    with pytest.raises(tt.FormatError, match="too large for any array"):
        with_sizes(2**30 // devices, 2**30)


def test_a_mesh_may_have_4096_devices_and_no_more(load):
    values = counting(4096, dtype=np.int32)
    data = file_bytes(tt.from_numpy(values, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(64, 64), 0)))
    np.testing.assert_array_equal(tt.to_numpy(load(data)), values)
    with pytest.raises(tt.FormatError, match="4097 devices, and the limit is 4096"):
        load(changed(two_shards(), "mesh.values", [1, 4097]))
    root, payload = split(two_shards())
    root["shards"] += root["shards"][:1] * 4095
    with pytest.raises(tt.FormatError, match="shards has 4097 entries"):
        load(join(root, payload))


def test_a_grid_may_have_512_rectangles_and_no_more(load):
    grid = tt.CoreRangeSet([tt.CoreRange((2 * x, 0), (2 * x, 0)) for x in range(512)])
    config = tt.MemoryConfig(tt.BufferType.L1, tt.NdShardSpec([2, 1, 4], grid))
    data = file_bytes(tt.from_numpy(counting(2, 2, 4), memory_config=config))
    assert load(data).memory_config() == config
    with pytest.raises(tt.FormatError, match="ranges has 513 entries"):
        load(changed(data, "spec.layout.memory.shard_nd.grid.ranges", GRID["ranges"] * 513))


def test_equal_memory_configs_given_in_other_forms_keep_their_own_headers():
    grid = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 0))])
    flat = tt.MemoryConfig(tt.TensorMemoryLayout.HEIGHT_SHARDED, tt.BufferType.L1, tt.ShardSpec(grid, [2, 4]))
    nd = tt.MemoryConfig(tt.BufferType.L1, tt.NdShardSpec([2, 4], grid))
    roots = [split(file_bytes(tt.from_numpy(counting(4, 4), memory_config=config)))[0] for config in (flat, nd)]
    assert [root["spec"]["layout"]["memory"]["given_as_nd"] for root in roots] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_count_or_size_in_a_header_makes_the_reader_allocate(tmp_path):
    for index, tensor in enumerate(every_field()):
        tt.dump_tensor(tmp_path / f"{index}.tensorbin", tensor)
    script = """
        import os, resource, tt_tensor as tt
        tt.load_tensor("0.tensorbin")  # which imports the library
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20),) * 2)
        refused = 0
        for name in os.listdir():
            data = open(name, "rb").read()
            for at in range(0, int.from_bytes(data[:8], "little"), 4):
                for word in (0x00FFFFF8, 0x7FFFFFFF):
                    with open("damaged.tensorbin", "wb") as file:
                        file.write(data[:at] + word.to_bytes(4, "little") + data[at + 4 :])
                    try:
                        tt.load_tensor("damaged.tensorbin")
                    except tt.FormatError:
                        refused += 1
                    os.unlink("damaged.tensorbin")
        print(refused)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 300
