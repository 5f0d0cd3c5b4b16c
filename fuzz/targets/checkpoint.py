"""Any safetensors header or shard index gives an Error, or weights that can be read."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import tt_tensor as tt
from tt_tensor.weights.checkpoint import Checkpoint

ITEM_SIZES = {"F32": 4, "BF16": 2, "F16": 2, "I64": 8, "BOOL": 1, "F8_E4M3": 1, "U8": 1, "I8": 1, "I32": 4}
SEPARATOR = b"\0\0"


def safetensors(tensors: dict[str, tuple[str, list[int]]]) -> bytes:
    """Return a header, the separator, and the tensors' bytes."""
    header = {"__metadata__": {"format": "pt"}}
    end = 0
    for key, (dtype, shape) in tensors.items():
        start = end
        end += math.prod(shape) * ITEM_SIZES[dtype]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    return json.dumps(header).encode() + SEPARATOR + b"\x38" * end


def framed(data: bytes) -> bytes:
    """Put the header's length first, so that an edit of the header need not be matched by one of its length."""
    header, _, payload = data.partition(SEPARATOR)
    return len(header).to_bytes(8, "little") + header + payload


PLAIN = safetensors({"a": ("F32", [2, 3]), "b.0": ("BF16", [4]), "empty": ("F16", [0, 2]), "n": ("I64", [])})


def seeds() -> Iterator[bytes]:
    """The first byte says what the rest is: a whole file, a file without its length, or an index."""
    yield b"\0" + framed(PLAIN)
    yield b"\1" + PLAIN
    yield b"\1" + safetensors({"w.weight": ("F8_E4M3", [4, 4]), "w.weight_scale_inv": ("F32", [1, 1])})
    yield b"\1" + safetensors({"model.embed_tokens.weight": ("F16", [2, 2]), "mask": ("BOOL", [3])})
    yield b"\2" + json.dumps({"metadata": {}, "weight_map": dict.fromkeys("an", "shard.safetensors")}).encode()


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    kind = int.from_bytes(data[:1], "little") % 3
    rest = data[1:]
    path = Path("model.safetensors.index.json" if kind == 2 else "model.safetensors")
    path.unlink(missing_ok=True)
    path.write_bytes(framed(rest) if kind == 1 else rest)
    if not Path("shard.safetensors").exists():
        Path("shard.safetensors").write_bytes(framed(PLAIN))
    try:
        for weight in Checkpoint(path).values():
            assert weight.read().shape == tuple(weight.shape)
    except tt.Error:
        return False
    return True
