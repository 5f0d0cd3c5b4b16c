import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run `tt-tensor run` in a process of its own, as the stand-in stays for good. `code` becomes script.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TT_TENSOR_CACHE_MODE", raising=False)

    def run(*arguments, code=None, status=0):
        if code is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(code).lstrip("\n"))
        command = [sys.executable, "-m", "tt_tensor.cli", "run", *map(str, arguments or ["script.py"])]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
