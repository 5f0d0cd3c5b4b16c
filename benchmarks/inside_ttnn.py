"""The real ttnn with and without `accelerate`. `make benchmark-ttnn` runs it, in a Python that has both libraries."""

import contextlib
import functools
import tempfile
from collections.abc import Callable

import torch
import ttnn
from measuring import header, median_ms, row, seconds

import tt_tensor as tt

CALLS = 1000
# The matrices of one layer of an 8B model: q, k and v together, the output, gate, up and down.
LAYER = [(6144, 4096), (4096, 4096), (14336, 4096), (14336, 4096), (4096, 14336)]


def plain_and_accelerated(call: Callable[[], object], runs: int) -> list[float]:
    def accelerated() -> float:
        with tt.accelerate():
            return seconds(call)

    return median_ms(lambda: seconds(call), accelerated, runs=runs)


def conversions() -> None:
    weight = torch.randn(14336, 4096, dtype=torch.bfloat16).T
    tile = torch.randn(32, 32, dtype=torch.bfloat16)

    def tiles(dtype: ttnn.DataType, layout: ttnn.Layout = ttnn.TILE_LAYOUT) -> None:
        for _ in range(CALLS):
            ttnn.from_torch(tile, dtype, layout=layout)

    header("ttnn.from_torch", "Source", "ttnn", "Accelerated", "Times as fast")
    for name, call, runs in (
        ("transposed 4096 x 14336 to bfloat8_b", lambda: ttnn.from_torch(weight, ttnn.bfloat8_b), 5),
        (f"one tile to bfloat8_b, {CALLS:,} calls", lambda: tiles(ttnn.bfloat8_b), 25),
        (f"one tile to bfloat16, {CALLS:,} calls", lambda: tiles(ttnn.bfloat16), 25),
        (f"the same in rows, {CALLS:,} calls", lambda: tiles(ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT), 25),
    ):
        theirs, ours = plain_and_accelerated(call, runs)
        row(name, f"{theirs:.1f} ms", f"{ours:.1f} ms", f"{theirs / ours:.2f}")


def starts() -> None:
    weights = [torch.randn(shape, dtype=torch.bfloat16).T for shape in LAYER]

    def start(folder: str, mode: str | None) -> float:
        def build() -> None:
            for number, weight in enumerate(weights):
                ttnn.as_tensor(weight, ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name=f"{folder}/{number}")

        with tt.accelerate(cache_mode=mode) if mode else contextlib.nullcontext():
            return seconds(build)

    def first_start(mode: str | None) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return start(folder, mode)

    modes = [None, "check", "refresh", "reuse", "load"]
    header("ttnn.as_tensor of one 8B layer", "Start", "ttnn", *map(str, modes[1:]))
    times = median_ms(*(functools.partial(first_start, mode) for mode in modes[:-1]), runs=3)
    row("first", *(f"{time:.0f} ms" for time in times), "")
    with tempfile.TemporaryDirectory() as folder:
        start(folder, "check")
        times = median_ms(*(functools.partial(start, folder, mode) for mode in modes), runs=5)
    row("warm", *(f"{time:.1f} ms" for time in times))


if __name__ == "__main__":
    conversions()
    starts()
