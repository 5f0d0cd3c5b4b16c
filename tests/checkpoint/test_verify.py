"""What `verify` says of files that it cannot vouch for, and that it judges as `as_tensor` does."""

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.llama import write_checkpoint
from support.tensorbin import join, split
from tt_tensor.checkpoint import Output, convert, verify

ONES = np.ones((40, 40), np.float32)


def statuses(*arguments, **options):
    lenient, strict = verify(*arguments, **options), verify(*arguments, **options, strict=True)
    found = [finding.status for finding in lenient.files]
    assert lenient.files == strict.files and strict.ok == (set(found) == {"ok"})
    return found, lenient.ok, lenient.checked


def test_a_file_that_the_recipe_no_longer_makes_is_unused(model, out, recipe_file):
    recipe = recipe_file('[[rule]]\nmatch = "w"\ndtype = "bfloat4_b"\n')
    convert(write_checkpoint(model, {"v": ONES, "w": ONES}), out)
    convert(model, out, recipe=recipe)
    assert statuses(out, model, recipe=recipe) == (["ok", "ok", "unused"], True, 3)
    file_of(out, "v").rename(out / "renamed.tensorbin")
    assert statuses(out, model) == (["unused", "ok", "ok", "missing"], False, 3)


def test_files_that_cannot_be_checked_fail_only_a_strict_test(model, out):
    out.mkdir()
    (out / "a.overlappedtensorbin").write_bytes(b"of another format")
    assert statuses(out) == statuses(out / "a.overlappedtensorbin") == (["unsupported"], True, 0)
    tt.dump_tensor(out / "b.tensorbin", tt.from_numpy(ONES))
    root, payload = split((out / "b.tensorbin").read_bytes())
    (out / "c.tensorbin").write_bytes(join(root | {"revision": 2}, payload))
    write_checkpoint(model, {"w": ONES})
    assert statuses(out) == statuses(out, model) == (["unsupported", "unchecked", "unsupported"], True, 0)
    assert statuses(out, model, recipe="default")[1] is False  # its file is missing


def test_another_spelling_of_the_padding_is_the_same_tensor_to_both(model, out):
    out.mkdir()
    tiled = tt.to_layout(tt.from_numpy(ONES, tt.bfloat16).pad_to_tile(0), tt.TILE_LAYOUT)
    tt.dump_tensor(out / "w_dtype_BFLOAT16_layout_TILE.tensorbin", tiled)
    assert tt.as_tensor(ONES, tt.bfloat16, layout=tt.TILE_LAYOUT, cache_file_name=out / "w").spec != tiled.spec
    assert statuses(out, write_checkpoint(model, {"w": ONES}), dtype="bfloat16") == (["ok"], True, 1)


def test_equal_shards_of_another_split_are_another_tensor_to_both(model, out, recipe_file):
    def cache(values, dim):
        mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim)
        tt.as_tensor(values, tt.bfloat8_b, layout=tt.TILE_LAYOUT, mesh_mapper=mapper, cache_file_name=out / "w")

    wide = np.ones((32, 64), np.float32)
    cache(wide.T, 0)
    with pytest.raises(tt.CacheError, match="it has the placements"):
        cache(wide, 1)
    recipe = recipe_file('[[rule]]\nmatch = "w"\nshard = 1\n')
    (found,) = verify(out, write_checkpoint(model, {"w": wide}), recipe=recipe, mesh="1x2").files
    assert found.status == "stale" and found.reason.startswith("it has the placements")


def test_the_source_is_planned_once_however_many_folders_there_are(model, out):
    def recipe(source, target):
        runs.append(1)
        yield Output("w", source["w"])

    runs = []
    for n in range(5):
        tt.as_tensor(ONES, cache_file_name=out / str(n) / "expert")
    assert statuses(out, write_checkpoint(model, {"w": ONES}), recipe=recipe)[0] == ["unchecked"] * 5 + ["missing"]
    assert len(runs) == 2  # with and without `strict`


def test_a_linked_folder_is_not_passed_over_in_silence(tmp_path):
    for folder in ("cache/own", "elsewhere"):
        tt.as_tensor(np.ones((2, 2), np.float32), cache_file_name=tmp_path / folder / "w")
    cache = tmp_path / "cache"
    (cache / "alias").symlink_to("own")
    assert verify(cache, strict=True).ok
    (cache / "linked").symlink_to(tmp_path / "elsewhere")
    assert verify(cache).ok and not verify(cache, strict=True).ok
    assert [file.path for file in verify(cache).files if file.status == "unchecked"] == [str(cache / "linked")]
    with pytest.warns(UserWarning, match="linked was left out"):
        tt.checkpoint.diff(cache, tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ({}, ""),
        ({"mesh": "1x1", "dtype": "bfloat8_b", "rounding": "ttnn"}, ""),
        ({"mesh": "1x2"}, "its board is n150, not n300"),
        ({"dtype": "bfloat4_b"}, "its dtype is bfloat8_b, not bfloat4_b"),
        ({"rounding": "search"}, "its rounding is ttnn, not search"),
        ({"raw": True}, "it was made without --raw"),
    ],
)
def test_a_named_target_counts_even_if_the_python_recipe_is_not_run(model, out, option, reason):
    convert(write_checkpoint(model, {"w": ONES}), out, recipe=lambda source, _: [Output("w", source["w"])])
    (found,) = verify(out, model, **option).files
    assert (found.status, found.reason) == ("stale" if reason else "ok", reason)
