"""Which operands relu, add, softmax and matmul accept, and what they produce.

ttnn runs the real op on a mock board; tt_tensor answers with constraints.check().
"""

import functools
import re

from conformance.suites import constraint_cases
from conformance.suites.builders import memory_config, open_board

KEEP_REFUSALS = False  # an op's refusal is {"ok": False}; building the inputs must never fail

DEVICE_OPS = {
    "relu": "UnaryDeviceOperation",
    "add": "BinaryNgDeviceOperation",
    "softmax": "SoftmaxDeviceOperation",
    "matmul": "MatmulDeviceOperation",
}
PROGRAM_CONFIGS = {
    "2D": "MatmulMultiCoreReuseMultiCastProgramConfig",
    "1D": "MatmulMultiCoreReuseMultiCast1DProgramConfig",
}
UNCLEAR = "unclear"

cases = constraint_cases.cases


def tensor_spec(tt, tensor):
    memory = memory_config(tt, tensor["memory"])
    basics = tt.Shape(tensor["shape"]), getattr(tt.DataType, tensor["dtype"]), getattr(tt.Layout, tensor["layout"])
    return tt.TensorSpec(*basics, memory.memory_layout, memory.shard_spec, memory.buffer_type)


def output_config(tt, memory):
    """As memory_config(), but a sharded layout may leave its shards to the op."""
    if memory and "layout" in memory and "grid" not in memory:
        layout = getattr(tt.TensorMemoryLayout, memory["layout"])
        return tt.MemoryConfig(layout, getattr(tt.BufferType, memory["buffer"]))
    return memory and memory_config(tt, memory)


def program_config(tt, program):
    if program is None:
        return None
    options = dict(program)
    config, size = getattr(tt, PROGRAM_CONFIGS[options.pop("kind")]), options.pop("grid")
    return config(compute_with_storage_grid_size=tt.CoreCoord(*size), **options)


def accepted(shape, dtype, layout, buffer, memory_layout, shard_shape, orientation):
    return {
        "ok": True,
        "shape": [1] * (4 - len(shape)) + shape,  # softmax works on a view of rank 4
        "dtype": dtype,
        "layout": layout,
        "buffer": buffer,
        "memory_layout": memory_layout,
        "shard_shape": shard_shape,
        "orientation": orientation,
    }


def from_spec(spec):
    memory = spec.memory_config
    shard = memory.shard_spec
    sharding = (None, None) if shard is None else (list(shard.shape), shard.orientation.name)
    names = (part.name for part in (spec.dtype, spec.layout, memory.buffer_type, memory.memory_layout))
    return accepted(list(spec.shape), *names, *sharding)


def from_graph_node(params):
    """The same description, from the text that ttnn's graph capture keeps of a tensor."""

    def numbers(text):
        return [int(n) for n in re.findall(r"\d+", text)]

    memory = params["memory_config"]
    shard = re.search(r"shape=\[(.*?)\], orientation=ShardOrientation::(\w+)", memory)
    sharding = (numbers(shard[1]), shard[2]) if shard else (None, None)
    text = " ".join((params["dtype"], params["layout"], memory))
    kinds = ("DataType", "Layout", "BufferType", "TensorMemoryLayout")
    names = (re.search(rf"\b{kind}::(\w+)", text)[1] for kind in kinds)
    return accepted(numbers(params["shape"]), *names, *sharding)


@functools.cache
def ttnn_device(ttnn, board):
    device = open_board(ttnn, board)
    device.disable_and_clear_program_cache()  # a cache hit would skip most of the validation
    return device


def run_captured(ttnn, op, tensors, options, mode):
    """Run the op. Without a kernel compiler, reaching the kernel build shows that it passed validation."""
    ttnn.graph.begin_graph_capture(mode)
    try:
        return from_spec(getattr(ttnn, op)(*tensors, **options).spec)
    except RuntimeError as error:
        message = str(error)
    finally:
        nodes = ttnn.graph.end_graph_capture()
    calls = [node["params"]["name"] for node in nodes if node["node_type"] == "function_start"]
    if any(name.endswith("Operation") and name != DEVICE_OPS[op] for name in calls):
        return UNCLEAR  # it stopped in a conversion before or after the op itself
    if "build failed" in message:
        return from_graph_node([node for node in nodes if node["node_type"] == "tensor"][-1]["params"])
    deliberate = message.startswith(("TT_FATAL", "TT_THROW")) and "Out of Memory" not in message
    return {"ok": False, "has_reasons": True} if deliberate else UNCLEAR


def observe_ttnn(ttnn, board, op, specs, output, program):
    device = ttnn_device(ttnn, board)
    tensors = [ttnn.allocate_tensor_on_device(spec, device) for spec in specs]
    options = {"memory_config": output, **({"program_config": program} if program else {})}
    modes = (ttnn.graph.RunMode.NO_DISPATCH, ttnn.graph.RunMode.NORMAL)
    dry, real = (run_captured(ttnn, op, tensors, options, mode) for mode in modes)
    return dry if dry == real else UNCLEAR


def observe(tt, case):
    specs = [tensor_spec(tt, tensor) for tensor in case["inputs"]]
    output, program = output_config(tt, case["output"]), program_config(tt, case["program"])
    board = case.get("board", "n150")
    if tt.__name__ == "ttnn":
        return observe_ttnn(tt, board, case["op"], specs, output, program)
    result = tt.constraints.check(case["op"], specs, output, board=board, program_config=program)
    return from_spec(result.output) if result.ok else {"ok": False, "has_reasons": bool(result.reasons)}


def keep(case, result):
    return result != UNCLEAR
