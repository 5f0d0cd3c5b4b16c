"""What every spec promises: it never changes, hashes, pickles, prints as code, and refuses bad arguments."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tt_tensor as tt

GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 1)), tt.CoreRange((0, 2), (0, 2))])
SHARDS = tt.ShardSpec(GRID, [32, 64], tt.ShardOrientation.COL_MAJOR)
ND_SHARDS = tt.NdShardSpec([2, 32, 64], GRID)
HEIGHT, L1 = tt.TensorMemoryLayout.HEIGHT_SHARDED, tt.BufferType.L1
SPEC = tt.TensorSpec([64, 64], tt.bfloat16, tt.TILE_LAYOUT)
SIZES = {"in0_block_w": 1, "out_subblock_h": 1, "out_subblock_w": 1, "per_core_M": 2, "per_core_N": 3}
PRINTED_AS_CODE = [
    tt.bfloat16,
    tt.Shape([2, 3]),
    tt.Alignment([32, 32]),
    tt.Tile([16, 32], transpose_tile=True),
    tt.PageConfig(tt.TILE_LAYOUT, tt.Tile([8, 32])),
    tt.CoreCoord(1, 2),
    tt.CoreGrid(x=1, y=2),
    GRID,
    SHARDS,
    ND_SHARDS,
    tt.L1_MEMORY_CONFIG,
    tt.MemoryConfig(HEIGHT, L1, SHARDS),
    tt.MemoryConfig(L1, ND_SHARDS),
    tt.TensorLayout(tt.float32, tt.ROW_MAJOR_LAYOUT, tt.L1_MEMORY_CONFIG, [4, 8]),
    tt.MeshShape(2, 4),
    tt.MeshCoordinate(1, 2),
    tt.MeshCoordinateRange(tt.MeshShape(2, 4)),
    tt.PlacementReplicate(),
    tt.TensorTopology(tt.MeshShape([1]), [tt.PlacementShard(-1)], [tt.MeshCoordinate(0, 0)]),
    tt.MatmulMultiCoreReuseMultiCastProgramConfig(compute_with_storage_grid_size=(8, 8), transpose_mcast=True, **SIZES),
    tt.MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=(8, 1), fuse_batch=True, mcast_in0=True, **SIZES
    ),
]
VALUES = [*PRINTED_AS_CODE, SPEC, SPEC.height_sharded(GRID)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_survives_pickling_and_copying_and_equals_no_other(value):
    for twin in (pickle.loads(pickle.dumps(value)), copy.deepcopy(value)):
        assert (type(twin), twin, hash(twin), repr(twin)) == (type(value), value, hash(value), repr(value))
    assert value != "something else"
    assert [other for other in VALUES if type(other) is type(value) and other == value] == [value]


def test_a_pickle_from_another_process_finds_its_twin_in_a_set():
    code = "import pickle, sys, tt_tensor as t; pickle.dump(t.default_spec([64, 64], t.bfloat16), sys.stdout.buffer)"
    assert pickle.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout) in {SPEC}


@pytest.mark.parametrize("value", PRINTED_AS_CODE, ids=lambda value: type(value).__name__)
def test_a_value_prints_as_the_code_that_builds_it(value):
    assert eval(repr(value), dict(vars(tt))) == value


@pytest.mark.parametrize("value", VALUES[1:], ids=lambda value: type(value).__name__)
def test_a_value_cannot_be_changed(value):
    with pytest.raises(AttributeError):
        value.shape = [1]
    with pytest.raises(AttributeError):
        del value.shape


def test_a_list_that_a_value_hands_out_is_a_copy():
    SHARDS.shape[0] = 1
    GRID.ranges().clear()
    assert (SHARDS.shape, GRID.size()) == ([32, 64], 2)


CALLS = [
    (tt.Shape, [[1, 2]]),
    (tt.Shape([1, 2]).to_rank, [3]),
    (tt.Tile, [[32, 32], True]),
    (tt.Tile().get_tile_size, [tt.bfloat16]),
    (tt.element_size, [tt.bfloat16]),
    (tt.CoreCoord, [1, 2]),
    (tt.CoreRange, [(0, 0), (1, 1)]),
    (tt.CoreRangeSet, [GRID.ranges()]),
    (GRID.contains, [GRID]),
    (GRID.merge, [GRID]),
    (GRID.subtract, [GRID]),
    (tt.corerange_to_cores, [GRID, 2, True]),
    (tt.num_cores_to_corerangeset, [2, (2, 2), True]),
    (tt.ShardSpec, [GRID, [32, 32], tt.ShardOrientation.ROW_MAJOR]),
    (tt.NdShardSpec, [[32], GRID, tt.ShardOrientation.ROW_MAJOR, tt.ShardDistributionStrategy.GRID_2D]),
    (tt.MemoryConfig, [HEIGHT, L1, SHARDS]),
    (tt.MemoryConfig, [L1, ND_SHARDS]),
    (tt.MemoryConfig.from_json, [tt.L1_MEMORY_CONFIG.to_json()]),
    (tt.TensorLayout, [tt.bfloat16, tt.TILE_LAYOUT, tt.L1_MEMORY_CONFIG, [32, 32]]),
    (tt.TensorSpec, [[64, 64], tt.bfloat16, tt.TILE_LAYOUT, L1, tt.Tile()]),
    (tt.TensorSpec, [[64, 64], tt.bfloat16, tt.TILE_LAYOUT, HEIGHT, SHARDS, L1]),
    (SPEC.height_sharded, [GRID, tt.ShardOrientation.ROW_MAJOR]),
    (SPEC.block_sharded, [tt.CoreGrid(x=2, y=2), tt.ShardOrientation.ROW_MAJOR]),
    (SPEC.sharded_across_dims_except, [[0], GRID]),
    (SPEC.sharded, [[32, 32], GRID, tt.ShardShapeAlignment.NONE]),
    (tt.create_sharded_memory_config, [[64, 64], tt.CoreGrid(x=2, y=1), tt.ShardStrategy.WIDTH, None, False]),
    (tt.default_spec, [[2, 2], tt.bfloat16]),
    (tt.MeshShape, [2, 4]),
    (tt.MeshCoordinateRange, [tt.MeshCoordinate(0, 0), tt.MeshCoordinate(0, 1)]),
    (tt.PlacementShard, [0]),
    (tt.TensorTopology, [tt.MeshShape([1]), [tt.PlacementReplicate()], [tt.MeshCoordinate(0, 0)]]),
]


@pytest.mark.parametrize(("function", "arguments"), CALLS, ids=lambda value: getattr(value, "__qualname__", ""))
def test_a_wrong_type_in_any_argument_is_refused(function, arguments):
    function(*arguments)
    for index in range(len(arguments)):
        for wrong in ("32", 1.5, object(), [[None]], {"x": 1}, np.zeros((2, 2)), np.array(0.5), -(10**5000)):
            with pytest.raises(tt.Error):
                function(*arguments[:index], wrong, *arguments[index + 1 :])


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (lambda rank: tt.Shape([1] * rank), 32),
        (lambda rank: tt.Shape([1]).to_rank(rank), 32),
        (lambda rank: tt.default_spec([1] * rank, tt.bfloat8_b), 32),
        (lambda size: tt.Shape([size]), 2**32 - 1),
        (lambda size: tt.default_spec([size], tt.bfloat16), 2**32 - 32),
        (lambda size: tt.default_spec([2**31, 2**31, size], tt.uint8), 3),
        (lambda rank: tt.MeshShape([1] * rank), 32),
        (lambda size: tt.MeshShape(1, size), 4096),
        (lambda size: tt.MeshShape(64, size), 64),
        (lambda count: tt.CoreRangeSet([tt.CoreRange((x, 0), (x, 0)) for x in range(count)]), 512),
    ],
)
def test_a_limit_holds_from_both_sides(build, most):
    build(most)
    with pytest.raises(tt.SpecError):
        build(most + 1)


def test_the_largest_byte_size_is_exact():
    assert tt.default_spec([2**32 - 1, 641, 6700417], tt.uint8).nbytes == 2**64 - 1


@pytest.mark.parametrize(
    ("shape", "faces"), [([32, 32], 4), ([16, 32], 2), ([32, 16], 2), ([8, 32], 2), ([16, 16], 1), ([1, 16], 1)]
)
def test_a_tile_counts_its_faces(shape, faces):
    assert tt.Tile(shape).num_faces == faces


def test_numpy_integers_and_arrays_make_plain_shapes():
    shape = tt.Shape(np.array([2, 3]))
    assert shape == [2, 3] and shape == (2, 3) and shape != [1, 2, 3]
    assert [type(size) for size in shape] == [int, int]
