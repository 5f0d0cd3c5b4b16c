"""The spec of what each data-movement op gives on a device.

A mock runs no kernel, but it records the first one's output. So it has an answer where an op needs no kernel, or
where its first kernel is the op's own and already has the shape that the op must give.
"""

import functools

import torch

from conformance.suites.builders import memory_config, open_board
from conformance.suites.constraints import from_graph_node, from_spec

KEEP_REFUSALS = False  # most are limits of ttnn's kernels, which tt_tensor does not copy
UNCLEAR = "unclear"

KERNELS = {
    "chunk": "slice",
    "stack": "concat",
    "expand": "repeat",
    "bitcast": "unary",
    "fill": "unary",
    "fill_implicit_tile_padding": "fill_pad",
    "tilize_with_zero_padding": "tilize_with_val_padding",
    "reshape": "reshape_view",
}
SHAPES = [[1, 1, 64, 64], [2, 1, 64, 128], [1, 2, 128, 64], [1, 1, 40, 48]]


def sharded(kind, shape, cores=2):
    rows, columns = (-(-size // 32) * 32 for size in shape[-2:])
    rows *= shape[0] * shape[1]
    shard = [rows // cores, columns] if kind == "HEIGHT" else [rows, columns // cores]
    grid = [[0, 0, cores - 1, 0]]
    return {"buffer": "L1", "layout": f"{kind}_SHARDED", "grid": grid, "shard": shard, "orientation": "ROW_MAJOR"}


def calls(shape):
    """Each op with its arguments, and the shape of its first result. "x" is the input, and "i" an index like it."""
    n, c, h, w = shape
    padded = [n, c, -(-h // 32) * 32, -(-w // 32) * 32]
    yield from [
        ("split", ["x", w // 2, 3], [n, c, h, w // 2]),
        ("chunk", ["x", 2, 2], [n, c, h // 2, w]),
        ("narrow", ["x", 2, 0, 32], [n, c, 32, w]),
        ("stack", [["x", "x"], 0], [2, *shape]),
        ("concat", [["x", "x"], 3], [n, c, h, 2 * w]),
        ("concat", [["x", "x"], 0], [2 * n, c, h, w]),
        ("repeat", ["x", [2, 1, 1, 1]], [2 * n, c, h, w]),
        ("repeat", ["x", [1, 1, 1, 2]], [n, c, h, 2 * w]),
        ("repeat", ["x", [1, 1, 1, 1]], shape),
        ("repeat_interleave", ["x", 2, 1], [n, 2 * c, h, w]),
        ("repeat_interleave", ["x", 1, 1], shape),
        ("expand", ["x", [2, 2, h, w]], [2, 2, h, w]),
        ("roll", ["x", 32, 3], shape),
        ("roll", ["x", 0, 3], shape),
        ("view", ["x", [n * c, 1, h, w]], [n * c, 1, h, w]),
        ("bitcast", ["x", {"dtype": "UINT16"}], shape),
        ("gather", ["x", 3, "i"], shape),
        ("scatter", ["x", 3, "i", "x"], shape),
        ("copy", ["x", "y"], shape),
        ("assign", ["x", "y"], shape),
        ("move", ["x"], shape),
        ("reallocate", ["x"], shape),
        ("fill", ["x", 2.0], shape),
        ("fill_implicit_tile_padding", ["x", 2.0], shape),
        ("tilize_with_val_padding", ["x", [*padded[:2], padded[2] + 32, padded[3]], 1.0], shape),
        ("tilize_with_zero_padding", ["x"], shape),
        ("untilize_with_unpadding", ["x", [n - 1, c - 1, h - 3, w - 1]], [n, c, h - 2, w]),
        ("interleaved_to_sharded", ["x", {"memory": sharded("HEIGHT", shape)}], shape),
        ("interleaved_to_sharded", ["x", {"core": [8, 8]}, [32, padded[3]], {"scheme": "HEIGHT"}, "rows"], shape),
        ("interleaved_to_sharded", ["x", {"core": [8, 8]}, [32, 32], {"scheme": "BLOCK"}, "rows"], shape),
        ("sharded_to_interleaved", ["x"], shape),
        ("sharded_to_interleaved", ["x", {"memory": {"buffer": "L1"}}], shape),
        ("reshard", ["x", {"memory": sharded("WIDTH", shape)}], shape),
        ("mesh_partition", ["x", 3], shape),
        ("pad", ["x", [n, c, padded[2] + 32, padded[3]], [0, 0, 0, 0], 0.0], [n, c, padded[2] + 32, padded[3]]),
        ("pad", ["x", [[0, 0], [0, 0], [0, 32], [0, 0]], 0.0], [n, c, h + 32, w]),
        ("slice", ["x", [0, 0, 0, 0], [n, c, 32, w]], [n, c, 32, w]),
        ("slice", ["x", [0, 0, 0, 0], shape], shape),
        ("transpose", ["x", 2, 3], [n, c, w, h]),
        ("permute", ["x", [1, 0, 2, 3]], [c, n, h, w]),
        ("reshape", ["x", [n, c, 2 * h, w // 2]], [n, c, 2 * h, w // 2]),
        ("unsqueeze", ["x", 0], [1, *shape]),
        ("clone", ["x"], shape),
        ("typecast", ["x", {"dtype": "FLOAT32"}], shape),
        ("tilize", ["x"], shape),
        ("untilize", ["x"], shape),
    ]


def cases(rng):
    for shape in SHAPES:
        for op, args, result in calls(shape):
            for memory in [{"buffer": "DRAM"}, {"buffer": "L1"}, sharded("HEIGHT", shape), sharded("WIDTH", shape)]:
                for layout in ("TILE", "ROW_MAJOR"):
                    yield {"op": op, "args": args, "shape": shape, "layout": layout, "memory": memory, "result": result}


@functools.cache
def device_of(tt):
    return open_board(tt, "n150")


def built(tt, case, arg):
    if arg in ("x", "y", "i"):
        dtype, memory = (tt.uint32, {"buffer": "DRAM"}) if arg == "i" else (tt.bfloat16, case["memory"])
        values = torch.zeros(case["shape"], dtype=torch.int32 if arg == "i" else torch.bfloat16)
        host = tt.from_torch(values, dtype, layout=getattr(tt.Layout, case["layout"]))
        return tt.to_device(host, device_of(tt), memory_config(tt, memory))
    match arg:
        case list():
            return [built(tt, case, each) for each in arg]
        case "rows":
            return tt.ShardOrientation.ROW_MAJOR
        case {"dtype": name}:
            return getattr(tt.DataType, name)
        case {"memory": memory}:
            return memory_config(tt, memory)
        case {"core": size}:
            return tt.CoreCoord(*size)
        case {"scheme": name}:
            return getattr(tt.TensorMemoryLayout, f"{name}_SHARDED")
    return arg


def observe(tt, case):
    args = built(tt, case, case["args"])

    def call():
        result = getattr(tt, case["op"])(*args)
        return from_spec((result[0] if isinstance(result, list) else result).spec)

    if tt.__name__ != "ttnn":
        return call()
    tt.graph.begin_graph_capture(tt.graph.RunMode.NO_DISPATCH)
    try:
        return call()
    except RuntimeError as error:
        if "build failed" not in str(error):
            return UNCLEAR
    finally:
        nodes = tt.graph.end_graph_capture()
    names = [node["params"]["name"] for node in nodes if node["node_type"] == "function_start"]
    kernel = [name for name in names if name.endswith("Operation")][-1].removesuffix("Operation").removesuffix("Device")
    found = from_graph_node([node for node in nodes if node["node_type"] == "tensor"][-1]["params"])
    own = kernel.lower() == KERNELS.get(case["op"], case["op"]).replace("_", "")
    return found if own and found["shape"] == case["result"] else UNCLEAR


def keep(case, result):
    return result != UNCLEAR
