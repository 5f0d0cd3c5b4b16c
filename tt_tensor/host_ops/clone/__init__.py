"""A copy in a buffer of its own."""

from tt_tensor import codec
from tt_tensor.host_ops.step import Step, Stored
from tt_tensor.host_ops.to_dtype import to_dtype
from tt_tensor.spec import DataType, TensorSpec


def clone(spec: TensorSpec, dtype: DataType | None = None) -> Step:
    return Step(spec, _copied) if dtype is None or dtype is spec.dtype else to_dtype(spec, dtype)


def _copied(stored: Stored) -> Stored:
    out = codec.allocate(stored.nbytes)
    codec.copy(stored, out)
    return codec.freeze(out)
