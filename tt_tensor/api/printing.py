"""A tensor's `repr`. It follows `np.set_printoptions`, and decodes only the values that it shows."""

import itertools
import math

import numpy as np

from tt_tensor.codec import Stored
from tt_tensor.core import windows
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import BaseTensor
from tt_tensor.core.transfers import download
from tt_tensor.errors import DeviceError
from tt_tensor.spec import MeshCoordinate, TensorSpec
from tt_tensor.spec.dtype import is_float, numpy_dtype

_PREFIX = "Tensor("
_SHARDS_SHOWN = 4


def describe(tensor: BaseTensor) -> str:
    spec = tensor.spec
    facts = f"shape={list(spec.shape)}, dtype={spec.dtype.name}, layout={spec.layout.name}"
    if not isinstance(tensor._storage, HostStorage):
        facts += f", device={spec.memory_config.buffer_type.name}"
        try:
            tensor = download(tensor, counted=False)
        except DeviceError:
            return f"{_PREFIX}<freed>, {facts})"
    storage = tensor._host()
    if len(storage.shards) > 1:
        facts += f", mesh={list(storage.mesh_shape)}"
    holders: dict[int, list[MeshCoordinate]] = {}
    for at in sorted(storage.shards):
        holders.setdefault(id(storage.shards[at]), []).append(at)
    if len(holders) == 1:
        return f"{_PREFIX}{_values(storage.distinct()[0], spec, _PREFIX)}, {facts})"
    lines = [f"{_PREFIX}{facts})"]
    for first, *replicas in itertools.islice(holders.values(), _SHARDS_SHOWN):
        label = f"  {list(first)}{f' and {len(replicas)} more' if replicas else ''}: "
        lines.append(label + _values(storage.shards[first], spec, label))
    if len(holders) > _SHARDS_SHOWN:
        lines.append(f"  ... and {len(holders) - _SHARDS_SHOWN} more shards")
    return "\n".join(lines)


def _values(stored: Stored, spec: TensorSpec, prefix: str) -> str:
    if 0 in spec.shape:
        return "[]"
    options, box = np.get_printoptions(), windows.logical_box(spec)
    brief, edge = math.prod(spec.shape) > options["threshold"], options["edgeitems"]
    # Of a long dimension, take both ends and one index more, which NumPy then prints as "...".
    ends = [(span[: edge + 1], span[len(span) - edge :]) if brief and len(span) > 2 * edge else (span,) for span in box]
    shown = np.empty(
        [sum(map(len, parts)) for parts in ends], np.float32 if is_float(spec.dtype) else numpy_dtype(spec.dtype)
    )
    for corner in itertools.product(*ends):
        if all(corner):
            window = tuple(slice(-len(span), None) if span.start else slice(len(span)) for span in corner)
            windows.read(stored, spec, corner, shown[window])
    shown = shown.reshape(shown.shape[len(box) - len(spec.shape) :])
    return np.array2string(shown, separator=", ", prefix=prefix, threshold=0 if brief else shown.size)
