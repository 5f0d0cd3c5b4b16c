"""Signals reach the program as they would under `python`."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.running import started

COUNTING = """
    import signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    print("ready", flush=True)
    while (number := signal.sigwait([signal.SIGINT, signal.SIGTERM])) != signal.SIGTERM:
        print(number.name, flush=True)
"""
WAITING = "import time; print('ready', flush=True); time.sleep(200)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def is_complete():
    return json.loads(Path("report.json").read_text())["complete"]


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a job in the background ignores it


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_and_the_run_counts_as_cut_short(send):
    with started("--report", "report.json", "script.py", code=COUNTING, preexec_fn=heed_ctrl_c) as process:
        assert process.stdout.readline() == "ready\n"
        # Until the witness has started, a signal to the group may arrive twice. A relayed one shows that it has.
        for sender in (os.kill, send):
            sender(process.pid, signal.SIGINT)
            assert process.stdout.readline() == "SIGINT\n"
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert not is_complete()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_the_command_kills_the_program_and_leaves_no_complete_report(run, number):
    run("--report", "report.json", "script.py", code="")
    assert is_complete()
    with started("--report", "report.json", "script.py", code=WAITING) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        process.communicate(timeout=60)  # the pipes close only when the program has ended too
    assert process.returncode == -number
    assert not is_complete()


def test_an_ignored_signal_stays_ignored(run):
    code = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    assert run(code=code, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)).stdout == "SIG_IGN\n"
