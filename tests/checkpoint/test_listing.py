"""A cache knows what it is and whether it is whole, on a machine that has only a copy."""

import gc
import os
import shutil
import time

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, flip_a_bit, stamps
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Output, apply, convert, diff, prune, pruning, verify
from tt_tensor.checkpoint.listing import RunRecord, announce_run, board_holding, list_run
from tt_tensor.checkpoint.manifest import NAME, Label, read_manifest
from tt_tensor.checkpoint.run_report import save_report

ONES = np.ones((32, 32), np.float32)
TILED = {"dtype": tt.bfloat8_b, "layout": tt.TILE_LAYOUT}


def problems(cache, *arguments, **options):
    """The status of each file that is not ok by its stem, and whether the whole is."""
    result = verify(cache, *arguments, **options)
    found = {os.path.relpath(f.path, cache).partition("_dtype")[0]: f.status for f in result.files if f.status != "ok"}
    return found, result.ok


WHOLE = ({}, True)


@pytest.fixture
def source(model, out):
    convert(write_checkpoint(model, {"a": ONES, "b": 2 * ONES}), out, board="t3k", sync=False)
    return model


@pytest.fixture
def theirs(tmp_path):
    other = write_checkpoint(tmp_path / "other", {"a": 3 * ONES, "c": ONES})
    convert(other, tmp_path / "theirs", board="t3k", sync=False)
    return tmp_path / "theirs"


def test_a_copy_shows_a_missing_file_even_if_none_is_left(source, out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy" / "T3K")
    assert problems(copy, strict=True) == problems(copy.parent, strict=True) == WHOLE
    file_of(copy, "a").unlink()
    assert problems(copy) == ({"a": "missing"}, False)
    file_of(copy, "b").unlink()
    assert problems(copy.parent) == ({"T3K/a": "missing", "T3K/b": "missing"}, False)


def test_a_copy_shows_a_foreign_file(source, out, theirs):
    shutil.copytree(theirs, out, dirs_exist_ok=True, ignore=shutil.ignore_patterns(NAME))
    assert problems(out) == ({"a": "foreign", "c": "foreign"}, False)
    assert not verify(file_of(out, "a")) and verify(file_of(out, "b"))


def test_a_copy_shows_swapped_files(source, out):
    a, b = file_of(out, "a"), file_of(out, "b")
    a.rename(out / "aside"), b.rename(a), (out / "aside").rename(b)
    assert problems(out) == ({"a": "foreign", "b": "foreign"}, False)


def test_a_file_that_lost_its_trailer_is_still_checked(source, out):
    path = file_of(out, "a")
    path.write_bytes(path.read_bytes().partition(b"TTCACHE\n")[0])
    assert problems(out, strict=True) == WHOLE
    flip_a_bit(path)
    assert problems(out) == ({"a": "foreign"}, False)


def test_it_names_the_board_and_the_model_and_keeps_them_for_a_local_copy(tmp_path, model, out):
    snapshot = tmp_path / "hub" / "models--some--model" / "snapshots" / ("1" * 40)
    snapshot.parent.mkdir(parents=True)
    for each in (snapshot, model):
        convert(write_checkpoint(each, {"a": ONES}), out, board="p150", sync=False)
        found = verify(out)
        assert (found.manifests, found.boards, found.models) == (1, ["p150"], [f"some/model@{'1' * 40}"])
    assert str(tmp_path) not in (out / NAME).read_text()
    assert problems(out, board="P150") == WHOLE and problems(out, board="n150") == ({"a": "stale"}, False)
    convert(write_checkpoint(model, {"a": -ONES}), out, board="p150", sync=False)
    assert verify(out).models == []


def test_what_as_tensor_adds_or_refreshes_later_is_foreign_until_it_is_accepted(source, out):
    tt.as_tensor(-ONES, cache_file_name=out / "a", cache_mode="refresh", **TILED)
    tt.as_tensor(ONES, cache_file_name=out / "new", **TILED)
    file_of(out, "b").unlink()
    assert problems(out) == ({"a": "foreign", "new": "foreign", "b": "missing"}, False)
    assert problems(file_of(out, "new"), accept=True) == WHOLE
    assert problems(out) == ({"a": "foreign", "b": "missing"}, False)
    assert problems(out, accept=True) == problems(out, strict=True) == WHOLE
    flip_a_bit(file_of(out, "a"))
    assert problems(out, accept=True) == ({"a": "damaged"}, False)


def test_what_ttnn_adds_later_is_unchecked_until_it_is_accepted(source, out):
    added = out / "bias_dtype_BFLOAT8_B_layout_TILE.tensorbin"
    added.write_bytes(file_of(out, "a").read_bytes().partition(b"TTCACHE\n")[0])
    assert problems(out) == ({"bias": "unchecked"}, True)
    assert convert(source, out, board="t3k").written == []
    assert problems(out, accept=True, strict=True) == WHOLE


def test_a_cache_without_a_manifest_verifies_and_gains_one_that_has_all_its_files(source, out):
    (out / NAME).unlink()
    assert problems(out, strict=True) == WHOLE and verify(out).manifests == 0 and not (out / NAME).exists()
    convert(source, out, board="t3k", dtype="bfloat4_b", sync=False)
    assert problems(out, strict=True) == WHOLE and len(read_manifest(str(out)).files) == 4


def test_a_damaged_manifest_fails_and_convert_writes_it_again(source, out):
    good = (out / NAME).read_bytes()
    (out / NAME).write_bytes(good[:50])
    assert problems(out) == ({NAME: "damaged"}, False)
    with pytest.warns(UserWarning, match=f"{NAME}.*writing it again"):
        convert(source, out, board="t3k")
    assert problems(out) == WHOLE


def test_convert_does_not_vouch_for_other_files_in_place_of_a_damaged_manifest(source, out):
    (out / NAME).write_text("{")
    before = stamps(out)
    with pytest.raises(tt.CacheError, match=f"{NAME}.*--accept"):
        convert(source, out, board="t3k", dtype="float32")
    assert stamps(out) == before
    assert problems(out, accept=True) == WHOLE


def test_a_later_release_s_manifest_is_left_alone(source, out):
    (out / NAME).write_text('{"tt_tensor_manifest": 2}')
    before = stamps(out)
    assert problems(out) == ({NAME: "unsupported"}, False)
    for call in (lambda: convert(source, out, board="t3k", dtype="float32"), lambda: verify(out, accept=True)):
        with pytest.raises(tt.Error, match="version 2"):
            call()
    assert stamps(out) == before


def failing_at_b(source, target):
    yield Output("a", source["a"])
    yield Output("b", apply(lambda values: 1 // int(values.min()) * values, source["b"][:1]))


@pytest.fixture
def one_thread():
    tt.set_num_threads(1)
    yield
    tt.set_num_threads(None)


def test_an_unfinished_conversion_fails_until_another_has_stored_its_weights(model, out, one_thread):
    write_checkpoint(model, {"a": ONES, "b": 0 * ONES})
    with pytest.raises(tt.Error, match="ZeroDivisionError"):
        convert(model, out, recipe=failing_at_b, sync=False)
    assert problems(out) == ({"a": "unfinished", "b": "missing"}, False)
    convert(model, out, dtype="bfloat16", sync=False)
    assert problems(out, strict=True) == WHOLE


def test_an_unfinished_update_is_not_vouched_for(model, out, one_thread):
    convert(write_checkpoint(model, {"a": ONES, "b": ONES}), out, recipe=failing_at_b, sync=False)
    with pytest.raises(tt.Error, match="ZeroDivisionError"):
        convert(write_checkpoint(model, {"a": -ONES, "b": 0 * ONES}), out, recipe=failing_at_b, sync=False)
    assert problems(out) == ({"a": "foreign"}, False)


def test_ttnn_s_cache_of_another_model_that_is_half_replaced_fails(model, out, one_thread):
    convert(write_checkpoint(model, {"a": ONES, "b": ONES}), out, recipe=failing_at_b, sync=False)
    (out / NAME).unlink()
    for path in out.iterdir():
        path.write_bytes(path.read_bytes().partition(b"TTCACHE\n")[0])
    with pytest.raises(tt.Error, match="ZeroDivisionError"):
        convert(write_checkpoint(model, {"a": -ONES, "b": 0 * ONES}), out, recipe=failing_at_b, sync=False)
    assert problems(out) == ({"a": "unfinished", "b": "unfinished"}, False)


def test_two_models_at_once_do_not_end_well_both(model, out, theirs):
    def meddle(done, total):
        if done == total:
            shutil.copy(file_of(theirs, "a"), out)

    with pytest.raises(tt.CacheError, match=r"another writer deleted or replaced .*a_dtype"):
        convert(write_checkpoint(model, {"a": ONES}), out, board="t3k", progress=meddle, sync=False)
    assert not verify(out)


def test_diff_passes_over_the_manifest(source, out, tmp_path):
    (shutil.copytree(out, tmp_path / "bare") / NAME).unlink()
    assert diff(out, tmp_path / "bare").same and len(tt.checkpoint.inspect(out)) == 2


def test_diff_takes_zeros_in_place_of_a_trailer_for_damage(source, out, tmp_path):
    path = file_of(shutil.copytree(out, tmp_path / "copy"), "a")
    data = path.read_bytes()
    path.write_bytes(data.partition(b"TTCACHE\n")[0].ljust(len(data), b"\0"))
    assert [list(file.differs) for file in diff(out, path.parent).different] == [["damaged"]]


def test_prune_keeps_it_true_even_if_a_file_stays(source, out, monkeypatch):
    write_checkpoint(source, {"a": ONES})
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "_delete", lambda *_: [])
        prune(out, source, delete=True)
    assert problems(out) == WHOLE and len(read_manifest(str(out)).files) == 2
    assert len(prune(out, source, delete=True).files) == 1
    assert problems(out, strict=True) == WHOLE


def test_prune_gives_the_garbage_collector_back_even_if_it_fails(tmp_path):
    with pytest.raises(tt.Error, match="absent"):
        prune(tmp_path / "absent")
    assert gc.isenabled()


@pytest.fixture
def ran():
    def ran(*, written=(), hit=(), read_only=(), ended_well=True):
        for stem in written:
            tt.as_tensor(ONES, cache_file_name=stem, cache_mode="refresh", **TILED)
        outcomes = dict.fromkeys(hit, "hit") | dict.fromkeys(written, "written")
        files = {str(file_of(stem.parent, stem.name)): outcome for stem, outcome in outcomes.items()}
        assert list_run(RunRecord(files, read_only, Label("n300"), time.time() + 1, ended_well)) == []

    return ran


def test_a_run_lists_what_it_wrote_and_a_hit_vouches_for_no_other_file(source, out, theirs, ran):
    shutil.copy(file_of(theirs, "a"), out)
    ran(written=[out / "b", out / "new"], hit=[out / "a"])
    assert problems(out) == ({"a": "foreign"}, False)
    assert verify(out).boards == ["n300", "t3k"]


def test_convert_refuses_a_file_that_a_run_made_for_another_board(model, out, ran):
    ran(written=[out / "a"])
    with pytest.raises(tt.CacheError, match="is for the board n300, not p150"):
        convert(write_checkpoint(model, {"a": ONES}), out, board="p150")


@pytest.mark.parametrize(
    ("devices", "board"),
    [
        ([], ""),
        ([("WORMHOLE_B0", 12, 1)], "n150"),
        ([("WORMHOLE_B0", 12, 1), ("WORMHOLE_B0", 12, 4)], "t3k"),
        ([("BLACKHOLE", 7, 1)], "p100"),
        ([("BLACKHOLE", 8, 4)], "p150x4"),
        ([("BLACKHOLE", 8, 64)], ""),
        ([("BLACKHOLE", 8, 1), ("WORMHOLE_B0", 12, 1)], ""),
    ],
)
def test_real_devices_name_a_board_only_if_one_holds_them_all(devices, board):
    assert board_holding(devices) == board


def test_a_run_that_only_reads_lists_the_files_unless_it_must_not_write(source, out, ran):
    (out / NAME).unlink()
    ran(hit=[out / "a"], read_only=[str(out)])
    assert not (out / NAME).exists()
    ran(hit=[out / "a"])
    assert len(read_manifest(str(out)).files) == 2


def test_a_run_that_did_not_end_well_leaves_its_cache_unfinished_until_one_does(out, ran):
    ran(written=[out / "a"], ended_well=False)
    assert problems(out) == ({NAME: "unfinished"}, False)
    ran(hit=[out / "a"])
    ran(hit=[out / "a"], ended_well=False)
    assert problems(out, strict=True) == WHOLE


def test_a_run_leaves_a_damaged_manifest_alone_and_says_so(source, out):
    (out / NAME).write_text("{")
    announce_run(str(out))
    (error,) = list_run(RunRecord({str(file_of(out, "a")): "written"}, (), Label(), 0, True))
    assert "--accept" in str(error) and problems(out) == ({NAME: "damaged"}, False)


def test_a_run_that_wrote_nothing_after_all_takes_its_announcement_back(source, out, tmp_path):
    folders = [out, tmp_path / "empty"]
    folders[1].mkdir()
    for folder in folders:
        announce_run(str(folder))
        assert problems(folder) == ({NAME: "unfinished"}, False)
        assert list_run(RunRecord({}, (), Label(), time.time() + 1, True, [str(folder)])) == []
    assert problems(out) == WHOLE and not list(folders[1].iterdir())


def test_a_whole_folder_of_a_run_is_missed_and_can_be_pruned(out, ran, tmp_path):
    stems = [out / f"layer_{n}" / "mlp" / "w" for n in range(3)]
    ran(written=stems)
    assert problems(out, strict=True) == WHOLE and not (tmp_path / NAME).exists()
    shutil.rmtree(out / "layer_2")
    assert problems(out) == ({f"layer_2/{NAME}": "missing"}, False)
    assert problems(out, accept=True) == WHOLE

    save_report(str(tmp_path / "r.json"), {str(file_of(stems[0].parent, "w")): "hit"}, True, time.time() + 1)
    prune(out, report=tmp_path / "r.json", delete=True)
    assert problems(out, strict=True) == WHOLE and not list((out / "layer_1").rglob("*.*"))


def test_two_caches_of_one_run_are_not_tied_through_a_folder_that_holds_others(tmp_path, ran):
    (tmp_path / "unrelated").mkdir()
    ran(written=[tmp_path / "first" / "w", tmp_path / "second" / "w"])
    assert not (tmp_path / NAME).exists()


def test_none_is_left_where_model_preprocessing_would_raise_on_it(out, ran):
    out.mkdir()
    (out / "version.txt").write_text("1")
    ran(written=[out / "w", out / "layers" / "0" / "w"])
    assert verify(out, accept=True) and not list(out.rglob(NAME))
    (out / "setup.py").touch()  # so it is only some project's version
    ran(hit=[out / "layers" / "0" / "w"])
    assert len(list(out.rglob(NAME))) == 1
