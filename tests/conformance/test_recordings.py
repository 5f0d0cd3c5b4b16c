"""Replays calls that were recorded from ttnn 0.81.1 on mock boards, and loads files that its releases wrote."""

import gzip
import importlib
import json
from pathlib import Path

import pytest

import tt_tensor as tt
from conformance.suites.builders import torch_digest

HERE = Path(__file__).parent
SUITES = ["allocator", "constraints", "convert", "dump", "host_ops", "mesh", "pages", "spec"]
MANIFEST = json.loads((HERE / "files" / "manifest.json").read_text())


def outcome(suite, case):
    try:
        return json.loads(json.dumps(suite.observe(tt, case)))
    except tt.Error:
        return "refused"


@pytest.mark.filterwarnings("ignore::tt_tensor.PrecisionWarning")
@pytest.mark.parametrize("name", SUITES)
def test_every_recorded_call_has_ttnns_result(name):
    suite = importlib.import_module(f"conformance.suites.{name}")
    with gzip.open(HERE / "recordings" / f"{name}.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    assert len(rows) >= 100
    for row in rows:
        assert outcome(suite, row["case"]) == row["expected"], row["case"]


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
