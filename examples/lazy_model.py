"""A small model that makes its cache as today's models do, in its first forward pass. It knows nothing of tt_tensor.

    tt-tensor run --mock t3k examples/lazy_model.py CACHE

A weight goes to the chips when it is first used. They transpose it, and it is dumped from there. So the stand-in stops
at the first kernel with one of six files, while a mock board writes them all. The weights are random.
"""

import functools
import sys
from pathlib import Path

import torch
import ttnn

WIDTH, HIDDEN, LAYERS = 256, 1024, 3


class Linear:
    """`weight` has a row for each output, as in torch. Each chip takes a part of its dimension `shard`."""

    def __init__(self, mesh, weight, path, shard):
        self.mesh = mesh
        self.weight = weight
        self.path = path
        self.shard = shard

    @functools.cached_property
    def on_chips(self):
        if self.path.exists():
            return ttnn.load_tensor(self.path, device=self.mesh)
        mapper = ttnn.ShardTensorToMesh(self.mesh, dim=self.shard)
        sent = ttnn.from_torch(self.weight, layout=ttnn.TILE_LAYOUT, device=self.mesh, mesh_mapper=mapper)
        transposed = ttnn.transpose(sent, -2, -1)
        ttnn.dump_tensor(self.path, transposed)
        return transposed

    def __call__(self, x):
        return ttnn.linear(x, self.on_chips)


class Model:
    def __init__(self, mesh, weights, cache):
        self.mesh = mesh
        self.layers = [
            (Linear(mesh, up, cache / f"{n}.up.tensorbin", 0), Linear(mesh, down, cache / f"{n}.down.tensorbin", 1))
            for n, (up, down) in enumerate(weights)
        ]

    def __call__(self, x):
        for up, down in self.layers:
            part = down(ttnn.silu(up(x)))
            x = x + (ttnn.all_reduce(part, cluster_axis=1) if self.mesh.get_num_devices() > 1 else part)
        return x


def random_weights():
    torch.manual_seed(0)
    shapes = (HIDDEN, WIDTH), (WIDTH, HIDDEN)
    return [[(torch.randn(shape) / 32).bfloat16() for shape in shapes] for _ in range(LAYERS)]


def main(cache):
    Path(cache).mkdir(parents=True, exist_ok=True)
    if ttnn.get_num_devices() > 1:
        ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
    with ttnn.create_mesh_device(ttnn.MeshShape(1, ttnn.get_num_devices())) as mesh:
        model = Model(mesh, random_weights(), Path(cache))
        x = ttnn.from_torch(torch.randn(1, 1, 32, WIDTH), ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=mesh)
        print(model(x).shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
