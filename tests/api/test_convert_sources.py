"""Whatever form the source has, the bytes are the same."""

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.memory import tracing
from support.numpy_model import BFLOAT16, stored_bytes, tiled_bytes
from tt_tensor.codec import dtypes

VALUES = np.random.default_rng(0).standard_normal((3, 70, 90)).astype(np.float32)


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def as_field(array):
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "reversed": lambda a: a[::-1, ::-1, ::-1],
    "stepped": lambda a: a[:, ::3, 1::2],
    "transposed": lambda a: a.T,
    "repeated rows": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "repeated columns": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "odd strides": as_field,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "big-endian, transposed": lambda a: a.astype(a.dtype.newbyteorder(">")).swapaxes(1, 2),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
def test_any_strides_alignment_and_byte_order(form, source):
    array = FORMS[form](VALUES.astype(source))
    floats = np.array(array, np.float32, order="C")
    packed = floats if source is np.float32 else floats.astype(BFLOAT16)
    assert stored_bytes(tt.from_numpy(array, tt.bfloat8_b)).tobytes() == tiled_bytes(packed, tt.bfloat8_b).tobytes()
    assert stored_bytes(tt.from_numpy(array, tt.float32)).tobytes() == floats.tobytes()


def test_big_endian_bfloat16():
    array = VALUES.astype(BFLOAT16)
    swapped = array.view(np.uint16).byteswap().view(BFLOAT16.newbyteorder(">"))
    assert stored_bytes(tt.from_numpy(swapped)).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    "source", [OnlyDLPack(VALUES), VALUES.tolist(), memoryview(VALUES), np.ma.array(VALUES)], ids=type
)
def test_other_containers(source):
    assert (tt.to_numpy(tt.from_numpy(source, tt.float32)) == VALUES).all()


@pytest.mark.parametrize("layout", list(tt.Layout), ids=str)
@pytest.mark.parametrize("shape", [(), (5,), (0,), (3, 0), (0, 40), (2, 0, 3, 4), (2, *[1] * 28, 3, 2, 5)], ids=str)
def test_ranks_and_empty_tensors(shape, layout):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + np.float32(1)
    back = tt.to_numpy(tt.from_numpy(array, layout=layout))
    assert back.shape == shape
    assert (back == array).all()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="NumPy 1 has no such array")
def test_rank_33_is_refused():
    with pytest.raises(tt.SpecError, match="33"):
        tt.from_numpy(np.zeros([1] * 33))


def test_a_dimension_stays_below_2_to_the_32():
    assert tt.to_numpy(tt.from_numpy(np.zeros((0, 2**32 - 1), np.uint8))).shape == (0, 2**32 - 1)
    with pytest.raises(tt.SpecError, match=str(2**32)):
        tt.from_numpy(np.zeros((0, 2**32), np.uint8))


def test_a_result_too_large_for_any_host_is_refused():
    with pytest.raises(tt.ConversionError, match="no room"):
        tt.from_numpy(np.broadcast_to(np.uint8(1), (2**31, 2**31)))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (bool, tt.uint8),
        (np.int8, tt.int8),
        (np.int16, tt.uint16),
        (">i4", tt.int32),
        (np.int64, tt.uint32),
        (np.longlong, tt.uint32),
        (np.uint64, tt.uint32),
        (np.float16, tt.bfloat16),
        (np.float64, tt.float32),
        (np.longdouble, tt.float32),
        (ml_dtypes.float8_e4m3fn, tt.fp8_e4m3),
        (ml_dtypes.float8_e5m2, tt.float32),
        (ml_dtypes.int4, tt.int8),
    ],
)
def test_the_dtype_when_none_is_given(source, dtype):
    tensor = tt.from_numpy(np.array([0, 1]).astype(source))
    assert tensor.dtype is dtype
    assert tt.to_numpy(tensor, np.float32).tolist() == [0, 1]


@pytest.mark.parametrize("rare", [ml_dtypes.float8_e5m2, ml_dtypes.int4, np.longdouble])
@pytest.mark.parametrize("tile", [((32, 32), False), ((2, 16), False), ((16, 32), True)])
def test_a_rare_dtype_is_widened_in_bands(rare, tile, monkeypatch):
    monkeypatch.setattr(dtypes, "_WIDENED_AT_ONCE", 2048)
    source = VALUES.astype(rare).swapaxes(1, 2)
    values = source.astype(np.float32)
    tiled = tt.from_numpy(source, tt.float32, layout=tt.TILE_LAYOUT, tile=tt.Tile(*tile), pad_value=3)
    assert stored_bytes(tiled).tobytes() == tiled_bytes(values, tt.float32, *tile, 3).tobytes()
    assert stored_bytes(tt.from_numpy(source, tt.float32)).tobytes() == values.tobytes()
    assert tt.to_numpy(tt.from_numpy(source[0, 0, 0, ...], tt.float32)) == values[0, 0, 0]


def test_a_rare_dtype_reports_a_loss_in_any_band_once(monkeypatch):
    monkeypatch.setattr(dtypes, "_WIDENED_AT_ONCE", 1024)
    source = np.ones((128, 32), ml_dtypes.float8_e5m2)
    source[[0, 40], 0] = np.inf
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="infinity") as caught:
        tt.from_numpy(source, tt.bfloat8_b)
    assert len(caught) == 1
    with pytest.raises(tt.ConversionError, match="cannot hold the value inf"):
        tt.from_numpy(source, tt.int8)


@pytest.mark.parametrize("layout", list(tt.Layout), ids=str)
def test_a_rare_dtype_costs_no_second_copy(layout):
    source = np.ones((4096, 4096), ml_dtypes.float8_e5m2)
    with tracing() as peak_so_far:
        tensor = tt.from_numpy(source, tt.bfloat16, layout=layout)
        peak = peak_so_far()
    assert tensor.spec.nbytes <= peak < tensor.spec.nbytes + source.nbytes / 2


@pytest.mark.parametrize(
    "source",
    [
        "text",
        [[1], [2, 3]],
        {"a": 1},
        np.zeros(2, complex),
        np.zeros(2, object),
        np.zeros(2, "M8[s]"),
        np.ma.masked_less([1, 2], 2),
    ],
    ids=repr,
)
def test_what_is_no_array_of_real_numbers_is_refused(source):
    with pytest.raises(tt.ConversionError):
        tt.from_numpy(source, tt.float32)


@pytest.mark.parametrize("size", [4, 1 << 18])
def test_a_tensor_shares_no_writable_memory(size):
    array = np.ones(size, np.float32)
    tensor = tt.from_numpy(array)
    array[:] = 2
    tt.to_numpy(tensor)[:] = 3
    shard = tensor.host_buffer().get_shard(tt.MeshCoordinate(0, 0))
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(shard).setflags(write=True)
    assert bytes(shard) == np.ones(size, np.float32).tobytes()
