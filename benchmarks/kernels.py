"""The kernels beside a memory copy and, if TTNN_PYTHON is set, beside ttnn.

Usage: python kernels.py [CHART.svg]
"""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chart import bar_chart
from measuring import header, median_ms, row, seconds, seconds_on_fresh_pages, ttnn_python

SHAPE = (4096, 14336)  # a feed-forward weight of a Llama with 8 billion parameters
SERIES = FRESH, SPARE, COPY, PARALLEL_COPY, TTNN = (
    "tt_tensor",
    "Reusing memory",
    "Copy, one thread",
    "Copy, all cores",
    "ttnn",
)
ONE_TILE = "one 32x32 bfloat16 tile, 1,000 calls"

# name: source dtype, stored dtype, what is timed
CASES = {
    "float32 to bfloat8_b": ("float32", "bfloat8_b", "encode"),
    "bfloat16 to bfloat8_b": ("bfloat16", "bfloat8_b", "encode"),
    "bfloat16 to bfloat8_b, over 8 devices": ("bfloat16", "bfloat8_b", "shard"),
    "transposed bfloat16 to bfloat8_b": ("bfloat16", "bfloat8_b", "transpose"),
    "bfloat16 to bfloat4_b": ("bfloat16", "bfloat4_b", "encode"),
    "float32 to tiled bfloat16": ("float32", "bfloat16", "encode"),
    "tilizing bfloat16": ("bfloat16", "bfloat16", "encode"),
    "untilizing bfloat16": ("bfloat16", "bfloat16", "decode"),
    "decoding bfloat8_b to float32": ("float32", "bfloat8_b", "decode"),
    ONE_TILE: ("bfloat16", "bfloat16", "encode"),
}


def prepare(tt: Any, name: str) -> tuple[Callable[[], object], Any]:
    """Return the call to time in the library `tt`, and the bytes of its larger side."""
    source, stored, kind = CASES[name]
    torch.manual_seed(0)
    weight = torch.randn((32, 32) if name == ONE_TILE else SHAPE).to(getattr(torch, source))
    options = {"dtype": getattr(tt, stored), "layout": tt.TILE_LAYOUT}
    if kind == "shard":
        config = tt.MeshMapperConfig([tt.PlacementReplicate(), tt.PlacementShard(1)])
        options["mesh_mapper"] = tt.create_mesh_mapper(tt.MeshShape(1, 8), config)
    encode = partial(tt.from_torch, weight.T if kind == "transpose" else weight, **options)
    larger = weight.view(torch.uint8).numpy()
    if name == ONE_TILE:
        return lambda: [encode() for _ in range(1000)], None
    if kind == "decode":
        return partial(tt.to_torch, encode()), larger
    return encode, larger


def seconds_with_the_spare(call: Callable[[], object]) -> float:
    call()
    return seconds(call)


def copy_on_every_core(source: Any, pool: ThreadPoolExecutor, threads: int) -> None:
    out = np.empty_like(source)
    list(pool.map(np.copyto, np.array_split(out, threads), np.array_split(source, threads)))


def serve_ttnn() -> None:
    """Answer each name on the standard input with the seconds that ttnn takes."""
    ttnn = importlib.import_module("ttnn")
    prepared = None
    for name in map(str.strip, sys.stdin):
        if name != prepared:
            call, _ = prepare(ttnn, name)
            prepared = name
        print("seconds", seconds(call), flush=True)


def ask(server: subprocess.Popen[str], name: str) -> float:
    assert server.stdout is not None
    print(name, file=server.stdin, flush=True)
    for line in server.stdout:
        if line.startswith("seconds"):
            return float(line.split()[1])
    sys.exit(f"ttnn gave no answer for {name}; check TTNN_PYTHON")


def main(chart: str | None = None) -> None:
    tt = importlib.import_module("tt_tensor")
    results = {}
    with ExitStack() as stack:
        server = None
        if python := ttnn_python():
            command = [*python, str(Path(__file__).resolve()), "--serve"]
            scratch = tempfile.TemporaryDirectory()
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            server = stack.enter_context(subprocess.Popen(command, cwd=stack.enter_context(scratch), **pipes))
        threads = tt.get_num_threads()
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        header("Kernels", "4096 x 14336", *SERIES, "Times ttnn", "Times ttnn, reusing memory")
        for name in CASES:
            call, larger = prepare(tt, name)
            timers = {FRESH: partial(seconds_on_fresh_pages, call)}
            if larger is not None:
                timers[SPARE] = partial(seconds_with_the_spare, call)
                timers[COPY] = partial(seconds, larger.copy)
                timers[PARALLEL_COPY] = partial(seconds, partial(copy_on_every_core, larger, pool, threads))
            if server:
                timers[TTNN] = partial(ask, server, name)
            times = dict(zip(timers, median_ms(*timers.values()), strict=True))
            results[name] = list(times.values())
            cells = [f"{times[series]:.1f} ms" if series in times else "" for series in SERIES]
            ratios = [f"{times[TTNN] / times[ours]:.1f}" if server and ours in times else "" for ours in (FRESH, SPARE)]
            row(name, *cells, *ratios)
    if chart:
        del results[ONE_TILE]
        title = "Milliseconds for a 4096 x 14336 weight"
        Path(chart).write_text(bar_chart(title, list(SERIES), results))


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve_ttnn()
    else:
        main(*sys.argv[1:])
