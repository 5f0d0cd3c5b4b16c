import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor import testing

LINE = tt.MeshShape(1, 2)


def message(actual, expected, **options):
    with pytest.raises(AssertionError) as failure:
        testing.assert_same_bytes(actual, expected, **options)
    return str(failure.value)


@given(testing.specs(shape=testing.shapes(max_size=70)), st.data())
def test_the_value_that_was_changed_is_the_one_that_is_named(spec, data):
    index = [data.draw(st.integers(0, size - 1)) for size in spec.shape]
    values = np.full(tuple(spec.shape), 6, np.float32)
    expected = tt.from_numpy(values, spec=spec)
    values[tuple(index)] = 4
    named = re.escape(f"the value at {index}") + r", which is 4(\.0)? and should be 6"
    assert re.search(named, message(tt.from_numpy(values, spec=spec).to_bytes(), expected))


@pytest.mark.parametrize(
    ("dtype", "tile", "offset", "place"),
    [
        (tt.float32, tt.Tile(), 4 * (1024 + 512 + 53), "tile 1, face 2, row 3, column 5: the value at [19, 37]"),
        (tt.uint8, tt.Tile([32, 32], True), 256 + 53, "tile 0, face 1, row 5, column 3: the value at [21, 3]"),
        (tt.bfloat8_b, tt.Tile(), 17, "face 1, row 1, column 0: the exponent of the group that starts with the value"),
        (tt.bfloat8_b, tt.Tile([2, 32]), 9, "tile 0, among the unused bytes"),
        (tt.uint8, tt.Tile(), 1024 + 8, "the padding at [0, 40]"),
    ],
)
def test_a_byte_is_named_by_its_tile_and_face(dtype, tile, offset, place):
    tensor = tt.from_numpy(np.ones((32, 40), np.float32), dtype, layout=tt.TILE_LAYOUT, tile=tile)
    data = bytearray(tensor.to_bytes())
    testing.assert_same_bytes(data, tensor)
    data[offset] ^= 1
    assert place in message(data, tensor)
    assert place in message(data, tensor.to_bytes(), spec=tensor.spec)
    assert f"byte {offset}," in message(data, tensor.to_bytes())


def test_other_sizes_specs_and_meshes_differ():
    tensor = tt.zeros([4], tt.int32)
    assert "15 bytes, and should be 16" in message(bytes(15), tensor)
    assert "the spec takes 16" in message(bytes(4), bytes(4), spec=tensor.spec)
    assert "dtype=FLOAT32" in message(tt.zeros([4], tt.float32), tensor)
    split = tt.from_numpy(np.zeros(8, np.int32), mesh_mapper=tt.ShardTensorToMesh(LINE, 0))
    assert "shards is 1, and should be 2" in message(tensor, split)


def test_meshes_are_compared_chip_by_chip():
    first, second = (tt.from_numpy(np.int32([1, n]), mesh_mapper=tt.ShardTensorToMesh(LINE, 0)) for n in (2, 3))
    testing.assert_same_bytes(first, first)
    assert "on chip [0, 1]" in message(first, second)
