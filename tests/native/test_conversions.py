"""The C++ library's specs and bytes, held to the recordings of ttnn that Python is held to, and to Python."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tt_tensor as tt
from conformance import record
from conformance.suites import builders
from conformance.suites import spec as spec_suite
from support.cpp import described
from support.tensorbin import counting, file_bytes
from tt_tensor.api.arrays import as_array
from tt_tensor.testing import specs

BFLOAT16 = ml_dtypes.bfloat16
SOURCES = [np.bool_, np.uint8, np.int16, np.int32, np.int64, np.float16, BFLOAT16, np.float32, np.float64]


def test_every_recorded_spec_is_ttnns_or_is_refused_as_in_ttnn(cpp):
    refused = 0
    for row in record.rows_of("spec"):
        case, expected = row["case"], row["expected"]
        if "builder" in case and expected == record.REFUSED:
            continue  # C++ has no builders, so it is given the shards that Python's choose
        if "builder" in case:
            built = spec_suite.tensor_of(tt, case).memory_config()
            memory = tt.MemoryConfig(built.buffer_type, built.nd_shard_spec)
        else:
            memory = builders.memory_config(tt, case["memory"])
        source = builders.values(case["shape"], "float32", "small", case["seed"]).numpy()
        stored_as = tt.DataType[case["dtype"]], tt.Layout[case["layout"]]
        if expected == record.REFUSED:
            with pytest.raises(tt.SpecError):
                cpp.encode(source, *stored_as, memory=memory)
            refused += 1
            continue
        padded, (_, _, memory_layout), flat, nd = cpp.encode(source, *stored_as, memory=memory)
        assert padded == expected["padded_shape"], case
        assert tt.TensorMemoryLayout(memory_layout).name == expected["memory_layout"], case
        assert [flat, nd] == [expected[form] and expected[form][0] for form in ("shard_spec", "nd_shard_spec")], case
        assert builders.digest(cpp.stored_bytes()) == expected["bytes"], case
    assert refused > 50


def test_every_recorded_conversion_has_ttnns_bytes(cpp):
    rows = [row for row in record.rows_of("convert") if row["case"]["dtype"] and "col_tilize" not in row["case"]]
    assert len(rows) > 1000
    for row in rows:
        case, expected = row["case"], row["expected"]
        source = builders.values(case["shape"], case["source"], case["kind"], case["seed"])
        views = {
            None: lambda it: it,
            "transposed": lambda it: torch.transpose(it, -1, -2),
            "strided": lambda it: it[..., ::2],
        }
        padded, *_ = cpp.encode(
            as_array(views[case.get("view")](source)),
            tt.DataType[case["dtype"]],
            tt.Layout[case["layout"]],
            tile=tt.Tile(case["tile"], case["transpose_tile"]) if "tile" in case else None,
            pad_value=case.get("pad_value", 0),
            flatten=True,
        )
        found = builders.digest(cpp.stored_bytes())
        if case["dtype"] == "FP8_E4M3":
            assert found == expected, case
        else:
            assert (padded, found) == (expected["padded_shape"], expected["bytes"]), case


@given(specs(), st.sampled_from(SOURCES), st.sampled_from([0, 1, 1.00390626]), st.booleans())
@pytest.mark.filterwarnings("ignore::tt_tensor.PrecisionWarning")
def test_any_spec_and_source_give_pythons_file_and_values(cpp, spec, source, pad_value, flipped):
    array = np.asarray(np.random.default_rng(0).uniform(1, 100, spec.shape)).astype(source)
    array = np.flip(array) if flipped and array.ndim else array
    with tt.allow_flattening():
        tensor = tt.from_numpy(array, spec=spec, pad_value=pad_value)
    options = {"tile": spec.tile, "memory": spec.memory_config, "pad_value": pad_value, "flatten": True}
    assert cpp.encode(array, spec.dtype, spec.layout, **options) == described(spec)
    assert np.array_equal(cpp.values(), tt.to_numpy(tensor, np.float64))
    if spec.dtype is not tt.fp8_e4m3:
        assert cpp.file_bytes(checksum=False) == file_bytes(tensor)


@pytest.mark.parametrize("layout", tt.Layout)
def test_an_alignment_pads_the_leading_dimensions_too(cpp, layout):
    spec = tt.TensorSpec([2, 3, 20], tt.TensorLayout(tt.bfloat16, layout, alignment=[640, 128, 32, 64]))
    array = counting(2, 3, 20)
    assert cpp.encode(array, tt.bfloat16, layout, alignment=[640, 128, 32, 64], pad_value=-2) == described(spec)
    assert cpp.file_bytes(checksum=False) == file_bytes(tt.from_numpy(array, spec=spec, pad_value=-2))


@pytest.mark.parametrize("dims", [(0,), (-1,), (None,), (2, 0), (None, -2), (1, None), (None, None)])
@pytest.mark.parametrize("shape", [(8, 6, 40), (8, 0, 16)])
def test_a_mesh_tensor_is_pythons(cpp, shape, dims, tmp_path):
    mesh, array = tt.MeshShape(2, 2 if len(dims) == 1 else 1 + (dims[1] is not None)), counting(*shape)[::-1]
    placements = [tt.PlacementReplicate() if dim is None else tt.PlacementShard(dim) for dim in dims]
    config = tt.MeshMapperConfig(placements, tt.MeshShape([mesh.mesh_size()]) if len(dims) == 1 else mesh)
    tensor = tt.from_numpy(array, tt.bfloat8_b, mesh_mapper=tt.create_mesh_mapper(mesh, config))
    tt.dump_tensor(tmp_path / "t.tensorbin", tensor)
    cpp.encode(array, tt.bfloat8_b, tt.TILE_LAYOUT, mesh=(mesh, dims))
    assert cpp.file_bytes() == (tmp_path / "t.tensorbin").read_bytes()
    assert np.array_equal(cpp.values(), tt.to_numpy(tensor))


@pytest.mark.parametrize(
    ("values", "dtype", "pad_value", "message"),
    [
        (np.float32([1, np.inf]), tt.bfloat8_b, 0, r"infinity .*\(1 would become 0\)"),
        (np.float32([1, np.nan]), tt.bfloat4_b, 0, "NaN"),
        (np.float32([1, 2, 3]), tt.bfloat8_b, 1000, "pad_value 1000"),
        (np.float32([1, 2, 3]), tt.bfloat8_b, -np.inf, "pad_value -inf"),
        (np.float32([1000]), tt.fp8_e4m3, 0, r"too large for FP8_E4M3 \(the largest is 1000\)"),
        (np.float64([1e300]), tt.float32, 0, "too large for FLOAT32"),
    ],
)
def test_values_are_not_wiped_out_unasked(cpp, values, dtype, pad_value, message):
    layout = tt.ROW_MAJOR_LAYOUT if dtype is tt.fp8_e4m3 else tt.TILE_LAYOUT
    with pytest.raises(tt.ConversionError, match=f"{message}.*allow_flattening"):
        cpp.encode(values, dtype, layout, pad_value=pad_value)
    cpp.encode(values, dtype, layout, pad_value=pad_value, flatten=True)
    assert not np.array_equal(cpp.values(), values, equal_nan=True)


@given(
    st.lists(st.sampled_from([0, 0.3, -1, 1.999, 40, np.inf, np.nan]), min_size=1, max_size=20),
    st.sampled_from([0, 0.5, 2, -64, 1e4, -np.inf]),
    st.sampled_from([tt.bfloat8_b, tt.bfloat4_b]),
    st.sampled_from([np.float32, BFLOAT16, np.int32]),
    st.booleans(),
)
def test_just_those_losses_are_refused_that_python_refuses(cpp, numbers, pad_value, dtype, source, by_columns):
    array = np.array(np.nan_to_num(numbers, posinf=99) if source is np.int32 else numbers).astype(source)
    array = array[:, None] if by_columns else array
    options = {"tile": tt.Tile([32, 32], by_columns), "pad_value": pad_value}
    try:
        tt.from_numpy(array, dtype, **options)
    except tt.ConversionError:
        with pytest.raises(tt.ConversionError, match="allow_flattening"):
            cpp.encode(array, dtype, tt.TILE_LAYOUT, **options)
    else:
        cpp.encode(array, dtype, tt.TILE_LAYOUT, **options)


def test_a_mask_loses_nothing_and_one_stray_value_in_it_is_found(cpp):
    masks = np.triu(np.full((2, 300, 500), -np.inf, np.float32), 1)
    cpp.encode(masks, tt.bfloat4_b, tt.TILE_LAYOUT, pad_value=-np.inf)
    assert np.array_equal(cpp.values(), masks)
    masks[1, 299, 498] = 3
    with pytest.raises(tt.ConversionError, match="3 would become 0"):
        cpp.encode(masks, tt.bfloat4_b, tt.TILE_LAYOUT)


@pytest.mark.parametrize(
    ("values", "dtype", "pad_value", "message"),
    [
        (np.int64([-1, 5]), tt.uint32, 0, "uint32 cannot hold the value -1; use int32"),
        (np.arange(70000), tt.uint16, 0, "uint16 cannot hold the value 69999; use int32"),
        (np.float32([np.nan]), tt.int32, 0, "int32 cannot hold the value nan; no integer dtype"),
        (np.uint8([1]), tt.uint8, 256, "uint8 cannot hold pad_value 256; use int32"),
    ],
)
def test_what_an_integer_cannot_hold_is_always_refused(cpp, values, dtype, pad_value, message):
    with pytest.raises(tt.ConversionError, match=message):
        cpp.encode(values, dtype, tt.TILE_LAYOUT, pad_value=pad_value, flatten=True)
