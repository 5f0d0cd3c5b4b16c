"""The allocator: traces of allocations and releases, with every address and total after each step.

Steps refer to tensors by the number of the step that made them. A step that the device refuses
(out of memory, mostly) is an outcome like any other, and the trace goes on.
"""

import math

import torch

from conformance.suites.builders import memory_config, open_board

KEEP_REFUSALS = True

# board: (compute grid x, compute grid y, DRAM banks, about the bytes in a DRAM bank)
BOARDS = {
    "n150": (8, 8, 12, 1 << 30),
    "n300": (8, 8, 12, 1 << 30),
    "t3k": (8, 8, 12, 1 << 30),
    "galaxy": (8, 9, 12, 1 << 30),
    "p100": (11, 10, 7, 1 << 32),
    "p150": (11, 10, 8, 1 << 32),
    "p300": (11, 10, 8, 1 << 32),
    "p150x4": (11, 10, 8, 1 << 32),
    "p150x8": (12, 10, 8, 1 << 32),
    "bh-galaxy": (12, 10, 8, 1 << 32),
}
# The bytes in an L1 bank when there is no L1_SMALL region.
L1_BYTES = dict.fromkeys(BOARDS, 1461120) | dict.fromkeys(["n150", "n300", "t3k", "galaxy"], 1393312)
ITEM_BYTES = {"bfloat16": 2, "float32": 4, "uint32": 4, "int32": 4, "uint16": 2, "uint8": 1, "int8": 1}
TILE_BYTES = {**{name: 1024 * size for name, size in ITEM_BYTES.items()}, "bfloat8_b": 1088, "bfloat4_b": 576}
ROW_WIDTHS = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 40, 63, 64, 65, 100, 129, 250, 1001]
KINDS = {
    "DRAM": ["INTERLEAVED"] * 4 + ["WIDTH_SHARDED"] * 2 + ["HEIGHT_SHARDED", "ND"],
    "L1": ["INTERLEAVED", "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED", "ND"],
    "L1_SMALL": ["HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED", "ND"],
}
RELEASES = [{"op": "deallocate", "force": True}, {"op": "deallocate", "force": False}, {"op": "drop"}]


def draw_grid(rng, board, buffer, rectangle):
    """Core ranges: a run of DRAM banks, one rectangle of cores, or two side by side or stacked."""
    width, height, banks, _ = BOARDS[board]
    if buffer == "DRAM":
        first, last = sorted(rng.randrange(banks) for _ in range(2))
        return [rng.choice([[0, 0, banks - 1, 0], [first, 0, last, 0]])]
    x0, y0 = rng.choice([(0, 0), (rng.randrange(width - 1), rng.randrange(height - 1))])
    x1, y1 = rng.randrange(x0, width), rng.randrange(y0, height)
    ranges = [[x0, y0, x1, y1]]
    if not rectangle and rng.random() < 0.4:
        if y1 + 1 < height:
            ranges.append([x0, y1 + 1, rng.randrange(x0, width), rng.randrange(y1 + 1, height)])
        elif x1 + 2 < width:
            ranges.append([x1 + 2, y0, width - 1, rng.randrange(y0, height)])
    return ranges


def draw_shape(rng, page, rows, width):
    """A shape of rank 2 to 4 that is `rows` pages high and `width` elements wide."""
    batch = rng.choice([n for n in (1, 2, 3, 4) if rows % n == 0])
    leading = rng.choice([[batch], [1, batch], [batch, 1]]) if batch > 1 else rng.choice([[], [], [1], [1, 1]])
    return [*leading, ragged(rng, rows // batch * page[0], page[0]), width]


def ragged(rng, extent, unit):
    """`extent`, or half of the time less, so that its last `unit` is partly filled."""
    return extent - rng.choice([0, rng.randrange(unit)])


def draw_tensor(rng, board, buffer, size):
    """A valid tensor that takes roughly `size` bytes of each bank."""
    if rng.random() < 0.5:
        layout, dtype, page = "TILE", rng.choice(list(TILE_BYTES)), (32, 32)
        pages = max(1, size // TILE_BYTES[dtype])
        across = rng.randint(1, math.isqrt(pages))
    else:
        layout, dtype = "ROW_MAJOR", rng.choice(list(ITEM_BYTES))
        page = (1, rng.choice([n for n in ROW_WIDTHS if n <= size]) + size // 4096)
        pages, across = max(1, size // max(32, page[1] * ITEM_BYTES[dtype])), 1
    down, shard_width = pages // across, across * page[1]
    tensor = {"dtype": dtype, "layout": layout}
    kind = rng.choice(KINDS[buffer])

    if kind == "INTERLEAVED":
        width, height, banks, _ = BOARDS[board]
        banks = banks if buffer == "DRAM" else width * height
        rows = rng.randint((down - 1) * banks + 1, down * banks)
        shape = draw_shape(rng, page, rows, ragged(rng, shard_width, page[0]))
        return {**tensor, "shape": shape, "memory": {"buffer": buffer}}

    ranges = draw_grid(rng, board, buffer, rectangle=kind == "BLOCK_SHARDED")
    cores = sum((x1 - x0 + 1) * (y1 - y0 + 1) for x0, y0, x1, y1 in ranges)
    memory = {"buffer": buffer, "grid": ranges, "orientation": rng.choice(["ROW_MAJOR", "COL_MAJOR"])}

    if kind == "ND":
        leading = [rng.randint(1, 2) for _ in range(rng.randint(0, 2))]
        counts = [rng.randint(1, 3) for _ in range(len(leading) + 2)]
        layers = math.prod(leading) * math.ceil(math.prod(counts) / cores)
        shard = [*leading, max(1, down // layers) * page[0], shard_width]
        shape = [ragged(rng, count * extent, extent) for count, extent in zip(counts, shard, strict=False)]
        if len(shape) < 4 and rng.random() < 0.25:
            shape.insert(0, rng.randint(1, 3))
        return {**tensor, "shape": shape, "memory": {**memory, "nd": shard}}

    if kind == "BLOCK_SHARDED":
        x0, y0, x1, y1 = ranges[0]
        room = [y1 - y0 + 1, x1 - x0 + 1]
        if memory["orientation"] == "COL_MAJOR":
            room.reverse()
    else:
        room = [cores, 1] if kind == "HEIGHT_SHARDED" else [1, cores]
    shards_down, shards_across = (rng.choice([n, rng.randint(1, n)]) for n in room)
    rows = down if kind == "WIDTH_SHARDED" else ragged(rng, shards_down * down, down)
    width = ragged(rng, shards_across * shard_width, page[0] if kind == "HEIGHT_SHARDED" else shard_width)
    memory = {**memory, "layout": kind, "shard": [down * page[0], shard_width]}
    return {**tensor, "shape": draw_shape(rng, page, rows, width), "memory": memory}


def one_row(buffer, size, core=(0, 0)):
    """A single page of exactly `size` bytes on one core or bank."""
    memory = {"buffer": buffer, "grid": [[*core, *core]], "orientation": "ROW_MAJOR"}
    memory.update(layout="HEIGHT_SHARDED", shard=[1, size])
    return {"dtype": "uint8", "layout": "ROW_MAJOR", "shape": [1, size], "memory": memory}


def draw_edge(rng, board, room):
    """A tensor at a limit: empty, filling or just overfilling a region, off the grid, or of a rare dtype."""
    width, height, banks, _ = BOARDS[board]
    plain = {"dtype": "bfloat16", "layout": rng.choice(["TILE", "ROW_MAJOR"])}
    return rng.choice(
        [
            {**plain, "shape": rng.choice([[0, 5], [2, 0, 3], [], [7]]), "memory": {"buffer": "DRAM"}},
            {**plain, "shape": rng.choice([[5, 0], [], [33]]), "memory": {"buffer": "L1"}},
            {**plain, "shape": [1, 8], "memory": {"buffer": "L1_SMALL"}},
            {**plain, "dtype": rng.choice(["fp8_e4m3", "bfloat8_b"]), "shape": [3, 33], "memory": {"buffer": "L1"}},
            {**one_row("DRAM", rng.choice(ROW_WIDTHS)), "dtype": "fp8_e4m3"},
            one_row("L1", room["L1"] + rng.randint(0, 1)),
            one_row("L1_SMALL", max(1, room["L1_SMALL"] + rng.randint(0, 1))),
            one_row("L1", 64, rng.choice([(width, 0), (0, height), (width - 1, height - 1)])),
            one_row("DRAM", 64, rng.choice([(banks, 0), (0, 1), (banks - 1, 0)])),
        ]
    )


def draw_trace(rng, board, theme):
    """Themes: "mixed" uses every region lightly; a region's name fills and fragments that region."""
    small = rng.choice([1000, 16384, 24576, 32768] + ([] if theme == "L1_SMALL" else [0] * 4))
    room = {"DRAM": BOARDS[board][3], "L1": L1_BYTES[board] - small, "L1_SMALL": small}
    buffers = [theme] if theme != "mixed" else ["DRAM", "DRAM", "L1", "L1"] + ["L1_SMALL"] * (small > 0)
    steps, live = [], []
    for number in range(rng.randint(10, 25)):
        roll = rng.random()
        if len(live) > 2 and roll < 0.36:
            steps.append({**rng.choice(RELEASES), "tensor": live.pop(rng.randrange(len(live)))})
            continue
        if live and roll > 0.95:
            step = {"op": "alias", "tensor": rng.choice(live)}
        elif roll > 0.88 or (number == 0 and roll < 0.2):
            step = {"op": "allocate", **draw_edge(rng, board, room)}
        else:
            buffer = rng.choice(buffers)
            if theme == "mixed":
                size = rng.randint(1, 1 << rng.randint(5, 15))
            else:
                size = rng.randint(1, room[buffer] // rng.choice([2, 2, 3, 6, 16]))
            step = {"op": "allocate", **draw_tensor(rng, board, buffer, size)}
            if math.prod(step["shape"]) < 200_000 and rng.random() < 0.25:
                step["op"] = "upload"
        steps.append(step)
        live.append(number)
    return {"board": board, "l1_small_size": small, "steps": steps}


def cases(rng):
    for board in BOARDS:
        for theme in ["mixed"] * 8 + ["L1"] * 6 + ["DRAM"] * 4 + ["L1_SMALL"] * 2:
            yield draw_trace(rng, board, theme)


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
            except getattr(tt, "Error", RuntimeError):
                outcome = "refused"
            result[f"step {number}"] = {"outcome": outcome, **memory_views(tt, device, *totals)}
        return result
    finally:
        tensors.clear()
        tt.close_mesh_device(device)
