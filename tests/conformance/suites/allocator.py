"""The allocator: traces of allocations and releases, with every address and total after each step.

Steps refer to tensors by the number of the step that made them. A step that the device refuses
(out of memory, mostly) is an outcome like any other, and the trace goes on.
"""

import torch

from conformance.suites.builders import memory_config, open_board

# board: (compute grid x, compute grid y, DRAM banks, about the bytes in a DRAM bank)
BOARDS = {
    "n150": (8, 8, 12, 1 << 30),
    "n300": (8, 8, 12, 1 << 30),
    "t3k": (8, 8, 12, 1 << 30),
    "galaxy": (8, 9, 12, 1 << 30),
    "p100": (11, 10, 7, 1 << 32),
    "p150": (11, 10, 8, 1 << 32),
}
KINDS = {
    "DRAM": ["INTERLEAVED"] * 4 + ["WIDTH_SHARDED"] * 2 + ["HEIGHT_SHARDED", "ND"],
    "L1": ["INTERLEAVED", "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED", "ND"],
    "L1_SMALL": ["HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED", "ND"],
}


def allocate(tt, device, tensor):
    dtype, layout = getattr(tt, tensor["dtype"]), getattr(tt.Layout, tensor["layout"])
    memory = memory_config(tt, tensor["memory"])
    return tt.allocate_tensor_on_device(tt.Shape(tensor["shape"]), dtype, layout, device, memory)


def upload(tt, device, tensor):
    dtype, layout = getattr(tt, tensor["dtype"]), getattr(tt.Layout, tensor["layout"])
    memory = memory_config(tt, tensor["memory"])
    host = tt.from_torch(torch.zeros(tensor["shape"]), dtype=dtype, layout=layout, memory_config=memory)
    return tt.to_device(host, device, memory_config=memory)


def describe(tensor):
    return [
        tensor.buffer_address(),
        tensor.buffer_page_size(),
        tensor.buffer_aligned_page_size(),
        tensor.buffer_num_pages(),
    ]


def run_step(tt, device, tensors, number, step):
    if step["op"] in ("allocate", "upload"):
        tensors[number] = (allocate if step["op"] == "allocate" else upload)(tt, device, step)
        return describe(tensors[number])
    target = step["tensor"]
    if target not in tensors or not tensors[target].is_allocated():
        return "skipped"
    if step["op"] == "alias":
        tensors[number] = tt.get_device_tensors(tensors[target])[-1]
        return describe(tensors[number])
    if step["op"] == "drop":
        del tensors[target]
        return "dropped"
    tt.deallocate(tensors[target], force=step["force"])
    return "kept" if tensors[target].is_allocated() else "freed"


def memory_views(tt, device, *fields):
    views = {name: tt.get_memory_view(device, getattr(tt.BufferType, name)) for name in KINDS}
    return {name: [getattr(view, field) for field in fields] for name, view in views.items()}


def observe(tt, case):
    totals = ["total_bytes_allocated_per_bank", "total_bytes_free_per_bank", "largest_contiguous_bytes_free_per_bank"]
    device = open_board(tt, case["board"], l1_small_size=case["l1_small_size"])
    tensors = {}
    try:
        result = {"opened": memory_views(tt, device, "num_banks", "total_bytes_per_bank")}
        for number, step in enumerate(case["steps"]):
            try:
                outcome = run_step(tt, device, tensors, number, step)
            except tt.Error:
                outcome = "refused"
            result[f"step {number}"] = {"outcome": outcome, **memory_views(tt, device, *totals)}
        return result
    finally:
        tensors.clear()
        tt.close_mesh_device(device)
