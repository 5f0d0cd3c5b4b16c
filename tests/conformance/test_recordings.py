"""Replays calls that were recorded from ttnn 0.81.1 on mock boards, and loads files that its releases wrote."""

import json
from collections import Counter
from pathlib import Path

import pytest

import tt_tensor as tt
from conformance import record
from conformance.suites.builders import torch_digest

HERE = Path(__file__).parent
MANIFEST = json.loads((HERE / "files" / "manifest.json").read_text())
IN_DRAM = {"buffer": "DRAM", "memory_layout": "INTERLEAVED", "shard_shape": None, "orientation": None}


def outcome(suite, case):
    try:
        return json.loads(json.dumps(suite.observe(tt, case)))
    except tt.Error:
        return record.REFUSED


@pytest.mark.usefixtures("flattening")
@pytest.mark.parametrize("name", [name for name in record.recorded_suites() if name != "device_ops"])
def test_every_recorded_call_has_ttnns_result(name):
    suite, rows = record.suite_named(name), record.rows_of(name)
    assert len(rows) >= 100
    for row in rows:
        assert outcome(suite, row["case"]) == row["expected"], row["case"]


@pytest.mark.filterwarnings("ignore:.*ttnn scrambles such a tensor")
def test_an_op_on_a_device_has_ttnns_spec_but_for_the_shards_that_some_kernels_choose():
    suite, rows, other_shards = record.suite_named("device_ops"), record.rows_of("device_ops"), Counter()
    for row in rows:
        found, case, expected = outcome(suite, row["case"]), row["case"], row["expected"]
        if case["op"] == "concat":  # the recording has only its first kernel, and a second moves shards to DRAM
            expected = expected | IN_DRAM
        if found != expected:
            assert "grid" in case["memory"], case
            assert all(found[part] == expected[part] for part in ("shape", "dtype", "layout")), case
            other_shards[case["op"]] += 1
    assert len(rows) > 1000
    assert other_shards == {
        "expand": 5,
        "narrow": 2,
        "repeat": 7,
        "tilize_with_val_padding": 4,
        "untilize_with_unpadding": 2,
    }


@pytest.mark.parametrize("name", record.recorded_suites())
def test_a_suite_still_draws_the_cases_that_were_recorded(name):
    drawn = {json.dumps(case) for case in record.cases_of(name)}
    assert [row["case"] for row in record.rows_of(name) if json.dumps(row["case"]) not in drawn] == []


@pytest.mark.parametrize("name", MANIFEST)
def test_a_file_of_any_release_loads_as_in_ttnn(name):
    tensor = tt.load_tensor(HERE / "files" / name)
    assert MANIFEST[name] == {
        "shape": list(tensor.shape),
        "padded_shape": list(tensor.padded_shape),
        "dtype": tensor.dtype.name,
        "layout": tensor.layout.name,
        "tile": list(tensor.tile.tile_shape) if tensor.layout is tt.TILE_LAYOUT else None,
        "memory_layout": tensor.memory_config().memory_layout.name,
        "buffer": tensor.memory_config().buffer_type.name,
        "mesh_shape": list(tensor.host_buffer().shape()),
        "shards": [torch_digest(tt.to_torch(shard)) for shard in tt.get_device_tensors(tensor)],
    }
