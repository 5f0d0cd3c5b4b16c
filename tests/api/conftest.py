import pytest

from support.one_weight_cache import Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("TT_TENSOR_CACHE_MODE", raising=False)
    return Cache(tmp_path / "cache")
