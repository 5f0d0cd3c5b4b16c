"""`inspect`, `verify` and `compare`."""

import math
import os

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, flip_a_bit, stamps
from support.llama import write_checkpoint
from tt_tensor.checkpoint import compare, convert, inspect, verify
from tt_tensor.core.tensor import host_storage

KEY = "lm_head.weight"
RULE = f'[[rule]]\nmatch = "{KEY}"\ntranspose = true\nshard = ["replicate", -1]\n'


def problems(*arguments, **options):
    result = verify(*arguments, **options)
    found = {os.path.basename(f.path).partition("_dtype")[0]: f for f in result.files if f.status != "ok"}
    assert bool(result) == result.ok == all(finding.status == "unchecked" for finding in found.values())
    return {stem: f"{finding.status}: {finding.reason}" for stem, finding in found.items()}


def test_inspect(model, weights, out, recipe_file):
    convert(model, out, recipe=recipe_file(RULE), mesh="2x2", sync=False)
    assert len(inspect(out)) == len(weights)
    (info,) = inspect(file_of(out, KEY))
    assert (info.shape, info.dtype, info.tile) == ([256, 128], "bfloat8_b", [32, 32])
    assert (info.mesh, info.placements, info.trailer_version) == ([2, 2], [None, -1], 1)
    assert (info.provenance["recipe"], info.provenance["mesh"], list(info.provenance["sources"])) == (
        RULE,
        "2x2",
        [KEY],
    )
    for shard in info.shards:
        half = tt.from_numpy(np.hsplit(weights[KEY].T, 2)[shard.coordinate[1]], tt.bfloat8_b)
        (stored,) = host_storage(half).distinct()
        assert file_of(out, KEY).read_bytes()[shard.offset :][: shard.size] == stored.tobytes()


def test_verify_finds_damaged_stale_and_missing_files_and_changes_none(model, weights, out):
    convert(model, out, recipe="llama", mesh="1x2", dtype="bfloat4_b", sync=False)
    assert problems(out) == problems(out, model) == problems(out.parent, model) == {}
    flip_a_bit(file_of(out, "layers.0.attention.wo"))
    file_of(out, "norm.weight").write_bytes(b"junk")
    file_of(out, "tok_embeddings.weight").unlink()
    weights["model.layers.0.self_attn.v_proj.weight"][5, 5] += 1
    write_checkpoint(model, weights)
    before = stamps(out)

    assert problems(out).keys() == {"layers.0.attention.wo", "norm.weight"}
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
        tt.dump_tensor(out / f"{stem}_dtype_BFLOAT8_B_layout_TILE.tensorbin", tt.from_numpy(array, tt.bfloat8_b))
    assert problems(out)["w"].startswith("unchecked")
    assert problems(out, write_checkpoint(model, {"w": array})).keys() == {"stranger"}
    assert problems(out, write_checkpoint(model, {"w": -array}))["w"] == "stale: its bytes are not what w gives"
    with pytest.warns(UserWarning, match="stranger"):
        assert [found.relative_error for found in compare(model, out)] == [2]


def test_compare_measures_as_numpy_does_worst_first(model, weights, out, recipe_file):
    weights[KEY] = np.vstack([weights[KEY]] * 3)  # more than one band
    write_checkpoint(model, weights)
    options = {"recipe": recipe_file(RULE + 'dtype = "bfloat4_b"'), "mesh": "2x2"}
    convert(model, out, sync=False, **options)
    found = compare(model, out)
    assert found == sorted(found, key=lambda one: -one.relative_error)
    assert set(map(repr, found)) == set(map(repr, compare(model, **options)))
    wanted = weights[KEY].T.astype(np.float64).ravel()
    stored = tt.to_numpy(tt.load_tensor(file_of(out, KEY))).ravel()
    assert (found[0].keys, found[0].dtype) == ([KEY], "bfloat4_b")
    assert found[0].relative_error == pytest.approx(np.linalg.norm(stored - wanted) / np.linalg.norm(wanted))
    assert found[0].max_error == np.abs(stored - wanted).max()
    assert found[0].pcc == pytest.approx(np.corrcoef(stored, wanted)[0, 1])
    assert (found[-1].relative_error, found[-1].pcc) == (0, 1)


def test_compare_with_zeros_empties_and_infinities(model):
    mask = np.array([1, -np.inf, np.nan], np.float32)
    arrays = {
        "zero": np.zeros((2, 2)),
        "empty": np.zeros(0),
        "ids": np.arange(3),
        "kept": mask,
        "lost": np.full((2, 2), 1e300),
    }
    with pytest.warns(tt.PrecisionWarning, match="^lost: "):
        worst, *others = compare(write_checkpoint(model, arrays))
    assert worst.keys == ["lost"] and math.isnan(worst.relative_error)
    assert [other.relative_error for other in others] == [0] * 4


def test_compare_refuses_a_file_of_another_shape_or_a_damaged_one(model, weights, out):
    convert(model, out, sync=False)
    flip_a_bit(file_of(out, "model.norm.weight"))
    with pytest.raises(tt.FormatError, match=r"model\.norm\.weight: .*damaged"):
        compare(model, out)
    with pytest.raises(tt.CacheError, match=rf"{KEY}: .*shape \[256, 256\].*gives \[3, 256\]"):
        compare(write_checkpoint(model, weights | {KEY: weights[KEY][:3]}), out)
