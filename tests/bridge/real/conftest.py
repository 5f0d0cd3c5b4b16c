"""These tests run inside the real ttnn, on a mock galaxy."""

import pytest
import ttnn

from support.real_ttnn import galaxy, submesh


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mesh():
    return submesh(2, 4)


@pytest.fixture(scope="session", autouse=True)
def closing():
    yield
    ttnn.close_mesh_device(galaxy())
