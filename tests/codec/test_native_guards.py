"""The core checks what Python hands it."""

import numpy as np
import pytest

from tt_tensor.codec import _reference
from tt_tensor.native import _native

FLOAT32 = _native.ELEMENTS.index("float32")
BFP8, BFP4 = (32, 32, FLOAT32, 8), (32, 32, FLOAT32, 4)


def floats(*shape):
    return np.zeros(shape, np.float32)


def tiles(*shape):
    return np.zeros(shape, np.uint8)


@pytest.mark.parametrize(
    ("values", "element", "held", "tile_format", "complaint"),
    [
        (floats(33, 32), FLOAT32, tiles(1, 1, 1088), BFP8, "do not fit"),
        (floats(32, 33), FLOAT32, tiles(1, 1, 1088), BFP8, "do not fit"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1087), BFP8, "another size"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 2176)[..., ::2], BFP8, "must touch"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088)[..., ::-1], BFP8, "must touch"),
        (floats(2, 32, 32), FLOAT32, tiles(1, 1, 1, 1088), BFP8, "leading sizes"),
        (floats(32), FLOAT32, tiles(1, 1088), BFP8, "rank"),
        (floats(32, 32), FLOAT32, tiles(1088), BFP8, "rank"),
        (tiles(32, 32), FLOAT32, tiles(1, 1, 1088), BFP8, "another type"),
        (np.zeros((32, 32), object), _native.ELEMENTS.index("int64"), tiles(1, 1, 1088), BFP8, "another type"),
        (floats(32, 32), 99, tiles(1, 1, 1088), BFP8, "no element"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088), (0, 32, FLOAT32, 8), "height"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088), (2**62, 32, FLOAT32, 8), "height"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088), (32, 0, FLOAT32, 8), "width"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088), (32, 32, FLOAT32, 7), "block float"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 1088), (32, 32, _native.ELEMENTS.index("int8"), 8), "packed from"),
        (floats(32, 32), FLOAT32, tiles(1, 1, 8192), (32, 32, _native.ELEMENTS.index("float64"), 0), "stores"),
    ],
)
def test_values_and_tiles_must_agree(values, element, held, tile_format, complaint):
    with pytest.raises(ValueError, match=complaint):
        _native.encode(values, element, held, tile_format, 0, 1)
    with pytest.raises(ValueError, match=complaint):
        _native.decode(held, tile_format, values, element, 1, (0, 0))


@pytest.mark.parametrize(
    ("out", "complaint"),
    [(floats(5), "shape"), (np.broadcast_to(floats(1), 4), "read-only"), (np.zeros(4, ">f4"), "byte order")],
)
def test_a_copy_needs_a_fit_destination(out, complaint):
    with pytest.raises(ValueError, match=complaint):
        _native.copy(floats(4), FLOAT32, out, FLOAT32, 1)


@pytest.mark.parametrize("out", [tiles(1, 1, 576), tiles(2, 2, 576), tiles(2, 1, 575), tiles(1152)])
def test_repacking_needs_as_many_tiles(out):
    with pytest.raises(ValueError, match="tiles"):
        _native.repack(tiles(2, 1, 1088), BFP8, out, BFP4, 1)


@pytest.mark.parametrize(
    ("held", "origin", "transposed", "out", "tile_format", "complaint"),
    [
        (tiles(1, 2, 1088), (1, 0), False, tiles(1, 2, 1088), BFP8, "do not fit"),
        (tiles(1, 2, 1088), (0, 1), False, tiles(1, 2, 1088), BFP8, "do not fit"),
        (tiles(1, 2, 1088), (0, 0), True, tiles(1, 2, 1088), BFP8, "do not fit"),
        (tiles(2, 2, 1088), (0, 32), False, tiles(1, 1, 1088), BFP8, "first tile"),
        (tiles(1, 1, 1, 1088), (0, 0), False, tiles(2, 1, 1, 1088), BFP8, "leading sizes"),
        (tiles(1, 1, 1088), (0, 0), False, tiles(1088), BFP8, "rank"),
        (tiles(1088), (0, 0), False, tiles(1, 1, 1088), BFP8, "rank"),
        (tiles(1, 1, 1088), (0, 0), False, tiles(1, 1, 576), BFP8, "another size"),
        (tiles(1, 1, 544), (0, 0), False, tiles(1, 1, 544), (16, 32, FLOAT32, 8), "usual tile"),
    ],
)
def test_regrouping_stays_within_the_tiles(held, origin, transposed, out, tile_format, complaint):
    with pytest.raises(ValueError, match=complaint):
        _native.regroup(held, origin, (False, False), transposed, out, tile_format, 1, 0, 0)


@pytest.mark.parametrize("threads", [0, 3, 2**63])
def test_any_number_of_threads_does_the_work(threads):
    source, out = np.arange(100_000, dtype=np.float32), floats(100_000)
    _native.copy(source, FLOAT32, out, FLOAT32, threads)
    assert (out == source).all()


@pytest.mark.parametrize(
    ("source", "table", "complaint"), [(tiles(4), bytes(510), "256"), (floats(4), bytes(512), "another type")]
)
def test_a_table_has_a_value_for_each_byte(source, table, complaint):
    with pytest.raises(ValueError, match=complaint):
        _native.copy(source, table, floats(4), FLOAT32, 1)


def test_the_reference_checks_its_bytes():
    with pytest.raises(ValueError, match="whole rows"):
        _reference.decode(tiles(1088), BFP8, 2)


@pytest.mark.parametrize(
    ("origin", "complaint"), [((32, 0), "first tile"), ((0, 2**63), "first tile"), ((1, 0), "do not fit")]
)
def test_decoding_starts_inside_the_tiles(origin, complaint):
    with pytest.raises(ValueError, match=complaint):
        _native.decode(tiles(1, 1, 1088), BFP8, floats(32, 32), FLOAT32, 1, origin)
