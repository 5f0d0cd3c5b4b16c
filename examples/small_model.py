"""A small language model, written against ttnn as a model in tt-metal is. It knows nothing of tt_tensor.

    tt-tensor run --board t3k --until-compute examples/small_model.py CACHE

The constructor asks what machine it is on, shards the weights to suit, and caches them under CACHE. The forward pass
needs kernels, so the stand-in stops there. The weights are random, and the forward pass has never run on a chip.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import ttnn

VOCABULARY, WIDTH, HIDDEN, LAYERS = 1024, 256, 1024, 2


def load_state_dict():
    shapes = {"embedding": (VOCABULARY, WIDTH), "head": (VOCABULARY, WIDTH)}
    for layer in range(LAYERS):
        shapes |= {f"{layer}.norm": (WIDTH,), f"{layer}.up": (HIDDEN, WIDTH), f"{layer}.down": (WIDTH, HIDDEN)}
    draw = np.random.RandomState(0)
    return {name: torch.from_numpy(draw.uniform(-0.1, 0.1, shape)).bfloat16() for name, shape in shapes.items()}


class Model:
    def __init__(self, mesh, state_dict, cache):
        def place(name, values, dtype, *, shard=None, layout=ttnn.TILE_LAYOUT):
            mapper = ttnn.ReplicateTensorToMesh(mesh) if shard is None else ttnn.ShardTensorToMesh(mesh, dim=shard)
            return ttnn.as_tensor(
                values,
                dtype=dtype,
                layout=layout,
                device=mesh,
                memory_config=ttnn.DRAM_MEMORY_CONFIG,
                mesh_mapper=mapper,
                cache_file_name=cache / name,
            )

        # One Wormhole chip has the least memory, so it gets the smallest dtype.
        is_tight = ttnn.device.is_wormhole_b0() and mesh.get_num_devices() == 1
        up_dtype = ttnn.bfloat4_b if is_tight else ttnn.bfloat8_b
        self.mesh, self.activation = mesh, ttnn.silu
        self.compute = ttnn.init_device_compute_kernel_config(mesh.arch(), math_fidelity=ttnn.MathFidelity.HiFi2)
        self.embedding = place("embedding", state_dict["embedding"], ttnn.bfloat16, layout=ttnn.ROW_MAJOR_LAYOUT)
        self.layers = [
            (
                place(f"{n}.norm", state_dict[f"{n}.norm"].reshape(1, -1), ttnn.bfloat16),
                place(f"{n}.up", state_dict[f"{n}.up"].T, up_dtype, shard=-1),
                place(f"{n}.down", state_dict[f"{n}.down"].T, ttnn.bfloat8_b, shard=-2),
            )
            for n in range(LAYERS)
        ]
        self.head = place("head", state_dict["head"].T, ttnn.bfloat8_b, shard=-1)

    def __call__(self, tokens):
        x = ttnn.embedding(tokens, self.embedding, layout=ttnn.TILE_LAYOUT)
        for norm, up, down in self.layers:
            hidden = ttnn.linear(ttnn.rms_norm(x, weight=norm), up, compute_kernel_config=self.compute)
            part = ttnn.linear(self.activation(hidden), down, compute_kernel_config=self.compute)
            x = x + (ttnn.all_reduce(part) if self.mesh.get_num_devices() > 1 else part)
        return ttnn.linear(x, self.head, compute_kernel_config=self.compute)


def main(cache):
    with ttnn.create_mesh_device(ttnn.MeshShape(1, ttnn.get_num_devices())) as mesh:
        model = Model(mesh, load_state_dict(), Path(cache, ttnn.cluster.get_cluster_type().name))
        tokens = ttnn.from_torch(torch.arange(32, dtype=torch.int32).reshape(1, 32), dtype=ttnn.uint32)
        print(model(ttnn.to_device(tokens, mesh)).shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
