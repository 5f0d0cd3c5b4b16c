"""Files that change under their mappings."""

import errno
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor.serialization import write_atomically
from tt_tensor.serialization.mapping import guarded, map_file, reading

SIZE = 1 << 16


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(b"\1" * SIZE)
    os.utime(tmp_path / "data", (0, 0))
    return str(tmp_path / "data")


def test_a_guarded_file_that_is_cut_short_is_an_error_and_nothing_made_from_it_is_stored(path, tmp_path):
    with pytest.raises(tt.FormatError, match="data was cut short"), guarded():
        data = map_file(path)
        os.truncate(path, 0)
        write_atomically(tmp_path / "made", [data.tobytes()])
    assert os.listdir(tmp_path) == ["data"]


def test_a_guarded_block_ends_with_the_check_of_each_file(path):
    def refuse():
        raise tt.FormatError("refused by its check")

    with pytest.raises(tt.FormatError, match="by its check"), guarded():
        assert map_file(path, check=refuse).sum() == SIZE


@pytest.mark.parametrize(
    ("script", "is_named"),
    [
        ("data = map_file(path)", True),
        ("with guarded(): data = map_file(path)", True),
        ("ours = map_file(path); data = np.memmap(path, mode='r')", False),
        ("ours = map_file(path); os.kill(os.getpid(), signal.SIGBUS)", False),
    ],
)
def test_unguarded_it_ends_the_process_and_names_the_file_if_it_is_ours(path, script, is_named):
    start = "import os, resource, signal, sys, numpy as np\nfrom tt_tensor.serialization.mapping import *\n"
    start += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); path = sys.argv[1]\n"
    command = [sys.executable, "-c", f"{start}{script}\nos.truncate(path, 0); data.sum()", path]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"ASAN_OPTIONS": asan_options()})
    assert ended.returncode == -signal.SIGBUS
    assert (f"{path!r} was cut short" in ended.stderr) == is_named


def asan_options():
    return os.environ.get("ASAN_OPTIONS", "") + ":handle_sigbus=0"


@pytest.mark.parametrize("accident", [lambda path: os.truncate(path, 1000), os.utime], ids=["cut", "written"])
def test_a_file_that_changes_while_it_is_read_is_refused(path, accident):
    with pytest.raises(tt.FormatError, match="cut short, written again"), reading(path) as file:
        accident(path)
        file.whole(0, len)


def test_a_file_that_was_read_cannot_change(path):
    with reading(path) as file:
        data = file.whole(0, len)
    os.truncate(path, 0)
    assert np.all(data == 1) and data.size == SIZE and not data.flags.writeable


@pytest.mark.parametrize("watched", [0, 5000, SIZE])
def test_the_watcher_sees_the_bytes_in_order_from_any_number_of_threads(tmp_path, monkeypatch, watched):
    monkeypatch.setattr("tt_tensor.serialization.mapping._READ_AT_ONCE", 1000)
    monkeypatch.setattr("tt_tensor.serialization.mapping.threads_for", lambda size: 4)
    written = np.random.default_rng(0).bytes(SIZE)
    (tmp_path / "data").write_bytes(written)
    seen = bytearray()
    with reading(str(tmp_path / "data")) as file:
        assert file.whole(watched, seen.extend).tobytes() == written
    assert seen == written[:watched]


def test_an_error_keeps_its_errno_and_its_message_through_pickle(tmp_path):
    with pytest.raises(OSError) as caught:
        map_file(str(tmp_path / "absent"))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.errno, str(copy)) == (type(caught.value), errno.ENOENT, str(caught.value))
