"""Builders shared by the suites. Each works on ttnn and on tt_tensor alike."""

import hashlib

import numpy as np
import torch

BOARD_MESH = {"n150": (1, 1), "n300": (1, 2), "t3k": (2, 4), "galaxy": (8, 4), "p100": (1, 1), "p150": (1, 1)}
BOARD_MESH |= {"p300": (2, 1), "p150x4": (2, 2), "p150x8": (2, 4), "bh-galaxy": (8, 4)}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def open_board(tt, board, **options):
    """ttnn takes the board from its environment, tt_tensor from an argument."""
    if tt.__name__ != "ttnn":
        options["board"] = board
    return tt.open_mesh_device(tt.MeshShape(*BOARD_MESH[board]), **options)


def grid(tt, ranges):
    """ranges: [[x0, y0, x1, y1], ...], ends included."""
    return tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(a, b), tt.CoreCoord(c, d)) for a, b, c, d in ranges])


def memory_config(tt, spec):
    """spec: {"buffer"}, plus {"layout", "grid", "shard", "orientation"} or {"nd", "grid", "orientation"}."""
    buffer = getattr(tt.BufferType, spec["buffer"])
    if "grid" not in spec:
        return tt.MemoryConfig(tt.TensorMemoryLayout.INTERLEAVED, buffer)
    cores, orientation = grid(tt, spec["grid"]), getattr(tt.ShardOrientation, spec["orientation"])
    if "nd" in spec:
        return tt.MemoryConfig(buffer, tt.NdShardSpec(tt.Shape(spec["nd"]), cores, orientation))
    layout = getattr(tt.TensorMemoryLayout, spec["layout"])
    return tt.MemoryConfig(layout, buffer, tt.ShardSpec(cores, spec["shard"], orientation))


def values(shape, dtype, kind, seed):
    """A torch tensor made from integer draws only, so that it is the same on every machine."""
    count = int(np.prod(shape, dtype=np.int64))
    draw = np.random.RandomState(seed).randint
    if kind == "small":  # whole numbers that every dtype holds
        array = draw(0, 100, count).astype(np.float32)
    elif kind == "bits":  # the whole range of an integer dtype
        array = draw(0, 256, count * np.dtype(dtype).itemsize).astype(np.uint8).view(dtype)
        return torch.from_numpy(array.reshape(shape))
    else:
        low, high = {"weights": (115, 128), "wide": (1, 250), "ties": (124, 128), "special": (100, 140)}[kind]
        mantissa = draw(0, 1 << 23, count)
        if kind == "ties":  # at, just below and just above a rounding midpoint
            mantissa = ((mantissa & (-1 << draw(15, 22, count))) + draw(-1, 2, count)) & 0x7FFFFF
        bits = (draw(0, 2, count) << 31 | draw(low, high, count) << 23 | mantissa).astype(np.uint32)
        if kind == "special":  # zeros, infinities, NaN, subnormals, the largest value
            odd = [0, 1 << 31, 0x7F800000, 0xFF800000, 0x7FC00000, 1, 0x807FFFFF, 0x7F7FFFFF, 0x00800000]
            chosen = draw(0, 24, count) == 0
            bits[chosen] = np.array(odd, np.uint32)[draw(0, len(odd), count)][chosen]
        if dtype == "bfloat16":
            return torch.from_numpy((bits >> 16).astype(np.uint16).view(np.int16).reshape(shape)).view(torch.bfloat16)
        array = bits.view(np.float32)
    return torch.from_numpy(array.reshape(shape)).to(getattr(torch, dtype))


def torch_digest(tensor):
    """Shape, dtype and bits of a torch tensor; all NaNs count as one."""
    dtype = str(tensor.dtype)
    if tensor.is_floating_point():
        array = tensor.float().numpy()
        array = np.where(np.isnan(array), np.float32("nan"), array)
    else:
        array = tensor.contiguous().numpy()
    return [list(tensor.shape), dtype, digest(array.tobytes())]
