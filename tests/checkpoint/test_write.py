"""What `convert` looks at before it writes, and a source that changes while it does."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import contents, file_of, stamps
from support.llama import write_checkpoint
from support.tensorbin import join, split
from tt_tensor.checkpoint import Output, apply, convert

ONES = np.ones((64, 384), np.float32)
SHARDED = '[[rule]]\nmatch = "w"\nmemory_config = "dram_width_sharded"\n'


@pytest.fixture
def source(model):
    return write_checkpoint(model, {"a": ONES, "w": ONES})


@pytest.mark.parametrize("recipe", [SHARDED, None])
def test_another_board_s_files_stay_unless_forced(source, out, recipe_file, recipe):
    options = {"recipe": recipe and recipe_file(recipe), "sync": False}
    convert(source, out, board="p150", **options)
    file_of(out, "a").unlink()
    before = stamps(out)
    for board in ("p100", None):
        with pytest.raises(tt.CacheError, match=f"is for the board p150, not {board or 'n150'}.*--force"):
            convert(source, out, board=board, **options)
    assert stamps(out) == before
    assert len(convert(source, out, board="p100", force=True, **options).written) == 2


def test_the_board_of_a_file_with_no_trailer_shows_in_its_banks(source, out, recipe_file):
    options = {"recipe": recipe_file(SHARDED), "sync": False}
    convert(source, out, board="n150", **options)
    file_of(out, "a").unlink()
    (out / "tt-tensor-manifest.json").unlink()
    tt.dump_tensor(file_of(out, "w"), tt.load_tensor(file_of(out, "w")), checksum=False)
    with pytest.raises(tt.CacheError, match="a board with 12 DRAM banks, not 7"):
        convert(source, out, board="p100", **options)
    assert len(convert(source, out, board="n150", **options).written) == 2


def test_a_file_of_a_later_revision_is_not_taken_for_a_damaged_one(source, out):
    convert(source, out, sync=False)
    path = file_of(out, "w")
    tt.dump_tensor(path, tt.load_tensor(path), checksum=False)
    root, payload = split(path.read_bytes())
    path.write_bytes(join(root | {"revision": 2}, payload))
    with pytest.raises(tt.CacheError, match=r"revision 2.*--force"):
        convert(source, out)
    with pytest.warns(UserWarning, match="writing it again"):
        assert convert(source, out, force=True).written == [path.name]


@pytest.fixture
def disk(monkeypatch):
    def report(blocks, inodes=100, size=1000):
        status = os.statvfs_result((4096, 4096, size, blocks, blocks, size, inodes, inodes, 0, 255))
        monkeypatch.setattr(os, "statvfs", lambda path: os.stat(path) and status)

    return report


def test_a_disk_that_is_too_full_is_refused_before_anything_is_made(source, out, disk):
    disk(blocks=13)  # each file takes 7
    with pytest.raises(tt.Error, match=r"need 57\.3 kB more of free space, and its disk has 53\.2 kB") as caught:
        convert(source, out / "deeper")
    assert caught.value.errno == errno.ENOSPC
    disk(blocks=14, inodes=1)
    with pytest.raises(tt.Error, match=r"2 files are to be made.*inodes for 1"):
        convert(source, out)
    assert not out.exists()
    with pytest.warns(UserWarning, match="may fill up"):
        assert len(convert(source, out, force=True).written) == 2


def test_only_what_is_missing_needs_room(source, out, disk):
    disk(blocks=0, inodes=0, size=0)  # one that cannot tell
    convert(source, out)
    disk(blocks=0, inodes=0)
    assert not convert(source, out).written
    file_of(out, "w").unlink()
    disk(blocks=7, inodes=1)
    assert len(convert(source, out).written) == 1


def test_a_source_that_is_written_over_leaves_no_file_of_mixed_values(source, out):
    (path,) = source.glob("*.safetensors")
    os.utime(path, (0, 0))

    def save_again(values):
        with open(path, "r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(np.float32(2).tobytes())
        return values

    with pytest.raises(tt.FormatError, match=f"{path} was .*written again"):
        convert(source, out, recipe=lambda source, target: [Output("w", apply(save_again, source["w"]))])
    assert contents(out) == {}


def test_a_source_that_is_cut_short_ends_the_command_with_its_name(source, out, recipe_file):
    (path,) = source.glob("*.safetensors")
    recipe = recipe_file(
        "from tt_tensor.checkpoint import *\n"
        f"def save_again(values):\n    open({str(path)!r}, 'wb').close()\n    return values\n"
        "def recipe(source, target): yield Output('w', apply(save_again, source['w']))",
        "r.py",
    )
    command = [sys.executable, "-m", "tt_tensor.cli", "convert", source, out, "--recipe", recipe]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert f"{path} was cut short" in ended.stderr
    assert contents(out) == {}
