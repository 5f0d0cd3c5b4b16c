import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.llama import write_checkpoint
from tt_tensor.checkpoint import convert, plan, verify

WEIGHTS = {"conv": np.full((64, 32, 3, 3), 0.5, np.float32), "half": np.ones((16, 64), np.float32)}


def test_padding_that_more_than_doubles_a_cache_is_warned_of(model, out):
    write_checkpoint(model, WEIGHTS)
    with pytest.warns(UserWarning, match="turns 20,672 bytes into 2,230,400.*compact"):
        plan(model)
    with pytest.warns(UserWarning, match="compact"):
        convert(model, out, sync=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(16, 80_000), (3, 3)])
def test_padding_that_only_doubles_a_cache_or_is_small_is_not(model, shape):
    assert plan(write_checkpoint(model, {"w": np.ones(shape, np.float16)})).files


def test_compact_stores_only_such_weights_row_major(model, out):
    done = convert(write_checkpoint(model, WEIGHTS), out, recipe="compact", sync=False)
    assert done.written == [
        "conv_dtype_BFLOAT16_layout_ROW_MAJOR.tensorbin",
        "half_dtype_BFLOAT8_B_layout_TILE.tensorbin",
    ]
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "conv"))), WEIGHTS["conv"])
    assert [file.status for file in verify(out, model).files] == ["ok", "ok"]
