import ml_dtypes
import numpy as np

from tt_tensor import ShardTensorToMesh, bfloat16
from tt_tensor.checkpoint import Output, apply, concatenate


def recipe(source, target):
    matrix, stack = source["matrix"], source["stack"]
    yield Output("views", stack.transpose(2, 0, 1).reshape(8, -1).T[None, ..., 1:7:2])
    yield Output("numpy_indices", stack[np.int64(1), np.int32(2) :, : np.uint8(6)], bfloat16)
    yield Output("padded", matrix.astype(np.float32).pad_to(32, 64), mesh_mapper=ShardTensorToMesh(target.mesh, 1))
    yield Output("joined", concatenate([stack[0], stack[1].astype(ml_dtypes.bfloat16).astype("float32")], axis=-1))
    yield Output("applied", apply(np.negative, stack))
    yield Output("made", apply(lambda: np.eye(3, dtype=np.float32), shape=(3, 3), dtype=np.float32))
