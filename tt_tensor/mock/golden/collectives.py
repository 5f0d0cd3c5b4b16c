"""Kernels that work across chips. Each tensor is a list over one row or column of the mesh, or over all of it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.matmuls import linear
from tt_tensor.mock.golden.table import gives

# How the data travels, and the buffers on its way.
TRANSPORT = """
    cluster_axis topology num_links num_devices chunks_per_sync num_workers_per_link num_buffers_per_channel
    use_broadcast use_noc1_only use_optimal_ccl_for_llama use_l1_small_for_semaphores fp32_dest_acc
    multi_device_global_semaphore global_semaphore cross_device_semaphore barrier_semaphore barrier_semaphores
    rs_global_semaphores ag_global_semaphores
    persistent_output_buffer persistent_output_buffers persistent_output_tensor persistent_intermediate_buffer
    persistent_output_buffer_k persistent_output_buffer_v buffer_tensor intermediate_packet_buffer intermediate_tensor
    all_gather_core_grid_offset reduce_scatter_core_grid_offset ccl_core_grid_offset use_column_major_ccl
    memory_config_ag memory_config_mm memory_config_rs intermediate_memory_config_rs
"""


@gives("all_gather", "experimental.all_gather_async", ignores=TRANSPORT, moves=True, across_chips=True)
def all_gather(parts: list[Tensor], dim: int) -> list[Tensor]:
    return [torch.cat(parts, dim)] * len(parts)


@gives("all_reduce", "experimental.all_reduce_async", ignores=TRANSPORT, across_chips=True)
def all_reduce(parts: list[Tensor], *, math_op: Any = None) -> list[Tensor]:
    if math_op is not None and math_op.name != "Sum":
        raise NoValues(f"whose golden knows no reduction {math_op.name}")
    return [sum(parts[1:], parts[0])] * len(parts)


@gives(
    "reduce_scatter",
    "experimental.reduce_scatter_minimal_async",
    "experimental.llama_reduce_scatter",
    ignores=TRANSPORT,
    across_chips=True,
)
def reduce_scatter(parts: list[Tensor], dim: int) -> list[Tensor]:
    return list(all_reduce(parts)[0].chunk(len(parts), dim))


@gives("all_broadcast", ignores=TRANSPORT, moves=True, across_chips=True)
def all_broadcast(parts: list[Tensor]) -> list[list[Tensor]]:
    return [parts] * len(parts)


@gives(
    "experimental.all_to_all_async",
    "experimental.all_to_all_async_generic",
    ignores=TRANSPORT,
    moves=True,
    across_chips=True,
)
def all_to_all(parts: list[Tensor], in_dim: int, out_dim: int) -> list[Tensor]:
    """A tensor that was split along `in_dim` comes to be split along `out_dim`."""
    return list(torch.cat(parts, in_dim).chunk(len(parts), out_dim))


@gives("broadcast", ignores=TRANSPORT, moves=True, across_chips=True)
def broadcast(parts: list[Tensor], sender_coord: Iterable[int], *, chips: list[tuple[int, ...]]) -> list[Tensor]:
    if (sender := tuple(sender_coord)) not in chips:
        raise NoValues("which has chips that are not in line with its sender")
    return [parts[chips.index(sender)]] * len(parts)


@gives("point_to_point", ignores=TRANSPORT, moves=True, across_chips=True)
def point_to_point(
    parts: list[Tensor], sender_coord: Iterable[int], receiver_coord: Iterable[int], *, chips: list[tuple[int, ...]]
) -> list[Tensor | None]:
    return [parts[chips.index(tuple(sender_coord))] if chip == tuple(receiver_coord) else None for chip in chips]


def _products(inputs: list[Tensor], weights: list[Held], biases: list[Tensor] | None, **options: Any) -> list[Tensor]:
    return [
        linear(x, weight, bias=None if biases is None else biases[chip], **options)
        for chip, (x, weight) in enumerate(zip(inputs, weights, strict=True))
    ]


@gives("experimental.all_gather_matmul_async", ignores=TRANSPORT, across_chips=True)
def all_gather_matmul(
    parts: list[Tensor],
    weights: list[Held],
    dim: int,
    *,
    bias: list[Tensor] | None = None,
    program_config: Any = None,
) -> list[tuple[Tensor, Tensor]]:
    gathered = all_gather(parts, dim)
    return list(zip(gathered, _products(gathered, weights, bias, program_config=program_config), strict=True))


@gives("experimental.matmul_reduce_scatter_async", ignores=TRANSPORT, across_chips=True)
def matmul_reduce_scatter(
    parts: list[Tensor],
    weights: list[Held],
    dim: int,
    *,
    bias: list[Tensor] | None = None,
    program_config: Any = None,
) -> list[tuple[Tensor, Tensor]]:
    products = _products(parts, weights, bias, program_config=program_config)
    return list(zip(products, reduce_scatter(products, dim), strict=True))


@gives("experimental.all_gather_minimal_matmul_async", ignores=f"force_transpose {TRANSPORT}", across_chips=True)
def all_gather_minimal_matmul(
    parts: list[Tensor],
    weights: list[Held],
    *,
    bias_tensor: list[Tensor] | None = None,
    fused_activation: Any = None,
    scalar: float | None = None,
    addcmul_input_tensor1: list[Tensor] | None = None,
    addcmul_input_tensor2: list[Tensor] | None = None,
    chunks: int = 1,
) -> list[tuple[Tensor, ...]]:
    products = _products(all_gather(parts, -1), weights, bias_tensor, activation=fused_activation)
    if addcmul_input_tensor1 and addcmul_input_tensor2 and scalar is not None:
        terms = zip(addcmul_input_tensor1, products, addcmul_input_tensor2, strict=True)
        products = [addend + scalar * product * gate for addend, product, gate in terms]
    return [product.chunk(chunks, -1) for product in products]


@gives(
    "transformer.ring_joint_scaled_dot_product_attention", ignores=f"dim joint_strategy {TRANSPORT}", across_chips=True
)
def ring_attention(
    q: list[Tensor],
    k: list[Tensor],
    v: list[Tensor],
    *,
    joint_tensor_q: list[Tensor] | None = None,
    joint_tensor_k: list[Tensor] | None = None,
    joint_tensor_v: list[Tensor] | None = None,
    logical_n: int | list[Tensor],
    scale: float | None = None,
) -> list[tuple[Tensor, Tensor, None]]:
    """The chips share out one sequence, and each has all of a second. The third result is the kernel's scratch."""
    length = logical_n if isinstance(logical_n, int) else int(logical_n[0])

    def joined(own: Tensor, joint: list[Tensor] | None, chip: int) -> Tensor:
        return own if joint is None else torch.cat([own, joint[chip]], 2)

    keys, values = (torch.cat(parts, 2)[:, :, :length] for parts in (k, v))
    results = []
    for chip, own in enumerate(q):
        sequences = (
            joined(own, joint_tensor_q, chip),
            joined(keys, joint_tensor_k, chip),
            joined(values, joint_tensor_v, chip),
        )
        attended = torch.nn.functional.scaled_dot_product_attention(*sequences, scale=scale, enable_gqa=True)
        results.append((attended[:, :, : own.shape[2]], attended[:, :, own.shape[2] :], None))
    return results
