"""Which operands of which ops tt-mlir makes row-major, as read from its commits 19c86fca and 009d7e5f."""

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError

_CONVOLUTION = "input", "weight bias result"
_ROUTED = "input expert_indices expert_scores expert_mapping"
_POOL = "input result", ""
_PAGED_ATTENTION = "query key value attention_mask result"

# For each op, the operands that must be row-major, and then those that keep their default.
_OPERANDS = {
    "relu": ("", "input result"),
    "softmax": ("", "input result"),
    "add": ("", "a b result"),
    "matmul": ("", "a b result"),
    "linear": ("", "input weight bias result"),
    "conv1d": _CONVOLUTION,
    "conv2d": ("input weight", "bias result"),  # The weight stays on the host, in rows, until ttnn prepares it.
    "conv3d": _CONVOLUTION,
    "conv_transpose2d": _CONVOLUTION,
    "prepare_conv3d_weights": ("weight", "result"),
    "avg_pool2d": _POOL,
    "max_pool2d": _POOL,
    "max_pool2d_with_indices": ("input result indices", ""),
    "upsample": _POOL,
    "argmax": _POOL,
    "embedding": ("indices weight input", "result"),
    "embedding_backward": ("indices input", "weight gradient result"),
    "slice_dynamic": ("input result", "begins ends"),
    "pad_front": ("input result", ""),
    "scatter": ("input index source result", ""),
    "group_norm": ("weight bias", "input input_mask result"),
    "sparse_matmul": ("sparsity", "a b result"),
    "sampling": ("indices k p temperature", "values"),
    "paged_update_cache": ("page_table update_index", "cache input"),
    "paged_fill_cache": ("page_table batch_index", "cache input"),
    "paged_scaled_dot_product_attention_decode": ("page_table cur_pos", _PAGED_ATTENTION),
    "chunked_scaled_dot_product_attention": ("page_table chunk_start_index", _PAGED_ATTENTION),
    "paged_flash_multi_latent_attention_decode": ("page_table cur_pos", _PAGED_ATTENTION),
    "all_to_all_dispatch": ("input expert_indices expert_mapping", ""),
    "all_to_all_dispatch_metadata": (_ROUTED, ""),
    "all_to_all_combine": ("input expert_metadata expert_mapping result", ""),
    "moe_gpt": (_ROUTED, "w0_w1 w2"),
    "moe_compute": ("input expert_mapping result", "expert_indices expert_scores w0_w1 w2"),
    "moe_expert_token_remap": ("topk expert_mapping expert_metadata", ""),
    "prepare_moe_compute_w0_w1_weights": ("w0 w1 bias_0 bias_1", "result"),
    "prepare_moe_compute_w2_weights": ("w2 bias_2", "result"),
}


def must_be_row_major(op: object, operand: object) -> bool:
    """Look an operand up. A name that the table lacks is refused, lest a misspelling pass for "tiled"."""
    if not isinstance(op, str) or op not in _OPERANDS:
        raise SpecError(f"nothing is known of the op {show(op)}; choose one of {', '.join(_OPERANDS)}")
    row_major, others = (names.split() for names in _OPERANDS[op])
    if not isinstance(operand, str) or operand not in row_major + others:
        raise SpecError(f"{op} has no operand {show(operand)}; choose one of {', '.join(row_major + others)}")
    return operand in row_major
