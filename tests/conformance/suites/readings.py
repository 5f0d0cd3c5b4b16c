"""What the host suites read off a tensor, and the random shapes they share."""

import numpy as np

from conformance.suites.builders import digest, torch_digest

FLOATS = ["BFLOAT16", "FLOAT32", "BFLOAT8_B", "BFLOAT4_B"]
INTEGERS = ["UINT8", "INT8", "UINT16", "UINT32", "INT32"]
BLOCK_FLOATS = ["BFLOAT8_B", "BFLOAT4_B"]
SIZES = [1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96, 100, 130]


def random_shape(rng, ranks=(1, 2, 2, 2, 3, 4, 4, 5)):
    rank = rng.choice(ranks)
    return [rng.choice(SIZES) if axis >= rank - 2 else rng.randint(1, 3) for axis in range(rank)]


def random_layout(rng, dtype):
    return "TILE" if dtype in BLOCK_FLOATS else rng.choice(["TILE", "ROW_MAJOR"])


def stored_bytes(tt, tensor, coordinate=(0, 0)):
    shard = tensor.host_buffer().get_shard(tt.MeshCoordinate(list(coordinate)))
    return None if shard is None else digest(np.from_dlpack(shard).tobytes())


def describe(tt, tensor):
    return {
        "shape": list(tensor.shape),
        "padded_shape": list(tensor.padded_shape),
        "dtype": tensor.dtype.name,
        "layout": tensor.layout.name,
        "bytes": stored_bytes(tt, tensor),
        "values": torch_digest(tt.to_torch(tensor)),
    }
