"""Results of 32 MiB and more: they may take the pages of a dropped one, and tiles are written past the cache."""

import os
import resource
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tt_tensor as tt
from support.memory import MEGABYTE, mapped, tracing
from support.numpy_model import BFLOAT16, tiled_bytes
from tt_tensor import codec
from tt_tensor.spec.tensor_spec import make_spec

LIMITS = [resource.RLIMIT_AS, resource.RLIMIT_DATA]
needs_a_spare = pytest.mark.skipif(
    sys.platform != "linux" or any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in LIMITS),
    reason="only Linux keeps a spare, and only where addresses are unlimited",
)


@pytest.fixture(autouse=True)
def no_spare():
    codec.drop_spare()


def filled(megabytes, byte):
    stored = codec.allocate(megabytes * MEGABYTE)
    stored[:] = byte
    return stored


def dropped_megabytes():
    """Drop the spare. It is measured in addresses, as the system may take its pages back at any time."""
    before = mapped()
    codec.drop_spare()
    return pytest.approx(before - mapped(), abs=1.5)


def repeated(rows, columns, dtype):
    """A matrix, and a large stack of views of it: the model need only tilize the first."""
    some = np.random.default_rng(0).uniform(0, 200, (rows, columns)).astype(dtype)
    return some, np.broadcast_to(some, (-(-(32 * MEGABYTE) // some.size), *some.shape))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    ("source", "dtype", "tile"),
    [
        (np.float32, tt.bfloat16, (32, 32)),
        (BFLOAT16, tt.bfloat16, (2, 16)),
        (BFLOAT16, tt.bfloat16, (1, 16)),
        (BFLOAT16, tt.float32, (16, 32)),
        (np.uint8, tt.uint8, (32, 32)),
        (np.float32, tt.bfloat8_b, (2, 16)),
    ],
    ids=str,
)
def test_every_byte_is_written_over_what_the_pages_held(source, dtype, tile):
    some, stack = repeated(61, 1050, source)
    spec = make_spec(stack.shape, dtype, tt.TILE_LAYOUT, None, tt.Tile(tile))
    filled(spec.nbytes // MEGABYTE + 1, 0xAA)
    assert (codec.encode(stack, spec).reshape(len(stack), -1) == tiled_bytes(some, dtype, tile)).all()


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [tt.bfloat16, tt.bfloat8_b, tt.bfloat4_b], ids=str)
def test_tall_matrices_are_written_past_the_cache_in_either_direction(dtype, transposed):
    some, stack = repeated(*((96, 5700) if transposed else (5700, 96)), BFLOAT16)
    some, stack = (some.T, stack.swapaxes(1, 2)) if transposed else (some, stack)
    stored = codec.encode(stack, make_spec(stack.shape, dtype, tt.TILE_LAYOUT))
    assert (stored.reshape(len(stack), -1) == tiled_bytes(some, dtype)).all()


@pytest.mark.parametrize("offset", [1, 16, 32])
def test_tiles_need_not_start_a_cache_line(offset):
    some, stack = repeated(64, 1024, BFLOAT16)
    spec = make_spec(stack.shape, tt.bfloat16, tt.TILE_LAYOUT)
    out = codec.encode(stack, spec, out=codec.allocate(spec.nbytes + offset)[offset:])
    assert (out.reshape(len(stack), -1) == tiled_bytes(some, tt.bfloat16)).all()


@needs_a_spare
def test_a_dropped_result_lends_its_pages_to_the_next():
    filled(64, 7)
    unwritten = codec.allocate(48 * MEGABYTE)
    assert unwritten.max() == 7
    assert dropped_megabytes() == 0


def test_a_view_keeps_its_pages():
    view = filled(40, 1)[5:].view(np.int8)[::3]
    others = [filled(size, 2) for size in (40, 34, 70)]
    assert (view == 1).all()
    assert all((other == 2).all() for other in others)


def test_threads_get_pages_of_their_own():
    def work(byte):
        return all((filled(32 + step, byte) == byte).all() for step in range(6))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


@needs_a_spare
@pytest.mark.parametrize(("sizes", "kept"), [((40, 60, 50), 60), ((300,), 0)])
def test_one_spare_of_bounded_size_is_kept(sizes, kept):
    before = mapped()
    results = [filled(size, 1) for size in sizes]
    del results
    assert dropped_megabytes() == kept
    assert mapped() - before < 8


@needs_a_spare
def test_the_spare_never_lies_beside_a_smaller_result():
    filled(128, 1)
    filled(16, 2)
    assert dropped_megabytes() == 0


@needs_a_spare
@pytest.mark.parametrize("limit", LIMITS)
def test_under_a_limit_on_addresses_no_spare_is_kept(limit):
    soft, hard = resource.getrlimit(limit)
    resource.setrlimit(limit, (2**62, hard))
    try:
        filled(64, 1)
    finally:
        resource.setrlimit(limit, (soft, hard))
    assert dropped_megabytes() == 0


@needs_a_spare
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_drops_the_spare():
    filled(64, 1)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert dropped_megabytes() == 0


@needs_a_spare
def test_freeing_a_device_tensor_drops_the_spare():
    device, values = tt.open_device(0), np.ones((4096, 4096), np.float32)
    tt.deallocate(tt.from_numpy(values, layout=tt.TILE_LAYOUT, device=device))
    assert dropped_megabytes() == 0


def test_tracemalloc_counts_a_result_while_it_lives():
    with tracing():
        codec.allocate(40 * MEGABYTE)
        now, peak = tracemalloc.get_traced_memory()
    assert now < MEGABYTE
    assert peak >= 40 * MEGABYTE


@pytest.mark.parametrize("nbytes", [2**60, 2**63 - 1, 2**64 - 1, 2**70])
def test_a_size_beyond_the_host_is_refused(nbytes):
    filled(32, 1)
    with pytest.raises(tt.ConversionError, match="no room"):
        codec.allocate(nbytes)
