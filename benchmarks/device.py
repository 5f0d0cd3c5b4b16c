"""Times the emulated device: its banks beside a NumPy copy, its conversions beside the host's, and opening a galaxy.

    python benchmarks/device.py [--megabytes 256] [--runs 9]

Each timed call makes and frees a fresh result, page faults included, as `array.copy()` does. The median is shown.
A tensor's bytes are only shared with a device, so the transfers are those of a buffer, which deals pages to its banks.
The targets: at most 2 for a transfer's ratio, at most 1.5 for a conversion's, and under 50 MB for the galaxy.
"""

import argparse
import os
import subprocess
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from measuring import RUNS, header, median_ms, row, seconds

import tt_tensor as tt

WIDTH = 8192
TILES, ROWS = tt.TILE_LAYOUT, tt.ROW_MAJOR_LAYOUT
CONVERSIONS: dict[str, tuple[tt.DataType, tt.Layout, Callable[[tt.Tensor], object]]] = {
    "typecast, bfloat16 to bfloat8_b": (tt.bfloat16, TILES, partial(tt.typecast, dtype=tt.bfloat8_b)),
    "typecast, bfloat16 to bfloat4_b": (tt.bfloat16, TILES, partial(tt.typecast, dtype=tt.bfloat4_b)),
    "typecast, float32 to bfloat4_b": (tt.float32, TILES, partial(tt.typecast, dtype=tt.bfloat4_b)),
    "tilize, float32 to bfloat16": (tt.float32, ROWS, partial(tt.tilize, dtype=tt.bfloat16)),
    "tilize, bfloat16 to bfloat8_b": (tt.bfloat16, ROWS, partial(tt.tilize, dtype=tt.bfloat8_b)),
    "clone, float32 to bfloat16": (tt.float32, TILES, partial(tt.clone, dtype=tt.bfloat16)),
    "clone, float32 to bfloat8_b": (tt.float32, TILES, partial(tt.clone, dtype=tt.bfloat8_b)),
    "transpose, bfloat8_b": (tt.bfloat8_b, TILES, partial(tt.transpose, dim1=0, dim2=1)),
}


def resident_megabytes() -> float:
    kilobytes = subprocess.run(["ps", "-o", "rss=", "-p", str(os.getpid())], capture_output=True, check=True).stdout
    return int(kilobytes) / 1024


def specs(rows: int, banks: int) -> dict[str, tt.TensorSpec]:
    tiles = tt.default_spec([rows, WIDTH], tt.bfloat16)
    every_bank = tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(0, 0), tt.CoreCoord(banks - 1, 0))])
    return {
        "tiles, interleaved": tiles,
        "tiles, width-sharded": tiles.width_sharded(every_bank),
        "rows of 16 KB, interleaved": tt.TensorSpec([rows, WIDTH], tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
        "rows of 128 bytes, interleaved": tt.TensorSpec([rows * WIDTH // 64, 64], tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
    }


def compare(name: str, spec: tt.TensorSpec, device: tt.MeshDevice, runs: int) -> None:
    pages = np.ones(spec.nbytes, np.uint8)
    held = tt.allocate_buffer(device, spec)
    held.write(pages)
    calls = pages.copy, lambda: tt.allocate_buffer(device, spec).write(pages), held.read
    copy, write, read = median_ms(*(partial(seconds, call) for call in calls), runs=runs)
    row(name, *(f"{ms:.1f} ms" for ms in (copy, write, read)), f"{write / copy:.2f}", f"{read / copy:.2f}")


def compare_conversions(rows: int, device: tt.MeshDevice, runs: int) -> None:
    values = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)
    for name, (dtype, layout, convert) in CONVERSIONS.items():
        host = tt.from_numpy(values, dtype, layout=layout)
        calls = partial(convert, host), partial(convert, host.to(device))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tt.PrecisionWarning)  # a transpose rounds again
            on_host, on_device = median_ms(*(partial(seconds, call) for call in calls), runs=runs)
        row(name, f"{on_host:.1f} ms", f"{on_device:.1f} ms", f"{on_device / on_host:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--runs", type=int, default=RUNS)
    options = parser.parse_args()

    header("Opening a device", "Board", "Resident memory added")
    before = resident_megabytes()
    with tt.create_mesh_device(board="galaxy"):
        row("galaxy", f"{resident_megabytes() - before:.1f} MB")

    heading = f"{options.megabytes} MiB, {tt.get_num_threads()} threads"
    header("Device transfers", heading, "Copy", "Write", "Read", "Write / copy", "Read / copy")
    with tt.manage_device(device_id=0) as device:
        rows = options.megabytes * 2**20 // (2 * WIDTH)
        for name, spec in specs(rows, device.dram_grid_size().x).items():
            compare(name, spec, device, options.runs)
        heading = f"{rows} x {WIDTH}, {tt.get_num_threads()} threads"
        header("Conversions on a device", heading, "Host", "Device", "Device / host")
        compare_conversions(rows, device, options.runs)


if __name__ == "__main__":
    main()
