"""What the benchmarks share: a timer, a table, and the way to ttnn."""

import os
import shlex
import statistics
import time
from collections.abc import Callable

RUNS = 9


def seconds(call: Callable[[], object]) -> float:
    """Time one call, freeing its result included."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds_on_fresh_pages(call: Callable[[], object]) -> float:
    """Time one call of tt_tensor without the spare: a large result's pages come from the system, and go back."""
    from tt_tensor.codec import drop_spare  # ttnn's Python imports this file too

    drop_spare()
    return seconds(call) + seconds(drop_spare)


def median_ms(*timers: Callable[[], float], runs: int = RUNS) -> list[float]:
    """Take the timers in turn, so that a noisy moment hits all alike. The first round only warms up."""
    rounds = [[timer() for timer in timers] for _ in range(runs + 1)][1:]
    return [statistics.median(column) * 1e3 for column in zip(*rounds, strict=True)]


def header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def ttnn_python() -> list[str] | None:
    """The command in TTNN_PYTHON, which starts a Python whose ttnn finds a chip or a mock of one."""
    return shlex.split(os.environ.get("TTNN_PYTHON", "")) or None
