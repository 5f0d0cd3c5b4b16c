"""`rounding="search"` in conversions: its files hold the search's values, and never pass for ttnn's."""

import numpy as np
import pytest

import tt_tensor as tt
from support.llama import write_llama
from tt_tensor.checkpoint import Output, compare, convert, inspect, plan, verify
from tt_tensor.cli import main

UP = "model.layers.0.mlp.up_proj.weight"
FILE = f"{UP}_dtype_BFLOAT4_B_layout_TILE.tensorbin"
OTHER = {"ttnn": "search", "search": "ttnn"}


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_llama("model", layers=1, dim=64, hidden=96, heads=2, kv_heads=2, vocab=64)


def rounding_in(path, source):
    stored = tt.to_numpy(tt.load_tensor(path))
    (found,) = [
        name
        for name in OTHER
        if np.array_equal(stored, tt.to_numpy(tt.from_numpy(source, tt.bfloat4_b, rounding=name)))
    ]
    return found


@pytest.mark.parametrize("rounding", OTHER)
def test_neither_kind_of_file_passes_for_the_other(weights, rounding):
    options = {"dtype": "bfloat4_b", "rounding": rounding}
    other = options | {"rounding": OTHER[rounding]}
    written = convert("model", "cache", **options).bytes_written
    assert written == sum(file.size for file in plan("model", **options).files)
    assert rounding_in(f"cache/{FILE}", weights[UP]) == rounding
    assert inspect(f"cache/{FILE}")[0].provenance.get("rounding", "ttnn") == rounding
    assert verify("cache", "model").ok
    assert not convert("model", "cache", **options).written

    reasons = {finding.reason for finding in verify("cache", "model", **other).files}
    assert reasons == {f"its rounding is {rounding}, not {OTHER[rounding]}"}
    with pytest.raises(tt.CacheError, match=f"made with the rounding {rounding}"):
        compare("model", "cache", **other)
    assert FILE in convert("model", "cache", **other).written
    assert rounding_in(f"cache/{FILE}", weights[UP]) == OTHER[rounding]


def test_a_file_that_ttnn_wrote_does_not_pass_for_the_search(weights):
    tt.dump_tensor(FILE, tt.from_numpy(weights[UP], tt.bfloat4_b))
    assert verify(FILE, "model", dtype="bfloat4_b").ok
    assert not verify(FILE, "model", dtype="bfloat4_b", rounding="search").ok


def test_as_tensor_loads_a_searched_file_only_when_told_not_to_check(weights):
    convert("model", "cache", dtype="bfloat4_b", rounding="search")
    arguments = {"dtype": tt.bfloat4_b, "layout": tt.TILE_LAYOUT, "cache_file_name": f"cache/{UP}"}
    with pytest.raises(tt.CacheError):
        tt.as_tensor(weights[UP], **arguments)
    tt.as_tensor(weights[UP], **arguments, cache_mode="reuse")
    assert rounding_in(f"cache/{FILE}", weights[UP]) == "search"


def test_compare_shows_the_gain_with_and_without_a_cache(weights):
    convert("model", "cache", dtype="bfloat4_b", rounding="search")
    plain, searched = ({c.name: c for c in compare("model", dtype="bfloat4_b", rounding=name)} for name in OTHER)
    assert searched[FILE].relative_error < plain[FILE].relative_error
    assert {c.name: c for c in compare("model", "cache")} == searched


@pytest.mark.parametrize("rounding", OTHER)
def test_a_rule_goes_before_the_option(weights, rounding, tmp_path):
    (tmp_path / "r.toml").write_text(f'[[rule]]\nmatch = "{UP}"\ntranspose = true\nrounding = "{rounding}"\n')
    with pytest.raises(SystemExit, match="0"):
        main(["convert", "model", "cache", "--recipe=r.toml", "--dtype=bfloat4_b", f"--rounding={OTHER[rounding]}"])
    assert rounding_in(f"cache/{FILE}", weights[UP].T) == rounding
    assert rounding_in(f"cache/{FILE.replace('up_', 'gate_')}", weights[UP.replace("up_", "gate_")]) == OTHER[rounding]
    assert verify("cache", "model").ok


def test_a_recipe_of_unchanged_text_that_rounds_differently_writes_again(weights):
    for rounding in OTHER:

        def recipe(source, target, rounding=rounding):
            yield Output(UP, source[UP], tt.bfloat4_b, rounding=rounding)

        assert convert("model", "cache", recipe=recipe).written == [FILE]
        assert rounding_in(f"cache/{FILE}", weights[UP]) == rounding


def test_an_unknown_rounding_is_refused(weights, tmp_path):
    (tmp_path / "r.toml").write_text('[[rule]]\nmatch = "*"\nrounding = "serch"\n')
    with pytest.raises(tt.FormatError, match="did you mean 'search'"):
        plan("model", recipe="r.toml")
    with pytest.raises(tt.SpecError, match="rounding must be"):
        plan("model", rounding="nearest")
    with pytest.raises(tt.SpecError, match="Output: rounding must be"):
        plan("model", recipe=lambda source, target: [Output("w", source[UP], rounding=True)])
