from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Height, width, the number of the stored element, and the bits of a block-float code or 0.
_TileFormat: TypeAlias = tuple[int, int, int, int]
# The number of an element, or for elements of one byte, the 256 bfloat16 values that they stand for.
_Reading: TypeAlias = int | bytes

ELEMENTS: list[str]
OUT_OF_RANGE: int
OVERFLOW: int
NOT_FINITE: int
PADDING: int

def copy(
    source: NDArray[Any], source_element: _Reading, out: NDArray[Any], out_element: int, threads: int, /
) -> int: ...
def encode(
    values: NDArray[Any],
    element: _Reading,
    tiles: NDArray[np.uint8],
    tile_format: _TileFormat,
    pad: float,
    threads: int,
    /,
    search: bool = False,
) -> int: ...
def decode(
    tiles: NDArray[np.uint8],
    tile_format: _TileFormat,
    values: NDArray[Any],
    element: int,
    threads: int,
    origin: tuple[int, int],
    /,
) -> int: ...
def repack(
    tiles: NDArray[np.uint8], tile_format: _TileFormat, out: NDArray[np.uint8], out_format: _TileFormat, threads: int, /
) -> int: ...
def pages(nbytes: int, /) -> NDArray[np.uint8]: ...
def drop_spare_pages() -> None: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
