"""DeepSeek-V4, whose experts are in FP4 and whose other matrices are in fp8."""

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of
from support.quantized import random_bytes, unpack_fp4, write_tensors
from tt_tensor.checkpoint import Checkpoint, convert, plan

E8M0 = ml_dtypes.float8_e8m0fnu
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
CODES = random_bytes((40, 48), np.int8)
SCALES = random_bytes((40, 3), E8M0, low=118, high=130)
VALUES = unpack_fp4(CODES) * SCALES.astype(np.float32).repeat(32, 1)
EXPERT = {"ffn.experts.7.w2.weight": CODES, "ffn.experts.7.w2.scale": SCALES}


@pytest.mark.parametrize(
    "config",
    [
        {"quantization_config": FP8, "expert_dtype": "fp4"},
        {"quantization_config": FP8 | {"expert_dtype": "fp4"}},
        {"quantization_config": FP8, "text_config": {"expert_dtype": "fp4"}},
    ],
)
def test_experts_beside_fp8(model, out, config):
    shared = {
        "ffn.shared_experts.w2.weight": np.ones((128, 128), ml_dtypes.float8_e4m3fn),
        "ffn.shared_experts.w2.scale": np.full((1, 1), 0.25, E8M0),
    }
    ordinary = {"hc_ffn_scale": np.ones(3, np.float32), "ffn.gate.tid2eid": np.ones((4, 2), np.int32)}
    source = Checkpoint(write_tensors(model, EXPERT | shared | ordinary, **config))
    assert len(convert(source, out, dtype="bfloat16", sync=False).written) == 4
    assert np.array_equal(tt.to_numpy(tt.load_tensor(file_of(out, "ffn.experts.7.w2.weight"))), VALUES)
    assert (source["ffn.shared_experts.w2.weight"].read() == 0.25).all()


@pytest.mark.parametrize("scales", [SCALES, SCALES.view(np.uint8), SCALES.astype(np.float32)])
def test_a_stack_of_experts_as_transformers_saves_it(model, scales):
    tensors = {"experts.down_proj": CODES.reshape(2, 20, 48), "experts.down_proj_scale_inv": scales.reshape(2, 20, 3)}
    source = Checkpoint(write_tensors(model, tensors, FP8, expert_dtype="fp4"))
    assert np.array_equal(source["experts.down_proj"].read(), VALUES.reshape(2, 20, 96))


def test_the_values_are_those_of_transformers(model):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers", minversion="5.27")
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    stored = {"weight": torch.tensor(CODES), "weight_scale_inv": torch.tensor(SCALES.view(np.uint8))}
    ours = Checkpoint(write_tensors(model, EXPERT, FP8, expert_dtype="fp4"))["ffn.experts.7.w2.weight"]
    assert np.array_equal(ours.read(), Fp8Dequantize(None).convert(stored)["weight"].float())


@pytest.mark.parametrize(
    ("tensors", "expert_dtype", "message"),
    [
        (EXPERT, "fp8", "looks like part of a quantized weight"),
        ({"experts.0.weight": CODES}, "fp4", "scales of this expert are missing"),
        (EXPERT | {"ffn.experts.7.w2.scale": SCALES[:, :1]}, "fp4", "a scale for each 16 bytes"),
        (EXPERT | {"ffn.experts.7.w2.scale": SCALES.view(np.int8)}, "fp4", "a scale for each 16 bytes"),
    ],
)
def test_what_is_refused(model, tensors, expert_dtype, message):
    with pytest.raises(tt.FormatError, match=f"{message}.*--raw"):
        plan(write_tensors(model, tensors, FP8, expert_dtype=expert_dtype))
