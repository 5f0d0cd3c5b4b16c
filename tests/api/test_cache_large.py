"""Caches that are read-only, or have very many files."""

import os

import numpy as np
import pytest

import tt_tensor as tt
from support.one_weight_cache import WEIGHT, Cache
from support.tensorbin import flip


def holds(tensor, values=WEIGHT):
    return np.array_equal(tt.to_numpy(tensor), values)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_overlay_takes_the_misses_of_caches_whose_files_have_one_name(tmp_path):
    over, first, second = tmp_path / "over", Cache(tmp_path / "first"), Cache(tmp_path / "second")
    first.get(WEIGHT, cache_overlay=over)
    second.get(-WEIGHT, cache_overlay=over)
    assert os.listdir(tmp_path) == ["over"]
    assert sorted(files_in(over)) == [over / cache.path.relative_to("/") for cache in (first, second)]
    assert holds(first.get(None, cache_overlay=over)) and holds(second.get(None, cache_overlay=over), -WEIGHT)
    with pytest.raises(tt.CacheError, match=r"/over/.*other values"):
        first.get(-WEIGHT, cache_overlay=over)


@pytest.mark.parametrize("mode", ["check", "refresh", "load", "reuse"])
def test_a_hit_is_not_copied_and_nothing_under_an_overlay_is_swept(cache, tmp_path, mode):
    cache.get()
    (cache.folder / ".tt-tensor-0.partial").touch()
    before = cache.state()
    assert holds(cache.get(WEIGHT, mode, cache_overlay=tmp_path / "over"))
    assert cache.state() == before and not (tmp_path / "over").exists()


def test_a_stale_or_damaged_file_is_mended_in_the_overlay(cache, tmp_path, monkeypatch):
    cache.get()
    monkeypatch.setenv("TT_TENSOR_CACHE_OVERLAY", str(tmp_path / "over"))
    cache.refuses("other values", -WEIGHT)
    flip(cache.path, 1000)
    before = cache.state()
    with pytest.warns(UserWarning, match="rebuilt"):
        cache.get()
    assert holds(cache.get(None, "load"))
    cache.get(-WEIGHT, "refresh")
    assert holds(cache.get(None, "load"), -WEIGHT) and cache.state() == before


def test_an_overlay_follows_the_cache_and_not_the_spelling_of_its_path(tmp_path):
    over, old, new, latest = tmp_path / "over", *(Cache(tmp_path / name) for name in ("old", "new", "latest"))
    old.folder.mkdir()
    latest.folder.symlink_to("old")
    latest.get(WEIGHT, cache_overlay=over)
    assert holds(old.get(None, cache_overlay=over))
    new.get(-WEIGHT)
    latest.folder.unlink()
    latest.folder.symlink_to("new")
    assert holds(latest.get(None, cache_overlay=over), -WEIGHT)


def test_an_overlays_file_is_not_passed_over_when_its_cache_has_become_a_link(cache, tmp_path):
    cache.get()
    cache.get(-WEIGHT, "refresh", cache_overlay=tmp_path / "over")
    cache.folder.rename(tmp_path / "moved")
    cache.folder.symlink_to("moved")
    cache.refuses("move it to .*/over/.*/moved/", None, cache_overlay=tmp_path / "over")


def test_a_relative_name_stays_inside_the_overlay(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    tt.as_tensor(WEIGHT, cache_file_name="../../w", cache_overlay="over")
    assert len(files_in(tmp_path / "work" / "over")) == len(files_in(tmp_path)) == 1


@pytest.mark.parametrize("overlay", [3, ""])
def test_an_overlay_must_be_a_folders_name(cache, overlay):
    with pytest.raises(tt.SpecError, match="as_tensor: cache_overlay"):
        cache.get(cache_overlay=overlay)


def test_filling_a_cache_lists_fewer_names_than_twice_its_files(cache, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(listdir(folder)) or listed[-1])
    for number in range(200):
        tt.as_tensor(WEIGHT[:1], cache_file_name=cache.folder / str(number))
    assert 0 < sum(name.endswith(".tensorbin") for names in listed for name in names) < 2 * 200
