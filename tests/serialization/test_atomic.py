import errno
import fcntl
import os
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tt_tensor as tt
from tt_tensor.serialization import atomic, sweep_leftovers, write_atomically
from tt_tensor.serialization.atomic import complete_atomically


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def before(monkeypatch, name, action):
    real = getattr(os, name)
    monkeypatch.setattr(os, name, lambda *args: (action(), real(*args))[1])


@pytest.mark.parametrize(
    ("step", "sync"), [("open", True), ("writev", True), ("fsync", True), ("dup", False), ("replace", True)]
)
def test_a_failure_at_any_step_leaves_the_old_file_and_nothing_else(path, monkeypatch, step, sync):
    with monkeypatch.context() as patch, pytest.raises(tt.Error, match=r"cannot write .*file: No space left") as raised:
        patch.setattr(os, step, failing(errno.ENOSPC))
        write_atomically(path, [b"new"], sync=sync)
    assert isinstance(raised.value, OSError) and raised.value.errno == errno.ENOSPC
    assert (os.listdir(path.parent), path.read_bytes()) == (["file"], b"old")


def test_ctrl_c_leaves_nothing_behind(path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    before(monkeypatch, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, [b"new"])
    assert (os.listdir(path.parent), path.read_bytes()) == (["file"], b"old")


@pytest.mark.parametrize(("sync", "steps"), [(True, ["writev", "fsync", "replace"]), (False, ["writev", "replace"])])
def test_one_call_writes_all_parts_and_the_sync_precedes_the_rename(path, monkeypatch, sync, steps):
    seen = []
    for name in ("writev", "fsync", "replace"):
        before(monkeypatch, name, lambda name=name: seen.append(name))
    write_atomically(path, [b"a", b"", memoryview(b"bc")], sync=sync)
    assert (seen, path.read_bytes()) == (steps, b"abc")


@pytest.mark.parametrize("most", [1, 3, 7, 1000])
def test_short_writes_and_long_parts_are_continued(path, monkeypatch, most):
    monkeypatch.setattr(atomic, "_BLOCK_SIZE", 10)
    monkeypatch.setattr(os, "writev", lambda descriptor, parts: os.write(descriptor, b"".join(parts)[:most]))
    parts = [bytes(range(size)) for size in (3, 0, 25, 10, 1, 1, 7)]
    write_atomically(path, parts)
    assert path.read_bytes() == b"".join(parts)


@pytest.mark.parametrize("sizes", [(), (0,), (10,), (3, 0, 25, 10, 1, 1), (3, 7, 20, 4)])
def test_blocks_are_whole_and_outlast_the_reuse_of_a_fleeting_part(monkeypatch, sizes):
    monkeypatch.setattr(atomic, "_BLOCK_SIZE", 10)

    def parts():
        shared = memoryview(bytearray(25))
        for index, size in enumerate(sizes):
            shared[:] = bytes([index]) * 25
            yield shared[:size]

    whole = b"".join(bytes([index]) * size for index, size in enumerate(sizes))
    blocks = [b"".join(block) for block in atomic.in_blocks(parts(), fleeting=True)]
    assert blocks == [whole[at : at + 10] for at in range(0, len(whole), 10)]


def test_more_parts_than_one_call_takes(path):
    parts = [index.to_bytes(2, "little") for index in range(5000)]
    write_atomically(path, parts)
    assert path.read_bytes() == b"".join(parts)


def test_the_longest_name_and_the_umask_are_respected(tmp_path):
    ours, usual = tmp_path / ("n" * 255), tmp_path / "usual"
    write_atomically(ours, [b"x"])
    usual.touch()
    assert ours.stat().st_mode == usual.stat().st_mode


@pytest.mark.parametrize("hard_links", [True, False])
def test_without_replace_the_first_file_stays(path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    write_atomically(path.with_name("other"), [b"first"], replace=False)
    with pytest.raises(tt.Error) as raised:
        write_atomically(path, [b"new"], replace=False)
    assert raised.value.errno == errno.EEXIST
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {"file": b"old", "other": b"first"}


def test_racing_writers_and_sweepers_leave_one_whole_file(path):
    contents = [bytes([index]) * 50_000 for index in range(40)]

    def race(content):
        write_atomically(path, [content[:100], content[100:]], sync=False)
        sweep_leftovers(path.parent)
        return path.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(race, contents)) <= set(contents)
    assert os.listdir(path.parent) == ["file"]


def test_a_sweep_takes_only_what_dead_writers_left(path, monkeypatch):
    for name in (".tt-tensor-0123.partial", "notes.partial", ".tt-tensor-notes"):
        path.with_name(name).touch()
    swept = []
    before(monkeypatch, "replace", lambda: swept.append(sweep_leftovers(path.parent)))
    write_atomically(path, [b"new"])
    assert swept == [1]
    assert sorted(os.listdir(path.parent)) == [".tt-tensor-notes", "file", "notes.partial"]
    assert sweep_leftovers(path.parent / "absent") == 0


def test_a_writer_whose_sibling_is_swept_starts_again(path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # as when machines do not see each other's locks
    swept = []
    before(monkeypatch, "replace", lambda: swept or swept.append(sweep_leftovers(path.parent)))
    write_atomically(path, [b"new"])
    assert (swept, os.listdir(path.parent), path.read_bytes()) == ([1], ["file"], b"new")


def test_with_no_locks_writing_works_and_only_old_leftovers_go(path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    young, old = path.with_name(".tt-tensor-1.partial"), path.with_name(".tt-tensor-2.partial")
    young.touch()
    old.touch()
    os.utime(old, (0, time.time() - 25 * 3600))
    write_atomically(path, [b"new"])
    assert (sweep_leftovers(path.parent), young.exists(), path.read_bytes()) == (1, True, b"new")


def access(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


WRITERS = [
    lambda path: write_atomically(path, [b"new"]),
    lambda path: complete_atomically(str(path), lambda name: Path(name).write_bytes(b"ne"), lambda name: b"w"),
]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives a file away")


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_a_replaced_file_keeps_its_mode(path, write, mode):
    path.chmod(mode)
    old = access(path)
    write(path)
    assert (path.read_bytes(), access(path), os.listdir(path.parent)) == (b"new", old, ["file"])


def test_the_sibling_of_a_private_file_is_private_from_the_start(path, monkeypatch):
    path.chmod(0o600)
    modes = set()
    before(monkeypatch, "fchown", lambda: modes.update(access(each)[0] for each in path.parent.iterdir()))
    write_atomically(path, [b"new"])
    assert modes == {0o600}


@as_root
def test_a_replaced_file_keeps_its_owner_or_else_grants_the_new_group_nothing(path, monkeypatch):
    os.chown(path, 1234, 5678)
    path.chmod(0o660)
    write_atomically(path, [b"new"])
    assert access(path) == (0o660, 1234, 5678)
    monkeypatch.setattr(os, "fchown", failing(errno.EPERM))
    write_atomically(path, [b"newer"])
    assert access(path) == (0o600, os.geteuid(), os.getegid())


def test_a_replaced_file_keeps_its_access_control_list(path):
    # The owner may write, the user 1234 may read, and the group and the others may do nothing.
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access control lists")
    write_atomically(path, [b"new"])
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_another_writer_that_fails_leaves_the_old_file_and_nothing_else(path):
    def fail(name):
        Path(name).write_bytes(b"half")
        raise RuntimeError("no space")

    with pytest.raises(RuntimeError, match="no space"):
        complete_atomically(str(path), fail, pytest.fail)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["file"])
