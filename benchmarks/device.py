"""Times writes to the emulated device and reads from it beside a NumPy copy, and measures what a galaxy costs to open.

    python benchmarks/device.py [--megabytes 256] [--repeats 7]

Each timed call makes a fresh result, page faults included, as `array.copy()` does. The best of the repeats is shown.
The targets: each ratio at most 2, and under 50 MB for the galaxy.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Callable

import ml_dtypes
import numpy as np

import tt_tensor as tt

WIDTH = 8192


def resident_megabytes() -> float:
    kilobytes = subprocess.run(["ps", "-o", "rss=", "-p", str(os.getpid())], capture_output=True, check=True).stdout
    return int(kilobytes) / 1024


def best_milliseconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        del result
    return 1000 * min(times)


def specs(rows: int, banks: int) -> dict[str, tt.TensorSpec]:
    tiles = tt.default_spec([rows, WIDTH], tt.bfloat16)
    every_bank = tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(0, 0), tt.CoreCoord(banks - 1, 0))])
    return {
        "tiles, interleaved": tiles,
        "tiles, width-sharded": tiles.width_sharded(every_bank),
        "rows of 16 KB, interleaved": tt.TensorSpec([rows, WIDTH], tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
        "rows of 128 bytes, interleaved": tt.TensorSpec([rows * WIDTH // 64, 64], tt.bfloat16, tt.ROW_MAJOR_LAYOUT),
    }


def compare(name: str, spec: tt.TensorSpec, device: tt.MeshDevice, repeats: int) -> None:
    values = np.ones(spec.shape, ml_dtypes.bfloat16)
    host = tt.from_numpy(values, spec=spec)
    held = host.to(device)
    copy = best_milliseconds(values.view(np.uint8).copy, repeats)
    write = best_milliseconds(lambda: host.to(device), repeats)
    read = best_milliseconds(held.cpu, repeats)
    print(f"{name:32}{copy:8.1f}{write:8.1f} ({write / copy:.2f}x){read:8.1f} ({read / copy:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    before = resident_megabytes()
    with tt.create_mesh_device(board="galaxy"):
        print(f"opening a galaxy adds {resident_megabytes() - before:.1f} MB of resident memory")

    heading = f"{options.megabytes} MB, {tt.get_num_threads()} threads, in ms"
    print(f"{heading:32}{'copy':>8}{'write':>8}{'read':>16}")
    with tt.manage_device(device_id=0) as device:
        rows = options.megabytes * 2**20 // (2 * WIDTH)
        for name, spec in specs(rows, device.dram_grid_size().x).items():
            compare(name, spec, device, options.repeats)


if __name__ == "__main__":
    main()
