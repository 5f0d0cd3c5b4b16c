"""Builders for the device's tests."""

import numpy as np

import tt_tensor as tt

DRAM, L1, L1_SMALL = tt.BufferType.DRAM, tt.BufferType.L1, tt.BufferType.L1_SMALL
DRAM_BASE = 1048640


def cores(x0, y0, x1, y1):
    return tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(x0, y0), tt.CoreCoord(x1, y1))])


def sharded(kind, grid, shard, region=L1, orientation=tt.ShardOrientation.ROW_MAJOR):
    layout = getattr(tt.TensorMemoryLayout, f"{kind}_SHARDED")
    return tt.MemoryConfig(layout, region, tt.ShardSpec(grid, shard, orientation))


def byte_spec(shape, memory_config):
    return tt.TensorSpec(shape, tt.TensorLayout(tt.uint8, tt.ROW_MAJOR_LAYOUT, memory_config))


def used(device, region=DRAM):
    return tt.get_memory_view(device, region).total_bytes_allocated_per_bank


def counting(*shape, dtype=np.int32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8)


def raw_page(device, page, size, coord=None):
    if page.core is None:
        return device.read_bank(page.bank, page.address, size, coord=coord)
    return device.read_core(page.core, page.address, size, coord=coord)


def assert_same(found, expected):
    """`found` is a torch tensor on the device, with just the values of `expected` on the CPU."""
    assert (found.device.type, found.dtype, found.shape) == ("tt", expected.dtype, expected.shape)
    assert found.cpu().tolist() == expected.tolist()
