import os
import subprocess
import sys

import pytest

# Prints the variable as NumPy is imported, and again at the end.
SCRIPT = """
import atexit, os, sys
show = lambda: print(os.environ.get("OPENBLAS_THREAD_TIMEOUT"))
sys.addaudithook(lambda event, args: event == "import" and args[0] == "numpy" and show())
atexit.register(show)
from _tt_tensor_command import main
main()
"""


@pytest.mark.parametrize(("given", "seen"), [(None, ("4", "None")), ("20", ("20", "20"))])
def test_openblas_is_told_not_to_spin_and_nothing_else_is(monkeypatch, given, seen):
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    environment = os.environ | ({"OPENBLAS_THREAD_TIMEOUT": given} if given else {})
    command = [sys.executable, "-c", SCRIPT, "--version"]
    first, *_, version, last = subprocess.check_output(command, text=True, env=environment).splitlines()
    assert (first, last) == seen and version.startswith("tt-tensor ")
