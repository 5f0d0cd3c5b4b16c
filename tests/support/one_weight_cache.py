"""One weight's cache file, and ways to ask for it."""

import pytest

import tt_tensor as tt
from support.tensorbin import counting

WEIGHT = counting(16, 32)
PLACEHOLDER = WEIGHT * 0


class Cache:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "w_dtype_FLOAT32_layout_ROW_MAJOR.tensorbin"

    def get(self, source=WEIGHT, mode=None, **options):
        return tt.as_tensor(source, tt.float32, cache_file_name=self.folder / "w", cache_mode=mode, **options)

    def state(self):
        """All that would change if any file were written, even with the same bytes."""
        return {file.name: (file.stat().st_ino, file.read_bytes()) for file in self.folder.glob("*")}

    def refuses(self, message, *args, **options):
        before = self.state()
        with pytest.raises(tt.CacheError, match=message) as raised:
            self.get(*args, **options)
        assert self.path.name in str(raised.value)
        assert self.state() == before


def line(devices, dim=1):
    return tt.ShardTensorToMesh(tt.MeshShape(1, devices), dim)
