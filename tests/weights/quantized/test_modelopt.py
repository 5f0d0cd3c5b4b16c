import json

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.quantized import random_bytes, unpack_fp4, write_tensors
from tt_tensor.checkpoint import Checkpoint, Output, convert, plan

E4M3 = ml_dtypes.float8_e4m3fn
CODES = random_bytes((8, 64), E4M3, high=120)
FACTOR = np.array(0.00123, np.float32)
FP8 = {"p.weight": CODES, "p.weight_scale": FACTOR}


def nvfp4(shape=(40, 96), group=16, key="p.weight", scale="p.weight_scale"):
    """The tensors of a weight, and its values."""
    codes = random_bytes((*shape[:-1], shape[-1] // 2))
    scales = random_bytes((*shape[:-1], shape[-1] // group), E4M3, high=127, seed=1)
    values = unpack_fp4(codes) * (scales.astype(np.float32) * FACTOR).repeat(group, -1)
    return {key: codes, scale: scales, f"{scale}_2": FACTOR}, values


def in_config(model, tensors, **settings):
    return write_tensors(model, tensors, {"quant_method": "modelopt", **settings})


def with_no_method(model, tensors, **settings):
    return write_tensors(model, tensors, {"config_groups": {"group_0": {"targets": ["Linear"]}}, **settings})


def in_its_own_file(model, tensors, stated=None, **settings):
    write_tensors(model, tensors, stated, model_type="llama")
    (model / "hf_quant_config.json").write_text(json.dumps({"producer": {}, "quantization": settings}))
    return model


def beside_the_config_of_an_fp8_model(model, tensors, **settings):
    return in_its_own_file(model, tensors, {"quant_method": "fp8", "weight_block_size": [128, 128]}, **settings)


WRITERS = [in_config, with_no_method, in_its_own_file, beside_the_config_of_an_fp8_model]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(("algorithm", "group"), [("NVFP4", 16), ("W4A16_NVFP4", 16), ("W4A8_NVFP4_FP8", 32)])
def test_nvfp4(model, out, write, algorithm, group):
    tensors, values = nvfp4(group=group)
    source = Checkpoint(write(model, tensors | {"p.input_scale": FACTOR}, quant_algo=algorithm, group_size=group))
    assert list(source) == ["p.input_scale", "p.weight"]
    assert np.array_equal(source["p.weight"].read(), values)
    convert(source, out, dtype="float32", sync=False)
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "p.weight"))), values)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("settings", "scales", "spread"),
    [
        ({"quant_algo": "FP8"}, FACTOR, FACTOR),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, np.arange(8, dtype=np.float32), np.arange(8)[:, None]),
        ({"quant_algo": "FP8_PB_WO", "group_size": 32}, np.float32([[[[2], [3]]]]), np.repeat([2, 3], 32)),
        ({"quant_algo": "MXFP8"}, np.tile(np.uint8([126, 129]), (8, 1)), np.repeat([0.5, 4], 32)),
    ],
)
def test_fp8(model, write, settings, scales, spread):
    source = Checkpoint(write(model, {"p.weight": CODES, "p.weight_scale": scales}, **settings))
    assert list(source) == ["p.weight"]
    assert np.array_equal(source["p.weight"].read(), CODES.astype(np.float32) * spread)


def test_stacks_of_experts_keep_their_inputs_first(model):
    tensors, values = nvfp4((3, 32, 64), key="experts.up_proj", scale="experts.up_proj_weight_scale")
    turned = {key: np.swapaxes(array, 1, 2) if array.ndim else array for key, array in tensors.items()}
    turned |= {"experts.down_proj": CODES.reshape(2, 4, 64), "experts.down_proj_weight_scale": FACTOR}
    source = Checkpoint(in_config(model, turned, quant_algo="NVFP4"))
    assert len(plan(source).files) == 2
    assert np.array_equal(source["experts.up_proj"].read(), np.swapaxes(values, 1, 2))
    assert np.array_equal(source["experts.down_proj"].read(), CODES.reshape(2, 4, 64).astype(np.float32) * FACTOR)


def test_nvfp4_experts_in_a_model_that_was_published_in_fp8(model):
    tensors, values = nvfp4(key="experts.0.weight", scale="experts.0.weight_scale")
    tensors |= {"attention.weight": CODES, "attention.scale": np.float32([[2, 3]])}
    layers = {"experts": {"quant_algo": "NVFP4", "group_size": 16}}
    settings = {"quant_method": "fp8", "weight_block_size": [8, 48], "quant_algo": "MIXED_PRECISION"}
    source = Checkpoint(write_tensors(model, tensors, settings | {"quantized_layers": layers}, expert_dtype="fp4"))
    assert np.array_equal(source["experts.0.weight"].read(), values)
    assert np.array_equal(source["attention.weight"].read(), CODES.astype(np.float32) * np.repeat([2, 3], [48, 16]))


def changed(**changes):
    tensors = nvfp4()[0] | {f"p.{name}": array for name, array in changes.items()}
    return {key: array for key, array in tensors.items() if array is not None}


NVFP4 = {"quant_algo": "NVFP4"}
REFUSED = {
    "'W4A16_AWQ' is not read": (changed(), {"quant_algo": "W4A16_AWQ"}),
    "'NVFP4_SVD' is not read": (
        FP8,
        {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"q": {"quant_algo": "NVFP4_SVD"}}},
    ),
    "quantized_layers are None": (FP8, {"quant_algo": "MIXED_PRECISION"}),
    "group_size is '16'": (changed(), NVFP4 | {"group_size": "16"}),
    "a scale for each 32 codes": (changed(), NVFP4 | {"group_size": 32}),
    "'p.weight_scale_2', which is missing": (changed(weight_scale_2=None), NVFP4),
    "'p.weight_scale', which is missing": (changed(weight_scale=None), NVFP4),
    "not one float": (changed(weight_scale_2=np.ones(2, np.float32)), NVFP4),
    "float8_e4m3fn scales": (changed(weight_scale=random_bytes((40, 6))), NVFP4),
    "'p.pre_quant_scale' looks like": (changed(pre_quant_scale=np.ones(96, np.float32)), NVFP4),
    "no quant_algo says so": (changed(), {"quant_algo": "FP8"}),
    "scales.*are missing": ({"p.weight": CODES}, {"quant_algo": "FP8"}),
    "only the scales of MXFP8": (FP8 | {"p.weight_scale": random_bytes((8, 2))}, {"quant_algo": "FP8"}),
    "rows or columns": (
        {"up_proj": CODES.reshape(2, 16, 16), "up_proj_weight_scale": np.ones((2, 16), np.float32)},
        {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
    ),
}


@pytest.mark.parametrize("write", [in_config, in_its_own_file])
@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused(model, write, message):
    tensors, settings = REFUSED[message]
    with pytest.raises(tt.FormatError, match=f"{message}.*--raw"):
        plan(write(model, tensors, **settings))
    assert len(plan(model, raw=True).files) == len(tensors)


def test_its_own_file_matters_only_where_there_are_codes(model):
    (write_tensors(model, {"w": np.ones(2)}) / "hf_quant_config.json").write_text("{")
    assert plan(model).files
    with pytest.raises(tt.FormatError, match=r"hf_quant_config\.json: it is not valid JSON"):
        Checkpoint(write_tensors(model, FP8))


def test_a_recipe_cannot_scale_nvfp4_twice(model):
    def recipe(source, target):
        return [Output(key, source[key]) for key in ("p.weight", "p.weight_scale_2")]

    with pytest.raises(tt.SpecError, match="applied already"):
        plan(in_config(model, nvfp4()[0], **NVFP4), recipe=recipe)
