"""The header of a `.safetensors` file.

The `safetensors` package copies each tensor that it gives to NumPy, so only the offsets are worked out here.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.documents import is_whole, parse_json_object
from tt_tensor.checkpoint.sources.stored import File, Stored, check_shape
from tt_tensor.errors import FormatError

MAX_HEADER_SIZE = 16 << 20

_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def read_safetensors(file: File) -> dict[str, Stored]:
    return parse_header(file.map().data, file)


def parse_header(data: bytes | memoryview, file: File) -> dict[str, Stored]:
    """Return the tensors of the file whose bytes are `data`, having checked that they fill it exactly."""
    start = 8 + int.from_bytes(data[:8], "little")
    if bytes(data[:24]) == b"version https://git-lfs.":
        raise FormatError("it is a Git LFS pointer; run `git lfs pull` to get the weights")
    if len(data) < 8 or bytes(data[8:9]) != b"{":
        raise FormatError("it is not a safetensors file")
    if start - 8 > MAX_HEADER_SIZE:
        raise FormatError(f"its header of {start - 8} bytes is over the limit of {MAX_HEADER_SIZE >> 20} MiB")
    if start > len(data):
        raise FormatError("it is cut short within its header; download it again")
    with naming("its header"):
        header = parse_json_object(bytes(data[8:start]))
    header.pop("__metadata__", None)

    tensors = {}
    for key, entry in header.items():
        with naming(show(key)):
            tensors[key] = _parse_entry(key, entry, file, start)

    end = start
    for offset, size, key in sorted((t.offset, _size(t), t.key) for t in tensors.values()):
        if offset != end:
            raise FormatError(f"{show(key)} starts at byte {offset}, but the tensor before it ends at {end}")
        end += size
    if end != len(data):
        cause = "it is cut short; download it again" if end > len(data) else "it has bytes after its last tensor"
        raise FormatError(f"its header describes {end} bytes and the file has {len(data)}: {cause}")
    return tensors


def _parse_entry(key: str, entry: object, file: File, start: int) -> Stored:
    if not isinstance(entry, dict):
        raise FormatError(f"its entry {show(entry)} is not an object")
    dtype, shape, offsets = entry.get("dtype"), entry.get("shape"), entry.get("data_offsets")
    if not isinstance(dtype, str) or dtype not in _DTYPES:
        raise FormatError(f"its dtype {show(dtype)} is not one of {', '.join(_DTYPES)}")
    if not isinstance(shape, list) or not all(map(is_whole, shape)):
        raise FormatError(f"its shape {show(shape)} is not a list of sizes")
    if not isinstance(offsets, list) or len(offsets) != 2 or not all(map(is_whole, offsets)):
        raise FormatError(f"its data_offsets {show(offsets)} are not a start and an end")
    check_shape(shape)
    tensor = Stored(key, tuple(shape), np.dtype(_DTYPES[dtype]), file, start + offsets[0])
    if offsets[1] - offsets[0] != _size(tensor):
        raise FormatError(f"{dtype} of shape {shape} takes {_size(tensor)} bytes, but its data_offsets are {offsets}")
    return tensor


def _size(tensor: Stored) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize
