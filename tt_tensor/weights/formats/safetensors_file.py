"""The header of a `.safetensors` file.

The `safetensors` package copies each tensor that it gives to NumPy, so only the offsets are worked out here.
"""

from typing import Any

import ml_dtypes
import numpy as np

from tt_tensor.arguments import naming, show
from tt_tensor.errors import FormatError
from tt_tensor.weights.documents import is_whole, parse_json_object
from tt_tensor.weights.formats.stored import AnyFile, StoredTensor, check_shape

MAX_HEADER_SIZE = 100 << 20  # the safetensors package stops at 100 MB

_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def read_safetensors(file: AnyFile) -> dict[str, StoredTensor]:
    length = int.from_bytes(file.read(0, 8), "little")
    return parse_header(file.read(0, 8 + length if 0 < length <= MAX_HEADER_SIZE else 9), file, file.size)


def parse_header(data: bytes, file: AnyFile, size: int | None = None) -> dict[str, StoredTensor]:
    """Return the tensors of a file of `size` bytes that starts with `data`. They must fill it exactly."""
    start = 8 + int.from_bytes(data[:8], "little")
    size = len(data) if size is None else size
    if data[8:9] != b"{":
        raise FormatError("it is not a safetensors file")
    if start - 8 > MAX_HEADER_SIZE:
        raise FormatError(f"its header of {start - 8} bytes is over the limit of {MAX_HEADER_SIZE >> 20} MiB")
    if start > size:
        raise FormatError("it is cut short within its header; download it again")
    with naming("its header"):
        header = parse_json_object(data[8:start], MAX_HEADER_SIZE)
    header.pop("__metadata__", None)

    tensors = {}
    for key, entry in header.items():
        with naming(show(key)):
            tensors[key] = _parse_entry(key, entry, file, start)

    end = start
    for (first, last), key in sorted((entry["data_offsets"], key) for key, entry in header.items()):
        if start + first != end:
            raise FormatError(f"{show(key)} starts at byte {start + first}, but the tensor before it ends at {end}")
        end = start + last
    if end != size:
        cause = "it is cut short; download it again" if end > size else "it has bytes after its last tensor"
        raise FormatError(f"its header describes {end} bytes and the file has {size}: {cause}")
    return tensors


def _parse_entry(key: str, entry: object, file: AnyFile, start: int) -> StoredTensor:
    if not isinstance(entry, dict):
        raise FormatError(f"its entry {show(entry)} is not an object")
    dtype, shape, offsets = entry.get("dtype"), entry.get("shape"), entry.get("data_offsets")
    if not isinstance(dtype, str):
        raise FormatError(f"its dtype {show(dtype)} is not a name")
    if not isinstance(shape, list) or not all(map(is_whole, shape)):
        raise FormatError(f"its shape {show(shape)} is not a list of sizes")
    if not isinstance(offsets, list) or len(offsets) != 2 or not all(map(is_whole, offsets)) or offsets[0] > offsets[1]:
        raise FormatError(f"its data_offsets {show(offsets)} are not a start and an end")
    check_shape(shape)
    if dtype not in _DTYPES:
        return StoredTensor.unreadable(
            key, tuple(shape), file, f"its dtype {show(dtype)} is not one of {', '.join(_DTYPES)}"
        )
    tensor = StoredTensor(key, tuple(shape), np.dtype(_DTYPES[dtype]), file, start + offsets[0])
    if offsets[1] - offsets[0] != tensor.nbytes:
        raise FormatError(f"{dtype} of shape {shape} takes {tensor.nbytes} bytes, but its data_offsets are {offsets}")
    return tensor
