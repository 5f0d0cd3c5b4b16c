"""What `convert` writes, and what it leaves alone."""

import os
import shutil
import threading

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import assert_holds, contents, file_of, flip_a_bit, stamps, tensor_names
from support.llama import write_checkpoint
from tt_tensor.checkpoint import convert, plan
from tt_tensor.checkpoint.write import task_failures
from tt_tensor.threads import run_on_threads

KEY = "lm_head.weight"
MATRIX = np.random.default_rng(0).standard_normal((40, 70), np.float32)


@pytest.mark.parametrize(
    ("array", "option", "dtype", "layout"),
    [
        (MATRIX, None, tt.bfloat8_b, tt.TILE_LAYOUT),
        (MATRIX.astype(np.float16), None, tt.bfloat8_b, tt.TILE_LAYOUT),
        (MATRIX.astype(np.float64), "bfloat4_b", tt.bfloat4_b, tt.TILE_LAYOUT),
        (MATRIX[0], "bfloat4_b", tt.bfloat16, tt.TILE_LAYOUT),
        (MATRIX[0], "float32", tt.float32, tt.TILE_LAYOUT),
        (np.array(2.5, np.float32), None, tt.bfloat16, tt.TILE_LAYOUT),
        (MATRIX.reshape(8, 14, 5, 5), None, tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
        (MATRIX.reshape(40, 70, 1), "float32", tt.float32, tt.ROW_MAJOR_LAYOUT),
        (MATRIX[:30, :32].copy().reshape(2, 15, 32), None, tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
        (MATRIX[:32, :32].copy().reshape(2, 16, 32), None, tt.bfloat8_b, tt.TILE_LAYOUT),
        (MATRIX[:2, :2].copy(), None, tt.bfloat8_b, tt.TILE_LAYOUT),
        (MATRIX[:0], None, tt.bfloat8_b, tt.TILE_LAYOUT),
        (np.arange(6).reshape(2, 3), "bfloat16", tt.uint32, tt.ROW_MAJOR_LAYOUT),
        (np.array([-1, 1], np.int32), None, tt.int32, tt.ROW_MAJOR_LAYOUT),
        (MATRIX > 0, None, tt.uint8, tt.ROW_MAJOR_LAYOUT),
    ],
)
def test_default_dtypes_layouts_and_names(model, out, array, option, dtype, layout):
    result = convert(write_checkpoint(model, {"a.b": array}), out, dtype=option)
    name = f"a.b_dtype_{dtype.name}_layout_{layout.name}.tensorbin"
    assert result.written == tensor_names(out) == [name]
    assert_holds(out / name, tt.from_numpy(array, dtype, layout=layout))


def test_no_key_leads_out_of_the_folder(model, tmp_path):
    keys = ["../up", f"{tmp_path}/absolute", "a/b", "a\\b", "..", "", "nul\0", "line\n", "ünï"]
    convert(write_checkpoint(model, dict.fromkeys(keys, MATRIX)), tmp_path / "deep" / "out", sync=False)
    files = list(tmp_path.rglob("*.tensorbin"))
    assert len(files) == len(keys)
    assert {file.parent for file in files} == {tmp_path / "deep" / "out"}
    assert {"..%2Fup", "nul%00", "ünï"} <= {file.name.partition("_dtype")[0] for file in files}


def test_losses_name_the_weight(model, out):
    source = write_checkpoint(model, {"broken": np.float32([[np.nan, 1], [1, 1]]), "fine": MATRIX})
    with pytest.raises(tt.ConversionError, match=r"^broken: .*1 would become 0.*--allow-flattening"):
        convert(source, out)
    assert not list(out.glob("broken*"))
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="^broken: "):
        convert(source, out)
    before = contents(out)
    with pytest.raises(tt.ConversionError, match=r"^ids: .*-1"):
        convert(write_checkpoint(model, {"ids": np.array([-1, 2])}), out)
    assert contents(out) == before


def test_a_second_run_rewrites_nothing_and_equal_inputs_give_equal_files(model, weights, out, tmp_path):
    first = convert(model, out, recipe="llama", mesh="1x2", sync=False)
    before = stamps(out)
    second = convert(model, out, recipe="llama", board="n300")
    assert (second.written, second.up_to_date, second.bytes_written) == ([], first.written, 0)
    assert stamps(out) == before

    moved = write_checkpoint(tmp_path / "moved", weights, shards=3)
    shutil.copy(model / "config.json", moved)
    convert(moved, tmp_path / "again", recipe="llama", mesh="1x2", sync=False)
    assert contents(tmp_path / "again") == contents(out)


@pytest.mark.parametrize("change", ["last value", "shape"])
def test_a_changed_weight_alone_is_rewritten(model, weights, out, change):
    convert(model, out, sync=False)
    loaded = tt.load_tensor(file_of(out, KEY))
    old_values = tt.to_numpy(loaded)
    if change == "shape":
        weights[KEY] = weights[KEY].reshape(128, -1)
    else:
        weights[KEY][-1, -1] = 9
    assert convert(write_checkpoint(model, weights), out).written == [file_of(out, KEY).name]
    assert_holds(file_of(out, KEY), tt.from_numpy(weights[KEY], tt.bfloat8_b))
    assert np.array_equal(tt.to_numpy(loaded), old_values)


def test_a_changed_recipe_is_followed(model, weights, out, recipe_file):
    for dim in (0, 1):
        convert(model, out, recipe=recipe_file(f'[[rule]]\nmatch = "{KEY}"\nshard = {dim}'), mesh="1x2", sync=False)
        mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim)
        assert_holds(file_of(out, KEY), tt.from_numpy(weights[KEY], tt.bfloat8_b, mesh_mapper=mapper))


@pytest.mark.parametrize("keep", [None, 0, 100, 5000, -1], ids=["flipped", "empty", "header", "payload", "trailer"])
def test_a_damaged_file_is_rebuilt_with_a_warning(model, weights, out, keep):
    convert(model, out, sync=False)
    clean, path = contents(out), file_of(out, KEY)
    flip_a_bit(path) if keep is None else path.write_bytes(clean[path.name][:keep])
    with pytest.warns(UserWarning, match=f"{KEY}.*writing it again"):
        assert convert(model, out).written == [path.name]
    assert contents(out) == clean


@pytest.mark.parametrize(("first", "second"), [("1x8", "1x4"), ("1x4", "1x8"), ("1x1", "1x8"), ("1x8", "2x4")])
def test_another_mesh_s_cache_is_kept_unless_forced(model, weights, out, recipe_file, tmp_path, first, second):
    recipe = recipe_file('[[rule]]\nmatch = "*_proj.weight"\nshard = 0')
    convert(model, out, recipe=recipe, mesh=first, sync=False)
    file_of(out, KEY).unlink()
    before = stamps(out)
    with pytest.raises(tt.CacheError, match=f"for a {first} mesh, not {second}.*--force"):
        convert(model, out, recipe=recipe, mesh=second)
    assert stamps(out) == before
    convert(model, out, recipe=recipe, mesh=second, force=True, sync=False)
    convert(model, tmp_path / "clean", recipe=recipe, mesh=second, sync=False)
    assert contents(out) == contents(tmp_path / "clean")


def test_a_file_of_ttnn_s_is_replaced_only_on_the_same_mesh(model, out):
    write_checkpoint(model, {"w": MATRIX})
    out.mkdir()
    path = out / "w_dtype_BFLOAT8_B_layout_TILE.tensorbin"
    tt.dump_tensor(path, tt.from_numpy(MATRIX, tt.bfloat8_b, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0)))
    with pytest.raises(tt.CacheError, match="for a 1x2 mesh"):
        convert(model, out)
    tt.dump_tensor(path, tt.from_numpy(MATRIX + 1, tt.bfloat8_b))
    convert(model, out)
    assert_holds(path, tt.from_numpy(MATRIX, tt.bfloat8_b))


@pytest.mark.parametrize(("sync", "expected"), [(True, [*["fsync", "replace"] * 2, "fsync"]), (False, ["replace"] * 2)])
def test_files_are_synced_before_they_are_renamed(model, out, monkeypatch, sync, expected):
    convert(write_checkpoint(model, {"w": -MATRIX}), out, sync=False)
    write_checkpoint(model, {"w": MATRIX})  # so its file is replaced, and then the manifest
    calls, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    monkeypatch.setattr(os, "replace", lambda *paths: (calls.append("replace"), replace(*paths)))
    convert(model, out, sync=sync)
    assert calls == expected


def test_progress_counts_up_to_the_total(model, weights, out):
    calls = []
    convert(model, out, sync=False, progress=lambda *pair: calls.append(pair))
    total = plan(model).bytes_per_chip
    assert (calls[0], calls[-1], len(calls)) == ((0, total), (total, total), len(weights) + 1)


@pytest.mark.parametrize(
    "options", [{"out": None}, {"source": 3}, {"executor": 2}, {"dask": 2}, {"progress": True}, {"out": __file__}]
)
def test_bad_arguments(model, weights, out, options):
    with pytest.raises(tt.Error):
        convert(**{"source": model, "out": out} | options)
    assert not out.exists()


def test_threads_overlap_small_tasks_and_never_a_large_one():
    running, seen, pair = [], [], threading.Barrier(2, timeout=30)

    def call(cost):
        running.append(cost)
        if cost == 1:
            pair.wait()
        else:
            threading.Event().wait(0.02)
        seen.append(sum(running))
        running.remove(cost)

    costs = [1 << 30, 1 << 30, 1, 1, 1 << 30]
    run_on_threads(call, costs, 4, cost=int, budget=1 << 30)
    assert (len(seen), max(seen)) == (5, 1 << 30)


@pytest.mark.parametrize("failing", ["call", "collect"])
def test_threads_start_nothing_after_a_failure_and_are_gone(failing):
    started, before = [], threading.active_count()

    @task_failures()
    def call(_):
        started.append(1)
        if failing == "call":
            raise ZeroDivisionError
        threading.Event().wait(0.02)

    def collect(_):
        raise KeyboardInterrupt

    with pytest.raises(tt.Error if failing == "call" else KeyboardInterrupt):
        run_on_threads(call, [1 << 30] * 200, 3, collect, cost=int, budget=1 << 30)
    assert len(started) < (2 if failing == "call" else 200)
    assert threading.active_count() <= before


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_no_mapping_outlives_a_conversion(model, weights, out, tmp_path):
    for _ in range(2):
        convert(model, out, recipe="llama", sync=False)
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in maps.read()


def test_a_key_s_terminal_escapes_reach_no_warning_and_no_error(model, out):
    key = "w\x1b]0;title\x07\x9b2J\r\n"
    convert(write_checkpoint(model, {key: MATRIX}), out, sync=False)
    flip_a_bit(next(out.glob("*.tensorbin")))
    with pytest.warns(UserWarning, match=r"^w\\x1b") as warned:
        convert(model, out, sync=False)
    with pytest.raises(tt.Error, match=r"^w\\x1b") as raised:
        convert(write_checkpoint(model, {key: np.array([-1])}), out / "other")
    assert str(warned[0].message).isprintable() and str(raised.value).isprintable()
    assert str(tt.FormatError("\x1b[2J\nnext")) == "\\x1b[2J\nnext"
