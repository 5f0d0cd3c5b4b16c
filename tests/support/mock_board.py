"""This process as a program under `run --mock n300`. Import ttnn from here, so that it comes after the board."""

import atexit
import functools
import importlib
import shutil
import tempfile

from tt_tensor.run.mock import Mock
from tt_tensor.run.mode import Options

folder = tempfile.mkdtemp()
atexit.register(shutil.rmtree, folder)
mode = Mock(Options("mock", "n300", folder=folder))
mode.prepare()
mode.install()
ttnn = importlib.import_module("ttnn")
torch = importlib.import_module("torch")

TILE, ROWS = ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT


@functools.cache
def mesh():
    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
    return ttnn.open_mesh_device(ttnn.MeshShape(1, 2), trace_region_size=1 << 20, l1_small_size=16384)


def close_mesh():
    if mesh.cache_info().currsize:
        ttnn.close_mesh_device(mesh())
        mesh.cache_clear()


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


def put(values, dtype=None, layout=TILE, **options):
    return ttnn.from_torch(values, dtype, layout=layout, device=mesh(), **options)


def put_halves(values, dim=0, **options):
    return put(values, mesh_mapper=ttnn.ShardTensorToMesh(mesh(), dim), **options)


def read(tensor, chip=0):
    return ttnn.to_torch(ttnn.get_device_tensors(tensor)[chip])


def unwritten(*shape):
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape or [64, 64]), ttnn.bfloat16, TILE, mesh())


def on_two_cores(rows, columns):
    return ttnn.create_sharded_memory_config((rows, columns), ttnn.CoreGrid(x=1, y=2), ttnn.ShardStrategy.HEIGHT)
