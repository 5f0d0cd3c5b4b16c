"""Which operands of which ops tt-mlir makes row-major, as of its commit 19c86fca."""

from tt_tensor.errors import SpecError
from tt_tensor.spec.value import show

_CONVOLUTION = "input", "weight bias result"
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
    "conv2d": _CONVOLUTION,
    "conv3d": _CONVOLUTION,
    "conv_transpose2d": _CONVOLUTION,
    "avg_pool2d": _POOL,
    "max_pool2d": _POOL,
    "max_pool2d_with_indices": ("input result indices", ""),
    "upsample": _POOL,
    "argmax": _POOL,
    "embedding": ("indices weight", "result"),
    "embedding_backward": ("indices", "weight gradient result"),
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
    "all_to_all_dispatch": ("input expert_indices expert_mapping", ""),
    "all_to_all_combine": ("input expert_metadata expert_mapping", ""),
}


def must_be_row_major(op: object, operand: object) -> bool:
    """Look an operand up. A name that the table lacks is refused, lest a misspelling pass for "tiled"."""
    if not isinstance(op, str) or op not in _OPERANDS:
        raise SpecError(f"default_spec: nothing is known of the op {show(op)}; choose one of {', '.join(_OPERANDS)}")
    row_major, others = (names.split() for names in _OPERANDS[op])
    if not isinstance(operand, str) or operand not in row_major + others:
        raise SpecError(
            f"default_spec: {op} has no operand {show(operand)}; choose one of {', '.join(row_major + others)}"
        )
    return operand in row_major
