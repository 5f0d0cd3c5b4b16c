"""What `inspect` says of a file."""

import numpy as np

import tt_tensor as tt
from support.caches import file_of
from tt_tensor.checkpoint import convert, inspect
from tt_tensor.core.tensor import host_storage

KEY = "lm_head.weight"
RULE = f'[[rule]]\nmatch = "{KEY}"\ntranspose = true\nshard = ["replicate", -1]\n'


def test_inspect(model, weights, out, recipe_file):
    convert(model, out, recipe=recipe_file(RULE), mesh="2x2", sync=False)
    assert len(inspect(out)) == len(weights)
    (info,) = inspect(file_of(out, KEY))
    assert (info.shape, info.dtype, info.tile) == ([256, 128], "bfloat8_b", [32, 32])
    assert (info.mesh, info.placements, info.trailer_version) == ([2, 2], [None, -1], 1)
    assert (info.provenance["recipe"], info.provenance["mesh"], list(info.provenance["sources"])) == (
        RULE,
        "2x2",
        [KEY],
    )
    for shard in info.shards:
        half = tt.from_numpy(np.hsplit(weights[KEY].T, 2)[shard.coordinate[1]], tt.bfloat8_b)
        (stored,) = host_storage(half).distinct()
        assert file_of(out, KEY).read_bytes()[shard.offset :][: shard.size] == stored.tobytes()


def test_it_gives_the_true_placement_of_a_transposed_mesh_tensor(tmp_path):
    split = tt.from_numpy(np.ones((4, 6), np.float32), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0))
    tt.dump_tensor(tmp_path / "w.tensorbin", tt.transpose(split, 0, 1))
    assert [(file.shape, file.placements) for file in inspect(tmp_path)] == [([6, 2], [1])]
