import json
from pathlib import Path

import pytest

import tt_tensor as tt
from tt_tensor.constraints import check
from tt_tensor.spec.tensor_spec import make_spec

PROGRAMS = {"1D": tt.MatmulMultiCoreReuseMultiCast1DProgramConfig, "2D": tt.MatmulMultiCoreReuseMultiCastProgramConfig}
GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 0))])
L1 = tt.BufferType.L1


def tiled(*shape, dtype=tt.bfloat16, **options):
    return tt.TensorSpec(shape, dtype, tt.TILE_LAYOUT, **options)


def rows(*shape, **options):
    return tt.TensorSpec(shape, tt.bfloat16, tt.ROW_MAJOR_LAYOUT, **options)


def program(kind="2D", **changes):
    sizes = dict.fromkeys(["in0_block_w", "out_subblock_h", "out_subblock_w", "per_core_M", "per_core_N"], 1)
    flags = {"transpose_mcast": False} if kind == "2D" else {"fuse_batch": True, "mcast_in0": True}
    return PROGRAMS[kind](**{"compute_with_storage_grid_size": (8, 8), **sizes, **flags, **changes})


def memory_from(plain):
    shards = None
    if "grid" in plain:
        grid = tt.CoreRangeSet([tt.CoreRange(corners[:2], corners[2:]) for corners in plain["grid"]])
        shards = tt.ShardSpec(grid, plain["shard"], tt.ShardOrientation[plain["orientation"]])
    return tt.MemoryConfig(
        tt.TensorMemoryLayout[plain.get("layout", "INTERLEAVED")], tt.BufferType[plain["buffer"]], shards
    )


def described(spec):
    memory, shards = spec.memory_config, spec.memory_config.shard_spec
    return {
        "ok": True,
        "shape": [1] * (4 - len(spec.shape)) + list(spec.shape),
        "dtype": spec.dtype.name,
        "layout": spec.layout.name,
        "buffer": memory.buffer_type.name,
        "memory_layout": memory.memory_layout.name,
        "shard_shape": shards and shards.shape,
        "orientation": shards and shards.orientation.name,
        "cores": shards and [n for r in shards.grid.ranges() for n in (r.start.x, r.start.y, r.end.x, r.end.y)],
    }


def test_broadcasts_odd_blocks_and_other_boards_get_ttnns_verdict():
    """The file holds the answers of ttnn 0.81.1 on mock boards."""
    for line in Path(__file__).with_name("recorded_calls.jsonl").read_text().splitlines():
        case = json.loads(line)
        inputs = [
            make_spec(x["shape"], tt.DataType[x["dtype"]], tt.Layout[x["layout"]], memory_from(x["memory"]))
            for x in case["inputs"]
        ]
        config = case["program"]
        config = config and program(compute_with_storage_grid_size=config.pop("grid"), **config)
        output = case["output"] and memory_from(case["output"])
        result = check(case["op"], inputs, output, board=case["board"], program_config=config)
        assert (described(result.output) if result.ok else {"ok": False}) == case["ttnn"], line
        assert result.verdict == ("accepted" if case["ttnn"]["ok"] else "refused"), line


def test_every_broken_rule_is_reported():
    result = check("matmul", [tiled(64, 96, dtype=tt.int32), rows(64, 64)], program_config=program(in0_block_w=2))
    assert (result.verdict, result.ok, bool(result), result.output) == ("refused", False, False, None)
    for reason, words in zip(result.reasons, ["INT32", "TILE layout", "96 columns", "in0_block_w"], strict=True):
        assert words in reason


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("relu", [tiled(64, 64)], {"board": "n300"}),
        ("matmul", [tiled(64, 64)] * 2, {"board": "t3k"}),
        ("matmul", [tiled(256, 64), tiled(64, 64)], {"board": "t3k", "program_config": program()}),
        ("relu", [tiled(64, 64, tile=tt.Tile([16, 32]))], {}),
        ("relu", [tiled(64, 64, dtype=tt.int8)], {}),
        ("relu", [tiled(0, 64)], {}),
        ("relu", [tiled()], {}),
        ("relu", [tiled(4, 64, 64).sharded([2, 32, 32], GRID)], {}),
        ("relu", [rows(64, buffer_type=L1).width_sharded(GRID)], {}),
        ("relu", [make_spec([32, 32], tt.bfloat16, tt.TILE_LAYOUT, padded_shape=[64, 64])], {}),
        ("relu", [tiled(64, 64)], {"output_memory_config": tt.L1_HEIGHT_SHARDED_MEMORY_CONFIG}),
        ("relu", [tiled(64, 64)], {"program_config": program()}),
        ("softmax", [rows(1, 1, 32, 32)], {}),
        ("add", [rows(32, 32), tiled(32, 32)], {}),
        ("add", [rows(32, 32, buffer_type=L1).height_sharded(GRID)] * 2, {}),
        ("add", [tiled(64, 64), tiled(1, 64, buffer_type=L1).width_sharded(GRID)], {}),
        ("matmul", [tiled(64), tiled()], {"program_config": program()}),
        ("matmul", [tiled(64, 64), tiled(2, 64, 64)], {}),
        ("matmul", [tiled(64, 64, buffer_type=L1).height_sharded(GRID), tiled(64, 64)], {}),
        ("matmul", [tiled(64, 64), tiled(64, 64).width_sharded(GRID)], {"program_config": program()}),
        ("matmul", [tiled(64, 64)] * 2, {"program_config": program(per_core_M=0)}),
        ("matmul", [tiled(32, 64), tiled(64, 64)], {"program_config": program("1D", gather_in0=True)}),
        ("matmul", [tiled(64, 64)] * 2, {"program_config": "another kind"}),
    ],
)
def test_a_case_outside_the_rules_is_unknown(op, inputs, options):
    result = check(op, inputs, **options)
    assert (result.verdict, result.ok, result.output) == ("unknown", False, None)
    assert result.reasons[0].startswith("the rules do not cover")


def test_scalars_are_not_said_to_broadcast_badly():
    assert not any("broadcast" in reason for reason in check("add", [tiled()] * 2).reasons)


def test_a_tensor_must_be_on_the_device():
    host, device = tt.zeros([32, 32], tt.bfloat16, tt.TILE_LAYOUT), tt.open_mesh_device(tt.MeshShape(1, 1))
    try:
        assert check("relu", [host]).reasons == ("input must be stored on the device, not on the host",)
        assert check("relu", [tt.to_device(host, device)]).output == host.spec
    finally:
        tt.close_mesh_device(device)


def test_tensors_must_fit_l1_together():
    one_core = tt.CoreGrid(x=1, y=1)
    fits, too_large = (tiled(32 * tiles, 32, buffer_type=L1).height_sharded(one_core) for tiles in (340, 341))
    assert check("relu", [fits]).l1_bytes_per_core == 2 * 340 * 2048
    assert "bytes of each L1 core" in check("relu", [too_large]).reasons[0]
    assert check("relu", [too_large], tt.DRAM_MEMORY_CONFIG).ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check("gelu", [tiled(4)]), "add, matmul, relu, softmax"),
        (lambda: check("add", [tiled(4)]), r"\(a, b\), got 1"),
        (lambda: check("relu", tiled(4)), "list or tuple"),
        (lambda: check("relu", [[4, 4]]), "TensorSpec or a Tensor"),
        (lambda: check("relu", [tiled(4)], "L1"), "MemoryConfig"),
        (lambda: check("relu", [tiled(4)], board="n999"), "no board 'n999'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tt.Error, match=message):
        call()
