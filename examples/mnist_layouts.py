"""Choose layouts for a 784-256-10 MNIST network, print them as MLIR types, and cache and load its weights so.

Usage: python examples/mnist_layouts.py [CACHE_FOLDER]

The weights are random. The device is emulated, and no op runs: the rules only say that ttnn would accept each call.
"""

import sys
from pathlib import Path

import numpy as np

import tt_tensor as tt
from tt_tensor.constraints import Combination, check, legal_specs

BOARD = "n150"
BATCH = 32
LAYERS = {"fc1": (256, "relu"), "fc2": (10, "softmax")}


def plan_matmul(x: tt.TensorSpec, features: int) -> Combination:
    """Of the calls that take `x` as it is and keep the weight in L1, pick the one that needs least of each core."""
    memory = x.memory_config
    shards = memory.shard_spec
    calls = legal_specs(
        "matmul",
        [x.shape, [x.shape[-1], features]],
        board=BOARD,
        dtype=[x.dtype, tt.bfloat8_b],
        buffer_type=[memory.buffer_type, tt.BufferType.L1],
        memory_layout=[memory.memory_layout, tt.TensorMemoryLayout.WIDTH_SHARDED],
        grid=[shards.grid if shards else None, None],
        output_memory_config=tt.L1_WIDTH_SHARDED_MEMORY_CONFIG,
    )
    return min((call for call in calls if call.inputs[0] == x), key=lambda call: call.l1_bytes_per_core)


def output_of(op: str, *inputs: tt.TensorSpec) -> tt.TensorSpec:
    result = check(op, inputs, board=BOARD)
    if result.output is None:
        sys.exit(f"{op} is {result.verdict}: {'; '.join(result.reasons)}")
    return result.output


def plan() -> dict[str, tt.TensorSpec]:
    """Return the spec of each weight. Each op takes the output of the one before it with no resharding."""
    x = tt.default_spec([BATCH, 784], tt.bfloat16)
    weights: dict[str, tt.TensorSpec] = {}
    for name, (features, activation) in LAYERS.items():
        matmul = plan_matmul(x, features)
        bias = tt.default_spec([1, features], tt.bfloat16)
        weights |= {f"{name}.weight": matmul.inputs[1], f"{name}.bias": bias}
        x = output_of(activation, output_of("add", matmul.output, bias))
        print(f"{name}: {matmul.l1_bytes_per_core} bytes of each L1 core, with {matmul.program_config}")
    return weights


def main(folder: Path) -> None:
    device = tt.open_mesh_device(tt.MeshShape(1, 1), board=BOARD)
    random = np.random.default_rng(0)
    loaded = []
    for name, spec in plan().items():
        text = tt.mlir.format_type(spec, board=BOARD)
        print(f"{name}: {text}")
        weight = tt.as_tensor(
            random.normal(0, 0.05, spec.shape).astype(np.float32),
            spec.dtype,
            layout=spec.layout,
            device=device,
            memory_config=spec.memory_config,
            cache_file_name=folder / name,
        )
        # A runtime that knows only the MLIR type asks for it so. The weight has it already, and nothing moves.
        loaded.append(tt.to_spec(weight, tt.mlir.parse_type(text).spec, device))
    print(f"{len(loaded)} tensors are on the emulated {BOARD}, and cached in {folder}")
    tt.close_mesh_device(device)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "mnist_cache"))
