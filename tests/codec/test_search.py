"""What `rounding="search"` promises to users."""

import numpy as np
import pytest
import torch

import tt_tensor as tt
from support.numpy_model import WIDTHS, stored_bytes, tiled_bytes

WEIGHT = np.random.default_rng(0).standard_normal((128, 256), np.float32)


def errors_of_groups(tensor):
    return ((tt.to_numpy(tensor).astype(np.float64) - WEIGHT) ** 2).reshape(-1, 16).sum(1)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_each_group_gets_the_better_of_its_two_exponents(dtype):
    plain, searched = (errors_of_groups(tt.from_numpy(WEIGHT, dtype, rounding=name)) for name in ("ttnn", "search"))
    groups, largest = np.abs(WEIGHT.astype(np.float64)).reshape(-1, 16), 2 ** WIDTHS[dtype] - 1
    step = 2 ** np.floor(np.log2(groups.max(1, keepdims=True))) / (largest + 1)
    lowered = ((np.minimum(np.rint(groups / step), largest) * step - groups) ** 2).sum(1)
    np.testing.assert_allclose(searched, np.minimum(plain, lowered), rtol=0.02)  # it weighs to a 512th of a step
    assert searched.sum() < plain.sum()


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_ttnn_s_rounding_keeps_the_chosen_values(dtype):
    searched = tt.from_numpy(WEIGHT, dtype, rounding="search")
    again = tt.from_torch(tt.to_torch(searched).bfloat16(), dtype)
    assert (stored_bytes(again) == stored_bytes(searched)).all()


def test_it_reaches_columns_and_every_shard():
    expected = tiled_bytes(WEIGHT.T, tt.bfloat4_b, rounding="search")
    by_columns = tt.from_torch(torch.from_numpy(WEIGHT), tt.bfloat4_b, col_tilize=True, rounding="search")
    assert (stored_bytes(by_columns) == expected).all()
    config = tt.MeshMapperConfig([tt.PlacementReplicate(), tt.PlacementShard(1)])
    mapper = tt.create_mesh_mapper(tt.MeshShape(1, 2), config)
    sharded = tt.from_numpy(WEIGHT, tt.bfloat4_b, mesh_mapper=mapper, rounding="search")
    for shard, part in zip(tt.get_device_tensors(sharded), np.split(WEIGHT, 2, 1), strict=True):
        assert (tt.to_numpy(shard) == tt.to_numpy(tt.from_numpy(part, tt.bfloat4_b, rounding="search"))).all()


def test_other_dtypes_round_as_ever():
    searched = tt.from_numpy(WEIGHT, tt.bfloat16, layout=tt.TILE_LAYOUT, rounding="search")
    assert (stored_bytes(searched) == tiled_bytes(WEIGHT, tt.bfloat16)).all()


def test_infinity_still_warns():
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="infinity"):
        tt.from_numpy(np.array([np.inf, 1], np.float32), tt.bfloat4_b, rounding="search")


@pytest.mark.parametrize("rounding", ["Search", "", None, True, np.zeros(2)], ids=repr)
def test_another_rounding_is_refused(rounding):
    with pytest.raises(tt.SpecError, match="from_numpy: rounding must be 'ttnn' or 'search', got"):
        tt.from_numpy(WEIGHT, tt.bfloat4_b, rounding=rounding)
