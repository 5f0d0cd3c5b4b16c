"""What `plan` foretells."""

import os

import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor.checkpoint import Output, apply, convert, plan


def test_the_plan_is_what_gets_written(model, weights, out):
    planned = plan(model, recipe="llama", board="t3k")
    assert os.listdir(model.parent) == ["model"]
    result = convert(model, out, recipe="llama", board="t3k", sync=False)
    assert {file.name: file.size for file in planned.files} == {
        path.name: path.stat().st_size for path in out.glob("*.tensorbin")
    }
    assert (planned.total_size, planned.fits, planned.mesh) == (result.bytes_written, True, [1, 8])

    device = tt.open_mesh_device(tt.MeshShape(1, 8), board="t3k")
    loaded = [tt.load_tensor(out / file.name, device=device) for file in planned.files]
    assert [list(tensor.shape) for tensor in loaded] == [file.shape for file in planned.files]
    view = tt.get_memory_view(device, tt.BufferType.DRAM)
    assert planned.dram.needed == view.total_bytes_allocated_per_bank * view.num_banks
    tt.close_mesh_device(device)


def test_a_plan_that_does_not_fit_reads_no_values(model, weights):
    def recipe(source, target):
        huge = apply(pytest.fail, shape=(1 << 17, 1 << 17), dtype=np.float32)
        yield Output("huge", huge, mesh_mapper=tt.ShardTensorToMesh(target.mesh, 0))

    assert [plan(model, recipe=recipe, board=board).fits for board in ("n150", "n300", "p150")] == [False, True, True]
    unbounded = plan(model, recipe=recipe, mesh="8x8")
    assert (unbounded.fits, unbounded.bytes_per_chip) == (None, 2**34 // 1024 * 1088 // 64)
    assert sorted(unbounded.unused_keys) == sorted(weights)
