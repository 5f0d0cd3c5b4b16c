import re
import threading

import numpy as np
import pytest

from support.llama import write_checkpoint
from tt_tensor.checkpoint.write import Writer
from tt_tensor.cli import display, main


def test_the_time_left_follows_from_the_pace_so_far():
    assert display.share_done(10**9, 4 * 10**9, 1300) == "1.0 GB of 4.0 GB (25%), about 1:05:00 left"
    assert display.share_done(0, 0, 5).endswith("time left not yet known")


def test_a_log_gets_lines_even_while_one_file_takes_long(tmp_path, monkeypatch):
    lines, halfway, update = [], threading.Event(), Writer.update

    def hear(line, err):
        lines.append(line)
        if "(50%)" in line:
            halfway.set()

    def slow(writer, task, index):
        assert index == 0 or halfway.wait(30)
        return update(writer, task, index)

    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(display, "say", hear)
    monkeypatch.setattr(Writer, "update", slow)
    monkeypatch.setattr("tt_tensor.checkpoint.conversion.get_num_threads", lambda: 1)
    write_checkpoint(tmp_path / "model", dict.fromkeys("ab", np.ones((32, 32), np.float32)))
    with pytest.raises(SystemExit, match="0"):
        main(["convert", str(tmp_path / "model"), str(tmp_path / "out"), "--no-sync"])
    pattern = r"tt-tensor: after 0:00:\d\d: 1\.1 kB of 2\.2 kB \(50%\), about 0:00:\d\d left"
    assert any(re.fullmatch(pattern, line) for line in lines)
