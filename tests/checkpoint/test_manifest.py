"""The manifest's format, and changing it from several writers at once."""

import json
import os
import threading

import pytest

import tt_tensor as tt
from tt_tensor.checkpoint import manifest as module
from tt_tensor.checkpoint.manifest import NAME, Entry, Label, Manifest, parse_manifest, read_manifest, update_manifest

SUM = "0123456789abcdef" * 2
FILES = {"b.tensorbin": Entry(SUM, Label("t3k", "some/model", "1" * 40)), "ü\udcff.tensorbin": Entry(None, Label())}
VERSION_1 = """{"tt_tensor_manifest": 1, "cut_short": true, "folders": ["layer"], "groups": [
 {"board": "t3k", "model": "some/model", "commit": "c", "subfolder": "s", "keys": "k",
  "files": {"w.tensorbin": null}}]}"""


def adding(name):
    def change(manifest):
        manifest = manifest or Manifest()
        manifest.files[name] = Entry(SUM, Label())
        return manifest

    return change


def test_it_comes_back_from_its_bytes_which_do_not_depend_on_the_order():
    manifest = Manifest(FILES, {"x", "y"})
    assert parse_manifest(manifest.encode()) == manifest
    assert Manifest(dict(reversed(FILES.items())), {"y", "x"}).encode() == manifest.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_read_however_it_was_saved(encoding):
    entry = Entry(None, Label("t3k", "some/model", "c", "s", "k"))
    data = VERSION_1.replace("\n", "\r\n").encode(encoding)
    assert parse_manifest(data) == Manifest({"w.tensorbin": entry}, {"layer"}, is_cut_short=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}", "", "not valid JSON"),
        (": 1,", ": true,", "no manifest"),
        (": 1,", ": 2,", "version 2.*upgrade"),
        ("true", "0", "in place of its 'cut_short'"),
        ('"layer"', '".."', "no name within its folder"),
        ('"layer"', "[]", "no name within its folder"),
        ('"w.tensorbin"', '"../w.tensorbin"', "no name within its folder"),
        ('"w.tensorbin"', r'"\ud800.tensorbin"', "no name within its folder"),
        ('"w.tensorbin"', '"notes.txt"', r"no \.tensorbin file"),
        ("null", '"12"', "in place of the checksum"),
        ('"t3k"', "8", "in place of its 'board'"),
        ('"groups": [', '"groups": [3,', "in place of its 'board'"),
    ],
)
def test_each_defect_is_named(old, new, message):
    with pytest.raises(tt.FormatError, match=message):
        parse_manifest(VERSION_1.replace(old, new).encode())


def test_a_file_in_two_groups_is_refused():
    document = json.loads(VERSION_1)
    document["groups"] *= 2
    with pytest.raises(tt.FormatError, match="twice"):
        parse_manifest(json.dumps(document).encode())


def test_the_limit_holds_for_reading_and_for_writing(tmp_path, monkeypatch):
    with open(tmp_path / NAME, "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(tt.FormatError, match="over the limit of 64 MiB"):
        read_manifest(str(tmp_path))
    (tmp_path / NAME).unlink()
    monkeypatch.setattr(module, "MAX_SIZE", 100)
    with pytest.raises(tt.CacheError, match="would be over the limit"):
        update_manifest(str(tmp_path), adding("w.tensorbin"))
    assert not os.listdir(tmp_path)


def test_no_writer_loses_another_s_change(tmp_path):
    gate = threading.Barrier(8)

    def write(writer):
        gate.wait()
        for n in range(10):
            update_manifest(str(tmp_path), adding(f"{writer}.{n}.tensorbin"), sync=False)

    threads = [threading.Thread(target=write, args=[writer]) for writer in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(read_manifest(str(tmp_path)).files) == 80
    assert os.listdir(tmp_path) == [NAME]


def test_an_unchanged_one_is_not_written_and_an_empty_one_is_deleted(tmp_path):
    update_manifest(str(tmp_path), adding("w.tensorbin"))
    before = (tmp_path / NAME).stat()
    update_manifest(str(tmp_path), adding("w.tensorbin"))
    assert (tmp_path / NAME).stat().st_ino == before.st_ino
    update_manifest(str(tmp_path), lambda _: Manifest())
    assert not os.listdir(tmp_path)
