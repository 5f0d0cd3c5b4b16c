"""Looking at the folders that `convert` writes."""

import os
from pathlib import Path

import tt_tensor as tt


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def tensor_contents(folder):
    return {name: Path(folder, name).read_bytes() for name in tensor_names(folder)}


def tensor_names(folder):
    return sorted(path.name for path in Path(folder).glob("*.tensorbin"))


def stamps(folder):
    """What changes when a file is written again, even with the same bytes."""
    return {entry.name: (entry.inode(), entry.stat().st_mtime_ns) for entry in os.scandir(folder)}


def file_of(folder, stem):
    (path,) = (path for path in Path(folder).iterdir() if path.name.startswith(f"{stem}_dtype_"))
    return path


def assert_holds(path, tensor):
    """The file is what ttnn writes for `tensor`, and then a trailer."""
    plain = path.parent.with_name("expected.tensorbin")
    tt.dump_tensor(plain, tensor, checksum=False)
    assert path.read_bytes().startswith(plain.read_bytes() + b"TTCACHE\n"), path.name


def flip_a_bit(path):
    """Damage the middle of the payload, keeping the size."""
    (info,) = tt.checkpoint.inspect(path)
    data = bytearray(path.read_bytes())
    data[info.shards[0].offset + info.shards[0].size // 2] ^= 1
    path.write_bytes(data)
