"""What was recorded from ttnn is what the accelerated ttnn gives."""

import contextlib
import gzip
import json
from pathlib import Path

import pytest
import ttnn

import tt_tensor as tt
from conformance.suites import convert, dump
from conformance.suites import mesh as mesh_suite
from conformance.suites.builders import BOARD_MESH
from support.real_ttnn import IS_RECORDED_RELEASE, submesh

RECORDINGS = Path(convert.__file__).parent.parent / "recordings"

pytestmark = pytest.mark.filterwarnings("ignore::tt_tensor.PrecisionWarning")


@pytest.fixture
def boards(monkeypatch):
    monkeypatch.setattr(mesh_suite, "open_board", lambda _, board: submesh(*BOARD_MESH[board]))
    monkeypatch.setattr(ttnn, "close_mesh_device", lambda _: None)


def asked_again(suite, rows):
    """Another release pads its files otherwise, and lacks some calls."""
    for row in rows:
        with contextlib.suppress(TypeError, RuntimeError):
            yield row | {"expected": json.loads(json.dumps(suite.observe(ttnn, row["case"])))}


@pytest.mark.parametrize("suite", [convert, mesh_suite, dump], ids=["convert", "mesh", "dump"])
def test_every_recorded_call_is_taken_over_and_has_ttnns_result(suite, boards):
    with gzip.open(RECORDINGS / f"{suite.__name__.rpartition('.')[2]}.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    if not IS_RECORDED_RELEASE:
        rows = list(asked_again(suite, rows))
    with tt.accelerate(min_elements=0) as acceleration:
        for row in rows:
            assert json.loads(json.dumps(suite.observe(ttnn, row["case"]))) == row["expected"], row["case"]
    print(acceleration.report())
    assert acceleration.taken_over == len(rows) >= 100 and not acceleration.passed_on
