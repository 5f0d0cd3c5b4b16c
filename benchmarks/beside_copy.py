"""Packing and regrouping beside the machine's limit: a copy on all cores, into memory that is already in use.

Usage: python beside_copy.py
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from cliffs import BFLOAT16, array
from measuring import header, median_ms, row, seconds

import tt_tensor as tt
from tt_tensor.native import _native

SHAPE = (14336, 4096)  # a feed-forward weight of a Llama with 8 billion parameters, as its checkpoint holds it

# name: source dtype, whether it is transposed, stored dtype
CASES: dict[str, tuple[Any, bool, tt.DataType]] = {
    "bfloat16 to bfloat8_b": (BFLOAT16, False, tt.bfloat8_b),
    "bfloat16 to bfloat4_b": (BFLOAT16, False, tt.bfloat4_b),
    "transposed bfloat16 to bfloat8_b": (BFLOAT16, True, tt.bfloat8_b),
    "transposed bfloat16 to bfloat4_b": (BFLOAT16, True, tt.bfloat4_b),
    "transposed bfloat16 to tiles": (BFLOAT16, True, tt.bfloat16),
    "transposed float16 to bfloat8_b": (np.float16, True, tt.bfloat8_b),
    "float8_e5m2 to bfloat8_b": (ml_dtypes.float8_e5m2, False, tt.bfloat8_b),
}
OPS: dict[str, Callable[[tt.Tensor], tt.Tensor]] = {
    "transposing bfloat8_b": lambda tensor: tt.transpose(tensor, 0, 1),
    "cutting through the groups of bfloat8_b": lambda tensor: tensor[:, 5:],
    "reversing each row of bfloat8_b": lambda tensor: tt.flip(tensor, 1),
}


def conversion(name: str) -> Callable[..., object]:
    if name in OPS:
        return partial(OPS[name], tt.from_numpy(array(SHAPE, BFLOAT16), tt.bfloat8_b))
    source, transposed, dtype = CASES[name]
    values = array(SHAPE, source)
    return partial(tt.from_numpy, values.T if transposed else values, dtype, layout=tt.TILE_LAYOUT)


def seconds_with(instruction_set: str, threads: int | None, call: Callable[[], object]) -> float:
    _native.use_instruction_set(instruction_set)
    tt.set_num_threads(threads)
    return seconds(call)


def main() -> None:
    warnings.simplefilter("ignore", tt.PrecisionWarning)  # the ops round again
    cores = tt.get_num_threads()
    sets = _native.instruction_sets()
    best, *others = [name for name in sets if name != "portable"] or sets
    parts = [np.array_split(side, cores) for side in np.ones((2, *SHAPE), np.uint16)]
    with ThreadPoolExecutor(cores) as pool:
        copy = partial(seconds, lambda: list(pool.map(np.copyto, *parts)))
        columns = ["One thread", f"{cores} threads", "Copy", f"Copies, {best}", *(f"Copies, {name}" for name in others)]
        header("Beside the limit", "14336 x 4096", *columns)
        for name in (*CASES, *OPS):
            call = conversion(name)
            timers = [partial(seconds_with, each, None, call) for each in (best, *others)]
            limit, one, *times = median_ms(copy, partial(seconds_with, best, 1, call), *timers)
            row(name, *(f"{ms:.1f} ms" for ms in (one, times[0], limit)), *(f"{ms / limit:.2f}" for ms in times))

    header('Times as long with rounding="search"', "14336 x 4096", best, *others)
    for name in (name for name in CASES if name.endswith("bfloat4_b")):
        call = conversion(name)
        ratios = []
        for each in (best, *others):
            timers = [partial(seconds_with, each, None, partial(call, rounding=way)) for way in ("ttnn", "search")]
            plain, searched = median_ms(*timers)
            ratios.append(f"{searched / plain:.2f}")
        row(name, *ratios)


if __name__ == "__main__":
    main()
