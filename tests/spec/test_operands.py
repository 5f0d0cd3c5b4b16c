import pytest

import tt_tensor as tt


@pytest.mark.parametrize(
    ("op", "in_rows", "tiled"),
    [
        ("conv2d", "weight", "result"),
        ("embedding", "input", "result"),
        ("prepare_conv3d_weights", "weight", "result"),
        ("moe_gpt", "expert_scores", "w2"),
        ("moe_compute", "expert_mapping", "expert_scores"),
        ("prepare_moe_compute_w0_w1_weights", "w1", "result"),
        ("prepare_moe_compute_w2_weights", "bias_2", "result"),
        ("paged_flash_multi_latent_attention_decode", "cur_pos", "query"),
    ],
)
def test_only_some_operands_are_row_major(op, in_rows, tiled):
    assert tt.default_spec([64, 64], tt.bfloat16, op=op, operand=in_rows).layout is tt.ROW_MAJOR_LAYOUT
    assert tt.default_spec([64, 64], tt.bfloat16, op=op, operand=tiled).layout is tt.TILE_LAYOUT
    with pytest.raises(tt.SpecError, match="exists only in tiles"):
        tt.default_spec([64, 64], tt.bfloat8_b, op=op, operand=in_rows)


def test_a_bad_shape_is_blamed_on_the_call():
    with pytest.raises(tt.SpecError, match=r"^default_spec"):
        tt.default_spec([1.5], tt.bfloat16)
