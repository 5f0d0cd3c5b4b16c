import json

import pytest

import tt_tensor as tt

GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 1))])
GRID_TEXT = '[{"end":{"x":1,"y":1},"start":{"x":0,"y":0}}]'
SHARDED = (
    '{"buffer_type":1,"created_with_nd_shard_spec":false,"memory_layout":2,"per_core_allocation":false,'
    f'"shard_spec":{{"grid":{GRID_TEXT},"orientation":1,"shape":[32,64]}}}}'
)
PROGRAM = (
    '{"allowed_worker_cores":null,"compute_with_storage_grid_size":{"x":1,"y":1},"fuse_batch":true,'
    '"fused_activation":null,"in0_block_w":1,"out_block_h":1,"out_block_w":1,"out_subblock_h":1,"out_subblock_w":1,'
    '"per_core_M":1,"per_core_N":1,"transpose_mcast":false}'
)
Program = tt.MatmulMultiCoreReuseMultiCastProgramConfig


def test_the_text_is_ttnns():
    shards = tt.ShardSpec(GRID, [32, 64], tt.ShardOrientation.COL_MAJOR)
    config = tt.MemoryConfig(tt.TensorMemoryLayout.HEIGHT_SHARDED, tt.BufferType.L1, shards)
    assert (config.to_json(), tt.MemoryConfig.from_json(SHARDED)) == (SHARDED, config)
    assert (GRID.to_json(), tt.CoreRangeSet.from_json(GRID_TEXT)) == (GRID_TEXT, GRID)
    assert Program.from_json(PROGRAM).to_json() == PROGRAM


def test_allocation_flags_are_kept():
    text = SHARDED.replace('"per_core_allocation":false', '"per_core_allocation":true,"range_lockstep_allocation":true')
    assert tt.MemoryConfig.from_json(text).to_json() == text
    assert tt.MemoryConfig.from_json(text) != tt.MemoryConfig.from_json(SHARDED)


def test_nd_configs_come_back_equal():
    spec = tt.default_spec([4, 64, 64], tt.bfloat16)
    for built in (spec.height_sharded(GRID), spec.sharded([2, 32, 32], GRID)):
        assert tt.MemoryConfig.from_json(built.memory_config.to_json()) == built.memory_config


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (tt.MemoryConfig, SHARDED[:-1], "line 1 column"),
        (tt.MemoryConfig, "{}", "'memory_layout' is missing"),
        (tt.MemoryConfig, "[]", "wrong type"),
        (tt.MemoryConfig, "[" * 100_000, "recursion"),
        (tt.MemoryConfig, SHARDED.replace('"buffer_type":1', '"buffer_type":9'), "9 is not a valid BufferType"),
        (tt.CoreCoord, '{"x":-1,"y":0}', "got -1"),
        (tt.NdShardSpec, json.dumps({"shard_shape": "Unsupported type"}), "the shard shape is lost"),
        (Program, PROGRAM.replace('cores":null', 'cores":[]'), "does not support allowed_worker_cores"),
    ],
    ids=range(8),
)
def test_bad_text_is_refused(kind, text, message):
    with pytest.raises(tt.FormatError, match=message):
        kind.from_json(text)
