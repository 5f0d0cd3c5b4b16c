"""No conversion wipes out real values unasked, whichever way leads to it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import tt_tensor as tt
from support.numpy_model import BFLOAT16

ONES = np.ones((3, 20), np.float32)
SPIKED = np.where(np.eye(3, 20), np.inf, ONES)
MASK = np.triu(np.full((40, 50), -np.inf, np.float32), 1)
STRIPED = np.repeat(np.float32([[1], [-np.inf]]), 16, axis=1)  # each group is sound until it is transposed


def tiles(values, dtype=tt.bfloat16, **options):
    return tt.from_numpy(values, dtype, layout=tt.TILE_LAYOUT, **options)


LOSSES = {
    "infinity": lambda device: tiles(SPIKED, tt.bfloat8_b, device=device),
    "nan": lambda device: tiles(np.float16([np.nan, 1]), tt.bfloat4_b, device=device),
    "columns": lambda device: tiles(STRIPED, tt.bfloat8_b, col_tilize=True, device=device),
    "transposed tile": lambda device: tiles(STRIPED, tt.bfloat8_b, tile=tt.Tile([32, 32], True), device=device),
    "pad_value": lambda device: tiles(ONES, tt.bfloat8_b, pad_value=-1e4, device=device),
    "typecast": lambda device: tt.typecast(tiles(SPIKED, device=device), tt.bfloat8_b),
    "typecast of padding": lambda device: tt.typecast(tiles(ONES, pad_value=1e4, device=device), tt.bfloat8_b),
    "repacked padding": lambda device: tt.typecast(
        tiles(ONES, tt.bfloat8_b, pad_value=32, device=device), tt.bfloat4_b
    ),
    "clone": lambda device: tt.clone(tiles(SPIKED, device=device), dtype=tt.bfloat4_b),
    "tilize": lambda device: tt.tilize(tt.from_numpy(SPIKED, device=device), dtype=tt.bfloat8_b),
    "tilize of padded rows": lambda device: tt.tilize(tt.from_numpy(ONES).pad_to_tile(1e4), dtype=tt.bfloat8_b),
    "transpose": lambda device: tt.transpose(tiles(STRIPED, tt.bfloat8_b, device=device), 0, 1),
    "concat": lambda device: tt.concat([tiles(row[None, :8], tt.bfloat4_b, device=device) for row in STRIPED], -1),
    "pad": lambda device: tt.pad(tiles(ONES, tt.bfloat8_b, device=device), [(0, 0), (0, 12)], -1e4),
    "pad in front": lambda device: tt.pad(tiles(ONES, tt.bfloat8_b, device=device), [(0, 0), (3, 0)], -np.inf),
    "fill padding": lambda device: tt.fill_implicit_tile_padding(tiles(ONES, tt.bfloat8_b, device=device), 1e4),
    "fp8": lambda device: tt.typecast(tt.from_numpy(ONES * 500, device=device), tt.fp8_e4m3),
    "float64": lambda device: tt.from_numpy(np.array([1e300]), tt.float32, device=device),
    "float64 as padding": lambda device: tt.pad(tiles(ONES, tt.float32, device=device), [(0, 0), (0, 1)], 1e300),
    "reading as float16": lambda device: tt.to_numpy(tiles(ONES * 1e6, device=device), np.float16),
    "reading as fp8": lambda device: tt.to_torch(tiles(ONES * 500, device=device), tt.fp8_e4m3),
    "fraction of a pad_value": lambda device: tiles(np.int32([1]), tt.float32, pad_value=0.5, device=device),
}
HARMLESS = {
    "mask": (lambda device: tiles(MASK, tt.bfloat4_b, device=device), MASK),
    "mask padded with its infinity": (lambda device: tiles(MASK, tt.bfloat8_b, pad_value=-np.inf, device=device), MASK),
    "typecast mask": (lambda device: tt.typecast(tiles(MASK, pad_value=1, device=device), tt.bfloat8_b), MASK),
    "transposed mask": (lambda device: tt.transpose(tiles(MASK, tt.bfloat8_b, device=device), 0, 1), MASK.T),
    "groups of their own": (lambda device: tiles(STRIPED, tt.bfloat8_b, device=device), STRIPED),
    "exact beside padding": (lambda device: tiles(ONES, tt.bfloat8_b, pad_value=64, device=device), ONES),
    "pad": (
        lambda device: tt.pad(tiles(ONES, tt.bfloat8_b, device=device), [(0, 0), (0, 1)], 8),
        np.pad(ONES, [(0, 0), (0, 1)], constant_values=8),
    ),
}


@pytest.fixture(params=["host", "device"])
def device(request):
    return tt.open_device(0, board="p150") if request.param == "device" else None


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_refused_unless_it_is_allowed(name, device):
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning):
        LOSSES[name](device)
    with pytest.raises(tt.ConversionError, match="allow_flattening"):
        LOSSES[name](device)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_loses_nothing_goes_through(name, device):
    make, expected = HARMLESS[name]
    assert np.array_equal(tt.to_numpy(make(device)), expected)


@given(
    st.lists(st.sampled_from([0, 0.3, -1, 1.999, 40, np.inf, np.nan]), min_size=1, max_size=20),
    st.sampled_from([0, 0.5, 2, -64, 1e4, -np.inf]),
    st.sampled_from([tt.bfloat8_b, tt.bfloat4_b]),
    st.sampled_from([np.float32, BFLOAT16]),
)
def test_just_those_conversions_are_refused_that_make_a_value_worse(numbers, pad_value, dtype, source):
    values = np.array(numbers, source).astype(np.float32)
    finite = np.isfinite(values)

    def errors(array, **options):
        return np.abs(tt.to_numpy(tt.from_numpy(array.astype(source), dtype, **options))[finite] - values[finite])

    usual = errors(np.where(finite, values, 0))
    try:
        assert (errors(values, pad_value=pad_value) <= usual).all()
    except tt.ConversionError:
        with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning):
            assert (errors(values, pad_value=pad_value) > usual).any()


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="a long double is a float64 here")
def test_a_long_double_that_not_even_float64_holds_is_refused():
    assert tt.from_numpy(np.longdouble([1, -np.inf])).to_list() == [1, -np.inf]
    with pytest.raises(tt.ConversionError, match="become infinite"):
        tt.from_numpy(np.longdouble([1e300]) ** 2)


def test_a_refusal_names_the_value():
    with pytest.raises(tt.ConversionError, match=r"pad_value -10000 .*\(1 would become 0\)"):
        LOSSES["pad"](None)
    with pytest.raises(tt.ConversionError, match=r"saturated at 448 \(the largest is 500\)"):
        LOSSES["fp8"](None)


def test_the_cache_names_the_file(tmp_path):
    options = {"layout": tt.TILE_LAYOUT, "cache_file_name": tmp_path / "w"}
    with pytest.raises(tt.ConversionError, match="w_dtype_BFLOAT8_B"):
        tt.as_tensor(SPIKED, tt.bfloat8_b, **options)
    assert not list(tmp_path.iterdir())
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="w_dtype_BFLOAT8_B"):
        tt.as_tensor(SPIKED, tt.bfloat8_b, **options)


@pytest.mark.parametrize("name", ["infinity", "typecast", "transpose"])
def test_a_later_dump_names_the_file(tmp_path, device, name):
    with tt.allow_flattening():
        with pytest.warns(tt.PrecisionWarning):
            flattened = tt.clone(LOSSES[name](device))
        tt.dump_tensor(tmp_path / "mask.tensorbin", tiles(MASK, tt.bfloat8_b, device=device))
        with pytest.warns(tt.PrecisionWarning, match=r"w\.tensorbin holds a tensor that lost values"):
            tt.dump_tensor(tmp_path / "w.tensorbin", flattened)


def test_workers_flatten_as_their_caller_may_and_the_result_can_be_checked(tmp_path, out):
    source = tmp_path / "w.safetensors"
    save_file({"w": SPIKED}, source)
    with ThreadPoolExecutor(1) as executor, tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="^w: "):
        tt.checkpoint.convert(source, out, executor=executor, sync=False)
    assert tt.checkpoint.verify(out, source=source).ok
    with pytest.warns(tt.PrecisionWarning, match="^w: "):
        tt.checkpoint.compare(source)


def test_the_stand_in_flattens_on_any_thread(tmp_path):
    program = """
import threading, numpy as np
from tt_tensor import standin
standin.install()
import ttnn
options = dict(dtype=ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name="w")
threading.Thread(target=lambda: print(ttnn.as_tensor(np.float32([1, np.inf]), **options).to_list())).start()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "[0.0, inf]\n"
    assert "PrecisionWarning: w_dtype_BFLOAT8_B_layout_TILE.tensorbin: NaN or infinity" in done.stderr
