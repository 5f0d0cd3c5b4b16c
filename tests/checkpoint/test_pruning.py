"""`prune`, and above all what it must not delete."""

import errno
import fcntl
import os
import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

import tt_tensor as tt
from support.caches import file_of, tensor_names
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Output, convert, prune, pruning, verify
from tt_tensor.checkpoint.run_report import save_report

ONES = np.ones((32, 32), np.float32)


def tree(folder):
    """Every name in and below `folder`, links included."""
    return {os.path.join(top, name) for top, folders, files in os.walk(folder) for name in folders + files}


@pytest.fixture
def source(model, out):
    """A checkpoint that has lost "old" since `out` was made from it."""
    convert(write_checkpoint(model, {"w": ONES, "old": ONES}), out, sync=False)
    return write_checkpoint(model, {"w": ONES})


@pytest.fixture
def deleted_by(tmp_path):
    def deleted_by(*arguments, **options):
        before = tree(tmp_path)
        listed = prune(*arguments, **options)
        assert tree(tmp_path) == before and not listed.deleted
        done = prune(*arguments, **options, delete=True)
        assert done.deleted and (done.files, done.bytes_to_win) == (listed.files, listed.bytes_to_win)
        assert before - tree(tmp_path) == {file.path for file in done.files}
        return sorted(os.path.basename(file.path).partition("_dtype")[0] for file in done.files)

    return deleted_by


@pytest.fixture
def report(tmp_path):
    def report(*paths, name="report.json", complete=True, gaps=()):
        save_report(str(tmp_path / name), dict.fromkeys(map(str, paths), "hit"), complete, time.time(), gaps)
        return tmp_path / name

    return report


def test_what_the_source_no_longer_gives(source, out, deleted_by):
    found = prune(out, source)
    assert (found.bytes_to_win, found.kept, found.unjudged) == (file_of(out, "old").stat().st_size, 1, 0)
    assert deleted_by(out, source) == ["old"]
    assert verify(out, source, strict=True).ok and deleted_by(out, source) == []


def test_what_the_named_recipe_or_dtype_no_longer_makes(source, out, recipe_file, deleted_by):
    recipe = recipe_file('[[rule]]\nmatch = "w"\ndtype = "bfloat16"\n')
    for options in ({"recipe": recipe}, {"dtype": "bfloat4_b"}):
        convert(source, out, sync=False, **options)
    assert deleted_by(out, source) == ["old"]  # each of the three is what its own recipe makes
    assert deleted_by(out, source, dtype="bfloat4_b") == ["w"]
    assert deleted_by(out, source, recipe=recipe) == ["w"]
    assert tensor_names(out) == ["w_dtype_BFLOAT16_layout_TILE.tensorbin"]


def test_a_long_recipe_that_no_file_holds_whole_loses_no_file(model, out, recipe_file, deleted_by):
    keys = [f"experts.{n}" for n in range(80)]
    rules = "".join(f'[[rule]]\nmatch = "{key}"\ndtype = "bfloat4_b"\n' for key in keys[5:])
    convert(write_checkpoint(model, dict.fromkeys(keys, ONES)), out, recipe=recipe_file(rules), sync=False)
    assert deleted_by(out, model) == deleted_by(out, model, recipe=recipe_file(rules)) == []


def test_only_tensorbin_files_and_dead_writers_leftovers_go(source, out, deleted_by):
    names = ["notes.txt", "config.json", "a.tensorbin.bak", "a.overlappedtensorbin", "a.bin", "a.partial"]
    for name in (*names, ".tt-tensor-dead.partial", ".tt-tensor-live.partial"):
        (out / name).write_bytes(b"x")
    for name in ("folder.tensorbin", ".tt-tensor-folder.partial"):
        (out / name).mkdir()
    os.mkfifo(out / "pipe.tensorbin")
    with open(out / ".tt-tensor-live.partial") as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        assert deleted_by(out) == [".tt-tensor-dead.partial"]
        assert deleted_by(out, source, recipe="default") == ["old"]


def test_nothing_goes_through_a_link_and_no_link_is_broken(source, out, tmp_path, report, deleted_by):
    elsewhere = shutil.copytree(out, tmp_path / "elsewhere")
    (elsewhere / ".tt-tensor-dead.partial").touch()
    (out / "folder").symlink_to(elsewhere)
    (out / "file.tensorbin").symlink_to(file_of(elsewhere, "old"))
    (out / "dangling.tensorbin").symlink_to("absent")
    (out / "below").mkdir()
    (out / "below" / "alias").symlink_to(file_of(out, "old"))
    assert deleted_by(out, source, recipe="default") == deleted_by(out, report=report(file_of(out, "w"))) == []
    for spelling in ("folder", "folder/", "folder/."):
        assert len(prune(f"{out}/{spelling}", source).files) == 2
        with pytest.raises(tt.CacheError, match="is a link, and nothing is deleted through one"):
            prune(f"{out}/{spelling}", source, delete=True)
    assert len(os.listdir(elsewhere)) == 4


@pytest.mark.parametrize("name", [".weights_complete", ".weights_complete.x", "cache_dict.json"])
def test_the_markers_that_vouch_for_a_deleted_file_go_with_it(source, out, report, name):
    for folder in ("losing/below", "whole"):
        shutil.copytree(out, out.parent / "cache" / folder)
    cache = out.parent / "cache"
    markers = [cache / folder / name for folder in ("", "losing", "losing/below", "whole")]
    for marker in markers:
        marker.touch()
    saved = report(file_of(cache / "losing/below", "w"), *(cache / "whole").glob("*.tensorbin"))
    assert prune(cache, report=saved).markers == sorted(map(str, markers[:3])) and markers[0].exists()
    with pytest.raises(tt.CacheError, match=f"{name} calls this cache complete.*Nothing was deleted"):
        prune(cache / "losing", report=saved, delete=True, force=True)
    assert len(prune(cache, report=saved, delete=True).files) == 1
    assert [marker.exists() for marker in markers] == [False, False, False, True]


@pytest.mark.parametrize("is_preprocessings", [True, False])
def test_a_version_file_is_a_marker_only_in_model_preprocessing_s_folder(out, report, is_preprocessings):
    out.mkdir()
    for name in ("version.txt", "used.tensorbin", "unused.tensorbin", "a.pt" if is_preprocessings else "setup.py"):
        (out / name).touch()
    assert len(prune(out, report=report(out / "used.tensorbin"), delete=True).files) == 1
    assert (out / "version.txt").exists() != is_preprocessings


def test_a_file_that_an_overlay_hid_stays(source, out, tmp_path, report, deleted_by):
    overlay = shutil.copytree(out, tmp_path / "mine" / out.relative_to("/"))
    assert deleted_by(out, report=report(file_of(out, "w"), file_of(overlay, "old"))) == []
    assert deleted_by(out, report=report(file_of(overlay, "old"))) == ["w"]


def test_a_hard_link_elsewhere_wins_no_bytes(source, out, tmp_path):
    os.link(file_of(out, "old"), tmp_path / "backup")
    assert (len(prune(out, source).files), prune(out, source).bytes_to_win) == (1, 0)


def test_files_that_nothing_vouches_against_stay(source, out, deleted_by):
    def recipe(source, target):
        yield Output("custom", source["w"])

    convert(source, out, recipe=recipe, sync=False)
    tt.dump_tensor(out / "plain_dtype_.tensorbin", tt.from_numpy(ONES))
    shutil.copytree(out, out / "another model")
    assert prune(out, source).unjudged == 2 + 4
    assert deleted_by(out, source) == ["old"]
    assert deleted_by(out, source, recipe=recipe) == ["plain", "w"]


def test_a_stale_or_damaged_file_that_is_still_used_stays(source, out, deleted_by):
    file_of(out, "w").write_bytes(b"junk")
    assert deleted_by(out, source) == ["old"]


def test_a_wrong_source_recipe_or_report_deletes_nothing(source, out, tmp_path, report, recipe_file):
    before, other = tree(out), write_checkpoint(tmp_path / "other", {"x": ONES})
    for options in ({"source": other}, {"report": report(tmp_path / "far.tensorbin")}):
        with pytest.warns(UserWarning, match="no file of .* is in use"):
            assert len(prune(out, **options).files) == 2
        with pytest.raises(tt.CacheError, match="nothing was deleted"):
            prune(out, **options, delete=True)
    for options, message in (
        ({"report": report(file_of(out, "w"), complete=False)}, "its run failed"),
        ({"report": recipe_file('{"files": {}}', "other.json")}, "no report of"),
        ({"report": tmp_path / "absent.json"}, "cannot read"),
        ({"recipe": "llama"}, "name it too"),
        ({"source": source, "recipe": "llama"}, "llama"),
        ({"source": source, "delete": "no"}, "True or False"),
    ):
        with pytest.raises(tt.Error, match=message):
            prune(out, **{"delete": True} | options)
    assert tree(out) == before


def test_reports_keep_what_any_of_them_used_by_whichever_path(source, out, tmp_path, report, deleted_by):
    shutil.copytree(out, out / "below")
    (tmp_path / "alias").symlink_to(out)
    (tmp_path / "link.tensorbin").symlink_to(file_of(out / "below", "old"))
    first, second = report(file_of(tmp_path / "alias", "old")), report(tmp_path / "link.tensorbin", name="second.json")
    assert deleted_by(out, source, report=[first, second]) == ["w"]
    assert file_of(out, "w").exists()
    assert deleted_by(out, report=[first, second]) == ["w"]


def test_a_file_that_is_younger_than_a_run_stays(source, out, report, deleted_by):
    saved = report(file_of(out, "w"))
    os.utime(file_of(out, "old"), (time.time() + 1,) * 2)
    assert deleted_by(out, report=saved) == [] and prune(out, report=saved).unjudged == 1


def test_a_file_that_a_run_used_under_another_mount_stays(source, out, tmp_path, report, deleted_by):
    saved = report(file_of(out, "w"), tmp_path / "unmounted" / file_of(out, "old").name)
    assert deleted_by(out, report=saved) == []


@pytest.mark.parametrize("doubt", ["may lack files .*: it was cut", "names no file of this cache", "has the shape"])
def test_a_doubt_warns_and_deleting_then_takes_force(source, out, tmp_path, report, doubt):
    options = {
        "may": {"report": report(file_of(out, "w"), name="cut.json", gaps=["it was cut"])},
        "names": {"report": [report(file_of(out, "w")), report(name="empty.json")]},
        "has": {"source": write_checkpoint(tmp_path / "smaller", {"w": ONES[:16]})},
    }[doubt.split()[0]]
    with pytest.warns(UserWarning, match=doubt):
        assert len(prune(out, **options).files) == len(prune(out, **options, force=True).files) == 1
    with pytest.raises(tt.CacheError, match=f"{doubt}.*nothing was deleted.*--force"):
        prune(out, **options, delete=True)
    assert len(tensor_names(out)) == 2
    with pytest.warns(UserWarning, match=doubt):
        prune(out, **options, delete=True, force=True)
    assert tensor_names(out) == [file_of(out, "w").name]


def test_one_shard_of_a_model_does_not_pass_for_the_model(source, model, out):
    shard = (model / "model.safetensors").rename(model / "model-00001-of-00002.safetensors")
    with pytest.raises(tt.CacheError, match="only some of a model's numbered files"):
        prune(out, shard, delete=True)


@pytest.mark.parametrize("has_index", [True, False])
def test_nor_does_a_shard_with_no_number(model, out, has_index):
    model.mkdir()
    for key in ("encoder", "decoder"):
        save_file({key: ONES}, model / f"{key}.safetensors")
    convert(model, out, sync=False)
    if has_index:
        (model / "decoder.safetensors").unlink()
        (model / "model.safetensors.index.json").write_text('{"weight_map": {"decoder": "decoder.safetensors"}}')
    with pytest.raises(tt.CacheError, match="may be one part of a model"):
        prune(out, model / "encoder.safetensors", delete=True)


def test_another_version_beside_the_source_is_no_shard(source, out, deleted_by):
    save_file({"w": ONES, "old": ONES}, source / "earlier.safetensors")
    assert deleted_by(out, source / "model.safetensors") == ["old"]


def test_a_source_does_not_speak_for_another_checkpoint_in_the_folder(source, out, tmp_path):
    convert(write_checkpoint(tmp_path / "vae", {"decoder": ONES}), out, sync=False)
    with pytest.raises(tt.CacheError, match="was converted from another checkpoint, which has decoder"):
        prune(out, source, delete=True)


def test_nor_for_another_board(source, out):
    with pytest.raises(tt.CacheError, match="is for the board n150, not p150"):
        prune(out, source, board="p150", delete=True)


def test_a_file_that_is_written_again_meanwhile_stays(source, out, monkeypatch):
    def late(*arguments):
        tt.dump_tensor(file_of(out, "old"), tt.from_numpy(ONES))
        return delete(*arguments)

    delete = pruning._delete
    monkeypatch.setattr(pruning, "_delete", late)
    assert prune(out, source, delete=True).files == [] and len(tensor_names(out)) == 2


def test_a_folder_that_cannot_be_entered_is_left_out(source, out, monkeypatch):
    def guarded_open(path, *arguments, **options):
        if path == "lost+found":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return real_open(path, *arguments, **options)

    (out / "lost+found").mkdir()
    real_open = os.open
    monkeypatch.setattr(os, "open", guarded_open)
    with pytest.warns(UserWarning, match=r"'lost\+found' within .* was left out: Permission denied"):
        assert len(prune(out, source).files) == 1


def test_a_file_that_cannot_be_deleted_is_named(source, out, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    with monkeypatch.context() as patch, pytest.raises(tt.Error, match=r"cannot delete .*old_dtype.*Read-only"):
        patch.setattr(os, "unlink", refuse)
        prune(out, source, delete=True)
