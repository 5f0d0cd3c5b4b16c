"""Times writes to the emulated device and reads from it beside a NumPy copy, and measures what a galaxy costs to open.

    python benchmarks/device.py [--megabytes 256] [--runs 9]

Each timed call makes and frees a fresh result, page faults included, as `array.copy()` does. The median is shown.
The targets: each ratio at most 2, and under 50 MB for the galaxy.
"""

import argparse
import os
import subprocess
from functools import partial

import ml_dtypes
import numpy as np
from measuring import RUNS, header, median_ms, row, seconds

import tt_tensor as tt

WIDTH = 8192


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
    values = np.ones(spec.shape, ml_dtypes.bfloat16)
    host = tt.from_numpy(values, spec=spec)
    held = host.to(device)
    calls = values.view(np.uint8).copy, partial(host.to, device), held.cpu
    copy, write, read = median_ms(*(partial(seconds, call) for call in calls), runs=runs)
    row(name, *(f"{ms:.1f} ms" for ms in (copy, write, read)), f"{write / copy:.2f}", f"{read / copy:.2f}")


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


if __name__ == "__main__":
    main()
