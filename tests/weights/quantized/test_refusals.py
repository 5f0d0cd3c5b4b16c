import json

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import tt_tensor as tt
from support.caches import file_of
from support.llama import write_llama
from support.quantized import compressed_config, write_tensors
from tt_tensor.checkpoint import Checkpoint, Output, compare, convert, llama, plan, verify
from tt_tensor.cli.commands import commands

FLOATS, FP8, INT8, UINT8, INT32 = (
    np.full((4, 32), 2, dtype) for dtype in (np.float32, ml_dtypes.float8_e4m3fn, np.int8, np.uint8, np.int32)
)
ROWS, BYTES = np.full((4, 1), 0.5, np.float32), np.full((4, 1), 120, np.uint8)
PACKED = {"p.weight_packed": INT32, "p.weight_scale": ROWS, "p.weight_shape": np.array([4, 256])}
INT4 = {"num_bits": 4, "strategy": "channel"}


def packed(**weights):
    return compressed_config("pack-quantized", **INT4 | weights)


REFUSED = {
    "GPTQ": ({"p.qweight": INT32}, {"quant_method": "gptq"}),
    "AWQ": ({"p.weight": FLOATS}, {"quant_method": "awq"}),
    "GPTQ or AWQ": ({"p.qweight": INT32, "p.scales": ROWS}, None),
    "with bitsandbytes": ({"p.weight": UINT8}, {"load_in_4bit": True}),
    "absmax.*bitsandbytes": ({"p.weight": UINT8, "p.weight.absmax": ROWS}, None),
    "SCB.*bitsandbytes": ({"p.weight": INT8, "p.SCB": ROWS}, None),
    "MLX": ({"p.weight": INT32.view(np.uint32), "p.scales": ROWS, "p.biases": ROWS}, None),
    "novel-2": ({"p.weight": FP8, "p.weight_scale": ROWS}, {"quant_method": "novel-2"}),
    "no quant_method": ({"p.weight": FLOATS}, {"bits": 4}),
    "not an object": ({"p.weight": FLOATS}, "fp8"),
    "LoRA adapter": ({"base_model.p.lora_A.weight": FLOATS, "base_model.p.lora_B.weight": FLOATS}, None),
    "'p.weight_scale' looks like": ({"p.weight": INT8, "p.weight_scale": ROWS}, None),
    "'p.weight_scale_inv' looks like": ({"p.weight": FLOATS, "p.weight_scale_inv": ROWS}, {"quant_method": "fp8"}),
    "'p.weight_scale_2' looks like": ({"p.weight": FP8, "p.weight_scale": ROWS, "p.weight_scale_2": ROWS}, None),
    "'p.dequant_scale' looks like": ({"p.weight": FP8, "p.dequant_scale": ROWS}, None),
    "'p.scale' looks like": ({"p.weight": INT8, "p.scale": ROWS}, None),
    "'up_scales' looks like": ({"up_blocks": UINT8, "up_scales": BYTES}, None),
    "'r.weight_scale' looks like": ({"r.weight": UINT8, "r.weight_scale": FP8}, None),
    "'p.wscale' looks like": ({"p.weight": FP8, "p.wscale": ROWS}, None),
    "'p.zero' looks like": ({"p.W_q": UINT8, "p.zero": ROWS}, None),
    "'p.weight_quantizer.scale' looks like": ({"p.weight": FP8, "p.weight_quantizer.scale": ROWS}, None),
    "'p.weight._scale' looks like": ({"p.weight._data": FP8, "p.weight._scale": ROWS}, None),
    "'a.q_proj_scales' looks like": ({"a.q_proj": FP8, "a.q_proj_scales": ROWS}, None),
    "'output_weight_scale' looks like": ({"output_weight": INT8, "output_weight_scale": ROWS}, None),
    "a LoRA adapter": ({"p.lora_a": FLOATS, "p.lora_b": FLOATS}, None),
    "what such scales mean": ({"p.weight": FP8, "p.weight_scale": BYTES}, None),
    "scales.*are missing": ({"p.weight": FP8}, {"quant_method": "fp8"}),
    "'up_scales', are missing": ({"up_blocks": UINT8}, {"quant_method": "mxfp4"}),
    "16 bytes for each": ({"up_blocks": UINT8, "up_scales": BYTES}, {"quant_method": "mxfp4"}),
    "marlin-24": (PACKED, compressed_config("marlin-24", **INT4)),
    "sparse-24-bitmask": (PACKED, packed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}),
    "transform_config": (PACKED, packed() | {"transform_config": {"config_groups": {"u": {}}}}),
    "'float' with 6 bits": (PACKED, packed(type="float", num_bits=6)),
    "strategy 'token'": (PACKED, packed(strategy="token")),
    "no regular expression": (PACKED, packed(targets=["re:("])),
    "weight_zero_point', which is missing": (PACKED, packed(symmetric=False)),
    "weight_g_idx', which is missing": (PACKED, packed(actorder="group")),
    "does not hold .4, 256. codes of 8 bits": (PACKED, packed(num_bits=8)),
    "calls for .4, 2.": (PACKED, packed(strategy="group", group_size=128)),
    "but config.json says fp4": (PACKED, packed(type="float")),
    "holds both": (PACKED | {"p.weight": FLOATS}, packed()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_understood_is_refused_by_name_and_can_be_taken_raw(model, out, recipe_file, message):
    tensors, config = REFUSED[message]
    write_tensors(model, tensors, config)
    for recipe in (None, "compact", recipe_file('[[rule]]\nmatch = "*"\n')):
        with pytest.raises(tt.FormatError, match=f"{message}.*--raw"):
            convert(model, out, recipe=recipe)
    assert not out.exists()
    assert len(convert(model, out, raw=True, dtype="float32", sync=False).written) == len(tensors)
    for key, array in tensors.items():
        assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, key))).astype(float), array.astype(float))


def test_mlx_is_known_by_its_config(model):
    with pytest.raises(tt.FormatError, match="MLX"):
        plan(write_tensors(model, {"p.weight": FLOATS}, text_config={"quantization": {"bits": 4}}))


def test_any_kind_of_adapter_is_known_by_its_file(model):
    (write_tensors(model, {"prompt_embeddings": FLOATS}) / "model.safetensors").rename(
        model / "adapter_model.safetensors"
    )
    with pytest.raises(tt.FormatError, match=r"it is an adapter.*--raw"):
        plan(model)
    assert plan(model, raw=True).files


def test_learned_scales_and_those_of_activations_are_ordinary_tensors(model):
    names = [
        "logit_scale",
        "norm.scale",
        "p.layer_scale",
        "p.input_scale",
        "q.input_scale",
        "q.k_scale",
        "q.qscale_act",
    ]
    tensors = dict.fromkeys(names, ROWS) | {"p.weight": FLOATS, "q.weight": FP8, "position_ids": INT32}
    assert len(plan(write_tensors(model, tensors | {"q.weight_scale": ROWS})).files) == len(tensors)


def test_a_model_that_was_calibrated_but_not_compressed_keeps_its_weights(model):
    write_tensors(model, {"p.weight": FLOATS, "p.weight_scale": ROWS}, compressed_config("dense", **INT4))
    assert len(plan(model).files) == 2
    assert np.array_equal(Checkpoint(model)["p.weight"].read(), FLOATS)


def test_skipping_an_unexplained_scale_does_not_let_its_weight_through(model, recipe_file):
    write_tensors(model, {"p.weight": INT8, "p.weight_scale": ROWS, "norm": ROWS})
    with pytest.raises(tt.FormatError, match="weight_scale"):
        plan(model, recipe=recipe_file('[[rule]]\nmatch = "*_scale"\nskip = true\n'))
    assert len(plan(model, recipe=recipe_file('[[rule]]\nmatch = "p.*"\nskip = true\n')).files) == 1


def test_integer_codes_do_not_become_floats(model, recipe_file):
    recipe = recipe_file('[[rule]]\nmatch = "*"\ndtype = "bfloat16"\n')
    assert plan(write_tensors(model, {"position_ids": INT32, "count": np.array(3)}), recipe=recipe).files
    write_tensors(model, {"p.weight": INT8})
    with pytest.raises(tt.FormatError, match=r"'p.weight' holds int8 codes.*--raw"):
        plan(model, recipe=recipe)
    assert plan(model, recipe=recipe, raw=True).files[0].dtype == "bfloat16"


@pytest.mark.parametrize("recipe", ["llama", lambda source, target: llama(source, target)])
def test_llama_refuses_too_even_within_a_python_recipe(model, recipe):
    weights = write_llama(model, layers=1, dim=32, hidden=32, vocab=32)
    config, key = json.loads((model / "config.json").read_text()), "model.layers.0.mlp.up_proj.weight"
    with pytest.raises(tt.FormatError, match="int8 codes"):
        plan(write_tensors(model, weights | {key: weights[key].astype(np.int8)}), recipe=recipe)
    with pytest.raises(tt.FormatError, match="AWQ"):
        plan(write_tensors(model, weights, {"quant_method": "awq"}, **config), recipe=recipe)


def test_a_python_recipe_may_read_what_we_do_not(model):
    write_tensors(model, *REFUSED["GPTQ"])
    assert plan(model, recipe=lambda source, target: [Output("codes", source["p.qweight"], tt.bfloat16)]).files


def test_a_python_recipe_gets_fp8_in_the_stated_blocks_under_any_method(model):
    scales = np.float32([[1, 3]])
    write_tensors(model, {"w": FP8, "w_scale": scales}, {"quant_method": "novel", "weight_block_size": [4, 24]})
    assert Checkpoint(model)["w"].read().tolist() == [[2] * 24 + [6] * 8] * 4


def test_a_broken_config_matters_only_where_there_may_be_codes(model):
    (write_tensors(model, {"w": FLOATS}) / "config.json").write_text("{")
    assert list(Checkpoint(model)) == ["w"]
    with pytest.raises(tt.FormatError, match=r"config\.json: it is not valid JSON"):
        Checkpoint(write_tensors(model, {"w": INT8}))


def test_a_group_order_out_of_range(model):
    write_tensors(model, PACKED | {"p.weight_g_idx": np.arange(256, dtype=np.int32)}, packed())
    with pytest.raises(tt.FormatError, match="names groups 0 to 255, but there are 1"):
        Checkpoint(model)["p.weight"].read()


def test_the_trailer_records_raw(model, out):
    write_tensors(model, {"w": FP8, "w_scale": ROWS})
    assert Checkpoint(model, raw=True)["w"].dtype == FP8.dtype
    convert(Checkpoint(model, raw=True), out, sync=False)
    assert [file.status for file in verify(out, model).files] == ["ok", "ok"]
    assert [each.max_error for each in compare(model, out)] == [0, 0]
    assert len(convert(model, out, sync=False).written) == 1
    assert "without --raw" in verify(file_of(out, "w"), model, raw=True).files[0].reason


def test_every_command_takes_raw(model, out):
    model, out = str(write_tensors(model, *REFUSED["GPTQ"])), str(out)
    for arguments in (["plan", model], ["convert", model, out], ["verify", out, "--source", model], ["compare", model]):
        assert CliRunner().invoke(commands, [*arguments, "--raw"], catch_exceptions=False).exit_code == 0
