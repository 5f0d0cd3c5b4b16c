"""Allocations, writes, reads and frees on one mesh, beside a model in which buffers cannot touch each other."""

import itertools
import weakref

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import tt_tensor as tt
from support.devices import DRAM, L1, L1_SMALL, byte_spec, cores, random_bytes, raw_page, sharded, used

COORDS = [tt.MeshCoordinate(0, 0), tt.MeshCoordinate(0, 1)]
SIZES = st.integers(1, 40)


@st.composite
def specs(draw):
    region, rows, width = draw(st.sampled_from([DRAM, L1, L1_SMALL])), draw(SIZES), draw(SIZES)
    grid = cores(1, 0, 4, 0) if region is DRAM else cores(1, 0, 2, 1)
    across, down = (4, 1) if region is DRAM else (2, 2)
    configs = [
        sharded("HEIGHT", grid, [-(-rows // 4), width], region),
        sharded("WIDTH", grid, [rows, -(-width // 4)], region),
        sharded("BLOCK", grid, [-(-rows // down), -(-width // across)], region),
        tt.MemoryConfig(region, tt.NdShardSpec([draw(SIZES), draw(SIZES)], grid)),
    ]
    if region is not L1_SMALL:
        configs.append(tt.MemoryConfig(tt.TensorMemoryLayout.INTERLEAVED, region))
    return byte_spec([rows, width], draw(st.sampled_from(configs)))


class Mesh(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        # So little L1 that it runs out.
        self.mesh = tt.open_mesh_device(tt.MeshShape(1, 2), l1_small_size=2048, worker_l1_size=4096)
        self.model = {}  # For each buffer, [chip, page, byte]. Written bytes are never 0, which stands for undefined.

    def pick(self, data):
        # By its index: a strategy that held the buffer would keep it allocated until some later collection.
        buffer = list(self.model)[data.draw(st.integers(0, len(self.model) - 1))]
        first = data.draw(st.just(0) | st.integers(0, buffer.num_pages() - 1))
        rest = buffer.num_pages() - first
        return buffer, first, data.draw(st.just(rest) | st.integers(1, rest))

    @rule(spec=specs())
    def allocate(self, spec):
        before = tt.get_memory_view(self.mesh, spec.memory_config.buffer_type)
        try:
            buffer = tt.allocate_buffer(self.mesh, spec)
        except tt.OutOfMemoryError:
            assert tt.get_memory_view(self.mesh, spec.memory_config.buffer_type) == before
        else:
            self.model[buffer] = np.zeros((2, buffer.num_pages(), buffer.page_size()), np.uint8)

    @precondition(lambda self: self.model)
    @rule(data=st.data(), chip=st.sampled_from([None, 0, 1]), seed=st.integers(0, 999))
    def write(self, data, chip, seed):
        buffer, first, count = self.pick(data)
        pages = random_bytes(count * buffer.page_size(), seed).reshape(count, -1)
        buffer.write(pages, first, coord=None if chip is None else COORDS[chip])
        self.model[buffer][slice(None) if chip is None else chip, first : first + count] = pages

    @precondition(lambda self: self.model)
    @rule(data=st.data(), chip=st.sampled_from([0, 1]))
    def read(self, data, chip):
        buffer, first, count = self.pick(data)
        expected = self.model[buffer][chip, first : first + count]
        assert_holds(buffer.read(first, count, coord=COORDS[chip]), expected)
        assert_holds(raw_page(self.mesh, buffer.pages()[first], buffer.page_size(), COORDS[chip]), expected[0])

    @precondition(lambda self: self.model)
    @rule(index=st.integers(0, 99), explicitly=st.booleans())
    def free(self, index, explicitly):
        buffer = list(self.model)[index % len(self.model)]
        del self.model[buffer]
        if explicitly:
            buffer.deallocate()
        dropped = weakref.ref(buffer)
        del buffer
        assert dropped() is None

    @invariant()
    def every_buffer_holds_what_was_written(self):
        for buffer, expected in self.model.items():
            for chip, coord in enumerate(COORDS):
                assert_holds(buffer.read(coord=coord), expected[chip])

    @invariant()
    def no_two_pages_overlap(self):
        pages = sorted(
            (page.bank if page.core is None else 100 + 8 * page.core.y + page.core.x, page.address, buffer.page_size())
            for buffer in self.model
            for page in buffer.pages()
        )
        for (bank, address, size), (next_bank, next_address, _) in itertools.pairwise(pages):
            assert bank != next_bank or address + size <= next_address

    def teardown(self):
        for buffer in list(self.mesh._buffers):
            buffer.deallocate()
        for region in (DRAM, L1, L1_SMALL):
            view = tt.get_memory_view(self.mesh, region)
            assert (used(self.mesh, region), view.largest_contiguous_bytes_free_per_bank) == (
                0,
                view.total_bytes_per_bank,
            )


def assert_holds(found, expected):
    assert np.array_equal(found[expected.ravel() != 0], expected[expected != 0])


TestMesh = Mesh.TestCase
TestMesh.settings = settings(max_examples=40, stateful_step_count=40)
