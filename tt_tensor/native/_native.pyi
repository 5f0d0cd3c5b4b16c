"""The compiled core. Each part is bound by the `binding.cpp` of the package that its heading names."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# codec
# Height, width, the number of the stored element, and the bits of a block-float code or 0.
_TileFormat: TypeAlias = tuple[int, int, int, int]
# The number of an element, or for elements of one byte, the 256 bfloat16 values that they stand for.
_Reading: TypeAlias = int | bytes

ELEMENTS: list[str]
OUT_OF_RANGE: int
OVERFLOW: int
NOT_FINITE: int
PADDING: int
# The roundings of block floats, and the narrowings from one plain element to another.
PACK_AS_HOST: int
PACK_BY_SEARCH: int
PACK_ONCE: int
PACK_TWICE: int
NARROW_AS_HOST: int
NARROW_AWAY: int
TRUNCATE: int

def copy(
    source: NDArray[Any],
    source_element: _Reading,
    out: NDArray[Any],
    out_element: int,
    threads: int,
    /,
    narrowing: int = ...,
) -> int: ...
def encode(
    values: NDArray[Any],
    element: _Reading,
    tiles: NDArray[np.uint8],
    tile_format: _TileFormat,
    pad: float,
    threads: int,
    /,
    rounding: int = ...,
    narrowing: int = ...,
) -> int: ...
def decode(
    tiles: NDArray[np.uint8],
    tile_format: _TileFormat,
    values: NDArray[Any],
    element: int,
    threads: int,
    origin: tuple[int, int],
    /,
    narrowing: int = ...,
) -> int: ...
def regroup(
    tiles: NDArray[np.uint8],
    origin: Sequence[int],
    reversed: Sequence[bool],
    transposed: bool,
    out: NDArray[np.uint8],
    tile_format: _TileFormat,
    threads: int,
    rounding: int,
    enough: int,
    /,
) -> int | None: ...
def repack(
    tiles: NDArray[np.uint8],
    tile_format: _TileFormat,
    out: NDArray[np.uint8],
    out_format: _TileFormat,
    threads: int,
    /,
    rounding: int = ...,
) -> int: ...
def pages(nbytes: int, /) -> NDArray[np.uint8]: ...
def drop_spare_pages() -> None: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...

# core
def move_groups(
    tiles: NDArray[np.uint8],
    rows: Sequence[int],
    column: int,
    out: NDArray[np.uint8],
    corner: tuple[int, int],
    columns: int,
    tile_format: tuple[int, int, int, int],
    /,
) -> None: ...

# device
class Dealer:
    def __init__(
        self, shape: Sequence[int], shard: Sequence[int], banks: int, in_turn: bool, page_size: int, stride: int
    ) -> None: ...
    @property
    def image_size(self) -> int: ...
    def deal(self, pages: NDArray[np.uint8], first: int, image: NDArray[np.uint8], threads: int) -> None: ...
    def gather(self, image: NDArray[np.uint8], first: int, pages: NDArray[np.uint8], threads: int) -> None: ...
    def locate(self, first: int, count: int) -> NDArray[np.int64]: ...

def map_zeros(size: int, dense: bool) -> NDArray[np.uint8]: ...

# distributed
def partition(array: NDArray[Any], parts: Sequence[int]) -> list[NDArray[Any]]: ...

# host_ops.gather
def gather(values: NDArray[Any], index: NDArray[Any], out: NDArray[Any], /) -> None: ...

# host_ops.repeat_interleave
def repeat(values: NDArray[Any], repeats: int, skipped: int, out: NDArray[Any], /) -> None: ...

# host_ops.scatter
def scatter(values: NDArray[Any], index: NDArray[Any], out: NDArray[Any], /) -> None: ...

# quantize
_Floats = NDArray[np.float32]

def round_band(
    weights: _Floats, targets: _Floats, down: _Floats, right: _Floats, importance: _Floats, bits: int, threads: int
) -> _Floats: ...

# serialization
class Watch:
    guarded: bool
    def __init__(self, last_words: str) -> None: ...
    @property
    def failed(self) -> bool: ...

def map_file(descriptor: int, size: int, watch: Watch) -> NDArray[np.uint8]: ...

# weights.quantized
_Coded = tuple[NDArray[Any], NDArray[np.float32]]

def decode_scaled(
    codes: _Coded,
    kind: str,
    scales: _Coded,
    zero_points: _Coded | None,
    global_scale: float,
    groups: NDArray[np.int32] | None,
    block: tuple[int, int],
    corner: tuple[int, int],
    out: NDArray[Any],
) -> None: ...
def pack_scaled_transposed(
    codes: _Coded,
    kind: str,
    scales: _Coded,
    zero_points: _Coded | None,
    global_scale: float,
    groups: NDArray[np.int32] | None,
    block: tuple[int, int],
    corner: tuple[int, int],
    tiles: NDArray[np.uint8],
    code_bits: int,
    as_bfloat16: bool,
    search: bool,
) -> bool: ...
