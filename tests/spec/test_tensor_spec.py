import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor.spec.tensor_spec import make_spec

TILE, ROWS, L1 = tt.TILE_LAYOUT, tt.ROW_MAJOR_LAYOUT, tt.BufferType.L1
HEIGHT, WIDTH, BLOCK = (tt.TensorMemoryLayout[f"{kind}_SHARDED"] for kind in ("HEIGHT", "WIDTH", "BLOCK"))
GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (2, 1))])


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "tile", "padded", "page_size", "nbytes"),
    [
        ([], tt.float32, ROWS, None, [1], 4, 4),
        ([], tt.bfloat16, TILE, None, [32, 32], 2048, 2048),
        ([5], tt.bfloat4_b, TILE, None, [32, 32], 576, 576),
        ([2, 33, 7], tt.uint16, ROWS, None, [2, 33, 7], 14, 924),
        ([2, 33, 7], tt.bfloat8_b, TILE, None, [2, 64, 32], 1088, 4352),
        ([3, 17], tt.bfloat8_b, TILE, tt.Tile([1, 16]), [3, 32], 32, 192),
        ([4, 0], tt.int8, ROWS, None, [4, 0], 0, 0),
        ([0, 5], tt.int32, TILE, None, [0, 32], 4096, 0),
        ([65536, 65536], tt.float32, TILE, None, [65536, 65536], 4096, 2**34),
    ],
)
def test_sizes(shape, dtype, layout, tile, padded, page_size, nbytes):
    spec = tt.TensorSpec(shape, dtype, layout, tile=tile)
    assert (spec.shape, spec.padded_shape, spec.page_size, spec.nbytes) == (shape, padded, page_size, nbytes)


def test_row_major_shards_pad_the_width_and_are_the_pages():
    spec = tt.TensorSpec([4, 50], tt.bfloat16, ROWS, WIDTH, tt.ShardSpec(GRID, [4, 16]), L1)
    assert (spec.padded_shape, spec.page_shape, spec.nbytes) == ([4, 64], (1, 16), 512)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 12)), min_size=1, max_size=5))
def test_alignment_pads_as_a_search_for_the_least_size_would(pairs):
    shape, alignment = zip(*pairs, strict=True)
    padded = list(shape)
    for dim in reversed(range(len(shape))):
        while padded[dim] * math.prod(padded[dim + 1 : -1]) % alignment[dim]:
            padded[dim] += 1
    assert tt.TensorSpec(shape, tt.TensorLayout(tt.uint8, ROWS, alignment=alignment)).padded_shape == padded


@pytest.mark.parametrize(
    ("shape", "layout", "padded", "alignment"),
    [
        ([3, 40], TILE, [32, 64], [32, 32]),
        ([3, 40], TILE, [64, 64], [64, 64]),
        ([2, 3, 40], ROWS, [2, 32, 64], [32, 64]),
        ([1, 2, 5, 7], ROWS, [2, 3, 8, 16], [48, 24, 8, 16]),
    ],
)
def test_a_padded_shape_gets_the_alignment_that_ttnn_stores(shape, layout, padded, alignment):
    spec = make_spec(shape, tt.float32, layout, padded_shape=padded)
    assert (spec.padded_shape, spec.tensor_layout.alignment) == (padded, alignment)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tt.Tile([3, 32]), "no tile is 3x32"),
        (lambda: tt.Tile([8, 32], True), "cannot be transposed"),
        (lambda: tt.TensorSpec([4], tt.bfloat8_b, ROWS), "only in tiles"),
        (lambda: tt.TensorSpec([4], tt.fp8_e4m3, TILE), "only in rows"),
        (lambda: tt.TensorSpec([4], tt.uint8, ROWS, tile=tt.Tile([16, 16])), "row-major tensor has no Tile"),
        (lambda: tt.TensorSpec([4], tt.uint8, TILE, HEIGHT), "give it a ShardSpec"),
        (lambda: tt.TensorSpec([4], tt.uint8), "no form of it takes"),
        (lambda: tt.TensorSpec([64, 64], tt.uint8, TILE, HEIGHT, tt.ShardSpec(GRID, [40, 64])), r"use \[64, 64\]"),
        (lambda: tt.TensorSpec([64, 64], tt.uint8, TILE, HEIGHT, tt.ShardSpec(GRID, [32, 32])), "full width, 64"),
        (lambda: tt.TensorSpec([64, 64], tt.uint8, TILE, WIDTH, tt.ShardSpec(GRID, [32, 32])), "full height, 64"),
        (lambda: tt.TensorSpec([7, 64], tt.uint8, ROWS, HEIGHT, tt.ShardSpec(GRID, [1, 64])), "7 shards for 6 cores"),
        (lambda: tt.TensorSpec([96, 64], tt.uint8, TILE, BLOCK, tt.ShardSpec(GRID, [32, 32])), "3x2 blocks"),
        (lambda: tt.TensorSpec([4, 4], tt.uint8, ROWS, WIDTH, tt.ShardSpec(GRID, [4, 0])), "is empty"),
        (lambda: tt.TensorLayout(tt.uint8, TILE, alignment=[16, 32]), "must be a multiple"),
        (lambda: make_spec([40, 40], tt.uint8, ROWS, padded_shape=[32, 64]), "cannot be padded"),
        (lambda: make_spec([40, 40], tt.uint8, TILE, padded_shape=[70, 64]), "cannot be padded"),
    ],
)
def test_refusals_say_why(build, message):
    with pytest.raises(tt.SpecError, match=message):
        build()


def test_nd_shards_get_the_2d_form_that_ttnn_gives_them():
    """The file holds the answers of ttnn 0.81.1."""
    for line in Path(__file__).with_name("nd_shards.jsonl").read_text().splitlines():
        case = json.loads(line)
        grid = tt.CoreRangeSet([tt.CoreRange(corners[:2], corners[2:]) for corners in case["grid"]])
        orientation, strategy = tt.ShardOrientation[case["orientation"]], tt.ShardDistributionStrategy[case["strategy"]]
        shards = tt.NdShardSpec(case["shard"], grid, orientation, strategy)
        try:
            memory = tt.TensorSpec(
                case["shape"], tt.DataType[case["dtype"]], tt.Layout[case["layout"]], shards
            ).memory_config
            ours = [memory.memory_layout.name, memory.shard_spec and memory.shard_spec.shape]
        except tt.SpecError:
            ours = "refused"
        assert ours == case["ttnn"], line


def test_builders_round_shards_up():
    tiled, rows = (tt.TensorSpec([4, 50, 100], tt.bfloat16, layout, L1) for layout in (TILE, ROWS))
    for spec, shard in [
        (tiled.height_sharded(GRID), [64, 128]),
        (tiled.width_sharded(GRID), [256, 32]),
        (tiled.block_sharded(GRID, tt.ShardOrientation.COL_MAJOR), [96, 64]),
        (tiled.sharded_across_dims([0], GRID), [1, 64, 128]),
        (tiled.sharded_across_dims_except([-1], GRID), [1, 32, 128]),
        (rows.width_sharded(GRID), [200, 17]),
        (rows.block_sharded(GRID), [100, 64]),
        (rows.sharded([3, 5], GRID, tt.ShardShapeAlignment.REQUIRED), [3, 5]),
        (rows.sharded(tt.NdShardSpec([3, 5], GRID)), [3, 32]),
    ]:
        assert (spec.memory_config.nd_shard_spec.shard_shape, spec.memory_config.buffer_type) == (shard, L1)


def test_equal_configs_keep_the_form_that_they_were_given_in():
    built = tt.TensorSpec([192, 32], tt.bfloat16, TILE, L1).height_sharded(GRID).memory_config
    spelled = tt.MemoryConfig(HEIGHT, L1, tt.ShardSpec(GRID, [32, 32]))
    assert built == spelled and hash(built) == hash(spelled)
    texts = [make_spec([192, 32], tt.bfloat16, TILE, config).memory_config.to_json() for config in (built, spelled)]
    assert [json.loads(text)["created_with_nd_shard_spec"] for text in texts] == [True, False]


def test_blocks_dealt_in_turn_differ_from_blocks_on_the_grid():
    in_turn = tt.TensorSpec([64, 96], tt.bfloat16, TILE, tt.NdShardSpec([32, 32], GRID))
    on_grid = tt.default_spec([64, 96], tt.bfloat16).block_sharded(GRID)
    assert in_turn.memory_config.shard_spec == on_grid.memory_config.shard_spec
    assert in_turn != on_grid


def test_default_spec():
    rows = {dtype for dtype in tt.DataType if tt.default_spec([4, 4], dtype).layout is ROWS}
    assert rows == {tt.uint8, tt.int8, tt.uint16, tt.uint32, tt.int32, tt.fp8_e4m3}
    assert tt.default_spec([4, 4], tt.float32, op="conv2d", operand="input").layout is ROWS
    assert tt.default_spec([4, 4], tt.float32, op="matmul", operand="b") == tt.TensorSpec([4, 4], tt.float32, TILE)
    for dtype, names, message in [
        (tt.bfloat16, {"op": "embeding", "operand": "weight"}, "nothing is known of the op 'embeding'"),
        (tt.bfloat16, {"op": "embedding", "operand": "weights"}, "choose one of indices, weight"),
        (tt.bfloat16, {"op": "embedding"}, "no operand None"),
        (tt.bfloat8_b, {"op": "embedding", "operand": "weight"}, "use bfloat16"),
    ]:
        with pytest.raises(tt.SpecError, match=message):
            tt.default_spec([4, 4], dtype, **names)
