import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, flip_a_bit, stamps
from support.llama import write_checkpoint
from support.tensorbin import counting, join, split
from tt_tensor.checkpoint import convert, diff

WRITTEN_BY_TTNN = Path(__file__).parents[1] / "conformance" / "files"
VALUES = np.random.default_rng(0).standard_normal((64, 128)).astype(np.float32)


@pytest.fixture
def between(tmp_path):
    def between(first, second):
        paths = tmp_path / "a.tensorbin", tmp_path / "b.tensorbin"
        for path, tensor in zip(paths, (first, second), strict=True):
            tt.dump_tensor(path, tensor)
        forth, back = diff(*paths), diff(*paths[::-1])
        assert forth.same == back.same == (not forth.different)
        assert [list(one.differs) for one in forth.different] == [list(one.differs) for one in back.different]
        return forth.different[0] if forth.different else None

    return between


def tiled(values, dtype=tt.float32, dim=None, mesh=(1, 2), **options):
    mapper = None if dim is None else tt.ShardTensorToMesh(tt.MeshShape(*mesh), dim)
    return tt.from_numpy(values, dtype, layout=tt.TILE_LAYOUT, mesh_mapper=mapper, **options)


def test_two_caches(model, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    convert(
        write_checkpoint(model, dict.fromkeys(["same", "changed", "hurt", "gone", "narrower"], VALUES)), first / "x"
    )
    arrays = {"same": VALUES, "changed": -VALUES, "hurt": VALUES, "new": VALUES}
    convert(write_checkpoint(model, arrays), second / "x", mesh="1x2")  # its trailers differ, which does not count
    convert(write_checkpoint(model, {"narrower": VALUES}), second / "x", dtype="bfloat4_b")
    flip_a_bit(file_of(second / "x", "hurt"))
    before, calls = stamps(second / "x"), []

    found = diff(first, f"{second}/", progress=lambda *sizes: calls.append(sizes))
    assert not found.same and found.equal == [str(file_of(first / "x", "same"))]
    assert found.only_in_first == [str(file_of(first / "x", "gone"))]
    assert found.only_in_second == [str(file_of(second / "x", "new"))]
    changed, hurt, narrower = found.different
    assert (list(changed.differs), changed.relative_error, changed.pcc) == (["values"], 2, pytest.approx(-1))
    assert list(hurt.differs) == ["damaged"] and hurt.differs["damaged"].startswith(hurt.second)
    assert narrower.differs["spec"] == "dtype bfloat8_b against bfloat4_b" and 0.05 < narrower.relative_error < 0.3
    assert stamps(second / "x") == before and len(calls) == 5 and calls[-1][0] == calls[-1][1] > 0
    assert diff(first, first).same and diff(file_of(first / "x", "same"), second / "x").same


def test_the_values_are_measured_as_numpy_does(between):
    other = VALUES.copy()
    other[3, 5:9] += 0.5
    found = between(tiled(VALUES, dim=1), tiled(other, dim=-1))
    assert (list(found.differs), found.changed_values) == (["values"], 4)
    assert found.max_error == np.abs(other.astype(np.float64) - VALUES).max()
    assert found.relative_error == pytest.approx(np.linalg.norm(other - VALUES) / np.linalg.norm(VALUES))
    assert found.pcc == pytest.approx(np.corrcoef(VALUES.ravel(), other.ravel())[0, 1])
    other[0, 0] = np.nan
    found = between(tiled(VALUES), tiled(other))
    assert found.changed_values == 5 and math.isnan(found.max_error) and "NaN" in found.differs["values"]


@pytest.mark.parametrize(
    ("dims", "differs"), [((None, None), []), ((1, 3), []), ((0, -2), []), ((0, 3), ["placement"])]
)
def test_another_rank(between, dims, differs):
    found = between(tiled(VALUES, dim=dims[0]), tiled(VALUES[None, None], dim=dims[1]))
    assert (list(found.differs), found.changed_values) == (["rank", *differs], 0)
    assert found.differs["rank"] == "shape [64, 128] against [1, 1, 64, 128]"
    assert "values" in between(tiled(VALUES, dim=dims[0]), tiled(-VALUES[None, None], dim=dims[1])).differs


@pytest.mark.parametrize(
    ("other", "differs", "changed"),
    [
        (tiled(VALUES, dim=0), {"placement": "dim 1 in 2 on a 1x2 mesh against dim 0 in 2 on a 1x2 mesh"}, 0),
        (tiled(VALUES, dim=1, mesh=(2, 2)), {"placement": "against dim 1 in 4 on a 2x2 mesh"}, 0),
        (tiled(VALUES), {"placement": "against one device"}, 0),
        (tiled(2 * VALUES), {"placement": "one device", "values": "8192 differ"}, 8192),
        (tiled(VALUES[:32], dim=1), {"spec": "shape [64, 128] against [32, 128]"}, None),
        (tiled(VALUES, dim=1, memory_config=tt.L1_MEMORY_CONFIG), {"spec": "memory config"}, 0),
        (tiled(VALUES, dim=1, tile=tt.Tile([16, 32])), {"spec": "tile"}, 0),
        (tt.to_layout(tiled(VALUES, dim=1), tt.ROW_MAJOR_LAYOUT), {"spec": "layout tile against row_major"}, 0),
    ],
)
def test_the_spec_and_the_placement_are_told_apart(between, other, differs, changed):
    found = between(tiled(VALUES, dim=1), other)
    assert (found.differs.keys(), found.changed_values) == (differs.keys(), changed)
    assert all(text in found.differs[kind] for kind, text in differs.items())


def test_equal_values_in_other_bytes(between):
    zero, one = (tiled(counting(3, 3), pad_value=value) for value in (0, 1))
    assert list(between(zero, one).differs) == ["bytes"]
    assert between(zero, tt.to_layout(tt.from_numpy(counting(3, 3)).pad_to_tile(0), tt.TILE_LAYOUT)) is None


def test_the_files_of_every_ttnn_equal_what_we_write_for_them(tmp_path):
    samples = sorted(WRITTEN_BY_TTNN.glob("0.[678]*.tensorbin"))
    for folder in ("theirs", "ours"):
        (tmp_path / folder).mkdir()
    for sample in samples:
        shutil.copy(sample, tmp_path / "theirs")
        tt.dump_tensor(tmp_path / "ours" / sample.name, tt.load_tensor(sample))
    assert len(diff(tmp_path / "theirs", tmp_path / "ours").equal) == len(samples) > 35
    for first, second in zip(samples, samples[1:] + samples[:1], strict=True):
        (found,) = diff(first, second).different
        assert found.differs and not found.differs.keys() & {"damaged", "unsupported"}


def test_the_callers_composer_changes_nothing(between):
    first, second = tiled(VALUES, dim=0), tiled(VALUES, dim=1)
    with tt.distribute(tt.ConcatMeshToTensor(tt.MeshShape(1, 2), dim=0)):
        assert list(between(first, second).differs) == ["placement"]


def test_a_file_that_lost_its_placement_goes_by_its_bytes(tmp_path):
    paths = [tmp_path / f"{name}.tensorbin" for name in ("new", "old", "other")]
    tt.dump_tensor(paths[0], tiled(VALUES, dim=0), checksum=False)
    root, payload = split(paths[0].read_bytes())
    paths[1].write_bytes(join(root | {"topology": None}, payload))
    paths[2].write_bytes(join(root | {"topology": None}, bytes(4) + payload[4:]))
    assert diff(paths[0], paths[1]).same and diff(paths[1], paths[0]).same
    for path in paths[:2]:
        assert [(list(one.differs), one.changed_values) for one in diff(path, paths[2]).different] == [(["values"], 1)]


def test_what_cannot_be_compared(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    with pytest.raises(tt.CacheError, match=r"holds no \.tensorbin"):
        diff(first, second)
    with pytest.raises(tt.Error, match=r"cannot read .*absent"):
        diff(first, tmp_path / "absent")
    (first / "data.overlappedtensorbin").write_bytes(b"one")
    assert len(diff(first, second).only_in_first) == 1
    (second / "data.overlappedtensorbin").write_bytes(b"two")
    assert list(diff(first, second).different[0].differs) == ["unsupported"]


def test_links_are_followed_and_one_that_leads_nowhere_is_refused(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        tt.as_tensor(np.full((2, 2), value, np.float32), cache_file_name=tmp_path / f"{name}-disk" / "w")
        (tmp_path / name).mkdir()
        (tmp_path / name / "T3K").symlink_to(f"../{name}-disk")
    (found,) = diff(tmp_path / "a", tmp_path / "b").different
    assert found.changed_values == 4
    (tmp_path / "b-disk").rename(tmp_path / "unmounted")
    with pytest.raises(tt.CacheError, match="T3K is a link that leads nowhere"):
        diff(tmp_path / "a", tmp_path / "b")


def test_equal_tensors_under_other_names_make_other_caches(tmp_path):
    for name, dtype in (("a", tt.float32), ("b", None)):
        tt.as_tensor(np.ones((2, 2), np.float32), dtype, cache_file_name=tmp_path / name / "w")
    (found,) = diff(tmp_path / "a", tmp_path / "b").different
    assert (list(found.differs), found.changed_values) == (["name"], 0)
    assert diff(found.first, found.second).same
