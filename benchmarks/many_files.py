"""How time and disk grow with the files of a cache. Arguments: the counts of files, by default 5,000 and 50,000.

Each file is one tile, so that nothing hides the cost of a file. The recipe has a rule for every fourth one.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measuring import header, row
from safetensors.numpy import save_file

import tt_tensor as tt
from tt_tensor import checkpoint

TILE = np.random.default_rng(0).standard_normal((32, 32), np.float32)


def disk_megabytes(folder: Path) -> float:
    return sum(entry.stat().st_blocks for entry in os.scandir(folder)) * 512 / 1e6


def measure(count: int, folder: Path) -> Iterator[tuple[str, float]]:
    keys = [f"layers.{n // 256}.experts.{n % 256}.w" for n in range(count)]
    source, recipe, filled, converted = (folder / name for name in ("m.safetensors", "r.toml", "filled", "converted"))
    save_file(dict.fromkeys(keys, TILE), source)
    recipe.write_text("".join(f'[[rule]]\nmatch = "{key}"\ndtype = "bfloat4_b"\n' for key in keys[::4]))

    def fill() -> int:
        for key in keys:
            tt.as_tensor(TILE, tt.bfloat8_b, layout=tt.TILE_LAYOUT, cache_file_name=filled / key)
        return len(os.listdir(filled))

    def timed(name: str, files: int, call: Callable[[], int]) -> Iterator[tuple[str, float]]:
        start, start_cpu = time.perf_counter(), time.process_time()
        if (done := call()) != files:
            sys.exit(f"{name} dealt with {done} files, not {files}")
        yield f"{name}, s", time.perf_counter() - start
        yield f"{name}, s of CPU", time.process_time() - start_cpu

    def convert() -> checkpoint.Conversion:
        return checkpoint.convert(source, converted, recipe=recipe)

    ruled = len(keys[::4])
    yield from timed("`as_tensor`", count, fill)
    yield "`as_tensor`, MB of disk", disk_megabytes(filled)
    yield from timed("`convert`", count, lambda: len(convert().written))
    yield "`convert`, MB of disk", disk_megabytes(converted)
    yield from timed("`convert` again", count, lambda: len(convert().up_to_date))
    yield from timed("`verify`", count, lambda: sum(f.status == "ok" for f in checkpoint.verify(converted).files))
    yield from timed(
        "`verify --source`", count, lambda: sum(f.status == "ok" for f in checkpoint.verify(converted, source).files)
    )
    yield from timed("`diff` of the two", ruled, lambda: len(checkpoint.diff(filled, converted).different))
    checkpoint.verify(filled, accept=True)  # gives it a manifest, which prune must keep true
    yield from timed(
        "`prune --delete`", ruled, lambda: len(checkpoint.prune(filled, source, recipe=recipe, delete=True).files)
    )


def main() -> None:
    counts = [int(count) for count in sys.argv[1:]] or [5_000, 50_000]
    columns = []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(dict(measure(count, Path(folder))))
    header("Many files", "", *(f"{count:,} files" for count in counts), "Growth")
    for name in columns[0]:
        row(name, *(f"{column[name]:.1f}" for column in columns), f"{columns[-1][name] / columns[0][name]:.1f}")


if __name__ == "__main__":
    main()
