import numpy as np
import pytest
import torch

import tt_tensor as tt

ONES = np.ones((2, 40), np.float32)
SPEC = tt.TensorSpec([2, 40], tt.bfloat16, tt.TILE_LAYOUT, tt.BufferType.L1)


def test_a_spec_decides_everything():
    assert tt.from_numpy(ONES, spec=SPEC).spec == SPEC


def test_a_spec_with_a_mapper_describes_the_whole_source():
    tensor = tt.from_numpy(ONES, spec=SPEC, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=1))
    assert tensor.spec == tt.TensorSpec([2, 20], tt.bfloat16, tt.TILE_LAYOUT, tt.BufferType.L1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": SPEC, "dtype": tt.bfloat16}, "dtype"),
        ({"spec": SPEC, "col_tilize": True}, "col_tilize"),
        ({"spec": tt.TensorSpec([2, 41], tt.float32, tt.TILE_LAYOUT)}, "41"),
        ({"spec": "tiled"}, "spec"),
        ({"dtype": np.float64}, "dtype"),
        ({"layout": "TILE"}, "layout"),
        ({"memory_config": []}, "memory_config"),
        ({"dtype": tt.bfloat8_b, "layout": tt.ROW_MAJOR_LAYOUT}, "TILE"),
        ({"dtype": tt.bfloat16, "col_tilize": True}, "col_tilize"),
        ({"dtype": tt.bfloat8_b, "col_tilize": "no"}, "True or False"),
        ({"tile": tt.Tile([16, 16])}, "TILE_LAYOUT"),
        ({"mesh_mapper": 8}, "mesh_mapper"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(tt.SpecError, match=message):
        tt.from_numpy(ONES, **options)


def test_none_passes_through():
    assert tt.from_torch(None) is None


def test_torch_rank_drops_leading_ones():
    tensor = tt.from_numpy(ONES[None, None])
    assert [tt.to_torch(tensor, torch_rank=rank).ndim for rank in (2, 3, 5)] == [2, 3, 4]
    with pytest.raises(tt.SpecError, match="torch_rank=1"):
        tt.to_torch(tensor, torch_rank=1)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64, torch.bool]
)
def test_torch_dtypes_go_both_ways(dtype):
    source = torch.tensor([[0, 1, 2], [3, 4, 6]]).to(dtype).T
    back = tt.to_torch(tt.from_torch(source), dtype)
    assert back.dtype == dtype
    assert back.float().tolist() == source.float().tolist()


def test_parameters_and_lazily_negated_tensors():
    assert tt.to_torch(tt.from_torch(torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)))).tolist() == [1, 1]
    assert tt.to_torch(tt.from_torch(torch.tensor([2j]).conj().imag)).tolist() == [-2]


@pytest.mark.parametrize(
    "source",
    [torch.ones(2, device="meta"), torch.ones(2).to_sparse(), torch.tensor([1j])],
    ids=["meta", "sparse", "complex"],
)
def test_torch_tensors_without_plain_values_are_refused(source):
    with pytest.raises(tt.ConversionError):
        tt.from_torch(source)


def test_reading_needs_a_tensor_and_the_right_kind_of_dtype():
    tensor = tt.from_numpy(ONES)
    for call in (
        lambda: tt.to_numpy(ONES),
        lambda: tt.to_numpy(tensor, tt.bfloat8_b),
        lambda: tt.to_numpy(tensor, object),
        lambda: tt.to_torch(tensor, float),
    ):
        with pytest.raises(tt.Error):
            call()


def test_the_methods_and_the_array_protocol():
    tensor = tt.from_numpy(ONES, layout=tt.TILE_LAYOUT, pad_value=2)
    assert np.asarray(tensor).tolist() == tensor.to_numpy().tolist() == tensor.to_torch().tolist() == ONES.tolist()
    assert np.asarray(tensor, np.int32).dtype == np.int32
    assert tensor.to_torch_with_padded_shape().sum() == 80 + 2 * (32 * 64 - 80)


def test_stored_bytes_go_out_through_dlpack():
    buffer = tt.from_numpy(ONES).host_buffer()
    shard = buffer.get_shard(tt.MeshCoordinate(0, 0))
    assert np.from_dlpack(shard).tobytes() == torch.from_dlpack(shard).numpy().tobytes() == ONES.tobytes()
    torch.utils.dlpack.from_dlpack(shard.__dlpack__()).zero_()  # a consumer that cannot be told it is read-only
    assert bytes(shard) == ONES.tobytes()
    with pytest.raises(tt.SpecError, match="not on the mesh"):
        buffer.get_shard(tt.MeshCoordinate(0, 1))


def test_a_write_through_torch_does_not_reach_the_stored_bytes():
    tensor = tt.from_numpy(ONES)
    torch.from_dlpack(tensor.host_buffer().get_shard(tt.MeshCoordinate(0, 0))).zero_()
    assert np.array_equal(tt.to_numpy(tensor), ONES)


def test_nor_does_one_through_a_wrapper():
    class Wrapper:
        def __dlpack__(self, **options):
            return shard.__dlpack__(**options)

        def __dlpack_device__(self):
            return shard.__dlpack_device__()

    tensor = tt.from_numpy(ONES)
    shard = tensor.host_buffer().get_shard(tt.MeshCoordinate(0, 0))
    torch.from_dlpack(Wrapper()).zero_()
    assert np.array_equal(tt.to_numpy(tensor), ONES)


def test_a_shard_is_indexed_like_bytes():
    shard, expected = tt.from_numpy(ONES).host_buffer().get_shard(tt.MeshCoordinate(0, 0)), ONES.tobytes()
    assert (shard[-1], shard[2:9:2]) == (expected[-1], expected[2:9:2])


def test_a_complex_pad_value_is_refused():
    with pytest.raises(tt.ConversionError, match="real number"):
        tt.from_numpy(ONES, layout=tt.TILE_LAYOUT, pad_value=np.complex64(1j))


def test_to_torch_keeps_the_subnormals_of_float8():
    assert tt.to_torch(tt.from_numpy(np.float32([2**-8])), torch.float8_e4m3fn).float().item() == 2**-8


def test_padding_does_not_wrap_to_the_range_of_the_source():
    tensor = tt.from_numpy(ONES.astype(np.uint8), tt.bfloat16, layout=tt.TILE_LAYOUT, pad_value=-1)
    assert tensor.to_torch_with_padded_shape()[-1, -1] == -1
