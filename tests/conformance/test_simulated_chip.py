"""Replays calls that ttnn 0.81.1 ran, with its kernels, on Tenstorrent's simulator ttsim 1.10.0.

A case gives its inputs by a seed, and what was then in the chip's memory by digests. Its "ignore" lists what the
emulation may do otherwise, and "why" gives the reason.
"""

import gzip
import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import tt_tensor as tt

CASES = [
    json.loads(line)
    for path in sorted((Path(__file__).parent / "chip").glob("*.jsonl.gz"))
    for line in gzip.decompress(path.read_bytes()).splitlines()
]
# The simulated chips have the grids of these boards.
BOARDS = {"wh": "galaxy", "bh": "p150"}
L1_BYTES = {"wh": 1464 * 1024, "bh": 1536 * 1024}
SPECIAL_BFLOAT16 = np.uint32([0x7FC0, 0xFFC1, 0x7F80, 0xFF80, 0x8000, 0, 0x0001, 0x8040, 0x0080, 0x7F7F])


def digest(data):
    return hashlib.sha256(bytes(data)).hexdigest()[:16]


def float_bits(kind, first, second):
    """Make floats of two arrays of random words, by exact arithmetic alone."""
    if kind == "bell":
        total = (first >> 16).astype(np.float64) + (first & 0xFFFF) + (second >> 16) + (second & 0xFFFF)
        return ((total - 131070) / 37837).astype(np.float32).view(np.uint32)
    if kind == "quarters":
        return (first % 256 / 4).astype(np.float32).view(np.uint32)
    bits = (first & 0x807FFFFF) | ((120 + second % 12) << 23)
    if kind == "ties":
        return (bits & 0xFFFF0000) | 0x8000
    if kind == "special":
        special = SPECIAL_BFLOAT16[(second >> 16) % len(SPECIAL_BFLOAT16)] << 16
        return np.where((second >> 8) % 16 == 0, special, bits)
    return bits


def source_of(given):
    count, dtype = math.prod(given["shape"]), given["source"]
    words = np.frombuffer(hashlib.shake_128(str(given["seed"]).encode()).digest(8 * count), "<u4")
    first, second = words.reshape(2, *given["shape"])
    if "int" in dtype:
        return torch.from_numpy((first if given["kind"] == "bits" else first % 100).astype(dtype))
    bits = float_bits(given["kind"], first, second)
    if dtype == "bfloat16":
        return torch.from_numpy((bits >> 16).astype(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(bits.view(np.float32))


def memory_config(memory):
    where = tt.BufferType[memory["where"]]
    if memory["how"] == "INTERLEAVED":
        return tt.MemoryConfig(buffer_type=where)
    grid = tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(*box[:2]), tt.CoreCoord(*box[2:])) for box in memory["grid"]])
    orientation = tt.ShardOrientation[memory["orientation"]]
    if memory["how"] == "ND":
        strategy = tt.ShardDistributionStrategy[memory["strategy"]]
        return tt.MemoryConfig(where, tt.NdShardSpec(memory["shard"], grid, orientation, strategy))
    shards = tt.ShardSpec(grid, memory["shard"], orientation)
    return tt.MemoryConfig(tt.TensorMemoryLayout[memory["how"]], where, shards)


def built(argument, device, inputs):
    match argument:
        case {"tile": shape}:
            return tt.Tile(shape)
        case dict():
            return memory_config(argument)
        case list():
            return [built(each, device, inputs) for each in argument]
        case "device":
            return device
        case "replicate":
            return tt.ReplicateTensorToMesh(device)
        case "shard":
            return tt.ShardTensorToMesh(device, dim=0)
        case str():
            return inputs[int(argument[1:])] if argument.startswith("$") else getattr(tt, argument)
    return argument


def call(name, args, options, device, inputs):
    keywords = {key: built(value, device, inputs) for key, value in options.items()}
    return getattr(tt, name)(*built(args, device, inputs), **keywords)


def input_of(given, device):
    if given.get("as_torch"):
        return source_of(given)
    host = call("from_torch", ["$0"], given["options"], device, [source_of(given)])
    return tt.to_device(host, device, memory_config(given["memory"]))


def read_banks(device, chip, where, address, size):
    if where is tt.BufferType.DRAM:
        return [device.read_bank(bank, address, size) for bank in range(device.dram_grid_size().x)]
    grid = device.compute_with_storage_grid_size()
    size = min(size, L1_BYTES[chip] - address)
    return [device.read_core(tt.CoreCoord(x, y), address, size) for y in range(grid.y) for x in range(grid.x)]


def observe(case, device):
    inputs = [input_of(given, device) for given in case["inputs"]]
    result = call(*case["call"], device, inputs) if "call" in case else inputs[-1]
    config, address = result.memory_config(), result.buffer_address()
    values = tt.to_torch(result).reshape(-1).view(torch.uint8).numpy()

    # Freeing the result tells how much of each bank it had, so its bytes are read first, with room to spare.
    used = tt.get_memory_view(device, config.buffer_type).total_bytes_allocated_per_bank
    banks = read_banks(device, case["chip"], config.buffer_type, address, used)
    result.deallocate(True)
    size = used - tt.get_memory_view(device, config.buffer_type).total_bytes_allocated_per_bank
    banks = [bank[:size].tobytes() for bank in banks]
    if config == tt.L1_MEMORY_CONFIG:  # Metal shuffles which core is which bank
        banks.sort()
    return {
        "spec": [list(result.shape), list(result.padded_shape), result.dtype.name, result.layout.name],
        "memory": [config.buffer_type.name, config.memory_layout.name],
        "address": address,
        "values": digest(values),
        "bytes_per_bank": size,
        "banks": digest(b"".join(banks)),
    }


@pytest.mark.usefixtures("flattening")
@pytest.mark.filterwarnings("ignore:.*ttnn scrambles such a tensor")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_device_holds_what_the_simulated_chip_held(case):
    with tt.manage_device(0, board=BOARDS[case["chip"]]) as device:
        found = observe(case, device)
    expected = {key: value for key, value in case["expected"].items() if key not in case.get("ignore", [])}
    assert {key: found[key] for key in expected} == expected


@pytest.mark.usefixtures("flattening")
def test_to_device_warns_of_the_copies_that_the_chip_scrambled_and_of_no_other(recwarn):
    scrambled, warned = set(), set()
    for case in (case for case in CASES if "call" not in case):
        recwarn.clear()
        with tt.manage_device(0, board=BOARDS[case["chip"]]) as device:
            input_of(case["inputs"][-1], device)
        if any("from_torch(..., device=device, memory_config=config)" in str(each.message) for each in recwarn):
            warned.add(case["name"])
        if "scrambles" in case.get("why", ""):
            scrambled.add(case["name"])
    assert warned == scrambled != set()
