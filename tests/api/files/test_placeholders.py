"""Sources that have no values, and the mode for loaders that hide that."""

import numpy as np
import pytest
import torch

import tt_tensor as tt
from support.one_weight_cache import PLACEHOLDER, WEIGHT, line
from support.tensorbin import flip

META = torch.empty(WEIGHT.shape, device="meta")


def holds(tensor, values=WEIGHT):
    return np.array_equal(tt.to_numpy(tensor), values)


@pytest.mark.parametrize("mode", ["check", "refresh", "load", "reuse"])
@pytest.mark.parametrize("source", [None, META])
def test_a_source_with_no_values_loads_the_file_and_is_never_stored(cache, source, mode):
    cache.refuses("missing|No such file", source, mode, mesh_mapper=line(4), preprocess=lambda weight: weight.T)
    assert not cache.folder.exists()
    cache.get(mesh_mapper=line(4))
    before = cache.state()
    assert holds(cache.get(source, mode, mesh_mapper=line(4))) and cache.state() == before
    assert holds(cache.get(source, mode, mesh_mapper=line(4), preprocess=lambda weight: weight.T))
    cache.refuses("mesh", source, mode, mesh_mapper=line(8))
    flip(cache.path, 1000)
    cache.refuses("checksum", source, mode, mesh_mapper=line(4))


def test_a_meta_tensor_must_have_the_files_shape_unless_it_is_only_loaded(cache):
    cache.get(mesh_mapper=line(4))
    cache.refuses(r"the shape \[16, 32\], not \[32, 16\]", META.T, mesh_mapper=line(4))
    assert holds(cache.get(META.T, "load", mesh_mapper=line(4)))


def test_preprocess_may_supply_the_weight_or_a_placeholder(cache):
    cache.refuses("meta tensor", WEIGHT, preprocess=lambda _: META)
    assert holds(cache.get(None, preprocess=lambda _: WEIGHT))
    assert holds(cache.get(PLACEHOLDER, preprocess=lambda _: None))
    assert holds(cache.get(None, "refresh", preprocess=lambda _: -WEIGHT), -WEIGHT)


def test_reuse_makes_a_missing_file_and_then_loads_it_without_a_look_at_the_source(cache):
    assert holds(cache.get(WEIGHT, "reuse"))
    before = cache.state()
    cache.refuses('cache_mode="reuse"', PLACEHOLDER, "check")
    assert holds(cache.get(object(), "reuse", preprocess=pytest.fail)) and cache.state() == before
    cache.refuses("memory config", PLACEHOLDER, "reuse", memory_config=tt.L1_MEMORY_CONFIG)
    flip(cache.path, 1000)
    cache.refuses("checksum", PLACEHOLDER, "reuse")
