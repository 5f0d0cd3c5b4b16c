"""A tensor among NumPy's and torch's arrays, and as plain bytes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import tt_tensor as tt
from support.numpy_model import tiled_bytes
from support.ops import TILE, counting
from tt_tensor import testing

MESH = tt.MeshShape(2, 2)


def rows_split(**options):
    return counting([4, 6], mesh_mapper=tt.ShardTensor2dMesh(MESH, (2, 2), (0, None)), **options)


@pytest.mark.parametrize("dtype", tt.DataType)
@pytest.mark.parametrize("shape", [[], [0, 3], [3, 40]])
def test_dlpack_gives_a_copy_of_the_values_in_their_own_dtype(dtype, shape):
    tensor = counting(shape, dtype)
    before = tensor.to_bytes()
    exported, expected = torch.from_dlpack(tensor), tt.to_torch(tensor)
    assert (exported.dtype, exported.shape, exported.tolist()) == (expected.dtype, expected.shape, expected.tolist())
    exported.zero_()
    assert tensor.to_bytes() == before
    if dtype not in (tt.bfloat16, tt.fp8_e4m3):
        np.testing.assert_array_equal(np.from_dlpack(tensor), expected.numpy(), strict=True)


@pytest.mark.parametrize("options", [{"copy": False}, {"dl_device": (2, 0)}, {"stream": 1}])
def test_dlpack_refuses_what_it_cannot_give(options):
    with pytest.raises(BufferError) as failure:
        counting([2]).__dlpack__(**options)
    assert isinstance(failure.value, tt.Error)


@settings(max_examples=40)
@given(testing.mesh_tensors())
def test_the_global_shape_is_that_of_the_values(tensor):
    whole = torch.from_dlpack(tensor)
    assert (tensor.global_shape, tensor.ndim) == (list(whole.shape), whole.ndim)
    assert tensor.nbytes == whole.numel() // tensor.logical_volume() * tensor.spec.nbytes


def test_a_device_tensor_knows_its_whole_even_after_an_op():
    device = tt.open_mesh_device(MESH)
    try:
        turned = tt.transpose(rows_split(device=device), 0, 1)
        assert (turned.shape, turned.global_shape, turned.nbytes) == ([6, 2], [6, 4], 96)
        assert counting([3], device=device).to_bytes() == np.float32([1, 2, 3]).tobytes()
    finally:
        tt.close_mesh_device(device)


def test_shards_with_no_known_place_have_no_global_shape():
    tensor = tt.from_host_shards([counting([2]), counting([2])], tt.MeshShape(1, 2))
    assert tensor.nbytes == 16
    with pytest.raises(tt.SpecError, match="aggregate_tensor"):
        _ = tensor.global_shape


@settings(max_examples=40)
@given(testing.tensors())
def test_bytes_come_back_as_the_same_tensor(tensor):
    again = tt.from_bytes(tensor.to_bytes(), tensor.spec)
    assert (again.spec, again.to_bytes()) == (tensor.spec, tensor.to_bytes())


def test_bytes_are_taken_from_any_container_and_copied():
    tensor = counting([3, 40], tt.bfloat8_b, TILE)
    data = tiled_bytes(tt.to_numpy(tensor), tt.bfloat8_b)
    shard = tensor.host_buffer().get_shard(tt.MeshCoordinate(0, 0))
    forms = [bytes(data), bytearray(data), data.data, data.view(np.uint32), torch.from_numpy(data), shard]
    made = [tt.from_bytes(form, tensor.spec) for form in [*forms, np.repeat(data, 2)[::2]]]
    data[:] = 0
    assert [each.to_list() for each in made] == [tensor.to_list()] * len(made)


@pytest.mark.parametrize("data", [bytes(7), bytes(9), "12345678", [1, 2], range(1), 8, None, counting([2])])
def test_data_that_is_not_the_specs_bytes_is_refused(data):
    with pytest.raises(tt.Error, match=r"from_bytes: .*; pass"):
        tt.from_bytes(data, counting([2]).spec)


def test_big_endian_words_are_refused_since_either_their_numbers_or_their_memory_may_be_meant():
    words, spec = np.array([1, 2], ">f4"), counting([2]).spec
    with pytest.raises(tt.ConversionError, match="astype"):
        tt.from_bytes(words, spec)
    assert tt.from_bytes(words.astype("<f4"), spec).to_list() == [1, 2]


def test_a_split_tensor_has_no_one_string_of_bytes_even_if_its_shards_are_equal():
    for tensor in [rows_split(), tt.from_numpy(np.zeros(8), mesh_mapper=tt.ShardTensorToMesh(MESH, 0))]:
        with pytest.raises(tt.SpecError, match=r"4 shards; .*get_device_tensors"):
            tensor.to_bytes()
    assert counting([2], mesh_mapper=tt.ReplicateTensorToMesh(MESH)).to_bytes() == counting([2]).to_bytes()


SPELLINGS = [torch.int32, np.int32, np.dtype("int32"), "int32", "INT32", "torch.int32"]
TAKING_A_DTYPE = [
    lambda dtype: tt.from_numpy(np.ones(2), dtype),
    lambda dtype: tt.Tensor(np.ones(2), dtype),
    lambda dtype: tt.Tensor([1, 1], [2], dtype, TILE),
    lambda dtype: tt.as_tensor(np.ones(2), dtype),
    lambda dtype: tt.ones([2], dtype),
    lambda dtype: tt.ones_like(counting([2]), dtype),
    lambda dtype: tt.full([2], 1, dtype, optional_tensor=tt.zeros([2], tt.int32)),
    lambda dtype: tt.from_bytes(bytes(8), tt.TensorSpec([2], dtype, tt.ROW_MAJOR_LAYOUT)),
    lambda dtype: tt.typecast(counting([2]), torch.float32, dtype),
    lambda dtype: tt.bitcast(counting([2]), dtype),
    lambda dtype: tt.clone(counting([2]), dtype=dtype),
    lambda dtype: tt.to_layout(counting([2], layout=TILE), tt.ROW_MAJOR_LAYOUT, dtype),
    lambda dtype: tt.tilize_with_zero_padding(counting([2]), output_dtype=dtype),
    lambda dtype: tt.to_memory_config(counting([2]), tt.L1_MEMORY_CONFIG, dtype),
]


@pytest.mark.parametrize("make", TAKING_A_DTYPE)
def test_a_dtype_may_be_spelled_as_numpy_or_torch_does(make):
    for spelling in SPELLINGS:
        testing.assert_same_bytes(make(spelling), make(tt.int32))
        assert make(spelling).dtype is tt.int32


def test_every_dtype_has_a_name_and_all_but_block_floats_have_torchs():
    for dtype in tt.DataType:
        assert tt.zeros([1], dtype.name.lower()).dtype is dtype
        plain = tt.float32 if dtype in (tt.bfloat8_b, tt.bfloat4_b) else dtype
        assert tt.zeros([1], tt.to_torch(tt.zeros([1], dtype)).dtype).dtype is plain
        assert tt.zeros([1], tt.to_numpy(tt.zeros([1], dtype)).dtype).dtype is plain


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, np.float64, float, int, "float", "int", "f4", 1, []])
def test_a_dtype_that_is_not_surely_one_of_ours_is_refused(dtype):
    with pytest.raises(tt.SpecError, match=r"dtype must be .* bfloat8_b"):
        tt.from_numpy(np.ones(2), dtype)


def test_a_cache_file_has_one_name_however_its_dtype_is_spelled(tmp_path):
    tt.as_tensor(np.ones(2), torch.bfloat16, cache_file_name=tmp_path / "w")
    assert (tmp_path / "w_dtype_BFLOAT16_layout_ROW_MAJOR.tensorbin").exists()


def test_values_are_read_in_any_spelling_of_a_dtype():
    for spelling in [tt.int32, *SPELLINGS]:
        assert tt.to_numpy(counting([2]), spelling).dtype == np.int32
        assert tt.to_torch(counting([2]), spelling).dtype == torch.int32
    assert tt.to_numpy(counting([2]), "fp8_e4m3").dtype.name == "float8_e4m3fn"
    assert tt.to_torch(counting([2]), "fp8_e4m3").dtype == torch.float8_e4m3fn
    assert [tt.to_numpy(counting([2]), name).dtype for name in (torch.int64, "B", "float")] == ["i8", "u1", "f8"]
    for read, dtype in [
        (tt.to_torch, "float"),
        (tt.to_numpy, "torch.float"),
        (tt.to_torch, tt.bfloat8_b),
        (tt.to_numpy, tt.bfloat8_b),
    ]:
        with pytest.raises(tt.Error, match="dtype must be"):
            read(counting([2]), dtype)
