"""A target's defaults, and the options that it refuses."""

import pytest

import tt_tensor as tt
from tt_tensor.checkpoint import Target, plan


@pytest.mark.parametrize(
    ("given", "board", "mesh"),
    [
        ({}, "n150", (1, 1)),
        ({"board": "T3K"}, "t3k", (1, 8)),
        ({"board": "galaxy"}, "galaxy", (8, 4)),
        ({"mesh": "2x4"}, "t3k", (2, 4)),
        ({"mesh": (1, 2)}, "n300", (1, 2)),
        ({"mesh": tt.MeshShape(8, 8)}, None, (8, 8)),
    ],
)
def test_target_defaults(given, board, mesh):
    assert (Target(**given).board, tuple(Target(**given).mesh)) == (board, mesh)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"board": "n30"}, "did you mean 'n300'"),
        ({"board": "n150", "mesh": "1x2"}, "do not make a 1x2"),
        ({"mesh": "8"}, "rows by columns"),
        ({"mesh": "0x8"}, "got 0"),
        ({"dtype": "bf16"}, "did you mean 'bfloat16'"),
        ({"dtype": tt.int32}, "cannot be the dtype of all"),
        ({"recipe": "lama"}, "did you mean 'llama'"),
        ({"recipe": 0}, "no file name"),
    ],
)
def test_bad_options(model, weights, given, message):
    with pytest.raises(tt.Error, match=message):
        plan(model, **given)
