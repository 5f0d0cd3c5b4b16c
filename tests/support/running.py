import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "tt_tensor.cli", "run"]


@contextlib.contextmanager
def started(*arguments, code=None, **options):
    """Start `tt-tensor run` in a process group of its own, and leave none of that behind. `code` becomes script.py."""
    if code is not None:
        Path("script.py").write_text(textwrap.dedent(code).lstrip("\n"))
    command = [*COMMAND, *map(str, arguments or ["script.py"])]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TT_TENSOR_CACHE_MODE", raising=False)

    def run(*arguments, status=0, input="", **options):
        with started(*arguments, **options) as process:
            stdout, stderr = process.communicate(input, timeout=300)
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    return run
