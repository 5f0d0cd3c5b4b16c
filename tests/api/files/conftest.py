import pytest

from support.caches import Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("TT_TENSOR_CACHE_MODE", raising=False)
    return Cache(tmp_path / "cache")
