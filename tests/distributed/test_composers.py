"""Expected values here are what ttnn 0.81.1 gives for the same calls."""

import re

import numpy as np
import pytest

import tt_tensor as tt
from support.meshes import composer_of, counting, mapper_of

MESH = tt.MeshShape(2, 4)
WHOLE = mapper_of(MESH, [0, 1])
MIDDLE = mapper_of(MESH, [0, 1], [2, 2], [0, 1])


def compose(mapper, composer):
    return tt.to_numpy(tt.from_numpy(counting(2, 8), mesh_mapper=mapper), mesh_composer=composer)


@pytest.mark.parametrize(
    ("mapper", "composer", "expected"),
    [
        (WHOLE, tt.ConcatMesh2dToTensor(mesh_device=MESH, mesh_shape=(2, 4), dims=(0, -1)), counting(2, 8)),
        (WHOLE, tt.concat_mesh_to_tensor_composer(mesh_device=MESH, dim=0), counting(8, 2)),
        (WHOLE, composer_of(MESH, [1, 0]), [[0, 1, 8, 9], [2, 3, 10, 11], [4, 5, 12, 13], [6, 7, 14, 15]]),
        (WHOLE, composer_of(MESH, [0, 1], [2, 1]), [[0, 1], [8, 9]]),
        (WHOLE, composer_of(MESH, [0, 1], [4, 2]), counting(4, 4)),
        (WHOLE, composer_of(MESH, [0, 1], [2, 2], [0, 1]), [[2, 3, 4, 5], [10, 11, 12, 13]]),
        (WHOLE, composer_of(MESH, [1], [4]), counting(1, 8)),
        (MIDDLE, composer_of(MESH, [0, 1], [2, 2], [0, 1]), counting(2, 8)),
        (MIDDLE, tt.ConcatMeshToTensor(mesh_device=MESH, dim=0), counting(4, 4)),
        (tt.ReplicateTensorToMesh(MESH), tt.ConcatMeshToTensor(MESH, 1), np.tile(counting(2, 8), 8)),
        (None, tt.ConcatMeshToTensor(tt.MeshShape(1, 1), 0), counting(2, 8)),
    ],
)
def test_shards_are_joined_as_ttnn_joins_them(mapper, composer, expected):
    assert np.array_equal(compose(mapper, composer), expected)


@pytest.mark.parametrize(
    ("mapper", "make", "message"),
    [
        (WHOLE, lambda: composer_of(MESH, [1, -1]), "names dim 1 of shape [1, 2] twice"),
        (WHOLE, lambda: tt.ConcatMeshToTensor(MESH, 2), "ConcatMeshToTensor: a tensor of shape [1, 2] has no dim 2"),
        (WHOLE, lambda: composer_of(MESH, [1]), "describes 1 axes"),
        (WHOLE, lambda: tt.ConcatMesh2dToTensor(MESH, (2, 4), (0, None)), "got the dims [0, None]"),
        (WHOLE, lambda: tt.ConcatMeshToTensor((1, 8), 0), "for a mesh of shape [1, 8], but the tensor is on one of"),
        (WHOLE, lambda: tt.ConcatMeshToTensor([8], 0), "for a mesh of shape [8]"),
        (WHOLE, lambda: WHOLE, "as the composer"),
        (MIDDLE, lambda: composer_of(MESH, [0, 1], [2, 2]), "no shard at [0, 0]"),
        (MIDDLE, lambda: composer_of(MESH, [0], [1]), "no shard at [0, 0]"),
        (None, lambda: tt.ConcatMeshToTensor(MESH, 0), "on one of shape [1, 1]"),
    ],
)
def test_a_composer_that_does_not_suit_the_tensor_is_refused(mapper, make, message):
    with pytest.raises(tt.SpecError, match=re.escape(message)):
        compose(mapper, make())
