"""Building C++ programs against the installed library, and calling it through tests/native/driver.cpp."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tt_tensor as tt
from tt_tensor.native import _native
from tt_tensor.serialization.paths import FileAccessError
from tt_tensor.spec.memory_config import fields_of

ERRORS = {kind.__name__: kind for kind in (tt.SpecError, tt.ConversionError, tt.FormatError, FileAccessError)}


def build(project, folder):
    """Build a CMake project as the manual says to."""
    package = subprocess.check_output([sys.executable, "-m", "tt_tensor", "--cmake-dir"], text=True).strip()
    env = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for arguments in (["-S", project, "-B", folder, f"-Dtt_tensor_DIR={package}"], ["--build", folder]):
        done = subprocess.run(["cmake", *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


def spelled(value):
    """A tuple is its parts, and a list is its length and then its items."""
    if isinstance(value, list):
        return spelled((len(value), *value))
    if isinstance(value, tuple):
        return " ".join(map(spelled, value))
    if isinstance(value, str | Path):
        return f'"{value}"'
    return str(int(getattr(value, "value", value)))


def maybe(value, parts=lambda value: value):
    return [] if value is None else [parts(value)]


def grid_parts(grid):
    return [(part.start.x, part.start.y, part.end.x, part.end.y) for part in grid.ranges()]


def memory_parts(config):
    layout, buffer, flat, nd, *flags = fields_of(config)
    flat = maybe(flat, lambda it: (grid_parts(it.grid), *it.shape, it.orientation))
    nd = maybe(
        nd, lambda it: (list(it.shard_shape), grid_parts(it.grid), it.orientation, it.shard_distribution_strategy)
    )
    return layout, buffer, flat, nd, *flags


def described(spec):
    """What the driver answers for a tensor of this spec."""
    memory = spec.memory_config
    return [
        list(spec.padded_shape),
        [spec.page_size, spec.nbytes, memory.memory_layout.value],
        memory.shard_spec and memory.shard_spec.shape,
        memory.nd_shard_spec and list(memory.nd_shard_spec.shard_shape),
    ]


class Driver:
    """Its methods work on the tensor that was last encoded or loaded, and raise what C++ throws."""

    def __init__(self, process, folder):
        self.process = process
        self.scratch = folder / "scratch.tensorbin"

    def call(self, *arguments):
        print(spelled(arguments), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the driver died with the status {self.process.wait()}"
        answer = json.loads(line)
        if isinstance(answer, dict):
            kind, message = answer.popitem()
            raise ERRORS[kind](message)
        return answer

    def encode(
        self, array, dtype, layout, *, tile=None, memory=None, alignment=(), mesh=None, pad_value=0, flatten=False
    ):
        """`mesh` is a mesh's shape, and the dim or None for each of its axes or for all."""
        # The values go over as they lie in memory.
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True) if array.size]
        before = -sum(reach for reach in reaches if reach < 0)
        lowest = array[(*(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides), ...)]
        count = sum(map(abs, reaches)) // array.itemsize + 1 if array.size else 0
        bits = np.lib.stride_tricks.as_strided(lowest.view(f"u{array.itemsize}"), (count,), (array.itemsize,))
        self.scratch.write_bytes(bits.tobytes())
        values = self.scratch, before, list(array.shape), list(array.strides), _native.ELEMENTS.index(array.dtype.name)
        tile = tile or tt.Tile()
        stored_as = dtype, layout, *tile.tile_shape, tile.transpose_of_faces
        memory = memory_parts(memory or tt.DRAM_MEMORY_CONFIG)
        mapper = maybe(mesh, lambda it: (list(it[0]), [maybe(dim) for dim in it[1]]))
        return self.call("encode", values, stored_as, memory, list(alignment), mapper, str(pad_value), flatten)

    def load(self, path):
        return self.call("load", path)

    def stored_bytes(self):
        self.call("bytes", self.scratch)
        return self.scratch.read_bytes()

    def file_bytes(self, checksum=True):
        self.call("dump", self.scratch, checksum)
        return self.scratch.read_bytes()

    def values(self, device=None):
        command = ("decode",) if device is None else ("decode_shard", list(device))
        shape = self.call(*command, self.scratch)
        return np.fromfile(self.scratch, np.float64).reshape(shape)
