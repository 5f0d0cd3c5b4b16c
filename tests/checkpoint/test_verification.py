"""What `verify` finds, what it says of files that it cannot vouch for, and that it judges as `as_tensor` does."""

import os

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, flip_a_bit, stamps
from support.llama import write_checkpoint
from support.tensorbin import join, split
from tt_tensor.checkpoint import Output, compare, convert, verify

KEY = "lm_head.weight"
RULE = f'[[rule]]\nmatch = "{KEY}"\ntranspose = true\nshard = ["replicate", -1]\n'
ONES = np.ones((40, 40), np.float32)


def problems(*arguments, **options):
    result = verify(*arguments, **options)
    found = {os.path.basename(f.path).partition("_dtype")[0]: f for f in result.files if f.status != "ok"}
    is_sound = all(finding.status == "unchecked" for finding in found.values())
    assert bool(result) == result.ok == (is_sound and result.checked > 0)
    return {stem: f"{finding.status}: {finding.reason}" for stem, finding in found.items()}


def statuses(*arguments, **options):
    lenient, strict = verify(*arguments, **options), verify(*arguments, **options, strict=True)
    found = [finding.status for finding in lenient.files]
    assert lenient.files == strict.files and strict.ok == (set(found) == {"ok"})
    return found, lenient.ok, lenient.checked


def test_verify_finds_damaged_stale_and_missing_files_and_changes_none(model, weights, out):
    convert(model, out, recipe="llama", mesh="1x2", dtype="bfloat4_b", sync=False)
    assert problems(out) == problems(out, model) == problems(out.parent, model) == {}
    flip_a_bit(file_of(out, "layers.0.attention.wo"))
    file_of(out, "norm.weight").write_bytes(b"junk")
    file_of(out, "tok_embeddings.weight").unlink()
    weights["model.layers.0.self_attn.v_proj.weight"][5, 5] += 1
    write_checkpoint(model, weights)
    before = stamps(out)

    assert problems(out).keys() == {"layers.0.attention.wo", "norm.weight", "tok_embeddings.weight"}
    found = problems(out, model)
    assert (
        found.pop("layers.0.attention.wqkv_sharded_2d") == "stale: model.layers.0.self_attn.v_proj.weight has changed"
    )
    assert found.pop("tok_embeddings.weight").startswith("missing")
    assert [problem.partition(":")[0] for problem in found.values()] == ["damaged", "damaged"]
    assert problems(file_of(out, "layers.0.ffn_norm.weight"), model) == {}
    assert stamps(out) == before


def test_verify_against_another_recipe_or_target(model, weights, out, recipe_file):
    convert(model, out, recipe=recipe_file(RULE), mesh="1x2", sync=False)
    assert problems(out, model) == problems(out, model, recipe=recipe_file(RULE)) == {}
    assert problems(out, model, recipe=recipe_file(RULE + "pad = 64"))[KEY] == "stale: it was made by another recipe"
    assert problems(out, model, mesh="2x1")[KEY] == "stale: its mesh is 1x2, not 2x1"
    with pytest.raises(tt.SpecError, match="name it too"):
        verify(out, mesh="1x2")


def test_verify_when_the_recorded_recipe_no_longer_applies(model, weights, out):
    convert(model, out, recipe="llama", sync=False)
    del weights["model.norm.weight"]
    found = problems(out, write_checkpoint(model, weights))
    assert found["norm.weight"] == "stale: the checkpoint no longer has model.norm.weight"
    assert "no key 'model.norm.weight'" in found["tok_embeddings.weight"]


def test_two_conversions_in_one_folder(model, weights, out):
    for dtype in ("bfloat8_b", "bfloat4_b"):
        convert(model, out, dtype=dtype, sync=False)
    assert problems(out, model) == {}
    assert [found.dtype for found in compare(model, out)] == ["bfloat4_b"] * 9 + ["bfloat8_b"] * 9 + ["bfloat16"] * 3


def test_a_recorded_python_recipe_never_runs(model, weights, out, recipe_file, capsys):
    text = f"import tt_tensor as tt\nprint('ran')\ndef recipe(s, t): yield tt.checkpoint.Output('w', s['{KEY}'].T)"
    recipe = recipe_file(text, "r.py")
    convert(model, out, recipe=recipe)
    assert compare(model, out, recipe=recipe)[0].relative_error < 0.01
    assert capsys.readouterr().out == "ran\nran\n"
    assert problems(out, model) == {}
    with pytest.raises(tt.CacheError, match="runs only when it is named"):
        compare(model, out)
    assert problems(out, write_checkpoint(model, {KEY: -weights[KEY]})) == {"w": f"stale: {KEY} has changed"}
    assert capsys.readouterr().out == ""


def test_files_with_no_trailer_are_compared_with_the_source(model, out):
    array = np.ones((2, 2), np.float32)
    out.mkdir()
    with pytest.raises(tt.CacheError, match=r"holds no \.tensorbin"):
        verify(out)
    for stem in ("w", "stranger"):
        tt.dump_tensor(
            out / f"{stem}_dtype_BFLOAT8_B_layout_TILE.tensorbin", tt.from_numpy(array, tt.bfloat8_b), checksum=False
        )
    assert problems(out)["w"].startswith("unchecked")
    assert problems(out, write_checkpoint(model, {"w": array})).keys() == {"stranger"}
    assert problems(out, write_checkpoint(model, {"w": -array}))["w"] == "stale: its bytes are not what w gives"
    with pytest.warns(UserWarning, match="stranger"):
        assert [found.relative_error for found in compare(model, out)] == [2]


def test_a_file_that_the_recipe_no_longer_makes_is_unused(model, out, recipe_file):
    recipe = recipe_file('[[rule]]\nmatch = "w"\ndtype = "bfloat4_b"\n')
    convert(write_checkpoint(model, {"v": ONES, "w": ONES}), out)
    convert(model, out, recipe=recipe)
    assert statuses(out, model, recipe=recipe) == (["ok", "ok", "unused"], True, 3)
    file_of(out, "v").rename(out / "renamed.tensorbin")
    assert statuses(out, model) == (["unused", "ok", "ok", "missing"], False, 3)


def test_files_that_cannot_be_checked_fail_a_strict_test_or_if_there_are_no_others(model, out):
    out.mkdir()
    (out / "a.overlappedtensorbin").write_bytes(b"of another format")
    assert statuses(out) == statuses(out / "a.overlappedtensorbin") == (["unsupported"], False, 0)
    tt.dump_tensor(out / "b.tensorbin", tt.from_numpy(ONES), checksum=False)
    root, payload = split((out / "b.tensorbin").read_bytes())
    (out / "c.tensorbin").write_bytes(join(root | {"revision": 2}, payload))
    write_checkpoint(model, {"w": ONES})
    assert statuses(out) == statuses(out, model) == (["unsupported", "unchecked", "unsupported"], False, 0)
    assert statuses(out, model, recipe="default")[1] is False  # its file is missing
    tt.as_tensor(ONES, cache_file_name=out / "d")
    assert statuses(out)[1:] == (True, 1)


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


def test_links_are_followed_but_not_in_circles(tmp_path):
    for folder in ("cache/own", "elsewhere"):
        tt.as_tensor(ONES, cache_file_name=tmp_path / folder / "w")
    cache = tmp_path / "cache"
    for name, target in (("alias", "own"), ("linked", "../elsewhere"), ("own/up", ".."), ("../elsewhere/back", cache)):
        (cache / name).symlink_to(target)
    assert statuses(cache) == (["ok"] * 3, True, 3)
    flip_a_bit(file_of(tmp_path / "elsewhere", "w"))
    (cache / "unmounted").symlink_to("absent")
    assert statuses(cache) == (["ok", "damaged", "ok", "unchecked"], False, 3)


def test_folders_that_all_link_to_each_other_are_refused(out):
    for n in range(12):
        (out / str(n)).mkdir(parents=True)
        for other in range(12):
            (out / str(n) / str(other)).symlink_to(f"../{other}")
    with pytest.raises(tt.CacheError, match="in over 256 ways"):
        verify(out)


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


def test_a_file_with_untraced_values_is_ok_only_by_its_bytes(model, out):
    def recipe(source, target):
        gain = source["gain"].read().item()
        yield Output("w", tt.checkpoint.apply(lambda values: values * gain, source["w"]))

    convert(write_checkpoint(model, {"w": ONES, "gain": np.float32([2])}), out, recipe=recipe, sync=False)
    assert verify(out, model, recipe=recipe, strict=True)
    write_checkpoint(model, {"w": ONES, "gain": np.float32([5])})
    assert statuses(out, model)[0] == ["unchecked"]
    assert statuses(out, model, recipe=recipe)[0] == ["stale"]
    assert statuses(out, write_checkpoint(model, {"w": -ONES}))[0] == ["stale"]
