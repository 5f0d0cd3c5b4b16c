"""Random operands for the constraints suite: mostly sound ones, some with a fault or two."""

import math

TILE = 32
HEIGHT, WIDTH, BLOCK = SHARDINGS = ("HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED")
FLOATS = ("BFLOAT16", "BFLOAT16", "BFLOAT16", "FLOAT32", "BFLOAT8_B", "BFLOAT4_B")
INTEGERS = ("INT32", "UINT32", "UINT16", "UINT8")
LEADS = ([], [], [], [1, 1], [1, 1], [2], [2, 1])
BATCHES = (1, 32, 32, 64, 64, 100, 128, 256)
FEATURES = (10, 32, 64, 128, 256, 512, 784)
COUNTS = {"relu": 70, "add": 100, "softmax": 70, "matmul": 260}


# Tensors and memory configs


def ceil_div(a, b):
    return -(-a // b)


def divisors(n):
    return [d for d in range(1, n + 1) if n % d == 0]


def stored_size(tensor):
    """Rows and columns as stored: leading dimensions folded into the rows, tiles padded."""
    *lead, rows, columns = tensor["shape"]
    unit = TILE if tensor["layout"] == "TILE" else 1
    return math.prod(lead) * ceil_div(rows, unit) * unit, ceil_div(columns, unit) * unit


def rectangle(width, height, x=0, y=0):
    return [[x, y, x + width - 1, y + height - 1]]


def first_cores(count, width):
    """The first cores of a grid of this width, row by row."""
    rows, rest = divmod(count, width)
    return (rectangle(width, rows) if rows else []) + (rectangle(rest, 1, y=rows) if rest else [])


def interleaved(rng):
    return {"buffer": rng.choice(("DRAM", "L1"))}


def sharded(layout, cores, shard, orientation="ROW_MAJOR", buffer="L1"):
    return {"buffer": buffer, "layout": layout, "grid": cores, "shard": shard, "orientation": orientation}


def any_sharding(rng, tensor, layout=None):
    """A sharded memory config that holds the tensor."""
    layout = layout or rng.choice(SHARDINGS)
    rows, columns = stored_size(tensor)
    row_unit, column_unit = (TILE, TILE) if tensor["layout"] == "TILE" else (rng.choice((1, TILE)), 16)

    def split(size, unit):
        return ceil_div(size, unit * rng.choice((2, 4, 8))) * unit

    shard = [
        rows if layout == WIDTH else split(rows, row_unit),
        columns if layout == HEIGHT else split(columns, column_unit),
    ]
    down, across = ceil_div(rows, shard[0]), ceil_div(columns, shard[1])
    orientation = rng.choice(("ROW_MAJOR", "ROW_MAJOR", "COL_MAJOR"))
    if layout == BLOCK:
        width, height = (across, down) if orientation == "ROW_MAJOR" else (down, across)
        x, y = (8 - width, 8 - height) if rng.random() < 0.15 else (0, 0)
        return sharded(layout, rectangle(width, height, x, y), shard, orientation)
    if rng.random() < 0.15:
        return sharded(layout, rectangle(down * across, 1), shard, buffer="DRAM")
    return sharded(layout, first_cores(down * across, rng.choice((1, 3, 8, 8))), shard, orientation)


def unfit_sharding(rng, tensor):
    """A sharded memory config with one fault, which usually makes it unfit for the tensor."""
    memory = any_sharding(rng, tensor)
    fault = rng.choice(("one core", "half a tile", "narrow", "short", "off the chip", "DRAM"))
    if fault == "one core":
        memory["grid"] = rectangle(1, 1)
    elif fault == "half a tile":
        memory["shard"][memory["layout"] == WIDTH] += TILE // 2
    elif fault in ("narrow", "short"):
        memory["shard"][fault == "narrow"] = TILE
    elif fault == "off the chip":
        memory["grid"] = rectangle(8, 8, x=8)
    else:
        memory["buffer"] = "DRAM"
    return memory


# relu, add and softmax


def same_shape_case(rng, op):
    """Leaves out the row-major operands that ttnn tilizes first, which takes a kernel."""
    layout = rng.choice(("TILE", "TILE", "TILE", "TILE", "ROW_MAJOR"))
    row_major = layout == "ROW_MAJOR"
    leads = [lead for lead in LEADS if not (row_major and op == "softmax" and len(lead) == 2)]
    shape = [*rng.choice(leads), rng.choice(BATCHES), rng.choice(FEATURES)]
    dtypes = [dtype for dtype in FLOATS * 2 + INTEGERS if not (row_major and dtype.endswith("_B"))]

    def operand(dtype):
        tensor = {"shape": shape, "dtype": dtype, "layout": layout}
        shard = rng.random() < 0.55 and not (row_major and op == "add")
        return {**tensor, "memory": any_sharding(rng, tensor) if shard else interleaved(rng)}

    inputs = [operand(rng.choice(dtypes))]
    if op == "add":
        other = operand(rng.choice(dtypes) if rng.random() < 0.45 else inputs[0]["dtype"])
        inputs.append(inputs[0] if rng.random() < 0.2 else other)
    outputs = (None, interleaved(rng), any_sharding(rng, inputs[0]), unfit_sharding(rng, inputs[0]))
    return {"op": op, "inputs": inputs, "output": rng.choices(outputs, (35, 20, 20, 25))[0], "program": None}


# matmul: a case that should work, then up to two changes that may break it


def sound_matmul(rng):
    m, k, n = rng.choice(BATCHES), rng.choice(FEATURES[1:]), rng.choice(FEATURES[:-1])
    lead = rng.choice(LEADS)
    a = {"shape": [*lead, m, k], "dtype": rng.choice(FLOATS), "layout": "TILE", "memory": interleaved(rng)}
    b = {"shape": [1] * len(lead) + [k, n], "dtype": rng.choice(FLOATS), "layout": "TILE", "memory": interleaved(rng)}
    case = {"op": "matmul", "inputs": [a, b], "output": rng.choice((None, interleaved(rng))), "program": None}
    style = rng.choices(("automatic", "2D", "wide", "tall"), (1, 6, 4, 4))[0]
    if style == "automatic":
        return case

    mt, kt, nt = stored_size(a)[0] // TILE, ceil_div(k, TILE), ceil_div(n, TILE)
    per_m = mt if style == "wide" else ceil_div(mt, rng.choice((2, 4, 8)))
    per_n = nt if style == "tall" else ceil_div(nt, rng.choice((2, 4, 8)))
    down, across = ceil_div(mt, per_m), ceil_div(nt, per_n)
    per_k = kt if style == "tall" else rng.choice([d for d in divisors(kt) if kt // d <= 8])
    program = {"kind": "2D" if style == "2D" else "1D", "fuse_batch": True, "per_core_M": per_m, "per_core_N": per_n}
    shard_a, orientation = [per_m * TILE, per_k * TILE], "ROW_MAJOR"
    if style == "2D":
        program["transpose_mcast"] = transpose = rng.random() < 0.35
        layout, orientation = BLOCK, "COL_MAJOR" if transpose else "ROW_MAJOR"
        step = -1 if transpose else 1
        size = [max(across, kt // per_k), down][::step]
        cores_a, cores_out = rectangle(*[kt // per_k, down][::step]), rectangle(*[across, down][::step])
    else:
        program["mcast_in0"] = style == "wide"
        layout, width = WIDTH if style == "wide" else HEIGHT, rng.choice((2, 4, 8))
        count_a = kt // per_k if style == "wide" else down
        size = [width, ceil_div(max(count_a, down * across), width)]
        cores_a, cores_out = first_cores(count_a, width), first_cores(down * across, width)
    program["grid"] = [8, 8] if style == "2D" and rng.random() < 0.3 else size
    program["in0_block_w"] = rng.choice([d for d in divisors(per_k) if d <= 5])
    program["out_subblock_w"] = w = rng.choice([d for d in divisors(per_n) if d <= 8])
    program["out_subblock_h"] = rng.choice([d for d in divisors(per_m) if d * w <= 8 and (d == 1 or w == per_n)])

    if rng.random() < 0.55:
        a["memory"] = sharded(layout, cores_a, shard_a, orientation)
    if style != "tall" and orientation == "ROW_MAJOR" and rng.random() < 0.2:
        shard_b = [kt * TILE, per_n * TILE]
        b["memory"] = sharded(WIDTH, rectangle(across, 1) if style == "2D" else cores_out, shard_b)
    if rng.random() < 0.55:
        spelled_out = sharded(layout, cores_out, [per_m * TILE, per_n * TILE], orientation)
        case["output"] = rng.choice(({"buffer": "L1", "layout": layout}, spelled_out))
    return {**case, "program": program}


def change_operands(rng, case):
    a, b = case["inputs"]
    tensor = rng.choice((a, b))
    change = rng.choice(("row major", "integer", "inner size", "batch"))
    if change == "row major":
        tensor.update(layout="ROW_MAJOR", dtype="BFLOAT16", memory=interleaved(rng))
    elif change == "integer":
        tensor["dtype"] = rng.choice(INTEGERS)
    elif change == "inner size":
        b.update(shape=[*b["shape"][:-2], rng.choice(FEATURES), b["shape"][-1]], memory=interleaved(rng))
    else:
        b.update(shape=a["shape"][:-2] + b["shape"][-2:], memory=interleaved(rng))


def change_memory(rng, case):
    a, b = case["inputs"]
    change = rng.choice(("a", "a", "b", "output", "orientation"))
    if change == "output":
        case["output"] = {"buffer": "L1", "layout": rng.choice(SHARDINGS)}
    elif change == "orientation" and a["memory"].get("layout") in (HEIGHT, WIDTH):
        a["memory"]["orientation"] = "COL_MAJOR"
    else:
        tensor = b if change == "b" else a
        tensor["memory"] = {**any_sharding(rng, tensor), "buffer": "L1"}


def change_program(rng, case):
    program = case["program"]
    flags = ("fuse_batch", "transpose_mcast" if program["kind"] == "2D" else "mcast_in0")
    blocks = ("out_subblock_h", "out_subblock_w", "out_block_h", "out_block_w")
    key = rng.choice((*flags, "grid", "in0_block_w", "per_core_M", "per_core_N") * 2 + blocks)
    if key in flags:
        program[key] = not program[key]
    elif key == "grid":
        program[key] = rng.choice(([1, 1], [2, 2], [8, 1], [1, 8], [4, 4], [8, 8], [9, 8], [8, 10]))
    elif key in blocks and rng.random() < 0.7:
        program[key] = rng.choice(divisors(program["per_core_M" if key.endswith("h") else "per_core_N"]))
    else:
        program[key] = rng.choice((1, 2, 3, 4, 8))


def matmul_case(rng):
    case = sound_matmul(rng)
    changes = [change_operands] + ([change_memory] * 3 + [change_program] * 4 if case["program"] else [])
    for _ in range(rng.choice((0, 0, 1, 1, 1, 1, 2))):
        rng.choice(changes)(rng, case)
    return case


def cases(rng):
    for op, count in COUNTS.items():
        for _ in range(count):
            yield matmul_case(rng) if op == "matmul" else same_shape_case(rng, op)
    for board in ("p300", "p150x4", "p150x8", "bh-galaxy"):
        for op in ["relu", "add", "softmax", "matmul", "matmul"] * 6:
            yield {"board": board, **(matmul_case(rng) if op == "matmul" else same_shape_case(rng, op))}
