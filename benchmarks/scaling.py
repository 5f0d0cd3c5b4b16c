"""How the time of bfloat16 to bfloat8_b grows with the size, on one thread and on two."""

from functools import partial
from typing import Any
from unittest import mock

from cliffs import array
from measuring import header, median_ms, row, seconds, seconds_on_fresh_pages

import tt_tensor as tt

COLUMNS = 4096


def source_of(nbytes: int) -> Any:
    return array((nbytes // 2 // COLUMNS, COLUMNS))


def convert_on(threads: int, source: Any) -> float:
    tt.set_num_threads(threads)
    return seconds_on_fresh_pages(lambda: tt.from_numpy(source, tt.bfloat8_b))


def main() -> None:
    header("Growth", "Source", "One thread", "Two threads", "Copy")
    for mebibytes in (16, 64, 256, 1024, 2048):
        source = source_of(mebibytes << 20)
        timers = [partial(convert_on, 1, source), partial(convert_on, 2, source), partial(seconds, source.copy)]
        row(f"{mebibytes} MiB", *(f"{ms / source.nbytes * 1e9:.0f} ms/GB" for ms in median_ms(*timers)))

    header("Small tensors, with a second thread forced on them", "Source", "One thread", "Two threads")
    with mock.patch("tt_tensor.threads._BYTES_PER_THREAD", 1):
        for kibibytes in (256, 512, 1024, 2048, 4096):
            timers = [partial(convert_on, threads, source_of(kibibytes << 10)) for threads in (1, 2)]
            row(f"{kibibytes} KiB", *(f"{ms * 1e3:.0f} µs" for ms in median_ms(*timers, runs=301)))


if __name__ == "__main__":
    main()
