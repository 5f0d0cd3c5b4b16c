"""A loader that finds its marker, skips the checkpoint, and passes `torch.empty` for each weight."""

import time

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import tt_tensor as tt
from support.one_weight_cache import Cache, line
from support.tensorbin import flip

REAL = torch.randn(16, 32, generator=torch.Generator().manual_seed(0))
NOISE = torch.from_numpy(np.random.default_rng(0).integers(-(2**31), 2**31, (16, 32), np.int32).view(np.float32))
# What memory can hold before it is written, and what a model makes of that.
PLACEHOLDERS = [torch.zeros(16, 32), NOISE, torch.eye(32, 16).T + 1, np.zeros((16, 32), np.float32)]
FORCE = "TT_TRANSFORMERS_FORCE_MODEL_LOAD"


@pytest.fixture(params=["", "layer_0/mlp"])
def warm(request, tmp_path, monkeypatch):
    """A cache as a first start leaves it."""
    for name in ("TT_TENSOR_CACHE_MODE", FORCE, "GPT_OSS_FORCE_MODEL_LOAD"):
        monkeypatch.delenv(name, raising=False)
    cache = Cache(tmp_path / "cache" / request.param)
    cache.get(REAL)
    (tmp_path / "cache" / ".weights_complete.0123abcd").write_text("{}")
    return cache


def holds(tensor, values=REAL):
    return torch.equal(tt.to_torch(tensor), values)


@pytest.mark.parametrize("placeholder", [*PLACEHOLDERS, torch.empty(0)])
def test_a_warm_start_loads_the_file_and_tests_its_checksum(warm, placeholder):
    before = warm.state()
    assert holds(warm.get(placeholder)) and warm.state() == before
    assert holds(warm.get(None, preprocess=lambda _: placeholder))
    flip(warm.path, 1000)
    warm.refuses(f"checksum.*{FORCE}=1", placeholder)


def test_the_file_must_suit_the_call(warm):
    warm.refuses("the shape", torch.zeros(32, 16))
    warm.refuses("the mesh", torch.zeros(16, 32), mesh_mapper=line(2))


@pytest.mark.parametrize("placeholder", [*PLACEHOLDERS, -REAL])
def test_no_mode_writes_a_placeholder_even_if_it_holds_another_weight(warm, placeholder, tmp_path):
    warm.refuses(f"left alone.*{FORCE}=1", placeholder, "refresh")
    warm.refuses("left alone", placeholder, "refresh", cache_overlay=tmp_path / "over")
    warm.path.unlink()
    for mode in ("check", "refresh", "reuse"):
        warm.refuses(f"is missing.*{FORCE}=1", placeholder, mode)


@pytest.mark.parametrize("variable", [FORCE, "GPT_OSS_FORCE_MODEL_LOAD"])
def test_a_forced_load_compares_refreshes_and_makes_files(warm, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    warm.refuses("other values", -REAL)
    assert holds(warm.get(-REAL, "refresh"), -REAL)
    warm.path.unlink()
    assert holds(warm.get(REAL)) and holds(warm.get(None))


@pytest.mark.parametrize("placeholder", PLACEHOLDERS[:2])
def test_the_variable_of_another_loader_does_not_let_a_placeholder_overwrite_a_file(warm, monkeypatch, placeholder):
    monkeypatch.setenv("GPT_OSS_FORCE_MODEL_LOAD", "1")
    warm.refuses("looks like a placeholder", placeholder, "refresh")


def test_a_stale_file_is_refused_if_the_loader_reads_its_checkpoint_in_spite_of_the_marker(warm, monkeypatch):
    sparse = torch.eye(16)
    with monkeypatch.context() as forced:
        forced.setenv(FORCE, "1")
        tt.as_tensor(sparse, tt.float32, cache_file_name=warm.folder / "eye")
    assert holds(tt.as_tensor(sparse, tt.float32, cache_file_name=warm.folder / "eye"), sparse)
    assert holds(warm.get(REAL))
    warm.refuses(f"other values.*{FORCE}=1", -REAL)


def test_once_a_start_is_known_to_be_warm_only_a_small_tensor_may_be_leftovers(warm, monkeypatch):
    warm.get(torch.zeros(16, 32))
    with pytest.warns(UserWarning, match=f"other values.*{FORCE}=1"):
        assert holds(warm.get(-REAL))
    large = REAL.reshape(1, -1).expand(2**14, -1)
    with monkeypatch.context() as forced:
        forced.setenv(FORCE, "1")
        tt.dump_tensor(warm.path, tt.from_torch(large.flip(1)))
    with pytest.raises(tt.CacheError, match="other values"):
        warm.get(large)


@pytest.mark.parametrize("placeholder", PLACEHOLDERS[:3])
@pytest.mark.parametrize("layout", [tt.ROW_MAJOR_LAYOUT, tt.TILE_LAYOUT])
def test_dump_tensor_stores_no_placeholder(warm, placeholder, layout):
    before = warm.state()
    for path in (warm.path, warm.folder / "new.tensorbin"):
        with pytest.raises(tt.CacheError, match=f"was not written.*{FORCE}=1"):
            tt.dump_tensor(path, tt.from_torch(placeholder, layout=layout))
    assert warm.state() == before


def test_dump_tensor_stores_a_weight_until_the_start_is_known_to_be_warm(warm):
    tt.dump_tensor(warm.folder / "new.tensorbin", tt.from_torch(REAL))
    warm.get(torch.zeros(16, 32))
    with pytest.raises(tt.CacheError, match="was not written"):
        tt.dump_tensor(warm.folder / "new.tensorbin", tt.from_torch(-REAL))
    assert holds(tt.load_tensor(warm.folder / "new.tensorbin"))


def test_weights_that_no_loader_fakes_are_treated_as_without_a_marker(warm, tmp_path):
    save_file({"w": -REAL}, tmp_path / "model.safetensors")
    lazy = tt.checkpoint.Checkpoint(tmp_path / "model.safetensors").state_dict()["w"]
    for source, values in ((lazy, -REAL), (2 * REAL.numpy(), 2 * REAL)):
        warm.refuses("other values", source)
        assert holds(warm.get(source, "refresh"), values) and holds(warm.get(None), values)


def test_empty_keys_and_values_of_a_new_size_are_cached(warm):
    zeros = torch.zeros(2, 64, dtype=torch.bfloat16)
    for stem in ("kvcache_torch.Size([2, 64])", "empty_kcache_paged_attention(2, 64)"):
        assert holds(tt.as_tensor(zeros, cache_file_name=warm.folder / stem), zeros)
    for source, stem in ((zeros, "wqkv_cache"), (zeros + 1, "kvcache_other")):
        with pytest.raises(tt.CacheError, match="is missing"):
            tt.as_tensor(source, cache_file_name=warm.folder / stem)


def test_a_marker_that_is_deleted_no_longer_counts(warm, tmp_path):
    warm.get(torch.zeros(16, 32))
    (tmp_path / "cache" / ".weights_complete.0123abcd").unlink()
    warm.refuses("other values", torch.zeros(16, 32))


@pytest.mark.parametrize("few_names", [1024, 0])
@pytest.mark.parametrize("exists", [True, False])
def test_a_marker_is_seen_though_the_clock_has_not_moved(cache, monkeypatch, exists, few_names):
    monkeypatch.setattr("tt_tensor.api.warm_start._time_of", lambda folder: 2**63)
    monkeypatch.setattr("tt_tensor.api.warm_start._FEW_NAMES", few_names)
    cache.get(REAL)
    (cache.folder / ".weights_complete").touch()
    if not exists:
        cache.path.unlink()
    time.sleep(0.001)
    cache.refuses(FORCE, torch.zeros(16, 32), "refresh")
