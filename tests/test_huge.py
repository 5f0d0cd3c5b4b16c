import numpy as np
import pytest

import tt_tensor as tt


@pytest.mark.huge
def test_a_tensor_above_4_gib_is_encoded_dumped_loaded_and_decoded(tmp_path):
    rows, columns = 34_001, 32_001
    # Each row is the one above moved by one, so that no two are equal and the source takes no memory.
    source = np.lib.stride_tricks.sliding_window_view(np.arange(rows + columns - 1, dtype=np.float32), columns)
    path = tmp_path / "huge.tensorbin"
    tt.dump_tensor(path, tt.from_numpy(source, layout=tt.TILE_LAYOUT))
    assert path.stat().st_size > 2**32
    assert np.array_equal(tt.to_numpy(tt.load_tensor(path)), source)
    path.unlink()
