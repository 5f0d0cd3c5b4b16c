"""What the host suites read off a tensor."""

import numpy as np

from conformance.suites.builders import digest, torch_digest

FLOATS = ["BFLOAT16", "FLOAT32", "BFLOAT8_B", "BFLOAT4_B"]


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
