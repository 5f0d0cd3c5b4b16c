"""Prepare one attention layer's weights for a 2x4 mesh, as ttnn's preprocessing code would.

    python examples/attention_weights.py FOLDER

To run it on TT-NN, write `import ttnn`, and open the mesh with `ttnn.open_mesh_device(ttnn.MeshShape(2, 4))`.
The files are the same, byte for byte.
"""

import sys
from pathlib import Path

import torch

import tt_tensor as ttnn

HIDDEN, HEAD_SIZE, QUERY_HEADS, KEY_HEADS = 512, 64, 8, 4
DRAM_BANKS = 12


def made_up_weights() -> dict[str, torch.Tensor]:
    """Weights in Hugging Face's order: a row for each output."""
    generator = torch.Generator().manual_seed(0)
    shapes = {
        "q": (QUERY_HEADS * HEAD_SIZE, HIDDEN),
        "k": (KEY_HEADS * HEAD_SIZE, HIDDEN),
        "v": (KEY_HEADS * HEAD_SIZE, HIDDEN),
        "o": (HIDDEN, QUERY_HEADS * HEAD_SIZE),
        "norm": (HIDDEN,),
    }
    return {name: torch.randint(-30000, 30000, shape, generator=generator) / 2**19 for name, shape in shapes.items()}


def for_rotary_embedding(weight: torch.Tensor) -> torch.Tensor:
    """Interleave the two halves of each head's rows."""
    return weight.reshape(-1, 2, HEAD_SIZE // 2, HIDDEN).transpose(1, 2).reshape(weight.shape)


def across_dram_banks(height: int, width: int) -> ttnn.MemoryConfig:
    """Spread the columns of one device's matrix over its DRAM banks."""
    banks = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(DRAM_BANKS - 1, 0))])
    tiles_per_bank = -(-width // (ttnn.TILE_SIZE * DRAM_BANKS))
    shards = ttnn.ShardSpec(banks, [height, tiles_per_bank * ttnn.TILE_SIZE], ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.DRAM, shards)


def main(folder: Path) -> None:
    mesh = ttnn.MeshShape(2, 4)
    rows, columns = 2, 4
    weights = made_up_weights()

    # Each column of the mesh gets whole heads: its queries, then its keys, then its values.
    parts = for_rotary_embedding(weights["q"]), for_rotary_embedding(weights["k"]), weights["v"]
    qkv = torch.cat([part.reshape(columns, -1, HIDDEN) for part in parts], dim=1).reshape(-1, HIDDEN)
    tensors = {
        "wqkv": ttnn.from_torch(
            qkv.T[None, None],
            dtype=ttnn.bfloat8_b,
            layout=ttnn.TILE_LAYOUT,
            memory_config=across_dram_banks(HIDDEN // rows, len(qkv) // columns),
            mesh_mapper=ttnn.ShardTensor2dMesh(mesh, mesh_shape=(rows, columns), dims=(2, 3)),
        ),
        "wo": ttnn.from_torch(
            weights["o"].T[None, None],
            dtype=ttnn.bfloat8_b,
            layout=ttnn.TILE_LAYOUT,
            mesh_mapper=ttnn.ShardTensor2dMesh(mesh, mesh_shape=(rows, columns), dims=(3, 2)),
        ),
        "norm": ttnn.from_torch(
            weights["norm"].reshape(1, 1, -1, ttnn.TILE_SIZE),
            dtype=ttnn.bfloat16,
            mesh_mapper=ttnn.ReplicateTensorToMesh(mesh),
        ),
        "norm_distributed": ttnn.from_torch(
            weights["norm"].reshape(1, 1, -1, ttnn.TILE_SIZE),
            dtype=ttnn.bfloat16,
            mesh_mapper=ttnn.ShardTensor2dMesh(mesh, mesh_shape=(rows, columns), dims=(2, None)),
        ),
    }

    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in tensors.items():
        ttnn.dump_tensor(folder / f"{name}.tensorbin", tensor)
        print(f"{name}: {len(ttnn.get_device_tensors(tensor))} shards of {list(tensor.shape)}, {tensor.dtype.name}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
