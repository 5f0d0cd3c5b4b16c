"""Sources that have no values, and the mode for loaders that hide that."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import tt_tensor as tt
from support.one_weight_cache import PLACEHOLDER, WEIGHT, line
from support.tensorbin import flip

META = torch.empty(WEIGHT.shape, device="meta")
FAKE = FakeTensorMode().from_tensor(torch.empty(WEIGHT.shape))


def holds(tensor, values=WEIGHT):
    return np.array_equal(tt.to_numpy(tensor), values)


@pytest.mark.parametrize("mode", ["check", "refresh", "load", "reuse"])
@pytest.mark.parametrize("source", [None, META, FAKE])
def test_a_source_with_no_values_loads_the_file_and_is_never_stored(cache, source, mode):
    cache.refuses("missing|No such file", source, mode, mesh_mapper=line(4), preprocess=lambda weight: weight.T)
    assert not cache.folder.exists()
    cache.get(mesh_mapper=line(4))
    before = cache.state()
    assert holds(cache.get(source, mode, mesh_mapper=line(4))) and cache.state() == before
    assert holds(cache.get(source, mode, mesh_mapper=line(4), preprocess=lambda weight: weight.T.T))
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


@pytest.mark.parametrize("source", [None, META])
def test_a_weight_that_preprocess_supplies_shows_a_stale_file(cache, source):
    cache.get()
    assert holds(cache.get(source, preprocess=lambda _: WEIGHT))
    cache.refuses("other values", source, preprocess=lambda _: -WEIGHT)


def test_a_meta_tensors_shape_counts_after_preprocess(cache):
    cache.get()
    assert holds(cache.get(META.T, preprocess=torch.t))
    cache.refuses("the shape", META, preprocess=torch.t)
    assert holds(cache.get(META.T, preprocess=lambda weight: weight.numpy()))


def test_what_torch_makes_of_a_meta_operand_is_never_stored(cache):
    def padded(weight):
        return torch.zeros(WEIGHT.shape).add_(weight)

    cache.refuses("missing, and a meta tensor", META, preprocess=padded)
    cache.get()
    cache.refuses("other values", META, "refresh", preprocess=padded)


@pytest.mark.parametrize("preprocess", [np.transpose, np.float32, lambda weight: np.ascontiguousarray(weight, "f4")])
def test_what_numpy_makes_of_none_is_never_stored(cache, preprocess):
    cache.refuses("missing", None, preprocess=preprocess)
    cache.get()
    assert holds(cache.get(None, "refresh", preprocess=preprocess))


def test_a_preprocess_that_cannot_fetch_its_weight_is_heard(cache):
    def fetch(_):
        return np.load(cache.folder / "absent.npy")

    with pytest.raises(FileNotFoundError):
        cache.get(None, preprocess=fetch)
    cache.get()
    with pytest.raises(FileNotFoundError):
        cache.get(None, "refresh", preprocess=fetch)
    with pytest.warns(UserWarning, match="raised FileNotFoundError.*compared with no weight"):
        assert holds(cache.get(None, preprocess=fetch))


def test_reuse_makes_a_missing_file_and_then_loads_it_without_a_look_at_the_source(cache):
    assert holds(cache.get(WEIGHT, "reuse"))
    before = cache.state()
    cache.refuses('cache_mode="reuse"', PLACEHOLDER, "check")
    assert holds(cache.get(object(), "reuse", preprocess=pytest.fail)) and cache.state() == before
    cache.refuses("memory config", PLACEHOLDER, "reuse", memory_config=tt.L1_MEMORY_CONFIG)
    flip(cache.path, 1000)
    cache.refuses("checksum", PLACEHOLDER, "reuse")
