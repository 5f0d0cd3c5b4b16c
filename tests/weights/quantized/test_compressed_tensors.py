"""Models that compressed-tensors itself wrote, against its own decoder."""

import json
import warnings

import numpy as np
import pytest

import tt_tensor as tt
from support.quantized import compressed_config, write_tensors
from tt_tensor.checkpoint import Checkpoint, convert, verify

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    torch = pytest.importorskip("torch")
    ct = pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
    from compressed_tensors.quantization import (
        QuantizationConfig,
        QuantizationScheme,
        apply_quantization_config,
        preset_name_to_scheme,
    )
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
    from safetensors.torch import save_file

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def ints(bits, strategy, targets=("Linear",), **more):
    return QuantizationScheme(targets=targets, weights={"num_bits": bits, "strategy": strategy, **more})


def preset(name, targets=("Linear",)):
    return preset_name_to_scheme(name, list(targets))


def calibrate(module):
    """Set the scales from the least and greatest weight of each block."""
    weight, args = module.weight.data, module.quantization_scheme.weights
    height, width = {"tensor": weight.shape, "channel": (1, weight.shape[1]), "block": args.block_structure}.get(
        args.strategy, (1, args.group_size)
    )
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % width, 0, -weight.shape[0] % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    if hasattr(module, "weight_global_scale"):
        module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    found = calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), args, getattr(module, "weight_global_scale", None)
    )
    for name, values in zip(("weight_scale", "weight_zero_point"), found, strict=True):
        if hasattr(module, name):
            getattr(module, name).data = values.reshape(getattr(module, name).shape).to(getattr(module, name).dtype)


def write_model(folder, schemes, shape, dtype=torch.float32, format=None):
    """Return the weights as compressed-tensors decodes them from what it saved."""
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({name: torch.nn.Linear(*shape[::-1], dtype=dtype) for name in ("up", "down", "head")})
    groups = {f"group_{n}": scheme for n, scheme in enumerate(schemes)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["head"]))
    for name in ("up", "down"):
        model[name].weight.data += 0.02  # so that zero points matter
        calibrate(model[name])
    compressor = ct.ModelCompressor.from_pretrained_model(model, format)
    compressor.compress_model(model)
    folder.mkdir()
    save_file({key: value.contiguous() for key, value in model.state_dict().items()}, folder / "model.safetensors")
    compressor.update_config(str(folder))
    compressor.decompress_model(model)
    return {f"{name}.weight": module.weight.data for name, module in model.items()}


def assert_decodes(folder, expected):
    checkpoint = Checkpoint(folder)
    assert {key for key in checkpoint if "weight" in key} == expected.keys()
    for key, wanted in expected.items():
        found = torch.from_numpy(checkpoint[key].read().astype(np.float32))
        assert torch.equal(found.to(wanted.dtype), wanted), key  # it rounds the product, and we keep it


SCHEMES = {
    "int4": ([preset("W4A16")], (40, 256)),
    "int4 with zero points": ([preset("W4A16_ASYM")], (43, 256)),
    "int4 by row, of an odd width": ([ints(4, "channel", symmetric=False)], (9, 37)),
    "int4 in groups of 24": ([ints(4, "group", group_size=24)], (5, 72)),
    "int3": ([ints(3, "group", group_size=32, symmetric=False)], (13, 96)),
    "int2 by tensor": ([ints(2, "tensor", symmetric=False)], (3, 50)),
    "int8, packed": ([ints(8, "group", group_size=16, symmetric=False)], (7, 48)),
    "int8": ([preset("W8A8")], (33, 70)),
    "int4 beside fp8 inputs": ([preset("W4AFP8")], (8, 256)),
    "fp8": ([preset("FP8")], (33, 70)),
    "fp8 by row": ([preset("FP8_DYNAMIC")], (33, 70)),
    "fp8 in partial blocks": ([preset("FP8_BLOCK")], (130, 200)),
    "MXFP8": ([preset("MXFP8")], (5, 96)),
    "MXFP4": ([preset("MXFP4")], (5, 96)),
    "NVFP4": ([preset("NVFP4")], (5, 80)),
    "NVFP4, weights only": ([preset("NVFP4A16")], (5, 80)),
    "mixed, by pattern": ([preset("NVFP4A16"), preset("MXFP4A16", ["re:do.*"])], (4, 64)),
    "mixed, by name": ([ints(8, "channel", ["up"]), ints(4, "group", group_size=32)], (4, 64)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SCHEMES)
def test_each_scheme_decodes_as_compressed_tensors_does(model, name, dtype):
    assert_decodes(model, write_model(model, *SCHEMES[name], dtype))


def test_integers_that_are_not_packed_with_zero_points(model):
    schemes = [ints(4, "group", group_size=16, symmetric=False)]
    assert_decodes(model, write_model(model, schemes, (6, 48), format="naive-quantized"))


@pytest.mark.parametrize("name", ["int4 with zero points", "NVFP4", "int8"])
def test_a_cache_holds_the_decoded_weights_and_none_of_their_parts(model, out, name):
    write_model(model, *SCHEMES[name])
    done = convert(model, out, dtype="float32", sync=False)
    assert not done.unused_keys
    assert not [file for file in done.written if "weight_" in file.partition("_dtype_")[0]]
    stored = tt.to_numpy(tt.load_tensor(out / "up.weight_dtype_FLOAT32_layout_TILE.tensorbin"))
    assert np.array_equal(stored, Checkpoint(model)["up.weight"].read())
    assert verify(out, model).ok


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize("stack", [(), (3,)])
def test_groups_that_do_not_divide_the_width_and_group_orders(model, stack, reordered):
    """Earlier releases of compressed-tensors wrote both. This one only packs them."""
    random = np.random.default_rng(0)
    codes, zeros = (random.integers(-8, 8, (*stack, 11, width), np.int8) for width in (75, 3))
    scales, groups = random.random(zeros.shape, np.float32), np.arange(75, dtype=np.int32) // 32
    tensors = {
        "p.weight_packed": pack_to_int32(torch.from_numpy(codes), 4).numpy(),
        "p.weight_zero_point": pack_to_int32(torch.from_numpy(zeros), 4, packed_dim=0).numpy(),
        "p.weight_scale": scales,
        "p.weight_shape": np.array(codes.shape),
    }
    if reordered:
        tensors["p.weight_g_idx"] = groups = random.permutation(groups)
    weights = {"num_bits": 4, "group_size": 32, "symmetric": False, "actorder": "group" if reordered else None}
    write_tensors(model, tensors, compressed_config("pack-quantized", **weights))
    assert np.array_equal(Checkpoint(model)["p.weight"].read(), (codes - zeros[..., groups]) * scales[..., groups])


def test_the_config_may_stand_under_text_config(model):
    expected = write_model(model, *SCHEMES["int4"])
    (model / "config.json").write_text(json.dumps({"text_config": json.loads((model / "config.json").read_text())}))
    assert_decodes(model, expected)
