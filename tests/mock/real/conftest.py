"""These tests run inside the real ttnn, on a mock n300 whose values tt_tensor holds."""

from collections import defaultdict

import pytest

from support.mock_board import close_mesh, mode
from tt_tensor import activity
from tt_tensor.mock import files, findings


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    """Each test starts as a new run does, and gets what it tells the report, by kind."""
    heard = defaultdict(list)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mode.hooks.shadow, "doubt", findings.Doubt(tmp_path))
    monkeypatch.setattr(findings, "_told", set())
    monkeypatch.setattr(files, "_withheld", {})
    monkeypatch.setattr(activity, "listeners", [*activity.listeners, lambda kind, fields: heard[kind].append(fields)])
    return heard


@pytest.fixture(scope="session", autouse=True)
def closing():
    yield
    close_mesh()
