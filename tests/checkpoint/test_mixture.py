"""`convert` leaves no file of one model beside those of another."""

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, stamps
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Output, convert, verify
from tt_tensor.checkpoint.manifest import NAME

ONES = np.ones((32, 32), np.float32)


def assert_refused(source, out, reason, **options):
    before = stamps(out)
    with pytest.raises(tt.CacheError, match=f"mixture of two models: {reason}.*Nothing was written.*--force"):
        convert(source, out, **options)
    assert stamps(out) == before


def as_ttnn_writes(path):
    path.write_bytes(path.read_bytes().partition(b"TTCACHE\n")[0])


@pytest.mark.parametrize("made_by", ["convert", "a release", "ttnn"])
def test_a_quantized_model_does_not_go_into_its_original_s_folder(model, weights, out, made_by):
    convert(model, out, recipe="llama", sync=False)
    if made_by != "convert":
        (out / NAME).unlink()
    for path in out.iterdir() if made_by == "ttnn" else ():
        as_ttnn_writes(path)
    write_checkpoint(model, {key: -values if ".mlp." in key else values for key, values in weights.items()})
    assert_refused(model, out, ".*w1_sharded", recipe="llama-performance")
    with pytest.warns(UserWarning, match="mixture of two models"):
        assert convert(model, out, recipe="llama-performance", force=True, sync=False).written


def test_other_values_are_refused_even_if_no_file_would_be_replaced(model, out):
    convert(write_checkpoint(model, {"w": ONES}), out, sync=False)
    assert_refused(write_checkpoint(model, {"w": -ONES}), out, ".*other values of w", dtype="bfloat4_b")


@pytest.mark.parametrize("devices", [1, 2])
def test_the_same_holds_beside_a_file_that_records_no_source(model, out, devices):
    def recipe(source, target):
        yield Output("w", source["w"], mesh_mapper=mapper)

    weight = np.random.default_rng(0).standard_normal((40, 64), np.float32)
    mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), -1) if devices == 2 else None
    tt.as_tensor(weight, tt.bfloat16, cache_file_name=out / "w", mesh_mapper=mapper)
    options = {"recipe": recipe, "mesh": (1, devices), "rounding": "search", "sync": False}
    assert_refused(write_checkpoint(model, {"w": weight * 1.01}), out, ".*does not hold the values", **options)
    assert convert(write_checkpoint(model, {"w": weight}), out, **options).written


def test_a_smaller_model_does_not_inherit_the_last_layers(model, out):
    convert(write_checkpoint(model, {"first": ONES, "last": ONES}), out, sync=False)
    assert_refused(write_checkpoint(model, {"first": -ONES}), out, "first.* would get other values, but .*last")


def test_files_that_the_model_s_code_added_do_not_outlive_the_model(model, out):
    convert(write_checkpoint(model, {"w": ONES}), out, sync=False)
    tt.as_tensor(ONES, cache_file_name=out / "bias")
    as_ttnn_writes(file_of(out, "w"))
    assert len(convert(model, out, sync=False).written) == 1
    assert_refused(write_checkpoint(model, {"w": -ONES}), out, ".*bias")


def test_one_model_in_two_dtypes_beside_another_part_and_a_whole_replacement_pass(model, out, tmp_path):
    convert(write_checkpoint(model, {"w": ONES}), out, sync=False)
    convert(write_checkpoint(model, {"w": -ONES}), out, sync=False)
    convert(model, out, dtype="bfloat4_b", sync=False)
    convert(write_checkpoint(tmp_path / "vae", {"decoder": ONES}), out, sync=False)
    assert verify(out, strict=True).checked == 3
