import subprocess
from pathlib import Path

import pytest

from support.cpp import Driver, build


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return build(Path(__file__).parent, tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="module")
def cpp(programs, tmp_path_factory):
    with subprocess.Popen([programs / "driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Driver(process, tmp_path_factory.mktemp("driver"))
